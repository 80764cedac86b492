"""The connector for PostgreSQL."""

from tailrace.connectors.postgres.origin import opened
from tailrace.connectors.postgres.target import PostgresTarget
from tailrace.connectors.relational.sink import sink_connector
from tailrace.connectors.relational.table import table_connector

TARGET = PostgresTarget
SINK = sink_connector(TARGET)
TABLE = table_connector(opened)
