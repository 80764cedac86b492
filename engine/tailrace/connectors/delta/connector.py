"""The connector for Delta Lake."""

from tailrace.connectors.delta.inputs import find_schema
from tailrace.connectors.delta.reader import DeltaReader
from tailrace.connectors.delta.rebuilds import DeltaReplay
from tailrace.connectors.delta.sink import DeltaSink, check_table, place_of
from tailrace.connectors.delta.source import DeltaSource
from tailrace.connectors.delta.table import read_table, split_table
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.datatypes.changes import DELETED

SOURCE = SourceConnector(
    source=DeltaSource,
    reader=DeltaReader,
    replay=DeltaReplay,
    metadata=(DELETED,),
    find_schema=find_schema,
)
TABLE = TableConnector(read=read_table, split=split_table, find_schema=find_schema)
SINK = SinkConnector(
    sink=DeltaSink, check=check_table, place=place_of, takes_escapes=True, writes_tables=True
)
