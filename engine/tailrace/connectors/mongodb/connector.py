"""The connector for MongoDB."""

from dataclasses import replace

from tailrace.connectors.keyed.sink import keyed_connector
from tailrace.connectors.mongodb.store import MongoStore

SINK = replace(
    keyed_connector(MongoStore, lambda destination: MongoStore(destination).check()),
    has_rows=lambda destination: MongoStore(destination).has_rows(),
)
