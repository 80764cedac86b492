"""What from_avro does with a column. The scanner takes what it can, and fastavro the rest."""

import io
import json
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.errors import QueryError, excerpt, requires_extra
from tailrace.expressions.decoding import Decoder
from tailrace.formats.avro.resolution import Conversion, Resolver
from tailrace.formats.avro.scanner import Scanner
from tailrace.formats.avro.schemas import AvroType, InvalidSchema, avro_type_of
from tailrace.formats.by_column import Warmup, bytes_of
from tailrace.formats.decoding import DecodedPart, merged, undecoded
from tailrace.formats.json import tokens
from tailrace.formats.json.spans import tokens_of

_WARMUP = Warmup()
_MISMATCH_ERRORS = (EOFError, LookupError, ValueError, OverflowError, InvalidSchema)
_MAY_NOT_FIT = ("int", "date", "timestamp", "timestamp_ntz", "decimal", "map")
"""A value of these kinds can make its record bad, so it is decoded even if it is not used."""


def _fastavro() -> Any:
    with requires_extra("avro"):
        import fastavro
    return fastavro


@lru_cache(64)
def parsed_schema(schema: str) -> tuple[AvroType, Any]:
    """Also as fastavro takes it."""
    try:
        shape = avro_type_of([schema])
        _fastavro().parse_schema(json.loads(schema))
        return shape, _fastavro().parse_schema(shape.plain)
    except (InvalidSchema, _fastavro().schema.SchemaParseException) as error:
        problem = error if isinstance(error, InvalidSchema) else "is not valid Avro"
        raise QueryError(f"the Avro schema {problem}.") from None


@dataclass(frozen=True, kw_only=True)
class AvroDecoder(Decoder):
    writer: str
    reader: str

    def narrowed(self, kind: Type) -> Self:
        if self.writer != self.reader:  # Any field may fail to resolve.
            return self
        return replace(self, result=_needed(parsed_schema(self.writer)[0], kind))

    def decode(self, records: pa.Array) -> pa.Array:
        parts = self._scanned(records) if _WARMUP.is_over(len(records)) else []
        if len(rest := undecoded(parts, len(records))):
            parts += self._exact(dict(zip(rest, records.take(rest).to_pylist(), strict=True)))
        if len(bad := undecoded(parts, len(records))):
            nulls: list[object] = [{} if self.result.kind == "struct" else None] * len(bad)
            parts.append(DecodedPart(bad, [pa.array(nulls, self.result.arrow())]))
        return merged(parts).columns[0]

    def _scanned(self, records: pa.Array) -> list[DecodedPart]:
        data, ends = bytes_of(records)
        if len(data) > tokens.MAX_BYTES or not (scanner := _scanner(self)):
            return []
        return scanner.decode(data, tokens_of(ends), np.arange(len(records)))

    def _exact(self, records: dict[int, bytes]) -> list[DecodedPart]:
        """Bad records are left out."""
        plain, read, rows = parsed_schema(self.writer)[1], _fastavro().schemaless_reader, {}
        for place, record in records.items():
            try:
                rows[place] = read(io.BytesIO(record), plain)
            except _MISMATCH_ERRORS as error:
                self._fail_if_asked(record, error)

        def converted(places: list[int]) -> list[DecodedPart]:
            """Rows that fail together are halved until each bad one is alone."""
            try:
                raw, convert = _resolution(self)
                values = convert(pa.array([rows[place] for place in places], raw))
                return [DecodedPart(np.array(places), [values])]
            except _MISMATCH_ERRORS as error:
                if half := len(places) // 2:
                    return converted(places[:half]) + converted(places[half:])
                self._fail_if_asked(records[places[0]], error)
                return []

        return converted(list(rows)) if rows else []

    def _fail_if_asked(self, record: bytes, error: Exception) -> None:
        if not self.may_fail:
            return
        advice = "Skip a registry's header with substring(value, 6)"
        if isinstance(error, InvalidSchema | pa.ArrowInvalid) and self.writer != self.reader:
            why = f"its schema {error}" if isinstance(error, InvalidSchema) else error
            advice = f"It cannot be read as avroSchema: {why}. Change that"
        raise QueryError(
            f"[MALFORMED_AVRO_MESSAGE] {excerpt(record)} does not fit the schema of from_avro. "
            f"{advice}, or use the mode PERMISSIVE to get nulls instead."
        ) from None


def _needed(shape: AvroType, used: Type | None) -> Type:
    if shape.kind == "array":
        return dt.array_of(_needed(shape.parts[0], used.element if used else None))
    if shape.kind != "record":
        return shape.type
    uses = {field.name: field.type for field in used.fields} if used else {}
    return dt.struct_of(
        Field(field.name, _needed(part, uses.get(field.name)))
        for field, part in zip(shape.type.fields, shape.parts, strict=True)
        if field.name in uses or field.type.contains(*_MAY_NOT_FIT)
    )


@lru_cache(64)
def _resolution(decoder: AvroDecoder) -> Conversion:
    writer, reader = (parsed_schema(each)[0] for each in (decoder.writer, decoder.reader))
    return Resolver(is_strict=True).resolve(writer, reader, decoder.result, "value")


@lru_cache(64)
def _scanner(decoder: AvroDecoder) -> Scanner | None:
    try:
        return Scanner(parsed_schema(decoder.writer)[0], [_resolution(decoder)], allows_rest=True)
    except InvalidSchema:
        return None
