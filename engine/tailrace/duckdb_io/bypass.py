"""Completes a statement's result with the columns that went around DuckDB."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.decoding import taken
from tailrace.operators.base import ROW_NUMBER, Bypass, ColumnPath, side_by_side


def numbered(rows: pa.Table) -> pa.Table:
    return rows.append_column(f"f{ROW_NUMBER}", pa.arange(0, len(rows)))


def completed(bypass: Bypass, given: pa.Table, result: pa.Table | None = None) -> pa.Table:
    """`result` is some of what `bypass.rest` makes of the given rows, once they are numbered."""
    passing = [_column(given, path) for path in bypass.paths if path]
    if result is None:
        return side_by_side(*passing)
    *computed, numbers = result.columns
    own, others = iter(computed), iter(_rows_at(passing, numbers.to_numpy()))
    return side_by_side(*(next(others if path else own) for path in bypass.paths))


def parts_of(rows: pa.Table, part_bytes: int) -> Iterator[pa.Table]:
    """At least one."""
    step = len(rows) // max(1, rows.get_total_buffer_size() // part_bytes) + 1
    return (rows.slice(start, step) for start in range(0, len(rows) or 1, step))


def _column(rows: pa.Table, path: ColumnPath) -> pa.ChunkedArray:
    position, *fields = path
    return pc.struct_field(rows[f"f{position}"], fields) if fields else rows[f"f{position}"]


def _rows_at(columns: list[pa.ChunkedArray], numbers: np.ndarray) -> list[pa.ChunkedArray]:
    if not len(numbers):
        return [pa.chunked_array([], column.type) for column in columns]
    first, last = int(numbers.min()), int(numbers.max())
    spans = [column.slice(first, last + 1 - first) for column in columns]
    if (np.diff(numbers) == 1).all():
        return spans
    return taken([span.chunks for span in spans], numbers - first)
