"""Many small pandas frames: one for each group going in, and the function's results coming out.

pandas takes about 100 µs to convert or inspect even one row, so whole tables are converted at once.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tailrace.spark.udfs.columns import Columns, expect

_CHANGED_BY_NULLS = ("tinyint", "smallint", "int", "bigint", "boolean")
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_MOST_FRAMES, _MOST_ROWS = 1000, 10_000


class Frames:
    """Parts of a table, each as if it had been converted alone."""

    def __init__(
        self, columns: Columns, rows: pa.Table, change: Callable[[Any], Any] = lambda frame: frame
    ) -> None:
        self._columns, self._rows, self._change = columns, rows, change
        kinds = [f.type for f in columns.fields]
        has_null, filled = np.zeros(len(rows), bool), rows
        for n, (kind, values) in enumerate(zip(kinds, rows.columns, strict=True)):
            if kind.is_nested and kind.contains(*_CHANGED_BY_NULLS):
                has_null[:] = True
            elif kind.kind in _CHANGED_BY_NULLS and values.null_count:
                has_null |= values.is_null().to_numpy()
                filled = filled.set_column(n, "", values.fill_null(pa.scalar(0).cast(values.type)))
        self._nulls_before = np.append(0, np.cumsum(has_null))
        """For each row, how many earlier ones have a null that changes its column's dtype."""
        self._whole = None if has_null.all() else self._convert(filled)

    def part(self, start: int, end: int) -> pd.DataFrame:
        if self._whole is None or self._nulls_before[start] != self._nulls_before[end]:
            return self._convert(self._rows.slice(start, end - start))
        part = self._whole[start:end] if _COPIES_ON_WRITE else self._whole[start:end].copy()
        part.index = pd.RangeIndex(end - start)
        return part

    def parts(self, start: int, end: int, most: int) -> Iterator[pd.DataFrame]:
        return (self.part(at, min(at + most, end)) for at in range(start, end, most))

    def _convert(self, rows: pa.Table) -> pd.DataFrame:
        return self._change(self._columns.frame(rows))


def pandas_keys(columns: Columns, keys: pa.Table) -> list[tuple[Any, ...]]:
    if not columns.fields:
        return [()] * len(keys)
    has_null = np.any([column.is_null().to_numpy() for column in keys.columns], axis=0)
    if has_null.any() and len(keys) > 1:  # A null would turn the other integers into floats.
        others = iter(pandas_keys(columns, keys.filter(~has_null)))
        return [
            pandas_keys(columns, keys.slice(n, 1))[0] if is_alone else next(others)
            for n, is_alone in enumerate(has_null)
        ]
    return list(zip(*(series.array for series in columns.series(keys)), strict=True))


class _Result(NamedTuple):
    """A copy of a frame, which the function may go on to change."""

    names: list[Any]
    arrays: list[Any]
    rows: int


def result_tables(columns: Columns, frames: Iterable[Any]) -> Iterator[pa.Table]:
    """Neighbouring frames with the same names and dtypes are converted together."""
    results = (
        # The public ways to reach a column's values each make a Series.
        _Result(frame.columns.tolist(), [a.copy() for a in frame._iter_column_arrays()], rows)
        for frame in frames
        if (rows := len(expect(frame, pd.DataFrame)))
    )
    for _, alike in groupby(results, lambda each: (each.names, [a.dtype for a in each.arrays])):
        while held := list(_up_to_a_batch(alike)):
            parts = zip(*(each.arrays for each in held), strict=True)
            whole = pd.DataFrame(dict(enumerate(map(_concatenated, parts))))
            yield columns.of_frame(whole.set_axis(held[0].names, axis=1))


def _up_to_a_batch(results: Iterator[_Result]) -> Iterator[_Result]:
    rows = 0
    for count, result in enumerate(results, 1):
        yield result
        if (rows := rows + result.rows) >= _MOST_ROWS or count == _MOST_FRAMES:
            return


def _concatenated(arrays: tuple[Any, ...]) -> pd.Series:
    first = arrays[0]
    join = np.concatenate if isinstance(first, np.ndarray) else first._concat_same_type
    return pd.Series(values := join(arrays), dtype=values.dtype)
