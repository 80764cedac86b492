"""Shapes in the ISO's well-known binary."""

import struct

import numpy as np
import pyarrow as pa

from tailrace.errors import QueryError
from tailrace.formats.by_column import array_of, bytes_of, validity
from tailrace.native import kernel, run_loop
from tailrace.native.primitives import Bytes, Offsets, apart

MAX_DEPTH = 100
_POINT, _LINE, _POLYGON, _COLLECTION = 1, 2, 3, 7
_EXTRA = 1000
"""A shape's code grows by this for a Z, twice this for an M, and three times this for both."""
_INVALID, _ANY = -1, -1
_COST_OF_A_BYTE = 20
# Kernels have no floats, but without its sign a double's bits sort as it does.
_INFINITY, _MOST_X, _MOST_Y = struct.unpack("3q", struct.pack("3d", float("inf"), 180, 90))
_UNSIGNED = 2**63 - 1


def rewritten(is_on_earth: bool, shapes: pa.Array, is_little: np.ndarray) -> pa.Array:
    """The shapes, checked, each in the byte order that `is_little` gives."""
    (data, ends), is_valid = bytes_of(shapes), validity(shapes)
    copy, copy_ends = np.empty_like(data), np.zeros_like(ends)
    given = data, ends, is_valid, is_little, is_on_earth
    if run_loop(_rewrite, _COST_OF_A_BYTE * len(data), *given, copy, copy_ends) == _INVALID:
        raise QueryError("[WKB_PARSE_ERROR] The bytes are no valid shape.")
    return array_of(pa.binary(), is_valid, copy_ends, copy)


@kernel
def _rewrite(
    data: Bytes,
    ends: Offsets,
    is_valid: Bytes,
    is_little: Bytes,
    is_on_earth: int,
    copy: Bytes,
    copy_ends: Offsets,
) -> int:
    """What follows a shape is dropped."""
    for row in range(len(is_valid)):
        at, shift = ends[row], copy_ends[row] - ends[row]
        if is_valid[row]:
            at = _shape(data, at, ends[row + 1], copy, shift, is_little[row], is_on_earth, _ANY, 0)
        if at == _INVALID:
            return _INVALID
        copy_ends[row + 1] = at + shift
    return 0


@apart
def _shape(
    data: Bytes,
    at: int,
    end: int,
    copy: Bytes,
    shift: int,
    to_little: int,
    is_on_earth: int,
    parent: int,
    depth: int,
) -> int:
    """Copies a shape, `shift` bytes further on, and returns its end. `parent` is a code."""
    if at + 5 > end or data[at] > 1 or depth >= MAX_DEPTH:
        return _INVALID
    is_little, copy[at + shift] = data[at], to_little
    code, at = _moved(data, at + 1, 4, is_little, copy, shift, to_little), at + 5
    extra = (code >= _EXTRA) + (code >= 2 * _EXTRA) + (code >= 3 * _EXTRA)
    kind, width = code - extra * _EXTRA, 2 + (extra + 1 >> 1)
    fits = parent == _ANY or parent == code + 3 or parent == extra * _EXTRA + _COLLECTION
    if not (fits and _POINT <= kind <= _COLLECTION):
        return _INVALID
    parts = 1
    if kind >= _POLYGON:
        parts = _moved(data, at, 4, is_little, copy, shift, to_little) if at + 4 <= end else 0
        at += 4
    while parts and 0 <= at <= end:
        if kind > _POLYGON:
            at = _shape(data, at, end, copy, shift, to_little, is_on_earth, code, depth + 1)
        else:
            at = _points(data, at, end, is_little, copy, shift, to_little, is_on_earth, kind, width)
        parts -= 1
    return at if at <= end else _INVALID


def _points(
    data: Bytes,
    at: int,
    end: int,
    is_little: int,
    copy: Bytes,
    shift: int,
    to_little: int,
    is_on_earth: int,
    kind: int,
    width: int,
) -> int:
    """A point, a line or a ring. Only a lone point may have NaN, which makes it empty."""
    count = 1
    if kind != _POINT:
        count = _moved(data, at, 4, is_little, copy, shift, to_little) if at + 4 <= end else 0
        at += 4
    is_short = count == 1 if kind == _LINE else kind == _POLYGON and count < 4
    if is_short or at + 8 * width * count > end:
        return _INVALID
    first_x, first_y, x, y = 0, 0, 0, 0
    for point in range(count):
        for axis in range(width):
            bits, at = _moved(data, at, 8, is_little, copy, shift, to_little), at + 8
            size, most = bits & _UNSIGNED, _INFINITY - 1
            if is_on_earth and axis < 2:
                most = _MOST_Y if axis else _MOST_X
            if size > most and (kind != _POINT or size <= _INFINITY):
                return _INVALID
            if axis < 2:
                x, y = y, bits if size else 0
        if not point:
            first_x, first_y = x, y
    return _INVALID if kind == _POLYGON and (x != first_x or y != first_y) else at


@apart
def _moved(
    data: Bytes, at: int, size: int, is_little: int, copy: Bytes, shift: int, to_little: int
) -> int:
    """Copies a number, and returns it."""
    number = 0
    for n in range(size):
        byte = data[at + (n if is_little else size - 1 - n)]
        copy[at + shift + (n if to_little else size - 1 - n)] = byte
        number |= byte << 8 * n
    return number
