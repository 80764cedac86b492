"""The connector for PostgreSQL."""

from tailrace.connectors.postgres.capture.reader import ChangeReader
from tailrace.connectors.postgres.capture.source import ChangeSource, find_schema, identity
from tailrace.connectors.postgres.origin import opened
from tailrace.connectors.postgres.target import PostgresTarget
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.relational.sink import sink_connector
from tailrace.connectors.relational.table import table_connector
from tailrace.datatypes.changes import CHANGE_COLUMNS

TARGET = PostgresTarget
SINK = sink_connector(TARGET)
TABLE = table_connector(opened)
SOURCE = SourceConnector(
    source=ChangeSource,
    reader=ChangeReader,
    metadata=tuple(CHANGE_COLUMNS.values()),
    find_schema=find_schema,
    identity=identity,
)
