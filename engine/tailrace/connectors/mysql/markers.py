"""The markers in MySQL, one row for each sink of each query."""

import pymysql

from tailrace.checkpoint.records import Marker
from tailrace.connectors.mysql.catalog import MysqlTable
from tailrace.connectors.mysql.server import DENIED, Connection, code_of, quoted
from tailrace.connectors.protocols.sinks import SinkContext
from tailrace.connectors.relational.markers import MARKERS, Markers

MARKER_TABLE = (
    "(query_id varchar(64), sink varchar(128), table_name varchar(64) NOT NULL, batch bigint NOT "
    "NULL, run_id varchar(64) NOT NULL, lineage text NOT NULL, PRIMARY KEY (query_id, sink)) "
    "ENGINE=InnoDB COLLATE=utf8mb4_bin"
)
_CHANGING = ("table_name", "batch", "run_id", "lineage")


class MysqlMarkers(Markers):
    def __init__(self, connection: Connection, table: MysqlTable, context: SinkContext) -> None:
        super().__init__(context)
        self._connection, self._table = connection, table
        self._name = quoted(table.schema, MARKERS).replace("%", "%%")
        self._own = (context.query_id, context.spec.label, table.name)

    def record(self, batch: int) -> None:
        guard = self._context.guard
        marker = guard.marker(batch) if guard else Marker(query_id="", batch=batch)
        self._connection.rows(
            f"INSERT INTO {self._name} (query_id, sink, {', '.join(_CHANGING)}) VALUES %s "
            f"ON DUPLICATE KEY UPDATE {', '.join(f'{c} = VALUES({c})' for c in _CHANGING)}",
            (*self._own, batch, marker.run_id, " ".join(marker.lineage)),
        )

    def _read(self) -> list[Marker]:
        rows = self._connection.rows(
            f"SELECT query_id, batch, run_id, lineage FROM {self._name} "
            "WHERE IF(query_id = %s, sink = %s, table_name = %s)",
            *self._own,
        )
        return [
            Marker(query_id=query_id, batch=batch, run_id=run_id, lineage=lineage.split())
            for query_id, batch, run_id, lineage in rows
        ]

    def _may_have_rows(self) -> bool:
        try:
            return bool(self._connection.rows(f"SELECT 1 FROM {self._table.sql} LIMIT 1"))
        except pymysql.Error as error:
            if code_of(error) not in DENIED:
                raise
            return True
