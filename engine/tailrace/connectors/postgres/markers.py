"""The markers in PostgreSQL.

Users may have created their table without giving us the right to alter it. So the rest of a
marker is in a second row, whose `sink` column also holds the table, the run and the lineage.
"""

import zlib

from tailrace.checkpoint.records import Marker
from tailrace.connectors.postgres.catalog import PgTable
from tailrace.connectors.postgres.server import Connection, quoted
from tailrace.connectors.protocols.sinks import SinkContext
from tailrace.connectors.relational.markers import MARKERS, Markers

MARKER_COLUMNS = "query_id text, sink text, batch bigint NOT NULL, PRIMARY KEY (query_id, sink)"


class PostgresMarkers(Markers):
    def __init__(self, connection: Connection, table: PgTable, context: SinkContext) -> None:
        super().__init__(context)
        self._connection, self._table = connection, table
        self._name = quoted(table.schema, MARKERS).replace("%", "%%")
        self._own = {"id": context.query_id, "sink": context.spec.label}
        self._tag = f"{zlib.crc32(table.name.encode()):08x}"

    def record(self, batch: int) -> None:
        values = self._own | {"batch": batch}
        insert = f"INSERT INTO {self._name} (query_id, sink, batch)"
        self._connection.execute(
            f"{insert} VALUES (%(id)s, %(sink)s, %(batch)s) "
            "ON CONFLICT (query_id, sink) DO UPDATE SET batch = excluded.batch",
            values,
        )
        if guard := self._context.guard:
            marker = guard.marker(batch)
            note = " ".join([self._context.spec.label, self._tag, marker.run_id, *marker.lineage])
            self._connection.execute(
                f"WITH kept AS (UPDATE {self._name} SET sink = %(note)s, batch = %(batch)s "
                "WHERE query_id = %(id)s AND starts_with(sink, %(sink)s || ' ') RETURNING 1) "
                f"{insert} SELECT %(id)s, %(note)s, %(batch)s WHERE NOT EXISTS (TABLE kept)",
                values | {"note": note},
            )

    def _read(self) -> list[Marker]:
        guard, label = self._context.guard, self._context.spec.label
        origin = [guard.identity.origin.query_id] if guard and guard.identity.origin else []
        is_new = bool(guard and guard.is_new)
        rows = self._connection.execute(
            f"SELECT query_id, sink, batch FROM {self._name} "
            "WHERE query_id = ANY (%s) OR split_part(sink, ' ', 2) = %s OR %s",
            [[self._context.query_id, *origin], self._tag, is_new],
        ).fetchall()
        # A row without a note does not name its table, so a new query must consider them all.
        plain = (row for row in rows if row[1] == label or (is_new and " " not in row[1]))
        found = {query_id: Marker(query_id=query_id, batch=n) for query_id, _, n in plain}
        for query_id, note, batch in (row for row in rows if " " in row[1]):
            sink, tag, run_id, *lineage = note.split(" ")
            marker = Marker(query_id=query_id, batch=batch, run_id=run_id, lineage=lineage)
            if query_id == self._context.query_id:
                if sink == label and query_id in found and found[query_id].batch == batch:
                    found[query_id] = marker
            elif tag == self._tag:
                found[query_id] = marker
            elif query_id in found and not found[query_id].lineage:
                del found[query_id]
        return list(found.values())

    def _may_have_rows(self) -> bool:
        may_read = "SELECT 1 WHERE has_table_privilege(%s, 'SELECT')"
        if not self._connection.execute(may_read, [self._table.sql]).fetchone():
            return True
        return bool(self._connection.execute(f"SELECT 1 FROM {self._table.sql} LIMIT 1").fetchone())
