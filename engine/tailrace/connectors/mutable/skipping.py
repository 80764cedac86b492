"""Ruling out files that can hold none of some keys."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.mutable.protocol import Bounds, Files, Mask
from tailrace.datatypes import Field, Type


def is_bounded(kind: Type) -> bool:
    """Floats are not: writers leave NaN out of their bounds, and Spark sorts it last."""
    is_exact = kind.is_numeric and not kind.is_float
    return is_exact or kind.is_datetime or kind.kind in ("string", "boolean")


def bounds_of(files: Files, column: Field) -> Bounds:
    unknown = pa.nulls(len(files), column.type.arrow())
    return (is_bounded(column.type) and files.bounds(column)) or Bounds(unknown, unknown)


def may_hold(bounds: Bounds, values: pa.ChunkedArray, *, matches_null: bool) -> Mask:
    """Which files may have any of the values. Their type may be wider than the column's."""
    count = len(bounds.lower)
    if matches_null and values.null_count:
        return np.ones(count, bool)
    distinct = pc.unique(values).drop_null()
    both = pa.chunked_array([*(each.cast(values.type) for each in bounds), distinct])
    # Ranks let NumPy search values of any type.
    ranks = pc.rank(both, tiebreaker="dense").to_numpy().astype(np.int64)
    lower = np.where(bounds.lower.is_null(), 0, ranks[:count])
    upper = np.where(bounds.upper.is_null(), len(ranks), ranks[count : 2 * count])
    wanted = np.sort(ranks[2 * count :])
    return np.searchsorted(wanted, lower) < np.searchsorted(wanted, upper, "right")
