"""A table or query in PostgreSQL, read with COPY."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from psycopg import sql

from tailrace import datatypes as dt
from tailrace.connectors.columns import evaluate
from tailrace.connectors.postgres.catalog import PgType, describe_types
from tailrace.connectors.postgres.changes import stamp_of
from tailrace.connectors.postgres.copy_out import copied
from tailrace.connectors.postgres.server import Connection, PostgresServer, quoted
from tailrace.connectors.relational.origin import ADVICE, Block, ChangeStamp, Origin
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
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CONVERTED_TYPES = {"bit": dt.BINARY, "oid": dt.decimal(20, 0), "timetz": dt.TIMESTAMP}


def spark_type(column: PgType, naive: Type, *, converts: bool) -> Type:
    kind = _TYPES.get(column.base, dt.STRING)
    if column.base == "numeric":
        precision, scale = column.digits or (38, 18)
        kind = decimal_of(max(precision, precision - scale, scale), scale, converts=converts)
    elif column.base == "timestamp" or (converts and column.base == "time"):
        kind = naive
    elif converts and not column.is_array:
        is_flag = (column.base, column.modifier) == ("bit", 1)
        kind = dt.BOOLEAN if is_flag else _CONVERTED_TYPES.get(column.base, kind)
    return dt.array_of(kind) if column.is_array else kind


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
        kinds = (spark_type(each, self.naive, converts=options.convert) for each in self._types)
        self.fields = list(map(Field, (each.name for each in columns), kinds))

    def stamp(self, last: ChangeStamp | None) -> ChangeStamp | None:
        return stamp_of(self._connection, self.table, last) if self.table else None

    def is_among(self, place: int, values: Sequence[int | str]) -> str:
        column, base = self.column(place), self._types[place].base
        if base == "uuid":  # Any other text would be an error.
            values = [each for each in values if _UUID.fullmatch(str(each))]
        elif base not in ("text", "varchar", "bpchar") and isinstance(values[0], str):
            column += "::text"
        given = (sql.Literal(each) for each in values if "\0" not in str(each))
        return f"{column} IN ({', '.join(v.as_string(self._connection) for v in given) or 'NULL'})"

    def size_bytes(self, fields: Sequence[Field]) -> int:
        explain = f"EXPLAIN (FORMAT JSON) {self.selection(fields)}"
        [([explained],)] = self._connection.execute(explain).fetchall()
        return int(explained["Plan"]["Plan Rows"] * max(1, explained["Plan"]["Plan Width"]))

    def blocks(self, fields: Sequence[Field], condition: str) -> Generator[Block, None, None]:
        query = self.selection(fields, condition)
        with closing(copied(self._connection, query, max(1, len(fields)))) as blocks:
            for lines, texts in blocks:
                columns = [column.combine_chunks() for column in texts.columns]
                for n in (n for n, field in enumerate(fields) if field.type == dt.BINARY):
                    columns[n] = evaluate(f"unhex(c{n})", texts)[0].combine_chunks()
                yield Block(lines, columns)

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
