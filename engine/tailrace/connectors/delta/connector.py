"""The connector for Delta Lake."""

from tailrace.connectors.delta.sink import DeltaSink, check_table, place_of
from tailrace.connectors.protocols.sinks import SinkConnector

SINK = SinkConnector(
    sink=DeltaSink, check=check_table, place=place_of, takes_escapes=True, writes_tables=True
)
