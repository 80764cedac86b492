"""Columns of other types as variants.

All rows share one dictionary of keys. A row that lacks one of them is marked in `odd`, and left to
Python with any that is too large.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats.by_column import array_of, bytes_of, validity
from tailrace.formats.pieces import items_of, joined, listed
from tailrace.formats.variant import MAX_BYTES, MAX_DEPTH, binary, layout
from tailrace.formats.variant.layout import ARRAY, OBJECT, put_number
from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Longs, Offsets

_CODES = {dt.DOUBLE: layout.DOUBLE, dt.FLOAT: layout.FLOAT, dt.DATE: layout.DATE}
_CODES |= {dt.TIMESTAMP: layout.TIMESTAMP, dt.TIMESTAMP_NTZ: layout.TIMESTAMP_NTZ}
_LONGEST_SHORT_TEXT = 63
_NULL = pa.scalar(bytes([layout.NULL << 2]))


def can_encode(kind: Type) -> bool:
    """Whether the type says which keys a value has, each once in its object."""
    if kind.contains("map", "variant") or kind.depth >= MAX_DEPTH:
        return False
    names = {field.name for field in kind.fields}
    return len(names) == len(kind.fields) and all(can_encode(f.type) for f in kind.fields)


def encode(kind: Type, column: pa.Array, odd: np.ndarray) -> pa.Array:
    keys: dict[str, int] = {}
    values, is_valid = _values(kind, column, keys, odd), validity(column)
    odd |= _sizes(values) > MAX_BYTES
    odd &= is_valid
    parts = [values, pa.repeat(binary.metadata_of(tuple(keys)), len(column))]
    return array_of(dt.VARIANT.internal(), is_valid, children=parts)


def _values(kind: Type, column: pa.Array, keys: dict[str, int], odd: np.ndarray) -> pa.Array:
    if kind == dt.VOID:
        return pa.repeat(_NULL, len(column))
    if kind.kind == "struct":
        values = _objects(kind, column, keys, odd)
    elif kind.kind == "array":
        values = _arrays(kind, column, keys, odd)
    else:
        values = _scalars(kind, column)
    return pc.if_else(column.is_valid(), values, _NULL) if column.null_count else values


def _objects(kind: Type, column: pa.Array, keys: dict[str, int], odd: np.ndarray) -> pa.Array:
    odd |= ~validity(column)
    members, names = [], [field.name for field in kind.fields]
    for field, member in zip(kind.fields, column.flatten(), strict=True):
        keys.setdefault(field.name, len(keys))
        members.append(_values(field.type, member, keys, odd))
    order = sorted(range(len(names)), key=names.__getitem__)
    sizes = np.array(list(map(_sizes, members))).T.ravel()
    bounds = len(names) * np.arange(len(column) + 1, dtype=np.int32)
    heads = _heads(OBJECT, sizes, bounds, order, [keys[names[n]] for n in order])
    return joined([heads, *members], len(column))


def _arrays(kind: Type, column: pa.Array, keys: dict[str, int], odd: np.ndarray) -> pa.Array:
    bounds, elements = items_of(column)
    items = _values(kind.element, elements, keys, odd_items := np.zeros(len(elements), bool))
    if kind.contains("struct"):
        odd |= ~validity(column) | (np.diff(bounds) == 0)
        odd[np.searchsorted(bounds, np.flatnonzero(odd_items), "right") - 1] = True
    heads = _heads(ARRAY, _sizes(items), bounds, [], [])
    return joined([heads, listed(column, bounds, items, b"")], len(column))


def _heads(
    form: int, sizes: np.ndarray, bounds: np.ndarray, order: list[int], ids: list[int]
) -> pa.Array:
    """What precedes the members of each container. An object lists them in this order."""
    starts = np.append(0, np.cumsum(sizes, dtype=np.int64))
    data, ends = np.empty(9 * len(bounds) + 8 * len(sizes), np.uint8), np.zeros_like(bounds)
    id_width = binary.width_of(max(ids, default=0)) if form == OBJECT else 0
    places, numbers = np.array([order, ids], np.int64)
    size = _write_heads(starts, bounds, places, numbers, id_width, data, ends)
    return pa.Array.from_buffers(
        pa.binary(), len(ends) - 1, [None, *map(pa.py_buffer, (ends, data[:size]))]
    )


@kernel
def _write_heads(
    starts: Longs,
    bounds: Offsets,
    order: Longs,
    ids: Longs,
    id_width: int,
    data: Bytes,
    ends: Offsets,
) -> int:
    at = 0
    for row in range(len(bounds) - 1):
        first, count = bounds[row], bounds[row + 1] - bounds[row]
        size, is_large = starts[first + count] - starts[first], count > 0xFF
        width = 1 + (size > 0xFF) + (size > 0xFFFF) + (size > 0xFFFFFF)
        flags = OBJECT | id_width - 1 << 4 | is_large << 6 if id_width else ARRAY | is_large << 4
        data[at] = flags | width - 1 << 2
        at = put_number(data, at + 1, 4 if is_large else 1, count)
        for n in range(len(ids)):
            at = put_number(data, at, id_width, ids[n])
        for n in range(count + 1):
            member = order[n] if n < len(order) else n
            at = put_number(data, at, width, starts[first + member] - starts[first])
        ends[row + 1] = at
    return at


def _scalars(kind: Type, column: pa.Array) -> pa.Array:
    if kind in (dt.STRING, dt.BINARY):
        sizes = _sizes(column)
        is_short = (sizes <= _LONGEST_SHORT_TEXT) & (kind == dt.STRING)
        code = layout.TEXT if kind == dt.STRING else layout.BYTES
        first = np.where(is_short, sizes << 2 | layout.SHORT_TEXT, code << 2)
        return joined([_cut([first], sizes, np.where(is_short, 0, 4)), column], len(column))
    if kind == dt.BOOLEAN:
        codes = np.where(np.asarray(column.fill_null(False)), layout.TRUE, layout.FALSE)
        return _cut([codes << 2], codes, 0)
    if kind.kind == "decimal":
        wide = column.cast(kind.arrow())
        sizes = _is_wider(wide, kind.scale, 9).astype(int) + _is_wider(wide, kind.scale, 18)
        return _cut([layout.DECIMAL4 + sizes << 2, kind.scale], _words(wide), 4 << sizes)
    if kind in _CODES:
        return _cut([_CODES[kind] << 2], _words(column), column.type.byte_width)
    numbers = np.asarray(column.fill_null(0), np.int64)
    sizes = np.searchsorted([1 << 7, 1 << 15, 1 << 31], numbers ^ numbers >> 63, "right")
    return _cut([layout.INT8 + sizes << 2], numbers, 1 << sizes)


def _is_wider(decimals: pa.Array, scale: int, digits: int) -> np.ndarray:
    whole = pa.decimal128(dt.MAX_PRECISION, 0)
    is_long = pc.greater_equal(pc.abs(decimals.view(whole)), pa.scalar(10**digits, whole))
    return np.asarray(pc.or_(is_long.fill_null(False), scale > digits))


def _words(column: pa.Array) -> np.ndarray:
    width = column.type.byte_width
    return np.frombuffer(column.buffers()[1], f"V{width}", len(column), width * column.offset)


def _cut(leading: list[Any], words: np.ndarray, kept: Any) -> pa.Array:
    """For each row the leading bytes, and then so many bytes of its word."""
    table = np.empty((len(words), len(leading) + words.itemsize), np.uint8)
    for n, byte in enumerate(leading):
        table[:, n] = byte
    table[:, len(leading) :] = words.view(np.uint8).reshape(-1, words.itemsize)
    sizes = np.broadcast_to(len(leading) + kept, len(words))
    ends = np.append(0, np.cumsum(sizes)).astype(np.int32)
    data = table[np.arange(table.shape[1]) < sizes[:, None]]
    return array_of(pa.binary(), sizes, ends, data)


def _sizes(values: pa.Array) -> np.ndarray:
    return np.diff(bytes_of(values)[1])
