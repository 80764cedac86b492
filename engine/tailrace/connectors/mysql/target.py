"""A sink's table in MySQL."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial

import pyarrow as pa
import pymysql

from tailrace.connectors.mysql import types
from tailrace.connectors.mysql.catalog import MysqlTable, MysqlType, describe, tables_referring_to
from tailrace.connectors.mysql.literals import literals
from tailrace.connectors.mysql.markers import MARKER_TABLE, MysqlMarkers
from tailrace.connectors.mysql.server import DENIED, Connection, MysqlServer, code_of, quoted
from tailrace.connectors.mysql.statements import Load
from tailrace.connectors.protocols.sinks import Destination, SinkContext
from tailrace.connectors.relational.markers import MARKERS, Markers
from tailrace.connectors.relational.target import ADVICE, Target
from tailrace.datatypes import Field, Type
from tailrace.errors import Refused, Unavailable
from tailrace.spec.connectors.mysql import MysqlSink, name_parts

_WAIT_S, _IDLE_IN_TRANSACTION_S, _IDLE_S = 30, 60, 8 * 3600
_HAS_UNICODE = """SELECT 1 FROM information_schema.schemata
WHERE schema_name = %s AND default_character_set_name = 'utf8mb4'"""
# These would change what a literal means.
_UNWANTED_MODES = {"", "NO_BACKSLASH_ESCAPES", "EMPTY_STRING_IS_NULL", "ORACLE"}


class MysqlTarget(Target[MysqlTable]):
    product = "MySQL"
    if_not_durable = (
        "a view, or its engine has no transactions, so rows could be lost or repeated. Use an "
        "InnoDB table."
    )
    quoted = staticmethod(quoted)

    def __init__(self, destination: Destination, is_stream: bool) -> None:
        super().__init__(destination, is_stream)
        options = destination.spec.options_as(MysqlSink)
        self._server = MysqlServer(destination.spec.label, options, destination.storage)
        *_, schema, self._table = options.database, *name_parts(options.table)
        if not schema:
            raise Refused(f"Name the database of {self.place}, as in shop.{options.table}.")
        self._schema, self.name = schema, quoted(schema, self._table)
        self._open: Connection | None = None
        self._locks: list[str] = []

    def require_storable(self) -> None:
        types.require_storable(self.fields)

    def _spelling(self, name: str, kind: Type) -> str:
        if name in self.key:
            return types.key_spelling(kind, [f.type for f in self.fields if f.name in self.key])
        return types.spelling(kind, as_spark=not self.is_stream)

    def _takes(self, column: MysqlType, kind: Type, converts: bool) -> bool:
        return types.takes(column, kind, converts)

    def encoded(self, rows: pa.Table, fields: Sequence[Field]) -> pa.Table:
        return literals(rows, fields, self.zone)

    def errors(self) -> AbstractContextManager[None]:
        return self._server.errors(f"write to {self.options.table}", ADVICE, writes=True)

    def open(self) -> None:
        self._open = connection = self._server.connect()
        [(modes,)] = connection.rows("SELECT @@sql_mode")
        strict = ",".join({*modes.split(","), "STRICT_ALL_TABLES"} - _UNWANTED_MODES)
        # Spark's driver leaves the server's zone as it is, whatever its own.
        zone = "" if self.options.convert else ", time_zone = '+00:00'"
        waits = f"lock_wait_timeout = {_WAIT_S}, innodb_lock_wait_timeout = {_WAIT_S}"
        connection.rows(f"SET sql_mode = %s, {waits}{zone}", strict)
        if self.is_stream:  # The markers must be read afresh once a lock is granted.
            connection.rows("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")

    def close(self) -> None:
        if self._open:
            self._open.close()
        self._open, self._locks = None, []

    @property
    def _connection(self) -> Connection:
        assert self._open
        return self._open

    def find(self) -> MysqlTable | None:
        return describe(self._connection, self._schema, self._table)

    def created(self) -> MysqlTable:
        return self.find() or self._create(self._table, self._definition())

    def require_rights(self, table: MysqlTable | None) -> None:
        """The server checks the rights for a statement when it prepares it."""
        shown, markers = self.options.table, quoted(self._schema, MARKERS)
        needs = {f"CREATE on {shown}": f"CREATE TABLE {self.name} (c int)"}
        if table:
            first = quoted(next(iter(self.kinds_in(table))))
            needs = {f"INSERT on {shown}": f"INSERT INTO {table.sql} ({first}) VALUES (NULL)"}
            if self.key:
                needs[f"SELECT and UPDATE on {shown}"] = f"UPDATE {table.sql} SET {first} = {first}"
            if self.deletes:
                needs[f"DELETE on {shown}"] = f"DELETE FROM {table.sql}"
        for right, statement in needs.items():
            if not self._may(partial(self._prepare, statement)):
                raise Refused(f"The MySQL user needs {right}. Grant that.")

        def use_markers() -> None:
            if not describe(self._connection, self._schema, MARKERS):
                self._prepare(f"CREATE TABLE {markers} (c int)")

        if not self._may(use_markers):
            raise Refused(
                f"The MySQL user needs SELECT, INSERT and UPDATE on {markers}, and CREATE until it "
                f"exists. To create it yourself, run: CREATE TABLE {markers} {MARKER_TABLE}"
            )

    def markers(self, table: MysqlTable, context: SinkContext, *, create: bool) -> Markers | None:
        found = describe(self._connection, self._schema, MARKERS)
        if not (found := found or (self._create(MARKERS, MARKER_TABLE) if create else None)):
            return None
        if not found.is_durable:
            raise self._refusal(found, f"is {self.if_not_durable}")
        return MysqlMarkers(self._connection, table, context)

    def begin(self) -> None:
        self._connection.rows(f"SET wait_timeout = {_IDLE_IN_TRANSACTION_S}")
        self._connection.begin()

    def commit(self) -> None:
        self._connection.rows("COMMIT AND NO CHAIN NO RELEASE")
        if self.is_stream:
            while self._locks:
                self._connection.rows("DO RELEASE_LOCK(%s)", self._locks.pop())
            self._connection.rows(f"SET wait_timeout = {_IDLE_S}")

    def lock(self, number: int, *, wait: bool) -> bool:
        name = _lock_name(number)
        if self._connection.rows("SELECT GET_LOCK(%s, %s)", name, _WAIT_S * wait) == [(1,)]:
            self._locks.append(name)
        elif wait:
            raise Unavailable(f"Another run of this query has {self.place} locked.")
        return name in self._locks

    def end_holder(self, number: int) -> None:
        other = "SELECT NULLIF(IS_USED_LOCK(%s), CONNECTION_ID())"
        [(holder,)] = self._connection.rows(other, _lock_name(number))
        if holder:
            with suppress(pymysql.Error):  # It may have ended by itself.
                self._connection.rows(f"KILL {holder}")

    def locked_table(self) -> MysqlTable:
        first = quoted(self.fields[0].name)
        self._connection.rows(f"INSERT INTO {self.name} ({first}) SELECT NULL LIMIT 0")
        table = self.find()
        assert table
        return table

    def clear(self, table: MysqlTable) -> None:
        self._connection.rows(f"DELETE FROM {table.sql}")

    def truncate(self, table: MysqlTable, *, cascade: bool) -> None:
        """TRUNCATE cannot be rolled back, so it is only for a user who may not delete."""
        self._require_no_references(table)
        if not self._may(lambda: self.clear(table)):
            self._connection.rows(f"TRUNCATE {table.sql}")
            self.begin()

    def replace(self, old: MysqlTable, load: Callable[[MysqlTable], None]) -> None:
        """A transaction cannot create a table, so a new one is filled and then swapped in."""
        self._require_no_references(old)
        name = f"tailrace_{uuid.uuid4().hex}"
        new, aside = self._create(name, self._definition()), quoted(self._schema, f"{name}_old")
        try:
            self.begin()
            load(new)
            self.commit()
            self._connection.rows(f"RENAME TABLE {old.sql} TO {aside}, {new.sql} TO {old.sql}")
        except BaseException:
            with suppress(pymysql.Error):
                self._connection.rows(f"DROP TABLE {new.sql}")
            raise
        self._connection.rows(f"DROP TABLE {aside}")

    def _insert(
        self,
        table: MysqlTable,
        columns: Sequence[str],
        key: Sequence[str],
        rows: Iterable[pa.Table],
    ) -> None:
        load = Load(self._connection, table, columns, self.kinds_in(table))
        if key:
            load.upsert(key, rows)
        else:
            load.append(rows)

    def _delete(self, table: MysqlTable, key: Sequence[str], rows: Iterable[pa.Table]) -> None:
        Load(self._connection, table, key, self.kinds_in(table)).delete(rows)

    def _definition(self) -> str:
        connection, options = self._connection, self.options
        # The usual collations take 'a', 'A' and 'á ' for one key.
        exact = "utf8mb4_nopad_bin" if connection.is_mariadb else "utf8mb4_0900_bin"
        parts = [
            f"{quoted(name)} {kind}{f' COLLATE {exact}' * (name in self.key and 'char' in kind)}"
            for name, kind in self.new_columns().items()
        ]
        if self.key:
            parts.append(f"UNIQUE ({', '.join(map(quoted, self.key))})")
        engine = " ENGINE=InnoDB" if self.is_stream else ""
        if not (options.table_options or connection.rows(_HAS_UNICODE, self._schema)):
            engine += " CHARSET=utf8mb4"
        comment = options.table_comment and f" COMMENT={connection.escape(options.table_comment)}"
        return f"({', '.join(parts)}){engine}{comment or ''} {options.table_options or ''}"

    def _create(self, name: str, definition: str) -> MysqlTable:
        sql = quoted(self._schema, name)
        self._connection.rows(f"CREATE TABLE IF NOT EXISTS {sql} {definition}")
        table = describe(self._connection, self._schema, name)
        assert table
        return table

    def _require_no_references(self, table: MysqlTable) -> None:
        for other in tables_referring_to(self._connection, table):
            raise self._refusal(table, f"cannot be overwritten, since {other} has a key to it.")

    def _prepare(self, statement: str) -> None:
        self._connection.rows("PREPARE tailrace FROM %s", statement)

    @staticmethod
    def _may(action: Callable[[], None]) -> bool:
        try:
            action()
        except pymysql.Error as error:
            if code_of(error) not in DENIED:
                raise
            return False
        return True


def _lock_name(number: int) -> str:
    return f"tailrace {number}"
