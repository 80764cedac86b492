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
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.coercion import coerce
from tailrace.expressions.functions.aggregates import state_value
from tailrace.expressions.functions.registry import apply, constant, function
from tailrace.expressions.tree import Expr, call, in_python, literal, unless_null

_VALUE_BITS = 6
_LEAST_INDEX_BITS, _MOST_INDEX_BITS = 4, 31 - _VALUE_BITS
_GREATEST_OF_EACH = (
    "invoke(lambda s: list_filter(s, lambda e, i: "
    f"i = len(s) OR s[i + 1] >> {_VALUE_BITS} <> e >> {_VALUE_BITS}), "
    "list_sort(list_distinct({})))"
)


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
    hashed = unless_null(value, apply("xxhash64", _hashable(value)))
    registers = state_value(
        "hyperloglog",
        dt.array_of(INT),
        _GREATEST_OF_EACH.format("list($0)"),
        _GREATEST_OF_EACH.format("flatten(list($0))"),
        in_python(INT, _register, hashed, given=(bits,)),
        of=[value, literal(bits)],
    )
    known = call(registers.type, "coalesce($0, [])", registers)
    return in_python(BIGINT, _estimate, known, given=(bits,))


def _hashable(value: Expr) -> Expr:
    """Spark hashes a map here, as its keys and values in turn, though xxhash64 refuses one."""
    return apply("map_entries", value) if value.type.kind == "map" else value


def _register(bits: int, hashes: pa.Array) -> pa.Array:
    """The first bits choose the register. Its value is the place of the first 1 in the others."""
    words = hashes.fill_null(0).to_numpy().view(np.uint64)
    rest = words << bits | 1 << bits - 1
    _, length = np.frexp(rest & ~(rest >> 1))  # Sparse bits cannot round up to a power of two.
    codes = (words >> 64 - bits).astype(np.int32) << _VALUE_BITS | 65 - length
    return pa.array(codes, pa.int32(), mask=hashes.is_null().to_numpy(zero_copy_only=False))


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
