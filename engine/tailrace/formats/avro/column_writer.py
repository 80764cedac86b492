"""Encodes Avro by column. Rare kinds of schema and rows that do not fit are left to fastavro."""

from inspect import unwrap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats.avro.schemas import NO_DEFAULT, AvroType
from tailrace.formats.by_column import array_of, validity
from tailrace.formats.piece_kernels import write_varints
from tailrace.formats.pieces import (
    Piece,
    items_of,
    joined,
    listed,
    null_where_null,
    only_where,
    written_by,
)
from tailrace.native import is_worth_compiling

_NUMBERS = {"int": pa.int32(), "long": pa.int64(), "float": pa.float32(), "double": pa.float64()}
_DECIMAL_BYTES = 16
_VARINT_BYTES = 10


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
        return [_varints(sizes), listed(values, offsets, inside, b""), *ending]
    if kind.kind == "decimal":
        return _decimals(shape, kind, values)
    if shape.kind == "boolean":
        return [_cut(_numbers(values.cast(pa.uint8()))[:, None])]
    if kind.is_datetime:
        return [_varints(_numbers(values.view(_NUMBERS[shape.kind])) // shape.unit_us)]
    if shape.kind in ("int", "long"):
        return [_varints(_numbers(values.cast(_NUMBERS[shape.kind])))]
    if shape.kind in _NUMBERS:
        reals = _numbers(values.cast(_NUMBERS[shape.kind], safe=False))
        return [_cut(reals.view(np.uint8).reshape(len(values), -1))]
    if shape.kind == "enum":
        numbers = pc.index_in(values, pa.array(shape.symbols, pa.string()))
        if numbers.null_count > values.null_count:
            raise NeedsRowWriter
        return [_varints(_numbers(numbers))]
    sizes = pc.binary_length(values)
    if shape.kind != "fixed":
        return [_varints(_numbers(sizes)), values]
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
    words = np.frombuffer(values.buffers()[1], np.uint8)[_DECIMAL_BYTES * values.offset :]
    digits = words[: _DECIMAL_BYTES * len(values)].reshape(-1, _DECIMAL_BYTES)[:, ::-1]
    # A byte can be left out if it only repeats the sign of the next.
    is_needed = digits[:, :-1] != (digits[:, 1:].view(np.int8) >> 7).view(np.uint8)
    sizes = np.where(is_needed.any(axis=1), _DECIMAL_BYTES - is_needed.argmax(axis=1), 1)
    if shape.size is None:
        return [_varints(sizes), _cut(digits, sizes)]
    if not sizes[validity(values)].max() <= shape.size <= _DECIMAL_BYTES:
        raise NeedsRowWriter
    return [_cut(digits[:, -shape.size :])]


def _numbers(values: pa.Array) -> np.ndarray:
    return np.asarray(values.fill_null(0) if values.null_count else values)


def _varints(numbers: np.ndarray) -> pa.Array:
    numbers, count = np.ascontiguousarray(numbers, np.int64), len(numbers)
    if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < 64:
        return _cut((numbers << 1).astype(np.uint8)[:, None])
    write = (
        write_varints
        if is_worth_compiling(write_varints, numbers.nbytes)
        else unwrap(write_varints)
    )
    return written_by(write, np.ones(count, bool), _VARINT_BYTES * count, numbers)


def _cut(rows: np.ndarray, sizes: np.ndarray | None = None) -> pa.Array:
    """Each row of bytes as a value, or else its last `sizes` bytes."""
    count, width = rows.shape
    if sizes is not None:
        return _binary(rows[np.arange(width, 0, -1) <= sizes[:, None]], sizes)
    offsets = np.arange(count + 1, dtype=np.int32) * width
    return array_of(pa.binary(), np.ones(count, bool), offsets, rows.ravel())


def _binary(data: np.ndarray, sizes: np.ndarray) -> pa.Array:
    offsets = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    return array_of(pa.binary(), np.ones(len(sizes), bool), offsets, data)
