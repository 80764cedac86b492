"""from_avro and to_avro, for bytes without a registry's header."""

import io
import json
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Type, utf8
from tailrace.errors import QueryError, excerpt, requires_extra
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import require
from tailrace.expressions.functions.options import Options
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.simplify import simplified
from tailrace.expressions.to_text import members_of
from tailrace.expressions.tree import Expr, encoding, in_python, literal, op_of
from tailrace.formats.avro.columns import skipping_nulls
from tailrace.formats.avro.resolution import Conversion, Resolver
from tailrace.formats.avro.scanner import Scanner
from tailrace.formats.avro.schemas import AvroType, InvalidSchema, avro_type_of
from tailrace.formats.by_column import Warmup, bytes_of, validity
from tailrace.formats.decoding import DecodedPart, undecoded
from tailrace.formats.json import tokens
from tailrace.formats.json.spans import tokens_of

_WARMUP = Warmup()
_MISMATCH_ERRORS = (EOFError, LookupError, ValueError, OverflowError, InvalidSchema)


def _fastavro() -> Any:
    with requires_extra("avro"):
        import fastavro
    return fastavro


@lru_cache(64)
def _shape(schema: str) -> tuple[AvroType, Any]:
    try:
        shape = avro_type_of([schema])
        _fastavro().parse_schema(json.loads(schema))
        return shape, _fastavro().parse_schema(shape.plain)
    except (InvalidSchema, _fastavro().schema.SchemaParseException) as error:
        problem = error if isinstance(error, InvalidSchema) else "is not valid Avro"
        raise QueryError(f"the Avro schema {problem}.") from None


def _has_empty_record(kind: Type) -> bool:
    return kind == dt.struct_of([]) or any(_has_empty_record(f.type) for f in kind.fields)


@function("from_avro", defaults=(None,))
def from_avro(data: Expr, schema: Expr, given: Expr) -> Expr:
    text = constant(schema, str, "the schema")
    known = {"mode": "FAILFAST", "avroSchema": text}
    options = Options(None if given == literal(None) else given, known)
    _shape(text)
    if _has_empty_record(result := _shape(options["avroSchema"])[0].type):
        raise QueryError("the Avro schema has a record without fields, which is not supported.")
    data = cast(require(data, "binary", "void"), dt.BINARY)
    settings = text, options["avroSchema"], options.fails_fast
    return in_python(result, _decoded, data, given=settings)


@lru_cache(64)
def _resolution(writer: str, reader: str) -> Conversion:
    wanted = _shape(reader)[0]
    return Resolver(is_strict=True).resolve(_shape(writer)[0], wanted, wanted.type, "value")


def _decoded(writer: str, reader: str, fails_fast: bool, records: pa.Array) -> pa.Array:
    parts = _scanned(writer, reader, records) if _WARMUP.is_over(len(records)) else []
    pieces, places = [part.columns[0] for part in parts], [part.places for part in parts]
    if len(rest := undecoded(parts, len(records))) or not parts:
        pieces.append(_from_avro(writer, reader, fails_fast, records.take(rest)))
        places.append(rest)
    if len(pieces) == 1:
        return pieces[0]
    return pa.concat_arrays(pieces).take(np.argsort(np.concatenate(places), kind="stable"))


def _scanned(writer: str, reader: str, records: pa.Array) -> list[DecodedPart]:
    data, ends = bytes_of(records)
    if len(data) > tokens.MAX_BYTES or not (scanner := _scanner(writer, reader)):
        return []
    return scanner.decode(data, tokens_of(ends), np.flatnonzero(validity(records)))


@lru_cache(64)
def _scanner(writer: str, reader: str) -> Scanner | None:
    try:
        return Scanner(_shape(writer)[0], [_resolution(writer, reader)], allows_rest=True)
    except InvalidSchema:
        return None


def _from_avro(writer: str, reader: str, fails_fast: bool, records: pa.Array) -> pa.Array:
    """Decodes the whole column at once, and bisects it to find a bad record."""
    plain, read, result = _shape(writer)[1], _fastavro().schemaless_reader, _shape(reader)[0].type

    def decoded(present: pa.Array) -> pa.Array:
        raw, convert = _resolution(writer, reader)
        return convert(pa.array([read(io.BytesIO(d), plain) for d in present.to_pylist()], raw))

    if records.null_count == len(records):
        return pa.nulls(len(records), result.arrow())
    try:
        return skipping_nulls(decoded)(records)
    except _MISMATCH_ERRORS as error:
        if half := len(records) // 2:
            halves = records[:half], records[half:]
            return pa.concat_arrays([_from_avro(writer, reader, fails_fast, h) for h in halves])
        unresolved = isinstance(error, (InvalidSchema, pa.ArrowInvalid)) and writer != reader
        why = f"its schema {error}" if isinstance(error, InvalidSchema) else error
        advice = (
            f"It cannot be read as avroSchema: {why}. Change that"
            if unresolved
            else "Skip a registry's header with substring(value, 6)"
        )
    if fails_fast:
        raise QueryError(
            f"[MALFORMED_AVRO_MESSAGE] {excerpt(records[0].as_py())} does not fit the schema of "
            f"from_avro. {advice}, or use the mode PERMISSIVE to get nulls instead."
        )
    return pa.array([{} if result.kind == "struct" else None], result.arrow())


@function("to_avro", defaults=(None,))
def to_avro(value: Expr, schema: Expr) -> Expr:
    if schema == literal(None):
        raise QueryError(
            "to_avro without a schema is not supported, because the one that Spark derives depends "
            "on which values it knows are never null. Give the schema."
        )
    _shape(text := constant(schema, str, "the schema"))
    try:
        _writer(text, value.type)
    except InvalidSchema as error:
        raise QueryError(f"the Avro schema {error}.") from None
    is_made = op_of(struct := simplified(value)) == "struct"
    args = members_of(struct) if is_made else [value]
    return encoding(dt.BINARY, _to_avro, *args, given=(text, value.type, is_made))


@lru_cache(64)
def _writer(schema: str, kind: Type) -> Any:
    from tailrace.formats.avro.encoder import AvroWriter

    return AvroWriter(0, [schema], kind)


def _to_avro(schema: str, kind: Type, are_fields: bool, *columns: pa.Array) -> pa.Array:
    values = pa.StructArray.from_arrays(columns, type=kind.internal()) if are_fields else columns[0]
    try:
        return _writer(schema, kind).encode_column(utf8.repaired(values), has_head=False)
    except QueryError as error:
        raise QueryError(f"[AVRO_CANNOT_WRITE] {error}".replace(" with id 0", "", 1)) from None
