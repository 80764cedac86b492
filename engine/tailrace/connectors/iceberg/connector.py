"""The connector for Apache Iceberg."""

from tailrace.connectors.iceberg.replay import IcebergReplay
from tailrace.connectors.iceberg.sink import IcebergSink, check_table, place_of, table_exists
from tailrace.connectors.iceberg.source import IcebergReader, IcebergSource, identity
from tailrace.connectors.iceberg.static import find_schema, read_table, split_table
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector

SOURCE = SourceConnector(
    source=IcebergSource,
    reader=IcebergReader,
    replay=IcebergReplay,
    identity=identity,
    find_schema=find_schema,
)
TABLE = TableConnector(read=read_table, split=split_table, find_schema=find_schema)
SINK = SinkConnector(
    sink=IcebergSink,
    check=check_table,
    place=place_of,
    has_rows=table_exists,
    republishes=True,
    takes_escapes=True,
    writes_tables=True,
)
