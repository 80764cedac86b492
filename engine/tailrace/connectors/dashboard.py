"""The dashboard sink. A bounded share of each batch's rows travels to the web UI, as text."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import Sink, SinkConnector, SinkContext
from tailrace.connectors.shown import ShownRows

LONGEST_CELL = 1_000
MOST_BYTES = 4 << 20


def within_bounds(rows: pa.Table, most: int, output_mode: str) -> pa.Table:
    """Keeps the first rows in complete mode, where they may be sorted, and otherwise the newest."""
    count = min(most, len(rows))
    while True:
        kept = rows.slice(0 if output_mode == "complete" else len(rows) - count, count)
        if kept.nbytes <= MOST_BYTES or count <= 1:
            return kept
        count = count * 3 // 4


def replaced_by(old: pa.Table, new: pa.Table) -> pa.Table:
    """Upserts the new rows into the old ones. The last column is the key, or null."""
    if (keys := new.columns[-1]).null_count < len(keys):
        old = old.filter(pc.invert(pc.is_in(old.columns[-1], keys, skip_nulls=True)))
    return pa.concat_tables([old, new])


class _Rows(ShownRows):
    """Collects a task's rows. The result has an extra column that says if any were dropped."""

    def __init__(self, most: int, output_mode: str, is_continuous: bool) -> None:
        super().__init__(most)
        self._most, self._mode, self._is_continuous = most, output_mode, is_continuous
        self._is_partial = False

    def write(self, rows: pa.Table) -> None:
        first = 0 if self._mode == "complete" else max(0, len(rows) - self._most)
        some = rows.slice(first, self._most)
        joined = pa.table({str(n): _cut_short(cells) for n, cells in enumerate(some.columns)})
        if self.tables and not self._is_continuous:
            joined = pa.concat_tables([*self.tables, joined])
        elif self.tables:  # Within an epoch, a group is emitted again whenever it changes.
            joined = replaced_by(self.tables[0], joined).combine_chunks()
        self.tables = [kept := within_bounds(joined, self._most, self._mode)]
        self._is_partial |= len(some) < len(rows) or len(kept) < len(joined)

    def finish(self) -> list[Part]:
        self.tables = [
            rows.append_column("", pa.repeat(self._is_partial, len(rows))) for rows in self.tables
        ]
        return []


def _cut_short(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    marked = pc.utf8_replace_slice(cells, LONGEST_CELL, 2**31, "…")
    return pc.if_else(pc.greater(pc.utf8_length(cells), LONGEST_CELL), marked, cells)


class DashboardSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        assert context.spec.dashboard
        self._most, self._mode = context.spec.dashboard.max_rows, context.output_mode
        self.writes_at_once = context.is_continuous  # Each write then holds the rows of one step.

    def writer(self, batch: int, task: int) -> ShownRows:
        return _Rows(self._most, self._mode, self.writes_at_once)


SINK = SinkConnector(sink=DashboardSink, form="text")
