"""Ordering rows so that those which are close in several columns end up in the same file."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace import temporary
from tailrace.datatypes import Field

Rows = Callable[[Sequence[Field]], Iterator[pa.Table]]
"""Reads some of the columns. Each call gives the same rows."""
_SAMPLE_ROWS = 50_000
_RANK_BITS = 10


def in_z_order(
    rows: Rows, fields: Sequence[Field], keys: Sequence[Field], *, least_parts: int, most_bytes: int
) -> Iterator[pa.Table]:
    """The rows in parts of about one size, each a stretch of the curve. They wait on disk."""
    sample = _sample(rows(keys))
    if sample is None:
        return
    curve = _Curve(sample)
    with (
        temporary.translating_errors(),
        tempfile.TemporaryFile(dir=temporary.folder()) as unsorted,
        tempfile.TemporaryFile(dir=temporary.folder()) as by_part,
    ):
        places = [_put(unsorted, table) for table in rows(fields)]
        count = max(least_parts, -(-unsorted.tell() // most_bytes))
        cuts = _quantiles(np.sort(curve.of(sample)), count)
        parts: list[list[tuple[int, int]]] = [[] for _ in range(count)]
        for place in places:
            table, along = curve.sorted(_get(unsorted, place))
            ends = [0, *along.searchsorted(cuts), len(table)]
            for part, start, end in zip(parts, ends, ends[1:], strict=False):
                if start < end:
                    part.append(_put(by_part, table.slice(start, end - start)))
        for part in filter(None, parts):
            # Many equal keys make a part too large. They need no order among themselves.
            while part:
                held, size = [], 0
                while part and size < 2 * most_bytes:
                    size += part[-1][1]
                    held.append(_get(by_part, part.pop()))
                yield curve.sorted(pa.concat_tables(held))[0]


class _Curve:
    """Interleaves the bits of each value's rank in a sample, so any type and spread will do."""

    def __init__(self, sample: pa.Table) -> None:
        self._bits = max(1, min(_RANK_BITS, 64 // sample.num_columns))
        self._steps = {
            name: _quantiles(column.combine_chunks().sort(), 1 << self._bits)
            for name, column in zip(sample.column_names, sample.columns, strict=True)
        }

    def of(self, rows: pa.Table) -> NDArray[np.uint64]:
        ranks = [_ranks(rows[name], steps) for name, steps in self._steps.items()]
        along, one = np.zeros(len(rows), np.uint64), np.uint64(1)
        for bit in reversed(range(self._bits)):
            for rank in ranks:
                along = (along << one) | ((rank >> np.uint64(bit)) & one)
        return along

    def sorted(self, rows: pa.Table) -> tuple[pa.Table, NDArray[np.uint64]]:
        order = np.argsort(along := self.of(rows), kind="stable")
        return rows.take(order), along[order]


def _ranks(values: pa.ChunkedArray, steps: pa.Array) -> NDArray[np.uint64]:
    """How many steps are no greater than each value."""
    order = np.asarray(pc.sort_indices(pa.chunked_array([steps, *values.chunks])))
    ranks = np.empty(len(order), np.uint64)
    ranks[order] = np.cumsum(order < len(steps))
    return ranks[len(steps) :]


def _quantiles(ordered: pa.Array, count: int) -> pa.Array:
    return ordered.take(np.arange(1, count) * len(ordered) // count)


def _sample(tables: Iterator[pa.Table]) -> pa.Table | None:
    """Each row has the same chance."""
    chance, kept, lots = np.random.default_rng(0), None, np.empty(0)
    for table in tables:
        kept = table if kept is None else pa.concat_tables([kept, table])
        lots = np.concatenate([lots, chance.random(len(table))])
        if len(lots) > _SAMPLE_ROWS:
            lowest = np.argpartition(lots, _SAMPLE_ROWS)[:_SAMPLE_ROWS]
            kept, lots = kept.take(lowest), lots[lowest]
    return kept


def _put(file: IO[bytes], table: pa.Table) -> tuple[int, int]:
    with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    return file.seek(0, 2), file.write(buffer.getvalue())


def _get(file: IO[bytes], place: tuple[int, int]) -> pa.Table:
    file.seek(place[0])
    return pa.ipc.open_stream(file.read(place[1])).read_all()
