"""A static table from PostgreSQL. The server sends JSON lines, which cover every type, and they
are decoded as a file's would be."""

import hashlib
import io
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.columns import find_name
from tailrace.connectors.postgres.catalog import PgType, describe_types
from tailrace.connectors.postgres.changes import ChangeStamp, stamp_of
from tailrace.connectors.postgres.server import Connection, PostgresServer, quoted
from tailrace.connectors.protocols.tables import (
    TableVersion,
    prefers_whole_read,
    require_table_size,
)
from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import QueryError, excerpt, suggest
from tailrace.formats import file_format
from tailrace.formats.decoding import Request
from tailrace.spec.connectors.postgres import PostgresTable, name_parts
from tailrace.spec.inputs import Input, Table
from tailrace.storage import Storage

_BLOCK_BYTES = 8 << 20
_BEGIN = """BEGIN READ ONLY; SET LOCAL lock_timeout = '30s'; SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3"""
# JSON has neither of these characters, so COPY leaves each line as it is.
_VERBATIM = r"(FORMAT csv, QUOTE E'\x01', DELIMITER E'\x02')"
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
    "timestamp": dt.TIMESTAMP,
    "timestamptz": dt.TIMESTAMP,
}


@dataclass(frozen=True)
class _Origin:
    connection: Connection
    table: str | None
    query: str
    names: list[str]
    types: list[PgType]


@dataclass(frozen=True)
class _Version(TableVersion):
    stamp: ChangeStamp | None


@dataclass(frozen=True)
class _Scan:
    """The whole table as one split. It is streamed, so that one statement sees one snapshot."""

    spec: Table
    storage: Storage = field(compare=False, repr=False)
    request: Request = field(compare=False)
    size_bytes: int = field(compare=False)
    contents: str
    """Two scans have equal values here only if their rows are equal."""

    def read(self) -> Iterator[pa.Table]:
        with (
            _opened(self.spec, self.storage) as origin,
            closing(_decoded(origin, self.spec, self.request)) as blocks,
        ):
            for _, tables in blocks:
                yield from tables


def find_schema(spec: Input, storage: Storage) -> str:
    with _opened(spec, storage) as origin:
        return as_ddl(map(Field, origin.names, map(_type, origin.types)))


def read_table(
    spec: Table, storage: Storage, request: Request, known: TableVersion | None
) -> TableVersion:
    known, stamp = known if isinstance(known, _Version) else None, None
    with _opened(spec, storage) as origin:
        # Taken before the rows, so that no change is missed.
        if origin.table and spec.refresh_interval:
            stamp = stamp_of(origin.connection, origin.table, known.stamp if known else None)
        if known and known.stamp and stamp and stamp.rows == known.stamp.rows:
            return replace(known, stamp=stamp)
        rows, fingerprint = _rows_of(origin, spec, request)
    if known and known.fingerprint == fingerprint:
        return replace(known, stamp=stamp)
    return _Version(rows, fingerprint, stamp)


def split_table(spec: Table, storage: Storage, request: Request, target_bytes: int) -> list[_Scan]:
    with _opened(spec, storage) as origin:
        explain = f"EXPLAIN (FORMAT JSON) {_selection(origin, request.fields)}"
        [(explained,)] = origin.connection.execute(explain).fetchall()
        plan = explained[0]["Plan"]
        size = int(plan["Plan Rows"] * max(1, plan["Plan Width"]))
        if prefers_whole_read(spec, size):
            return []
        table = origin.table if spec.refresh_interval else None
        stamp = stamp_of(origin.connection, table, None) if table else None
    return [_Scan(spec, storage, request, size, stamp.rows if stamp else uuid.uuid4().hex)]


def _rows_of(origin: _Origin, spec: Table, request: Request) -> tuple[pa.Table, str]:
    """The rows, and their digest."""
    parts, size, digest = [request.empty()], 0, hashlib.sha256()
    with closing(_decoded(origin, spec, request)) as blocks:
        for block, tables in blocks:
            digest.update(block)
            parts += tables
            require_table_size(size := size + sum(rows.nbytes for rows in tables))
    return pa.concat_tables(parts), digest.hexdigest()[:32]


