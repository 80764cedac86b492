"""The buffers of Spark's aggregate functions, and which of our stored values each gives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes.terms import Term
from tailrace.spark.migration.export import SparkField
from tailrace.spark.migration.spark_checkpoint import NotCarried

SYNONYMS = {
    "mean": "avg",
    "first_value": "first",
    "any_value": "first",
    "last_value": "last",
    "every": "bool_and",
    "any": "bool_or",
    "some": "bool_or",
    "variance": "var_samp",
    "stddev": "stddev_samp",
    "std": "stddev_samp",
}
_SPREADS = ("var_samp", "var_pop", "stddev_samp", "stddev_pop")
FIELDS = {
    **{name: (name,) for name in ("count", "sum", "min", "max", "product")},
    **{name: (name,) for name in ("bit_and", "bit_or", "bit_xor")},
    **{name: (name, "valueSet") for name in ("first", "last")},
    **dict.fromkeys(["max_by", "min_by"], ("valueWithExtremumOrdering", "extremumOrdering")),
    **dict.fromkeys(_SPREADS, ("n", "avg", "m2")),
    **dict.fromkeys(["covar_samp", "covar_pop"], ("n", "xAvg", "yAvg", "ck")),
    "count_if": ("count",),
    "avg": ("sum", "count"),
    "bool_and": ("min",),
    "bool_or": ("max",),
    "corr": ("n", "xAvg", "yAvg", "ck", "xMk", "yMk"),
    "skewness": ("n", "avg", "m2", "m3"),
    "kurtosis": ("n", "avg", "m2", "m3", "m4"),
}
"""The names of each function's fields. A sum of decimals also has `isEmpty`."""


class Value(NamedTuple):
    function: str
    args: tuple[Term, ...]
    fields: tuple[int, ...]
    """Which of the buffer's fields it is made of."""
    make: Callable[..., pa.Array] = lambda values, *_: values


def values_of(function: str, args: tuple[Term, ...]) -> list[Value]:
    if function == "avg":
        return [Value("sum", args, (0, 1), _unless_none_counted), Value("count", args, (1,))]
    if function == "sum":
        return [Value("sum", args, (0, 1), _decimal_sum), Value("sum", args, (0,))]
    if function in ("first", "last"):
        skips_nulls = [arg.value.lower() for arg in args[1:]] == ["true"]
        return [Value(function + "_not_null" * skips_nulls, args[:1], (0, 1), _boxed)]
    if function in ("max_by", "min_by"):
        return [Value(function, args, (1, 0), _pair)]
    if function in _SPREADS:
        return [Value("moments", args * 2, (0, 1, 1, 2), _moments)]
    if function in ("corr", "covar_samp", "covar_pop"):
        x, y = (Term("paired_with", each) for each in (args, args[::-1]))
        spreads = [
            Value("moments", (x, x), (0, 1, 1, 4), _moments),
            Value("moments", (y, y), (0, 2, 2, 5), _moments),
        ]
        return [Value("moments", args, (0, 1, 2, 3), _moments), *spreads]
    if function in ("kurtosis", "skewness"):  # We store the fourth moment for both.
        return [Value("higher_moments", args, (0, 1, 2, 3, 4), _moments)]
    return [Value(function, args, (0,))]


def reader(value: Value, buffer: Sequence[SparkField]) -> Callable[[pa.Table], pa.Array] | None:
    """None if the buffer lacks one of the value's fields."""
    if max(value.fields) >= len(buffer):
        return None
    return partial(_read, value.make, [buffer[n] for n in value.fields])


def _read(make: Callable[..., pa.Array], fields: list[SparkField], rows: pa.Table) -> pa.Array:
    return make(*(field.of(rows) for field in fields))


def _unless_none_counted(total: pa.Array, count: pa.Array) -> pa.Array:
    return _decimal_sum(total, pc.equal(count, 0))


def _decimal_sum(total: pa.Array, is_empty: pa.Array) -> pa.Array:
    if pc.any(pc.and_not(total.is_null(), is_empty)).as_py():
        raise NotCarried("One of Spark's sums has overflowed.")
    return pc.if_else(is_empty, pa.scalar(None, total.type), total)


def _struct(fields: Sequence[pa.Array], is_null: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(fields, [f"f{n}" for n in range(len(fields))], mask=is_null)


def _boxed(value: pa.Array, is_set: pa.Array) -> pa.Array:
    return _struct([value], pc.invert(is_set))


def _pair(order: pa.Array, value: pa.Array) -> pa.Array:
    return _struct([order, value], order.is_null())


def _moments(*fields: pa.Array) -> pa.Array:
    return _struct(fields, pc.equal(fields[0], 0))
