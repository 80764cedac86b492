"""Numbering a batch's rows, and sorting what is made of them back into that order."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.steps import ORDINAL, OrderStep
from tailrace.duckdb_io.database import Database
from tailrace.executor.buckets import buckets
from tailrace.operators.base import side_by_side
from tailrace.spill import SpillBuffer

_MOST_RESCANNED_PASSES = 4


class Ordering:
    """Restores the order of rows, for one executor in one batch."""

    def __init__(self, query: CompiledQuery, database: Database) -> None:
        self._layouts, self._database, self._budget = query.layouts, database, database.budget
        self._streams = {source.table for source in query.sources.values()}
        self._streams |= {step.name for step in query.steps} | {s.name for s in query.stages}
        self._next = 0
        self._held: dict[str, dict[str, SpillBuffer]] = defaultdict(dict)
        self._slice_rows: dict[str, int] = {}

    def numbered(self, table: str, rows: pa.Table) -> pa.Table:
        """The rows with their ordinals, if a statement reads those."""
        if not self._is_numbered(table):
            return rows
        first, self._next = self._next, self._next + len(rows)
        columns = rows.columns[: len(self._layouts[table]) - 1]
        return side_by_side(*columns, np.arange(first, self._next))

    def is_immediate(self, step: OrderStep) -> bool:
        """Whether its feed reads one stream in order, so that it can sort each result alone."""
        streams = self._streams.intersection(step.feed.reads)
        return len(streams) == 1 and self._is_numbered(*streams) and not step.waits

    def in_order(
        self,
        step: OrderStep,
        rows: pa.Table,
        feed: Callable[[pa.Table], Generator[pa.Table, None, None]],
    ) -> Iterator[pa.Table]:
        """What the feed of an immediate step makes of the rows, sorted.

        A result that is too large is dropped, and made again from smaller slices of the rows,
        which spares the disk. But each slice costs a scan of the joined tables, so a result may
        grow to their size, and with very large tables it spills instead.
        """
        table_bytes = sum(self._database.held_bytes.get(name, 0) for name in step.feed.reads)
        pass_bytes = self._budget.pass_bytes
        most_bytes = min(max(2 * self._budget.part_bytes, table_bytes), pass_bytes)
        while len(rows):
            part = rows.slice(0, self._slice_rows.get(step.name))
            may_retry = len(part) > 1 and table_bytes <= _MOST_RESCANNED_PASSES * pass_bytes
            result = SpillBuffer(pass_bytes)
            with closing(feed(part)) as made:
                for each in made:
                    if may_retry and result.nbytes + each.nbytes > most_bytes:
                        self._slice_rows[step.name] = -(-len(part) // 4)
                        break
                    result.append(each)
                else:
                    rows = rows.slice(len(part))
                    if len(rows) and result.nbytes < most_bytes / 3:
                        self._slice_rows[step.name] *= 2
                    yield from self._sort(result, step.keys)

    def hold(self, step: OrderStep, partition: str, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        own, most_bytes = self._held[step.name], self._budget.pass_bytes
        own.setdefault(partition, SpillBuffer(most_bytes)).append(rows)
        if sum(buffer.resident_bytes for buffer in own.values()) > most_bytes:
            for buffer in own.values():
                buffer.spill()

    def release(self, step: OrderStep) -> Iterator[list[tuple[str, pa.Table]]]:
        """All that the step holds, in order, in groups that fit in memory."""
        held = self._held.pop(step.name, {})
        if any(buffer.is_spilled for buffer in held.values()):
            for partition in list(held):
                for rows in self._sort(held.pop(partition), step.keys):
                    yield [(partition, rows)]
        elif held:
            yield [(partition, _sorted(held.pop(partition), step.keys)) for partition in list(held)]

    def _is_numbered(self, table: str) -> bool:
        return ORDINAL in self._layouts.get(table, {})

    def _sort(self, buffer: SpillBuffer, keys: Sequence[int]) -> Iterator[pa.Table]:
        """A stable sort. Rows that have spilled are first divided by ranges of the first key."""
        if not (keys and buffer):
            yield from filter(len, buffer)
            return
        if not buffer.is_spilled:
            yield _sorted(buffer, keys)
            return
        most_bytes = self._budget.pass_bytes
        ends = (pc.min_max(rows[keys[0]]).as_py() for rows in buffer if len(rows))
        bounds = [value for pair in ends for value in pair.values()]
        for bucket in buckets([buffer], keys[0], min(bounds), max(bounds), most_bytes):
            if bucket.nbytes <= most_bytes:
                yield _sorted(bucket.rows(0), keys)
            else:  # These rows all come from one input row, so sort them by the next key.
                [[tied]] = bucket.cells
                yield from self._sort(tied, keys[1:])


def _sorted(tables: Iterable[pa.Table], keys: Sequence[int]) -> pa.Table:
    rows = pa.concat_tables(tables)
    order = np.lexsort([rows[key].to_numpy() for key in reversed(keys)])
    return rows if (order[:-1] < order[1:]).all() else rows.take(order)
