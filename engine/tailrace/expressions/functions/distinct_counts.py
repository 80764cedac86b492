"""approx_count_distinct: HyperLogLog with Spark's hash, and so with Spark's registers.

The state lists the registers that are not zero, each as its index and its value in one integer.
"""

import math
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace import datatypes as dt
from tailrace.datatypes import BIGINT, DOUBLE, INT
from tailrace.duckdb_io.kernels import Kernel
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.coercion import coerce
from tailrace.expressions.functions.aggregates import state_value
from tailrace.expressions.functions.hashes import hash_rows
from tailrace.expressions.functions.registry import apply, constant, function
from tailrace.expressions.tree import Expr, call, in_python, literal

_VALUE_BITS = 6
_LEAST_INDEX_BITS, _MOST_INDEX_BITS = 4, 31 - _VALUE_BITS
_REGISTERS = dt.array_of(INT)


@function(
    "approx_count_distinct",
    defaults=(0.05,),
    shown="approx_count_distinct({})",
    nullable=nullability.never,
)
def count_distinct(value: Expr, deviation: Expr) -> Expr:
    relative = constant(coerce(deviation, DOUBLE), float, "relativeSD")
    bits = math.ceil(2 * math.log(1.106 / relative) / math.log(2)) if 1e-9 < relative < 1 else 0
    if not _LEAST_INDEX_BITS <= bits <= _MOST_INDEX_BITS:
        raise QueryError("relativeSD must be from 0.0002 to 0.39.")
    hashable = _hashable(value)
    registers = state_value(
        "hyperloglog",
        _REGISTERS,
        "$kernel(list($0))",
        "$kernel(flatten(list($0)))",
        in_python(INT, _register, hashable, given=(bits, hashable.type)),
        of=[value, literal(bits)],
        kernel=Kernel(_greatest_of_each, (), (_REGISTERS,), _REGISTERS),
    )
    known = call(registers.type, "coalesce($0, [])", registers)
    return in_python(BIGINT, _estimate, known, given=(bits,))


def _hashable(value: Expr) -> Expr:
    """Spark hashes a map here, as its keys and values in turn, though xxhash64 refuses one."""
    value = apply("map_entries", value) if value.type.kind == "map" else value
    apply("xxhash64", value)  # It refuses what cannot be hashed.
    return value


def _register(bits: int, kind: dt.Type, values: pa.Array) -> pa.Array:
    """The first bits choose the register. Its value is the place of the first 1 in the others."""
    words = hash_rows(64, (kind,), values).to_numpy().view(np.uint64)
    rest = words << bits | 1 << bits - 1
    _, length = np.frexp(rest & ~(rest >> 1))  # Sparse bits cannot round up to a power of two.
    codes = (words >> 64 - bits).astype(np.int32) << _VALUE_BITS | 65 - length
    return pa.array(codes, pa.int32(), mask=np.asarray(values.is_null()))


def _greatest_of_each(registers: pa.Array) -> pa.Array:
    """Each group's list, in order and with only the greatest value of each register."""
    lengths, codes = registers.value_lengths().fill_null(0).to_numpy(), registers.flatten()
    starts = np.arange(len(lengths) + 1) << 32
    keys = np.repeat(starts[:-1], lengths) | codes.fill_null(0).to_numpy()
    keys = np.sort(keys[np.asarray(codes.is_valid())] if codes.null_count else keys)
    keys = keys[np.diff(keys >> _VALUE_BITS, append=-1) != 0]
    offsets = np.searchsorted(keys, starts).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, keys.astype(np.int32))


def _estimate(bits: int, registers: pa.Array) -> pa.Array:
    size, used = 1 << bits, registers.value_lengths().fill_null(0).to_numpy()
    values = registers.flatten().to_numpy() & (1 << _VALUE_BITS) - 1
    groups = np.repeat(np.arange(len(used)), used)
    empty = size - used
    raw = _scale(size) / (empty + np.bincount(groups, 0.5**values, len(used)))
    expected, counts = _expected_raw_estimates(size)
    corrected = np.where(raw < 5 * size, np.interp(raw, expected, counts), raw)
    linear = size * np.log(size / np.maximum(empty, 1))
    estimate = np.where((empty > 0) & (raw <= 2.5 * size), linear, corrected)
    return pa.array(np.floor(estimate + 0.5).astype(np.int64))


def _scale(size: int) -> float:
    return {16: 0.673, 32: 0.697, 64: 0.709}.get(size, 0.7213 / (1 + 1.079 / size)) * size * size


@cache
def _expected_raw_estimates(size: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The raw estimate's bias at low counts, worked out where Spark has measured tables."""
    counts, weights = np.linspace(0, 6 * size, 200), 0.5 ** np.arange(40)
    chances = np.diff((1 - weights / size) ** counts[:, None], prepend=0)
    mean, square = chances @ weights, chances @ weights**2
    return _scale(size) / (size * mean) * (1 + (square / mean**2 - 1) / size), counts
