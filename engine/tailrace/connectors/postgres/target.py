"""A sink's table in PostgreSQL."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import tzinfo

import pyarrow as pa
from psycopg import errors, sql

from tailrace.checkpoint.records import Part
from tailrace.connectors.postgres import types
from tailrace.connectors.postgres.catalog import (
    PgTable,
    PgType,
    describe,
    tables_without_replica_identity,
)
from tailrace.connectors.postgres.copy_text import copy_lines
from tailrace.connectors.postgres.markers import MARKER_COLUMNS, PostgresMarkers
from tailrace.connectors.postgres.server import Connection, PostgresServer, quoted
from tailrace.connectors.postgres.statements import Load
from tailrace.connectors.protocols.sinks import Destination, SinkContext
from tailrace.connectors.relational.markers import MARKERS, Markers
from tailrace.connectors.relational.target import ADVICE, Target
from tailrace.datatypes import Field, Type
from tailrace.errors import Refused
from tailrace.spec.connectors.postgres import PostgresSink, name_parts
from tailrace.storage import Store

_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL DateStyle = 'ISO';
SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '60s';
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off'"""
_END_OTHER_DRIVER = """SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = %s
  AND pid <> pg_backend_pid()"""


class PostgresTarget(Target[PgTable]):
    product = "PostgreSQL"
    if_not_durable = (
        "a view, or a foreign or unlogged table, so rows could be lost. Use a plain or "
        "partitioned table."
    )
    quoted = staticmethod(quoted)

    def __init__(self, destination: Destination, is_stream: bool) -> None:
        super().__init__(destination, is_stream)
        options = destination.spec.options_as(PostgresSink)
        self._server = PostgresServer(destination.spec.label, options, destination.storage)
        self._parts = name_parts(options.table)
        self.name = quoted(*self._parts)
        self._open: Connection | None = None

    def require_storable(self) -> None:
        types.require_storable(self.fields)

    def _spelling(self, name: str, kind: Type) -> str:
        return types.spelling(kind)

    def _takes(self, column: PgType, kind: Type, converts: bool) -> bool:
        return types.takes(column, kind, converts)

    def encoded(self, rows: pa.Table, fields: Sequence[Field]) -> pa.Table:
        return pa.table({"line": copy_lines(rows, fields, self.zone)})

    def errors(self) -> AbstractContextManager[None]:
        return self._server.errors(f"write to {self.options.table}", ADVICE, writes=True)

    def open(self) -> None:
        self._open = self._server.connect()

    def close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    @property
    def _connection(self) -> Connection:
        assert self._open
        return self._open

    def find(self) -> PgTable | None:
        return describe(self._connection, self.name)

    def created(self) -> PgTable:
        return _created(self._connection, self.name, self._creation(self.name))

    def require_rights(self, table: PgTable | None) -> None:
        shown = self.options.table
        needed = ["INSERT", *(["SELECT", "UPDATE"] if self.key else ())]
        for right in [*needed, "DELETE"] if self.deletes else needed:
            if table and not self._may(right, table):
                raise Refused(f"The PostgreSQL user lacks {right} on {shown}. Grant it.")
        schema = table.schema if table else next(iter(self._parts[:-1]), None)
        if not (table and describe(self._connection, quoted(table.schema, MARKERS))):
            may_create = "SELECT has_schema_privilege(coalesce(%s, current_schema()), 'CREATE')"
            if self._connection.execute(may_create, [schema]).fetchone() != (True,):
                raise Refused(
                    f"The PostgreSQL user may not create {MARKERS if table else shown}. "
                    "Grant CREATE on its schema, or create the table yourself, and beside it "
                    f"{MARKERS} ({MARKER_COLUMNS})."
                )

    def markers(self, table: PgTable, context: SinkContext, *, create: bool) -> Markers | None:
        connection, name = self._connection, quoted(table.schema, MARKERS)
        if create:
            _created(connection, name, f"CREATE TABLE {name} ({MARKER_COLUMNS})")
        elif not describe(connection, name):
            return None
        return PostgresMarkers(connection, table, context)

    def begin(self) -> None:
        self._connection.execute(_BEGIN)
        if self.options.convert:
            self._connection.execute("SELECT set_config('TimeZone', %s, true)", [_spelt(self.zone)])

    def commit(self) -> None:
        self._connection.commit()

    def lock(self, number: int, *, wait: bool) -> bool:
        locking = "SELECT pg_advisory" if wait else "SELECT 1 WHERE pg_try_advisory"
        return bool(self._connection.execute(f"{locking}_xact_lock({number})").fetchone())

    def end_holder(self, number: int) -> None:
        with suppress(errors.InsufficientPrivilege), self._connection.transaction():
            self._connection.execute(_END_OTHER_DRIVER, [number])

    def locked_table(self) -> PgTable:
        self._connection.execute(f"LOCK TABLE {self.name} IN ROW EXCLUSIVE MODE")
        table = self.find()
        assert table
        return table

    def clear(self, table: PgTable) -> None:
        _provide_replica_identity(self._connection, table)
        self._connection.execute(f"DELETE FROM {table.sql}")

    def truncate(self, table: PgTable, *, cascade: bool) -> None:
        if not cascade and not self._may("TRUNCATE", table) and self._may("DELETE", table):
            self.clear(table)
            return
        only = "" if table.is_partitioned else "ONLY "
        self._connection.execute(f"TRUNCATE {only}{table.sql}{' CASCADE' if cascade else ''}")

    def replace(self, old: PgTable, load: Callable[[PgTable], None]) -> None:
        self.begin()
        self._connection.execute(f"DROP TABLE {old.sql}")
        load(_created(self._connection, old.sql, self._creation(old.sql)))
        self.commit()

    def load(self, table: PgTable, checkpoint: Store, parts: Sequence[Part]) -> None:
        if self.key:
            _provide_replica_identity(self._connection, table)
        super().load(table, checkpoint, parts)
        self._connection.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def _insert(
        self, table: PgTable, columns: Sequence[str], key: Sequence[str], rows: Iterable[pa.Table]
    ) -> None:
        load = self._load_of(table, columns)
        if key:
            load.upsert(key, rows)
        else:
            load.append(rows)

    def _delete(self, table: PgTable, key: Sequence[str], rows: Iterable[pa.Table]) -> None:
        self._load_of(table, key).delete(rows)

    def _load_of(self, table: PgTable, columns: Sequence[str]) -> Load:
        kinds = self.kinds_in(table) if self.options.convert else {}
        casts = {
            name: types.cast_from(table.columns[name].type, kinds[name]) if name in kinds else None
            for name in columns
        }
        return Load(self._connection, table, casts)

    def _may(self, right: str, table: PgTable) -> bool:
        has = "SELECT 1 WHERE has_table_privilege(%s, %s)"
        return bool(self._connection.execute(has, [table.sql, right]).fetchone())

    def _creation(self, name: str) -> str:
        parts = [f"{quoted(column)} {kind}" for column, kind in self.new_columns().items()]
        if self.key:
            is_recent = self._connection.info.server_version >= 15_00_00
            nulls = " NULLS NOT DISTINCT" if is_recent else ""
            parts.append(f"UNIQUE{nulls} ({', '.join(map(quoted, self.key))})")
        statement = f"CREATE TABLE {name} ({', '.join(parts)}) {self.options.table_options or ''}"
        if comment := self.options.table_comment:
            statement += f"\n; COMMENT ON TABLE {name} IS {sql.quote(comment, self._connection)}"
        return statement


def _spelt(zone: tzinfo) -> str:
    """PostgreSQL takes a number for hours ahead of UTC, but +01:00 for an hour behind."""
    offset = zone.utcoffset(None)
    return str(zone) if offset is None else f"{offset.total_seconds() / 3600:f}"


def _provide_replica_identity(connection: Connection, table: PgTable) -> None:
    """Sets a replica identity, without which a published table rejects updates and deletes.

    An index will not do, because a key may hold nulls.
    """
    for name in tables_without_replica_identity(connection, table):
        statement = f"ALTER TABLE {name} REPLICA IDENTITY FULL"
        try:
            connection.execute(statement)
        except errors.InsufficientPrivilege:
            raise Refused(
                f"The PostgreSQL table {name} is in a publication, so it needs a replica identity "
                f"for its rows to be changed. Have its owner run: {statement}"
            ) from None


def _created(connection: Connection, name: str, creation: str) -> PgTable:
    if table := describe(connection, name):
        return table
    try:
        connection.execute(creation)
    except (errors.UniqueViolation, errors.DuplicateTable, errors.DuplicateObject):
        if not describe(connection, name):  # Otherwise another query has just created it.
            raise
    return _created(connection, name, creation)
