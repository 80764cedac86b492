"""Encoding rows with a registered schema."""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa
from fastavro.validation import ValidationError, validate

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.errors import QueryError, Refused, excerpt
from tailrace.formats.avro import column_writer
from tailrace.formats.avro.schema_match import layout
from tailrace.formats.avro.schemas import PRIMITIVES, WRITTEN, AvroType, InvalidSchema, avro_type_of

_HEAD_BYTES = 5


def schema_for(kind: Type, path: str = "topLevelRecord") -> Any:
    """Every field may be null, and is by default, so that adding a column is compatible."""

    def nullable(field: Field) -> Any:
        inner = schema_for(field.type, f"{path}.{field.name}")
        return inner if inner == "null" else ["null", inner]

    if kind.kind == "struct":
        if odd := [f.name for f in kind.fields if not re.fullmatch(r"(?a)[A-Za-z_]\w*", f.name)]:
            raise Refused(f"spec.sql: Avro does not allow the name {odd[0]}. Rename it with AS.")
        fields = [{"name": f.name, "type": nullable(f), "default": None} for f in kind.fields]
        return {
            "type": "record",
            "name": f"{path}_" if path.rpartition(".")[2] in PRIMITIVES else path,
            "fields": fields,
        }
    if kind.kind == "array":
        return {"type": "array", "items": nullable(kind.fields[0])}
    if kind.kind == "map" and kind.fields[0].type == dt.STRING:
        return {"type": "map", "values": nullable(kind.fields[1])}
    if kind.kind == "decimal":
        digits = {"precision": kind.precision, "scale": kind.scale}
        return {"type": "bytes", "logicalType": "decimal", **digits}
    if kind not in WRITTEN:
        name = path.partition(".")[2]
        raise Refused(f"spec.sql: {name} is {kind}, which Avro cannot hold. Cast it.")
    return WRITTEN[kind]


class _WithNumbers(NamedTuple):
    """A record whose times are days or microseconds."""

    record: Any


def _as_records(values: pa.Array, kind: Type) -> list[Any]:
    try:
        return list(values.to_pylist(maps_as_pydicts="strict"))
    except (OverflowError, ValueError):  # A time is outside the years 1 to 9999.
        numbers = values.view(dt.with_numbers(kind).arrow()).to_pylist(maps_as_pydicts="strict")
        return [record if record is None else _WithNumbers(record) for record in numbers]


class AvroWriter:
    def __init__(self, number: int, texts: Sequence[str], row: Type) -> None:
        self._shape = avro_type_of(texts)
        _require_fit(row, self._shape.type, "the row")
        self._has_members = bool(layout(self._shape, row))
        named = self._named = dict[str, Any]()
        self._schema = [fastavro.parse_schema(json.loads(text), named) for text in texts][-1]
        self._number, self._head = number, number.to_bytes(_HEAD_BYTES)
        self._row = row

    def encode_column(self, values: pa.Array, *, has_head: bool = True) -> pa.Array:
        """A null gives no record."""
        with suppress(column_writer.NeedsRowWriter):
            head = self._head if has_head else b""
            return column_writer.records(head, self._shape, self._row, values)
        rows = _as_records(values.view(self._row.arrow()), self._row)
        start = 0 if has_head else _HEAD_BYTES
        return pa.array([r if r is None else self.encode(r)[start:] for r in rows], pa.binary())

    def encode(self, record: Any) -> bytes:
        if isinstance(record, _WithNumbers):
            record = self._in_units(record.record, self._schema)
        data = io.BytesIO()
        try:
            if self._has_members:
                record = _with_branches(self._shape, record)
            # On its own, the writer would take a null for false.
            validate(record, self._schema)
            fastavro.schemaless_writer(data, self._schema, record)
        except (ValidationError, ValueError, OverflowError) as error:
            raise QueryError(
                f"A row does not fit the Avro schema with id {self._number}: "
                f"{excerpt(' '.join(str(error).split()), 300)}. Nothing is lost. Change the SQL "
                "or the schema."
            ) from None
        return self._head + data.getvalue()

    def _in_units(self, value: Any, schema: Any) -> Any:
        if isinstance(schema, list):
            schema = next((branch for branch in schema if branch != "null"), "null")
        schema = self._named.get(schema) if isinstance(schema, str) else schema
        if value is None or schema is None:
            return value
        match schema["type"]:
            case "record":
                kinds = {field["name"]: field["type"] for field in schema["fields"]}
                return {name: self._in_units(v, kinds.get(name)) for name, v in value.items()}
            case "array":
                return [self._in_units(item, schema["items"]) for item in value]
            case "map":
                return {key: self._in_units(v, schema["values"]) for key, v in value.items()}
        return value // 1000 if schema.get("logicalType", "").endswith("stamp-millis") else value


def _with_branches(shape: AvroType, value: Any) -> Any:
    """The member that is set becomes its branch's name and its value, as fastavro takes it."""
    if value is None or not shape.type.is_nested:
        return value
    if shape.kind == "array":
        return [_with_branches(shape.parts[0], each) for each in value]
    if shape.kind == "map":
        return {key: _with_branches(shape.parts[0].parts[1], each) for key, each in value.items()}
    parts = dict(zip((field.name for field in shape.type.fields), shape.parts, strict=True))
    fields = {name: _with_branches(parts[name], each) for name, each in value.items()}
    if shape.kind == "record":
        return fields
    chosen = [(parts[name], each) for name, each in fields.items() if each is not None]
    if len(chosen) > 1:
        raise ValueError("several members of a union are not null")
    return next((((*branch.names, branch.kind)[0], each) for branch, each in chosen), None)


def _require_fit(given: Type, wanted: Type, name: str) -> None:
    """No field may be dropped, and no value change its meaning. Ranges are checked by the row."""
    places = {field.name: field.type for field in wanted.fields}
    if given.is_nested and given.kind == wanted.kind:
        for field in given.fields:
            if field.name not in places:
                raise InvalidSchema(
                    f"has no field {field.name}. Rename it with AS, or leave it out"
                )
            _require_fit(field.type, places[field.name], field.name)
    elif not (
        given.kind in (wanted.kind, "void")
        or (given.is_integer and (wanted.is_integer or wanted.is_float))
        or (given.is_float and wanted.kind == "double")
    ):
        raise InvalidSchema(f"has {name} as {wanted}, but the SQL gives {given}. Cast it")
