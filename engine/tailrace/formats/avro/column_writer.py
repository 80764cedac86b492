"""Encodes Avro by column. Rare kinds of schema and rows that do not fit are left to fastavro."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats.avro.schemas import NO_DEFAULT, AvroType
from tailrace.formats.binary_columns import cut, numbers_of, significant_bytes, unscaled_bytes
from tailrace.formats.by_column import validity
from tailrace.formats.pieces import (
    Piece,
    items_of,
    joined,
    listed,
    null_where_null,
    only_where,
    zigzag_varints,
)

_NUMBERS = {"int": pa.int32(), "long": pa.int64(), "float": pa.float32(), "double": pa.float64()}
_DECIMAL_BYTES = 16


class NeedsRowWriter(Exception):
    pass


def records(head: bytes, shape: AvroType, kind: Type, values: pa.Array) -> pa.Array:
    """A null value gives no record. Raises NeedsRowWriter."""
    try:
        pieces = _value(shape, kind, values, values.null_count)
    except pa.ArrowInvalid:
        raise NeedsRowWriter from None
    return joined([head, *pieces, *null_where_null(values)], len(values))


def _value(shape: AvroType, kind: Type, values: pa.Array, hidden: int) -> list[Piece]:
    """`hidden` rows are null because their record is. What they give is of no meaning."""
    branches = shape.plain if isinstance(shape.plain, list) else []
    if shape.kind == "union" or len(branches) > 2 or any(isinstance(b, list) for b in branches):
        raise NeedsRowWriter
    if values.null_count == hidden == len(values):
        return []
    null = bytes([2 * branches.index("null")]) if "null" in branches else b""
    other = bytes([2 if null == b"\0" else 0]) if branches else b""
    if values.null_count > hidden and not shape.is_optional:
        raise NeedsRowWriter
    if values.null_count == len(values):
        return [null]
    pieces = _present(shape, kind, values)
    if values.null_count == hidden:
        return [other, *pieces]
    is_valid = validity(values)
    return [*only_where(is_valid, other, *pieces), *only_where(~is_valid, null)]


def _present(shape: AvroType, kind: Type, values: pa.Array) -> list[Piece]:
    if shape.kind == "record":
        return _record(shape, kind, values)
    if shape.kind in ("array", "map"):
        offsets, items = items_of(values)
        inside = joined(_value(shape.parts[0], kind.element, items, 0) or [b""], len(items))
        sizes = np.diff(offsets)
        ending = only_where(sizes > 0, b"\0")
        return [zigzag_varints(sizes), listed(values, offsets, inside, b""), *ending]
    if kind.kind == "decimal":
        return _decimals(shape, kind, values)
    if shape.kind == "boolean":
        return [cut(numbers_of(values.cast(pa.uint8()))[:, None])]
    if kind.is_datetime:
        return [zigzag_varints(numbers_of(values.view(_NUMBERS[shape.kind])) // shape.unit_us)]
    if shape.kind in ("int", "long"):
        return [zigzag_varints(numbers_of(values.cast(_NUMBERS[shape.kind])))]
    if shape.kind in _NUMBERS:
        reals = numbers_of(values.cast(_NUMBERS[shape.kind], safe=False))
        return [cut(reals.view(np.uint8).reshape(len(values), -1))]
    if shape.kind == "enum":
        numbers = pc.index_in(values, pa.array(shape.symbols, pa.string()))
        if numbers.null_count > values.null_count:
            raise NeedsRowWriter
        return [zigzag_varints(numbers_of(numbers))]
    sizes = pc.binary_length(values)
    if shape.kind != "fixed":
        return [zigzag_varints(numbers_of(sizes)), values]
    if pc.any(pc.not_equal(sizes, shape.size)).as_py():
        raise NeedsRowWriter
    return [values]


def _record(shape: AvroType, kind: Type, values: pa.Array) -> list[Piece]:
    given = {f.name: (f.type, v) for f, v in zip(kind.fields, values.flatten(), strict=True)}
    if len(given) < len(kind.fields):
        raise NeedsRowWriter
    pieces: list[Piece] = []
    for field, part in zip(shape.type.fields, shape.parts, strict=True):
        if field.name not in given and part.default not in (None, NO_DEFAULT):
            raise NeedsRowWriter
        own = given.get(field.name) or (dt.VOID, pa.nulls(len(values)))
        pieces += _value(part, *own, values.null_count)
    return pieces


def _decimals(shape: AvroType, kind: Type, values: pa.Array) -> list[Piece]:
    """The highest byte comes first. Unless their size is fixed, they have as few as they need."""
    if kind.scale > shape.type.scale:
        raise NeedsRowWriter
    values = values.cast(shape.type.arrow())
    digits = unscaled_bytes(values)[:, ::-1]
    sizes = significant_bytes(digits)
    if shape.size is None:
        return [zigzag_varints(sizes), cut(digits, sizes)]
    if not sizes[validity(values)].max() <= shape.size <= _DECIMAL_BYTES:
        raise NeedsRowWriter
    return [cut(digits[:, -shape.size :])]