def _decoded(
    origin: _Origin, spec: Table, request: Request
) -> Generator[tuple[bytearray, list[pa.Table]], None, None]:
    decoder = file_format("json", replace(request, timestamp_format=None, date_format=None))
    with closing(_blocks(origin, request.fields)) as blocks:
        for block in blocks:
            chunks = list(decoder.read(io.BytesIO(block), 0, spec.name))
            bad = next((record for chunk in chunks for record in chunk.bad), None)
            if bad and not request.permissive:
                raise QueryError(
                    detail=f"the row {excerpt(bad.raw)} is bad: {bad.reason}. Correct the schema, "
                    "or set onBadRecord to permissive to keep it with null fields."
                )
            yield block, [chunk.table for chunk in chunks]


@contextmanager
def _opened(spec: Input, storage: Storage) -> Iterator[_Origin]:
    assert isinstance(spec, Table)
    options, server = (
        spec.options_as(PostgresTable),
        PostgresServer(spec.name, spec.options_as(PostgresTable), storage),
    )
    table = quoted(*name_parts(options.table)) if options.table else None
    query = (options.query or f"TABLE {table}").rstrip("; \t\r\n")
    errors = server.errors(f"read {options.table or 'the query'}", "Correct it, and run again.")
    with errors, closing(server.connect()) as connection:
        connection.execute(_BEGIN)
        # Declaring a cursor checks that the text is a single query, without running it.
        with connection.cursor("described") as cursor:
            described, result = cursor.execute(query).description or [], cursor.pgresult
            assert result
            modifiers = [result.fmod(n) for n in range(len(described))]
        types = describe_types(connection, [column.type_code for column in described], modifiers)
        yield _Origin(connection, table, query, [column.name for column in described], types)


def _selection(origin: _Origin, fields: tuple[Field, ...]) -> str:
    items = []
    for wanted in fields:
        if (name := find_name(wanted.name, origin.names)) is None:
            raise QueryError(f"it has no column {wanted.name}.{suggest(wanted.name, origin.names)}")
        value = _value(f"q.{quoted(name)}", origin.types[origin.names.index(name)], wanted.type)
        items.append(f"{value} AS {quoted(wanted.name)}")
    return f"SELECT {', '.join(items)} FROM ({origin.query}\n) q"


def _blocks(origin: _Origin, fields: tuple[Field, ...]) -> Generator[bytearray, None, None]:
    rows = _selection(origin, fields)
    # A value of type json keeps the line breaks that it was given with.
    line = r"replace(replace(row_to_json(r.*)::text, E'\n', ' '), E'\r', ' ')"
    block = bytearray()
    statement = f"COPY (SELECT {line} FROM ({rows}) r) TO STDOUT {_VERBATIM}"
    with origin.connection.cursor().copy(statement) as copy:
        for data in copy:
            block += data
            if len(block) >= _BLOCK_BYTES:
                yield block
                block = bytearray()
    yield block


def _type(column: PgType) -> Type:
    kind = _TYPES.get(column.base, dt.STRING)
    if column.base == "numeric":
        precision, scale = column.digits or (38, 18)
        digits = max(precision, precision - scale, scale)
        kind = dt.decimal(digits, max(0, scale if digits <= dt.MAX_PRECISION else min(scale, 18)))
    return dt.array_of(kind) if column.is_array else kind


def _value(value: str, column: PgType, wanted: Type) -> str:
    """The value, in a form whose JSON the decoder reads rightly."""
    if wanted == dt.STRING:
        return f"{value}::text"
    if column.is_array:
        inner = replace(column, is_array=False)
        item = _value("e", inner, wanted.element) if wanted.kind == "array" else "e"
        if item == "e":
            return value
        items = f"ARRAY(SELECT {item} FROM unnest({value}) e)"
        # Unnesting would hide that an array has several dimensions.
        return (
            f"CASE WHEN array_ndims({value}) > 1 THEN to_json({value}::text) "
            f"WHEN {value} IS NOT NULL THEN to_json({items}) END"
        )
    if column.base == "bytea":
        return rf"replace(encode({value}, 'base64'), E'\n', '')"
    if column.base in ("date", "timestamp", "timestamptz"):
        # Spark takes infinities as the ends of the years 1 to 9999, in UTC, and 1 BC as the year 0.
        base = "timestamptz" if wanted == dt.TIMESTAMP and column.base != "date" else column.base
        year = f"'-' || to_char(-1 - extract(year FROM {value}), 'FM0000')"
        return (
            f"CASE WHEN {value} = 'infinity' THEN '9999-12-31 23:59:59.999'::{base}::text "
            f"WHEN {value} = '-infinity' THEN '0001-01-01'::{base}::text "
            f"WHEN {value} < '0001-01-01' THEN {year} || "
            f"regexp_replace({value}::text, '^[0-9]+| BC$', '', 'g') ELSE {value}::text END"
        )
    return value
