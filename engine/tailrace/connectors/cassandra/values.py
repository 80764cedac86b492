"""Columns as the values of CQL's protocol, made a column at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cassandra import cqltypes

from tailrace import datatypes as dt
from tailrace.connectors.cassandra.scalars import CONVERSIONS, PRINTABLE, Given, text_of
from tailrace.connectors.columns import find_name
from tailrace.datatypes import Type
from tailrace.errors import BadInput, Refused, excerpt
from tailrace.formats.binary_columns import numbers_of, packed
from tailrace.formats.by_column import validity
from tailrace.formats.pieces import Piece, items_of, joined, listed, null_where_null, only_where

CqlType = Any
"""One of the driver's classes in `cassandra.cqltypes`."""
Encoder = Callable[[pa.Array], pa.Array]
"""Gives a binary column, which is null where its input is."""


def with_lengths(values: pa.Array) -> list[Piece]:
    is_valid = validity(values)
    lengths = np.where(is_valid, numbers_of(pc.binary_length(values)), -1)
    return [packed(lengths, ">i4"), *only_where(is_valid, values)]


def encoder(name: str, kind: Type, target: CqlType, zone: str) -> Encoder:
    """Refuses types that Spark's connector could not convert."""
    while issubclass(target, cqltypes.FrozenType | cqltypes.ReversedType):
        [target] = target.subtypes
    if kind == dt.VOID:
        return lambda values: pa.nulls(len(values), pa.binary())
    make = _nested if kind.is_nested else _plain
    if not (pieces := make(name, kind, target, zone)):
        raise Refused(
            f"{name} is {kind}, which cannot be written to Cassandra's "
            f"{target.cql_parameterized_type()}. Cast it, or turn it into text with to_json."
        )
    return lambda values: (
        joined([*pieces(values), *null_where_null(values)], len(values))
        if values.null_count < len(values)
        else pa.nulls(len(values), pa.binary())
    )


_Pieces = Callable[[pa.Array], list[Piece]]


def _plain(name: str, kind: Type, target: CqlType, zone: str) -> _Pieces | None:
    conversion = CONVERSIONS.get(target.typename)
    if not conversion or kind.kind not in conversion.sources:
        return None
    if target.typename == "varint" and kind.scale:
        return None

    def pieces(values: pa.Array) -> list[Piece]:
        made = conversion.convert(Given(values, kind, zone))
        if made.null_count and len(bad := np.flatnonzero(validity(values) & ~validity(made))):
            raise BadInput(
                f"{name} has a value that Cassandra's {target.typename} cannot hold. Filter such "
                "rows out, correct them in the query, or change the table.",
                detail=f"The value is {excerpt(str(values[bad[0]]))}.",
            )
        return [made]

    return pieces


def _nested(name: str, kind: Type, target: CqlType, zone: str) -> _Pieces | None:
    if target.typename in ("text", "varchar"):
        return partial(_text, kind, zone) if _has_text(kind) else None
    if kind.kind == "struct":
        return _fields(name, kind, target, zone) if issubclass(target, cqltypes.TupleType) else None
    if kind.kind == "array" and issubclass(target, cqltypes.VectorType):
        return _vector(name, kind, target, zone)
    if target.typename not in (("map",) if kind.kind == "map" else ("list", "set")):
        return None
    parts = zip(kind.fields, target.subtypes, strict=True)
    encoders = [encoder(f"{name}.{field.name}", field.type, own, zone) for field, own in parts]

    def pieces(values: pa.Array) -> list[Piece]:
        offsets, items = items_of(values)
        columns = items.flatten() if kind.kind == "map" else [items]
        _require_no_nulls(name, columns[-1])
        encoded = (encode(each) for encode, each in zip(encoders, columns, strict=True))
        entries = joined([piece for each in encoded for piece in with_lengths(each)], len(items))
        return [packed(np.diff(offsets), ">i4"), listed(values, offsets, entries, b"")]

    return pieces


def _fields(name: str, kind: Type, target: CqlType, zone: str) -> _Pieces | None:
    """A tuple takes a struct's fields by position, and a user-defined type by name."""
    names = [field.name for field in kind.fields]
    places = list(range(len(names)))
    if issubclass(target, cqltypes.UserType):
        found = (find_name(wanted, names) for wanted in target.fieldnames)
        places = [names.index(each) for each in found if each]
    if len(places) != len(target.subtypes):
        return None
    encoders = [
        (n, encoder(f"{name}.{names[n]}", kind.fields[n].type, own, zone))
        for n, own in zip(places, target.subtypes, strict=True)
    ]

    def pieces(values: pa.Array) -> list[Piece]:
        columns = values.flatten()
        return [piece for n, encode in encoders for piece in with_lengths(encode(columns[n]))]

    return pieces


def _vector(name: str, kind: Type, target: CqlType, zone: str) -> _Pieces | None:
    if target.subtype.typename not in ("float", "double", "int", "bigint"):
        return None
    encode = encoder(name, kind.element, target.subtype, zone)

    def pieces(values: pa.Array) -> list[Piece]:
        offsets, items = items_of(values)
        _require_no_nulls(name, items)
        if (np.diff(offsets)[validity(values)] != target.vector_size).any():
            raise BadInput(
                f"{name} has an array whose length is not {target.vector_size}, as that of the "
                "table's vector is. Filter such rows out.",
                detail="",
            )
        return [listed(values, offsets, encode(items), b"")]

    return pieces


def _has_text(kind: Type) -> bool:
    """In a struct, the connector prints times and nested values as the JVM happens to."""
    if kind.kind == "struct":
        return all(f.type.is_numeric or f.type in (dt.STRING, dt.BOOLEAN) for f in kind.fields)
    return all(_has_text(f.type) for f in kind.fields) if kind.is_nested else kind.kind in PRINTABLE


def _text(kind: Type, zone: str, values: pa.Array) -> list[Piece]:
    """As in `[a,b]` and `{a: 1,b: null}`."""
    pieces: list[Piece]
    if kind.kind == "struct":
        fields = zip(kind.fields, values.flatten(), strict=True)
        parts = [piece for f, each in fields for piece in (b",", *_text(f.type, zone, each))]
        pieces = [b"[", *parts[1:], b"]"]
    elif kind.is_nested:
        offsets, items = items_of(values)
        if kind.kind == "array":
            brackets, parts = b"[]", _text(kind.element, zone, items)
        else:
            keys, rest = map(_text, (f.type for f in kind.fields), [zone] * 2, items.flatten())
            brackets, parts = b"{}", [*keys, b": ", *rest]
        inside = listed(values, offsets, joined(parts, len(items)), b",")
        pieces = [brackets[:1], inside, brackets[1:]]
    else:
        pieces = [text_of(Given(values, kind, zone))]
    is_valid = validity(values)
    return [*only_where(is_valid, *pieces), *only_where(~is_valid, b"null")]


def _require_no_nulls(name: str, items: pa.Array) -> None:
    if items.null_count:
        raise BadInput(
            f"{name} has a null inside, which Cassandra's collections cannot hold. Remove it with "
            "array_compact or map_filter.",
            detail="",
        )
