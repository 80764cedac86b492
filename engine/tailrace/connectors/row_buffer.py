"""Collecting a writer's rows into pieces that are worth a file each."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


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
