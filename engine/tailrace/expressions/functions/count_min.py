"""count_min_sketch, in the layout that Spark's CountMinSketch.readFrom takes."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import coerce, integral, require
from tailrace.expressions.functions.hash_kernels import hashes, murmur3
from tailrace.expressions.functions.hashes import strings_of
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.functions.sketch_base import sketch_aggregate
from tailrace.expressions.tree import Expr

_MOST_COUNTERS = 1_000_000
_PRIME = 2**31 - 1


@function("count_min_sketch")
def count_min(value: Expr, eps: Expr, confidence: Expr, seed: Expr) -> Expr:
    error = constant(coerce(eps, dt.DOUBLE), float, "eps")
    chance = constant(coerce(confidence, dt.DOUBLE), float, "confidence")
    if not (0 < error < math.inf and 0 < chance < 1):
        raise QueryError("eps must be above 0, and confidence between 0 and 1.")
    depth = math.ceil(-math.log1p(-chance) / math.log(2))
    if depth * 2 / error > _MOST_COUNTERS:
        raise QueryError(f"the sketch would have over {_MOST_COUNTERS:,} counters. Raise eps.")
    given = (math.ceil(2 / error), _factors(constant(integral(seed), int, "the seed"), depth))
    kind = require(value, *dt.INTEGER_BITS, "string", "binary").type
    item = cast(value, dt.BIGINT if kind.is_integer else dt.BINARY)
    empty = _built(*given, np.zeros(0, np.int64))
    of = [value, eps, confidence, seed]
    return sketch_aggregate("count_min", item, _built, _merged, given, of, empty)


def _factors(seed: int, count: int) -> tuple[int, ...]:
    """What java.util.Random draws from the seed's low 32 bits."""
    state = ((seed + 2**31) % 2**32 - 2**31) ^ 0x5DEECE66D
    return tuple((state := (state * 0x5DEECE66D + 11) % 2**48) >> 17 for _ in range(count))


def _built(width: int, factors: tuple[int, ...], values: NDArray[Any]) -> bytes:
    if values.dtype == object:
        strings = strings_of(pa.array(values, pa.binary()), dt.BINARY)
        first = hashes(murmur3, strings, np.zeros(len(values), np.uint32))
        second = hashes(murmur3, strings, first)
        rows = (
            np.abs((first + n * second).view(np.int32).astype(int)) for n in range(len(factors))
        )
    else:
        rows = ((h := values * factor) + (h >> 32) & _PRIME for factor in factors)
    counters = np.array([np.bincount(each % width, minlength=width) for each in rows])
    return _written(width, factors, counters)


def _merged(width: int, factors: tuple[int, ...], sketches: Sequence[bytes]) -> bytes:
    tables = [np.frombuffer(data, ">i8", offset=20 + 8 * len(factors)) for data in sketches]
    return _written(width, factors, np.sum(tables, axis=0))


def _written(width: int, factors: tuple[int, ...], counters: NDArray[Any]) -> bytes:
    depth = len(factors)
    head = struct.pack(f">iqii{depth}q", 1, counters.sum() // depth, depth, width, *factors)
    return head + counters.astype(">i8").tobytes()
