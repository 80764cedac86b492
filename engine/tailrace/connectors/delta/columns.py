"""A table's columns as the engine's, and as its files and its log name them."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.datatypes import Field, Type, utf8
from tailrace.datatypes.ddl import parse_type
from tailrace.errors import QueryError, Refused, excerpt
from tailrace.formats import csv_values
from tailrace.formats.decoding import Request

_ID = "delta.columnMapping.id"
_ABSENT = "\0"
"""No file has a column of this name."""


def columns_of(snapshot: Snapshot) -> tuple[Field, ...]:
    try:
        return type_of(snapshot.struct).fields
    except QueryError as error:
        raise Refused(f"The Delta table at {snapshot.folder.url} cannot be read: {error}") from None


def type_of(kind: Any, path: str = "") -> Type:
    if isinstance(kind, str):
        return dt.VOID if kind == "void" else parse_type(kind, computed=True)
    if kind["type"] == "udt":
        return type_of(kind["sqlType"], path)
    if kind["type"] == "array":
        return dt.array_of(type_of(kind["elementType"], path))
    if kind["type"] == "map":
        return dt.map_of(type_of(kind["keyType"], path), type_of(kind["valueType"], path))
    for field in kind["fields"]:
        if "__COLLATIONS" in (field.get("metadata") or ()):
            raise Refused(f"{path}{field['name']} has a collation, which is not supported.")
    return dt.struct_of(
        Field(f["name"], type_of(f["type"], f"{path}{f['name']}.")) for f in kind["fields"]
    )


def mapping_mode(snapshot: Snapshot) -> str:
    """`none`, `name` or `id`."""
    return snapshot.settings.get("delta.columnMapping.mode", "none").lower()


def field_named(struct: Json, name: str) -> Json | None:
    exact = (field for field in struct["fields"] if field["name"] == name)
    alike = (field for field in struct["fields"] if field["name"].lower() == name.lower())
    return next(exact, None) or next(alike, None)


def physical_name(field: Json, mode: str) -> str:
    """Its name in partition values and statistics, and in files unless they go by id."""
    notes = {} if mode == "none" else field.get("metadata") or {}
    return str(notes.get("delta.columnMapping.physicalName", field["name"]))


def stored_type(wanted: Type, kind: Any, mode: str, in_file: pa.DataType | None) -> Type:
    """`wanted`, with each struct field under its name in a file. `kind` is Delta's type for it.

    In the mode `id`, `in_file` is the file's own type.
    """
    if not wanted.is_nested or isinstance(kind, str) or kind["type"] == "udt":
        return wanted
    inner = [in_file.field(n) for n in range(in_file.num_fields)] if in_file else []
    if wanted.kind != "struct":
        keys = ["elementType"] if wanted.kind == "array" else ["keyType", "valueType"]
        inner = list(inner[0].type) if inner and wanted.kind == "map" else inner
        types = [each.type for each in inner] or [None, None]
        parts = zip(wanted.fields, keys, types, strict=False)
        fields = [Field(f.name, stored_type(f.type, kind[k], mode, t)) for f, k, t in parts]
        return replace(wanted, fields=tuple(fields))
    by_id, fields = {(f.metadata or {}).get(b"PARQUET:field_id"): f for f in inner}, []
    for each in wanted.fields:
        name, found = _ABSENT, None
        field = field_named(kind, each.name)
        if field and mode == "id" and (number := field["metadata"].get(_ID)) is not None:
            found = by_id.get(b"%d" % number)
            name = found.name if found else _ABSENT
        elif field:
            name = physical_name(field, mode)
        below = field["type"] if field else ""
        fields.append(Field(name, stored_type(each.type, below, mode, found and found.type)))
    return dt.struct_of(fields)


def parse_values(texts: list[str | None], kind: Type, zone: str) -> tuple[pa.Array, pa.Array]:
    """Partition values or statistics as values of their column, and a mask of the invalid."""
    text = pa.array(texts, pa.string())
    values, invalid = csv_values.convert(text, kind, Request(fields=(), zone=zone, permissive=True))
    return utf8.escaped(values), invalid


@lru_cache(4096)
def partition_value(text: str | None, field: Field, zone: str) -> pa.Scalar:
    values, invalid = parse_values([text or None], field.type, zone)
    if invalid[0].as_py():
        raise QueryError(
            f"The Delta log gives {field.name} the partition value {excerpt(text or '')}, which "
            f"is not {field.type}."
        )
    return values[0]
