"""from_avro and to_avro, for bytes without a registry's header."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Type, utf8
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import require
from tailrace.expressions.decoding import decoded
from tailrace.expressions.functions.avro_decoder import AvroDecoder, parsed_schema
from tailrace.expressions.functions.options import Options
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.simplify import simplified
from tailrace.expressions.to_text import members_of
from tailrace.expressions.tree import Expr, encoding, literal, op_of
from tailrace.formats.avro.schemas import InvalidSchema


def _has_empty_record(kind: Type) -> bool:
    return kind == dt.struct_of([]) or any(_has_empty_record(f.type) for f in kind.fields)


@function("from_avro", defaults=(None,))
def from_avro(data: Expr, schema: Expr, given: Expr) -> Expr:
    text = constant(schema, str, "the schema")
    known = {"mode": "FAILFAST", "avroSchema": text}
    options = Options(None if given == literal(None) else given, known)
    parsed_schema(text)
    if _has_empty_record(result := parsed_schema(options["avroSchema"])[0].type):
        raise QueryError("the Avro schema has a record without fields, which is not supported.")
    data = cast(require(data, "binary", "void"), dt.BINARY)
    reader, may_fail = options["avroSchema"], options.fails_fast
    decoder = AvroDecoder(result=result, writer=text, reader=reader, may_fail=may_fail)
    return replace(decoded(decoder, data), escapes=True)


@function("to_avro", defaults=(None,))
def to_avro(value: Expr, schema: Expr) -> Expr:
    if schema == literal(None):
        raise QueryError(
            "to_avro without a schema is not supported, because the one that Spark derives depends "
            "on which values it knows are never null. Give the schema."
        )
    parsed_schema(text := constant(schema, str, "the schema"))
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
