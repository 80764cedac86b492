"""The connector for PostgreSQL."""

from tailrace.connectors.postgres.sink import PostgresSink, check_table, place_of
from tailrace.connectors.postgres.table import find_schema, read_table, split_table
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.tables import TableConnector

SINK = SinkConnector(
    sink=PostgresSink, check=check_table, place=place_of, republishes=True, writes_tables=True
)
TABLE = TableConnector(read=read_table, split=split_table, find_schema=find_schema)
