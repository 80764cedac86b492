"""hash, xxhash64 and crc32. Each value is hashed as bytes, with the hash so far as its seed."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type, utf8
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.functions.binary import bytes_of, spans
from tailrace.expressions.functions.hash_kernels import (
    Strings,
    crc32,
    crc32_table,
    hashes,
    murmur3,
    xxhash64,
)
from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import Expr, in_python
from tailrace.formats.by_column import array_of, validity

_SEED = 42
_Loop = Callable[..., int]


def strings_of(column: pa.Array, kind: Type) -> Strings:
    """The bytes that Spark hashes for each value. None is null."""
    if kind in (dt.STRING, dt.BINARY):
        data, offsets = spans(utf8.unescaped(column))
        return Strings(data, offsets[:-1], offsets[1:])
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
    return Strings(np.ascontiguousarray(values).view(np.uint8), offsets[:-1], offsets[1:])


def _big_integers(digits: np.ndarray) -> Strings:
    """Java drops the leading bytes that only repeat the sign."""
    repeats = digits[:, :-1] == (digits[:, 1:] >> 7) * 0xFF
    starts = 16 * np.arange(len(digits))
    return Strings(digits.flatten(), starts + repeats.cumprod(axis=1).sum(axis=1), starts + 16)


def _absorb(loop: _Loop, column: pa.Array, kind: Type, seeds: np.ndarray) -> np.ndarray:
    """A null leaves its seed as it is."""
    if column.null_count:
        present, state = np.flatnonzero(column.is_valid()), seeds.copy()
        state[present] = _absorb(loop, column.drop_null(), kind, seeds[present])
        return state
    state = seeds.copy()
    if kind.kind == "struct":
        for member, field in zip(column.flatten(), kind.fields, strict=True):
            state = _absorb(loop, member, field.type, state)
    elif kind == dt.CALENDAR_INTERVAL:
        for member in column.flatten()[::-1]:
            state = _absorb(loop, member, dt.BIGINT, state)
    elif kind.kind == "array":
        starts, lengths = column.offsets.to_numpy(), pc.list_value_length(column).to_numpy()
        for place in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > place)
            items = column.values.take(starts[rows] + place)
            state[rows] = _absorb(loop, items, kind.element, state[rows])
    elif len(column):
        state = hashes(loop, strings_of(column, kind), state)
    return state


def table_hashes(values: pa.Array, kind: Type) -> np.ndarray:
    """What Spark's hash tables make of each number's or string's `hashCode`."""
    if kind == dt.STRING:
        codes = hashes(murmur3, strings_of(values, kind), np.full(len(values), _SEED, np.uint32))
    elif values.type.bit_width == 64:
        bits = values.view(pa.uint64()).to_numpy()
        codes = (bits ^ bits >> 32).astype(np.uint32)
    else:
        codes = (
            (values.cast(pa.int32()) if kind.is_integer else values).view(pa.uint32()).to_numpy()
        )
    return hashes(murmur3, strings_of(pa.array(codes.view(np.int32)), dt.INT), np.zeros_like(codes))


def hash_rows(bits: int, kinds: tuple[Type, ...], *columns: pa.Array) -> pa.Array:
    state = np.full(len(columns[0]), _SEED, f"uint{bits}")
    for column, kind in zip(columns, kinds, strict=True):
        state = _absorb(murmur3 if bits == 32 else xxhash64, column, kind, state)
    return pa.array(state.view(f"int{bits}"))


def _hash(result: Type, first: Expr, *others: Expr) -> Expr:
    values = [first, *others]
    kinds = tuple(value.type for value in values)
    if any(kind.contains("map") for kind in kinds):
        raise QueryError("a map cannot be hashed. Hash array_sort(map_entries(...)) instead.")
    if opaque := next((kind for kind in kinds if kind.contains(*dt.OPAQUE)), None):
        raise QueryError(f"{opaque} cannot be hashed. Hash a value from it instead.")
    return in_python(result, hash_rows, *values, given=(dt.INTEGER_BITS[result.kind], kinds))


function("hash", nullable=nullability.never)(partial(_hash, dt.INT))
function("xxhash64", nullable=nullability.never)(partial(_hash, dt.BIGINT))


@function("crc32", nullable=nullability.if_any_is)
def checksum(value: Expr) -> Expr:
    return in_python(dt.BIGINT, _checksums, bytes_of(value))


def _checksums(column: pa.Array) -> pa.Array:
    seeds = np.zeros(len(column), np.int64)
    found = hashes(crc32, strings_of(column, dt.BINARY), seeds, crc32_table())
    return array_of(pa.int64(), validity(column), found)
