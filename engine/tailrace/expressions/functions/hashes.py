"""hash and xxhash64. Each value is hashed as bytes, with the hash so far as its seed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type, utf8
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.functions.binary import spans
from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import Expr, in_python

_SEED = 42
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


class _Reader:
    """Steps through many byte strings at once."""

    def __init__(self, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
        self._data, self._at, self._ends = data, starts.copy(), ends
        self.lengths = ends - starts

    def blocks(self, word: str, count: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """While any string has `count` more words: which strings do, and those words."""
        width = np.dtype(word).itemsize
        places = max(len(self._data) - width + 1, 0)
        words = np.ndarray(places, word, self._data, strides=(1,))
        within, rows = width * np.arange(count)[:, None], np.arange(len(self._at))
        while len(rows := rows[self._at[rows] + width * count <= self._ends[rows]]):
            yield rows, words[self._at[rows] + within]
            self._at[rows] += width * count


_Algorithm = Callable[[_Reader, np.ndarray], np.ndarray]


def _rotated(values: np.ndarray, bits: int) -> Any:
    return (values << bits) | (values >> (8 * values.itemsize - bits))


def _murmur3(reader: _Reader, seeds: np.ndarray) -> np.ndarray:
    state = seeds.copy()
    for word in ("<u4", "i1"):  # Unlike the standard, Spark gives each last byte a whole round.
        for rows, (values,) in reader.blocks(word):
            mixed = _rotated(values.astype(np.uint32) * 0xCC9E2D51, 15) * 0x1B873593
            state[rows] = _rotated(state[rows] ^ mixed, 13) * 5 + 0xE6546B64
    state ^= reader.lengths.astype(np.uint32)
    state = (state ^ (state >> 16)) * 0x85EBCA6B
    state = (state ^ (state >> 13)) * 0xC2B2AE35
    return np.asarray(state ^ (state >> 16))


def _round(lanes: np.ndarray | int, words: np.ndarray) -> Any:
    return _rotated(lanes + words * _P2, 31) * _P1


def _xxhash64(reader: _Reader, seeds: np.ndarray) -> np.ndarray:
    state = seeds + _P5
    if (is_long := reader.lengths >= 32).any():
        lanes = np.stack([seeds + _P1 + _P2, seeds + _P2, seeds, seeds - _P1])
        for rows, words in reader.blocks("<u8", 4):
            lanes[:, rows] = _round(lanes[:, rows], words)
        merged = np.sum(list(map(_rotated, lanes, (1, 7, 12, 18))), axis=0)
        for lane in lanes:
            merged = (merged ^ _round(0, lane)) * _P1 + _P4
        state = np.where(is_long, merged, state)
    state += reader.lengths.astype(np.uint64)
    for rows, (words,) in reader.blocks("<u8"):
        state[rows] = _rotated(state[rows] ^ _round(0, words), 27) * _P1 + _P4
    for rows, (words,) in reader.blocks("<u4"):
        state[rows] = _rotated(state[rows] ^ (words.astype(np.uint64) * _P1), 23) * _P2 + _P3
    for rows, (words,) in reader.blocks("u1"):
        state[rows] = _rotated(state[rows] ^ (words.astype(np.uint64) * _P5), 11) * _P1
    state = (state ^ (state >> 33)) * _P2
    state = (state ^ (state >> 29)) * _P3
    return np.asarray(state ^ (state >> 32))


def _reader(column: pa.Array, kind: Type) -> _Reader:
    if kind in (dt.STRING, dt.BINARY):
        data, offsets = spans(utf8.unescaped(column))
        return _Reader(data, offsets[:-1], offsets[1:])
    if kind.kind == "decimal":
        whole = column.cast(kind.arrow())
        halves = np.frombuffer(whole.buffers()[1], np.int64, 2 * len(whole), 16 * whole.offset)
        if kind.precision > 18:
            return _big_integers(halves.view(np.uint8).reshape(-1, 16)[:, ::-1])
        values = halves[::2]
    elif kind.is_float:
        values = column.to_numpy() + 0  # Adding zero turns -0.0 into 0.0.
        values[np.isnan(values)] = np.nan
    else:
        values = column.cast(pa.int64() if column.type.bit_width == 64 else pa.int32()).to_numpy()
    offsets = np.arange(len(values) + 1) * values.itemsize
    return _Reader(np.ascontiguousarray(values).view(np.uint8), offsets[:-1], offsets[1:])


def _big_integers(digits: np.ndarray) -> _Reader:
    """Java drops the leading bytes that only repeat the sign."""
    repeats = digits[:, :-1] == (digits[:, 1:] >> 7) * 0xFF
    starts = 16 * np.arange(len(digits))
    return _Reader(digits.flatten(), starts + repeats.cumprod(axis=1).sum(axis=1), starts + 16)


def _absorb(algorithm: _Algorithm, column: pa.Array, kind: Type, seeds: np.ndarray) -> np.ndarray:
    """A null leaves its seed as it is."""
    present = np.flatnonzero(column.is_valid())
    column, state = column.drop_null(), seeds[present]
    if kind.kind == "struct":
        for member, field in zip(column.flatten(), kind.fields, strict=True):
            state = _absorb(algorithm, member, field.type, state)
    elif kind == dt.CALENDAR_INTERVAL:
        for member in column.flatten()[::-1]:
            state = _absorb(algorithm, member, dt.BIGINT, state)
    elif kind.kind == "array":
        starts, lengths = column.offsets.to_numpy(), pc.list_value_length(column).to_numpy()
        for place in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > place)
            items = column.values.take(starts[rows] + place)
            state[rows] = _absorb(algorithm, items, kind.element, state[rows])
    elif len(column):
        state = algorithm(_reader(column, kind), state)
    result = seeds.copy()
    result[present] = state
    return result


def table_hashes(values: pa.Array, kind: Type) -> np.ndarray:
    """What Spark's hash tables make of each number's or string's `hashCode`."""
    if kind == dt.STRING:
        codes = _murmur3(_reader(values, kind), np.full(len(values), _SEED, np.uint32))
    elif values.type.bit_width == 64:
        bits = values.view(pa.uint64()).to_numpy()
        codes = (bits ^ bits >> 32).astype(np.uint32)
    else:
        codes = (
            (values.cast(pa.int32()) if kind.is_integer else values).view(pa.uint32()).to_numpy()
        )
    return _murmur3(_reader(pa.array(codes.view(np.int32)), dt.INT), np.zeros_like(codes))


def _hash_rows(
    algorithm: _Algorithm, bits: int, kinds: tuple[Type, ...], *columns: pa.Array
) -> pa.Array:
    state = np.full(len(columns[0]), _SEED, f"uint{bits}")
    for column, kind in zip(columns, kinds, strict=True):
        state = _absorb(algorithm, column, kind, state)
    return pa.array(state.view(f"int{bits}"))


def _hash(algorithm: _Algorithm, result: Type, first: Expr, *others: Expr) -> Expr:
    values = [first, *others]
    kinds = tuple(value.type for value in values)
    if any(kind.contains("map") for kind in kinds):
        raise QueryError("a map cannot be hashed. Hash array_sort(map_entries(...)) instead.")
    if opaque := next((kind for kind in kinds if kind.contains(*dt.OPAQUE)), None):
        raise QueryError(f"{opaque} cannot be hashed. Hash a value from it instead.")
    given = (algorithm, dt.INTEGER_BITS[result.kind], kinds)
    return in_python(result, _hash_rows, *values, given=given)


function("hash", nullable=nullability.never)(partial(_hash, _murmur3, dt.INT))
function("xxhash64", nullable=nullability.never)(partial(_hash, _xxhash64, dt.BIGINT))
