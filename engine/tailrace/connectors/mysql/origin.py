"""A table or query in MySQL."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pymysql
from pymysql.constants import FIELD_TYPE, FLAG

from tailrace import datatypes as dt
from tailrace.connectors.mysql.results import blocks_of
from tailrace.connectors.mysql.server import Connection, MysqlServer, code_of, quoted
from tailrace.connectors.protocols.tables import MAX_TABLE_BYTES
from tailrace.connectors.relational.origin import ADVICE, Block, Origin
from tailrace.connectors.relational.values import decimal_of
from tailrace.datatypes import Field, Type, utf8
from tailrace.spec.connectors.mysql import MysqlTable, name_parts
from tailrace.spec.inputs import Table
from tailrace.storage import Storage

_BINARY_CHARSET, _CHARACTER_BYTES, _VALUE_BYTES = 63, 4, 24
_CANNOT_EXPLAIN_VIEW = 1345
# As Spark's JDBC source has them, signed and unsigned.
_TYPES = {
    FIELD_TYPE.TINY: (dt.TINYINT, dt.SMALLINT),
    FIELD_TYPE.SHORT: (dt.SMALLINT, dt.INT),
    FIELD_TYPE.INT24: (dt.INT, dt.INT),
    FIELD_TYPE.LONG: (dt.INT, dt.BIGINT),
    FIELD_TYPE.LONGLONG: (dt.BIGINT, dt.decimal(20, 0)),
    FIELD_TYPE.FLOAT: (dt.FLOAT, dt.DOUBLE),
    FIELD_TYPE.DOUBLE: (dt.DOUBLE, dt.DOUBLE),
    FIELD_TYPE.DATE: (dt.DATE, dt.DATE),
    FIELD_TYPE.YEAR: (dt.DATE, dt.DATE),
    FIELD_TYPE.TIMESTAMP: (dt.TIMESTAMP, dt.TIMESTAMP),
    FIELD_TYPE.JSON: (dt.STRING, dt.STRING),
}
_DAYS = (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP)


@contextmanager
def opened(spec: Table, storage: Storage) -> Iterator[Origin]:
    options = spec.options_as(MysqlTable)
    server = MysqlServer(spec.name, options, storage)
    with (
        server.errors(f"read {options.table or 'the query'}", ADVICE),
        closing(server.connect()) as connection,
    ):
        # Spark's driver leaves the server's zone as it is, whatever its own.
        zone = "" if options.convert else ", time_zone = '+00:00'"
        # The server would hang up on an executor that takes a minute over a block.
        connection.rows(f"SET net_write_timeout = 3600, lock_wait_timeout = 30{zone}")
        if options.init_statement:
            connection.rows(options.init_statement)
        connection.rows("START TRANSACTION READ ONLY")
        yield _MysqlOrigin(connection, options)


class _MysqlOrigin(Origin):
    options: MysqlTable
    quoted = staticmethod(quoted)

    def __init__(self, connection: Connection, options: MysqlTable) -> None:
        super().__init__(options, quoted(*name_parts(options.table)) if options.table else None)
        self._connection = connection
        connection.rows(f"SELECT * FROM {self.relation} WHERE 1 = 0")
        self._columns: list[Any] = connection._result.fields  # type: ignore[attr-defined]
        self.fields = [Field(column.name, self._type(column)) for column in self._columns]

    def is_among(self, place: int, values: Sequence[int | str]) -> str:
        return f"{self.column(place)} IN ({', '.join(map(self._connection.escape, values))})"

    def size_bytes(self, fields: Sequence[Field]) -> int:
        with self._connection.cursor(pymysql.cursors.DictCursor) as cursor:
            try:
                cursor.execute(f"EXPLAIN FORMAT=TRADITIONAL {self.selection(fields)}")
            except pymysql.Error as error:
                if code_of(error) != _CANNOT_EXPLAIN_VIEW:
                    raise
                return MAX_TABLE_BYTES
            rows = max(int(step["rows"] or 1) for step in cursor.fetchall())
        return rows * max(1, _VALUE_BYTES * len(fields))

    def blocks(self, fields: Sequence[Field], condition: str) -> Generator[Block, None, None]:
        for sent, columns in blocks_of(self._connection, self.selection(fields, condition)):
            texts = list(columns)
            for n in (n for n, field in enumerate(fields) if field.type != dt.BINARY):
                texts[n] = utf8.repaired(utf8.from_bytes(columns[n]))
            yield Block(sent, texts)

    def _type(self, column: Any) -> Type:
        code, is_unsigned = column.type_code, bool(column.flags & FLAG.UNSIGNED)
        is_flag = code == FIELD_TYPE.TINY and not is_unsigned and self.options.tinyint_as_boolean
        if column.length == 1 and (is_flag or code == FIELD_TYPE.BIT):
            return dt.BOOLEAN
        if code in _TYPES:
            return _TYPES[code][is_unsigned]
        if code == FIELD_TYPE.NEWDECIMAL:
            precision = column.length - bool(column.scale) - (not is_unsigned)
            precision = max(precision, column.scale, 1)
            return decimal_of(precision, column.scale, converts=self.options.convert)
        if code == FIELD_TYPE.TIME:  # It may be a duration, which Spark fails on.
            return self.naive if self.options.convert else dt.STRING
        if code == FIELD_TYPE.DATETIME:
            return self.naive
        return dt.BINARY if column.charsetnr == _BINARY_CHARSET else dt.STRING

    def _value(self, place: int, wanted: Type) -> str:
        value, column, converts = self.column(place), self._columns[place], self.options.convert
        code, own = column.type_code, self.fields[place].type
        if code == FIELD_TYPE.BIT and wanted != dt.BINARY:
            return f"{value} + 0"
        if wanted == dt.BOOLEAN and (own.is_numeric or own == dt.BOOLEAN):
            return f"({value} > 0 OR {value} = -1)" if converts else f"({value} <> 0)"
        if wanted.is_datetime and code in (FIELD_TYPE.YEAR, FIELD_TYPE.TIME):
            is_year = code == FIELD_TYPE.YEAR
            return f"CONCAT({value}, '-01-01')" if is_year else f"CONCAT('1970-01-01 ', {value})"
        if wanted.is_datetime and code in _DAYS:
            is_utc = code == FIELD_TYPE.TIMESTAMP and wanted == dt.TIMESTAMP and not converts
            text = f"CONCAT({value}, 'Z')" if is_utc else value
            zero = f"LEFT({value}, 10) = '0000-00-00'"
            return f"IF({zero}, NULL, {text})" if self.options.zero_dates_as_null else text
        is_char = code == FIELD_TYPE.STRING and not column.flags & (FLAG.ENUM | FLAG.SET)
        if converts and is_char and own == wanted == dt.STRING:  # Spark pads it again.
            return f"RPAD({value}, {column.length // _CHARACTER_BYTES}, ' ')"
        return value
