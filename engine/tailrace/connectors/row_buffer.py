"""Collecting rows into pieces that are worth a file, or a run of a statement."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_GATHERED_BYTES, _FEW_CHUNKS = 4 << 20, 8


class RowBuffer:
    """Gives `store` the rows in order, in tables of about `size` bytes."""

    def __init__(self, size: int, store: Callable[[pa.Table], None]) -> None:
        self._size, self._store = size, store
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def add(self, rows: pa.Table) -> None:
        if rows.num_rows:
            self._held.append(rows)
            self._held_bytes += rows.nbytes
        if self._held_bytes >= self._size:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._store(pa.concat_tables(self._held))
            self._held, self._held_bytes = [], 0


def gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins the rows of small files, since each table costs a run of the query's statements."""
    held, size = [], 0
    for rows in tables:
        held.append(rows)
        if (size := size + rows.get_total_buffer_size()) >= _GATHERED_BYTES:
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def _joined(tables: list[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(tables)
    return rows.combine_chunks() if len(tables) > _FEW_CHUNKS else rows


def partitioned(rows: pa.Table, keys: Sequence[pa.ChunkedArray]) -> Iterator[pa.Table]:
    """The rows that have each combination of keys, in their order."""
    if not keys:
        yield rows
        return
    names = [f"k{n}" for n in range(len(keys))]
    numbered = pa.table([*keys, np.arange(len(rows))], names=[*names, "n"])
    groups = numbered.group_by(names, use_threads=False).aggregate([("n", "list")])["n_list"]
    if len(groups) == 1:
        yield rows
        return
    ordered, start = rows.take(pc.list_flatten(groups)), 0
    for count in pc.list_value_length(groups).to_pylist():
        yield ordered.slice(start, count)
        start += count
