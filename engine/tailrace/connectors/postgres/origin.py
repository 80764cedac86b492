"""A table or query in PostgreSQL, read with COPY."""

import selectors
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.csv
from psycopg import errors, pq

from tailrace import datatypes as dt
from tailrace.connectors.columns import evaluate
from tailrace.connectors.postgres.catalog import PgType, describe_types
from tailrace.connectors.postgres.changes import stamp_of
from tailrace.connectors.postgres.server import Connection, PostgresServer, quoted
from tailrace.connectors.relational.origin import ADVICE, BLOCK_BYTES, Block, ChangeStamp, Origin
from tailrace.connectors.relational.values import decimal_of
from tailrace.datatypes import Field, Type
from tailrace.spec.connectors.postgres import PostgresTable, name_parts
from tailrace.spec.inputs import Table
from tailrace.storage import Storage

_BEGIN = """BEGIN READ ONLY; SET LOCAL lock_timeout = '30s'; SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3"""
# As Spark's JDBC source has them. Any other type is a STRING.
_TYPES = {
    "bool": dt.BOOLEAN,
    "int2": dt.SMALLINT,
    "int4": dt.INT,
    "int8": dt.BIGINT,
    "float4": dt.FLOAT,
    "float8": dt.DOUBLE,
    "bytea": dt.BINARY,
    "date": dt.DATE,
    "timestamptz": dt.TIMESTAMP,
}
_CONVERTED_TYPES = {"bit": dt.BINARY, "oid": dt.decimal(20, 0), "timetz": dt.TIMESTAMP}


@contextmanager
def opened(spec: Table, storage: Storage) -> Iterator[Origin]:
    options = spec.options_as(PostgresTable)
    server = PostgresServer(spec.name, options, storage)
    with (
        server.errors(f"read {options.table or 'the query'}", ADVICE),
        closing(server.connect()) as connection,
    ):
        if options.init_statement:
            connection.execute(options.init_statement)
        connection.execute(_BEGIN)
        yield _PostgresOrigin(connection, options)


class _PostgresOrigin(Origin):
    quoted = staticmethod(quoted)

    def __init__(self, connection: Connection, options: PostgresTable) -> None:
        super().__init__(options, quoted(*name_parts(options.table)) if options.table else None)
        self._connection = connection
        # Declaring a cursor checks that the text is a single query, without running it.
        with connection.cursor("described") as cursor:
            columns, result = cursor.execute(self.query).description or [], cursor.pgresult
            assert result
            modifiers = [result.fmod(n) for n in range(len(columns))]
        self._types = describe_types(connection, [each.type_code for each in columns], modifiers)
        self.fields = list(map(Field, (c.name for c in columns), map(self._type, self._types)))

    def stamp(self, last: ChangeStamp | None) -> ChangeStamp | None:
        return stamp_of(self._connection, self.table, last) if self.table else None

    def size_bytes(self, fields: Sequence[Field]) -> int:
        explain = f"EXPLAIN (FORMAT JSON) {self.selection(fields)}"
        [([explained],)] = self._connection.execute(explain).fetchall()
        return int(explained["Plan"]["Plan Rows"] * max(1, explained["Plan"]["Plan Width"]))

    def blocks(self, fields: Sequence[Field], condition: str) -> Generator[Block, None, None]:
        statement = f"COPY ({self.selection(fields, condition)}) TO STDOUT (FORMAT csv)"
        names = [f"c{n}" for n in range(max(1, len(fields)))]
        with self._connection.cursor().copy(statement):
            for lines in _copied(self._connection):
                texts = _split(lines, names)
                columns = [column.combine_chunks() for column in texts.columns]
                for n in (n for n, field in enumerate(fields) if field.type == dt.BINARY):
                    columns[n] = evaluate(f"unhex(c{n})", texts)[0].combine_chunks()
                yield Block(lines, columns)

    def _type(self, column: PgType) -> Type:
        kind, converts = _TYPES.get(column.base, dt.STRING), self.options.convert
        if column.base == "numeric":
            precision, scale = column.digits or (38, 18)
            kind = decimal_of(max(precision, precision - scale, scale), scale, converts=converts)
        elif column.base == "timestamp" or (converts and column.base == "time"):
            kind = self.naive
        elif converts and not column.is_array:
            is_flag = (column.base, column.modifier) == ("bit", 1)
            kind = dt.BOOLEAN if is_flag else _CONVERTED_TYPES.get(column.base, kind)
        return dt.array_of(kind) if column.is_array else kind

    def _value(self, place: int, wanted: Type) -> str:
        value, column = self.column(place), self._types[place]
        if wanted == dt.STRING:
            # A cast trims a char(n) and adds a mask to an inet, which COPY and Spark do not.
            return value if self.options.convert else f"{value}::text"
        if wanted == dt.BINARY:
            data = value if column.base == "bytea" else f"convert_to({value}::text, 'UTF8')"
            return f"encode({data}, 'hex')"
        if not wanted.is_nested:
            return _time(value, column, wanted)
        if not column.is_array:
            return value if column.base in ("text", "varchar") else f"to_json({value})"
        return self._array(value, replace(column, is_array=False), wanted.element)

    def _array(self, value: str, element: PgType, wanted: Type) -> str:
        if wanted == dt.STRING:
            item = "e" if self.options.convert and element.base == "bpchar" else "e::text"
        elif element.base == "bytea":
            item = r"replace(encode(e, 'base64'), E'\n', '')"
        else:
            item = _time("e", element, wanted)
        if item == "e":
            return f"to_json({value})"
        items = f"ARRAY(SELECT {item} FROM unnest({value}) e)"
        # Unnesting would hide that an array has several dimensions.
        return (
            f"CASE WHEN array_ndims({value}) > 1 THEN to_json({value}::text) "
            f"WHEN {value} IS NOT NULL THEN to_json({items}) END"
        )


