"""The connector for Cassandra."""

from dataclasses import replace

from tailrace.connectors.cassandra.store import CassandraStore
from tailrace.connectors.keyed.sink import keyed_connector

SINK = replace(
    keyed_connector(CassandraStore, lambda destination: CassandraStore(destination).check()),
    has_rows=lambda destination: CassandraStore(destination).has_rows(),
)
