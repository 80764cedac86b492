"""Merges sums, minima and maxima in NumPy, since a statement's start costs more than the work."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.datatypes import Type
from tailrace.state.rows import KEY, key_numbers

# As in Spark, NaN is the greatest.
_FOLDS: dict[str, np.ufunc] = {"sum": np.add, "min": np.fmin, "max": np.maximum}


def fold_for(merge: str, kind: Type) -> np.ufunc | None:
    """The NumPy function for the operation `merge`, if there is one for this type."""
    is_plain = kind.is_integer or kind.is_datetime or kind.kind == "double"
    return _FOLDS.get(merge) if is_plain else None


def folded(rows: pa.Table, folds: Sequence[np.ufunc]) -> pa.Table | None:
    """A row for each key, with the last columns folded. None if only SQL can tell."""
    groups = key_numbers(rows[KEY])
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
    if len(firsts) == len(rows):
        return rows
    kept = rows.num_columns - len(folds)
    columns = rows.select(range(kept)).take(firsts).columns
    for column, fold in zip(rows.columns[kept:], folds, strict=True):
        if (values := _folded(column.combine_chunks(), fold, groups, len(firsts))) is None:
            return None
        columns.append(values)
    return pa.Table.from_arrays(columns, schema=rows.schema)


def _folded(column: pa.Array, fold: np.ufunc, groups: np.ndarray, count: int) -> pa.Array | None:
    kind, validity = column.type, None
    if column.null_count:
        groups, column = groups[np.asarray(column.is_valid())], column.drop_null()
        validity = pa.py_buffer(
            np.packbits(np.bincount(groups, minlength=count), bitorder="little")
        )
    is_float, width = kind == pa.float64(), kind.byte_width
    layout = "f8" if is_float else f"i{width}"
    values = np.frombuffer(column.buffers()[1], layout, len(column), column.offset * width)
    results = np.zeros(count, layout)
    if fold is not np.add:
        # Whether 0.0 or -0.0 wins depends on the order.
        if is_float and np.signbit(values[values == 0]).any():
            return None
        results[groups] = values
    elif not is_float and np.abs(values, dtype=float).sum() >= 2.0**62:  # It may overflow.
        return None
    with np.errstate(all="ignore"):
        fold.at(results, groups, values)
    return pa.Array.from_buffers(kind, count, [validity, pa.py_buffer(results)])