def _time(value: str, column: PgType, wanted: Type) -> str:
    """A date or time as Spark would spell it. Any other value stays as it is."""
    if column.base in ("time", "timetz"):
        return f"'1970-01-01 ' || {value}"
    if column.base not in ("date", "timestamp", "timestamptz"):
        return value
    # Spark takes infinities as the ends of the years 1 to 9999, in UTC, and 1 BC as the year 0.
    base = "timestamptz" if wanted == dt.TIMESTAMP and column.base != "date" else column.base
    year = f"'-' || to_char(-1 - extract(year FROM {value}), 'FM0000')"
    return (
        f"CASE WHEN {value} = 'infinity' THEN '9999-12-31 23:59:59.999'::{base}::text "
        f"WHEN {value} = '-infinity' THEN '0001-01-01'::{base}::text "
        f"WHEN {value} < '0001-01-01' THEN {year} || "
        f"regexp_replace({value}::text, '^[0-9]+| BC$', '', 'g') ELSE {value}::text END"
    )


def _copied(connection: Connection) -> Iterator[bytearray]:
    """The lines of the running COPY. psycopg's own loop takes several times as long for each."""
    libpq, lines = connection.pgconn, bytearray()
    next_line = libpq.get_copy_data
    with selectors.DefaultSelector() as arrivals:
        arrivals.register(libpq.socket, selectors.EVENT_READ)
        while (got := next_line(1))[0] >= 0:
            if got[0]:
                lines += got[1]
                continue
            if len(lines) >= BLOCK_BYTES:
                yield lines
                lines = bytearray()
            arrivals.select(0.1)  # TLS may hold bytes that the socket no longer shows.
            libpq.consume_input()
    while result := libpq.get_result():
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise errors.error_from_result(result)
    if lines:
        yield lines


def _split(lines: bytearray, names: list[str]) -> pa.Table:
    # After a first line, Arrow does not take U+FEFF in the first value for a byte order mark.
    data = b"\n" + lines
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, skip_rows=1, column_names=names
        ),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
