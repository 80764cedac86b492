"""Compaction: merging large runs on a background thread."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass

from tailrace.checkpoint.records import Run
from tailrace.errors import QueryError
from tailrace.state import rows as state_rows
from tailrace.state.files import RunFiles
from tailrace.state.rows import HashRange
from tailrace.state.runs import Merge, depth, next_merge, runs_within

MOST_DEPTH = 24
_MERGED_PER_WRITTEN = 4
_SPARE_BATCHES = 4


@dataclass
class _PendingMerge:
    merge: Merge
    result: Future[Run | None]


class Compactor:
    """Merges the runs of one operator input. A later batch commits each result with its own runs.

    Cleanup deletes unused files whose names start with a committed batch's number. So a merged file
    gets a future number, its deadline, and is dropped if it is not ready by that batch.
    """

    def __init__(self, files: RunFiles, thread: Executor, *, is_erasable: bool = False) -> None:
        self._files, self._thread, self._is_erasable = files, thread, is_erasable
        self._pending: list[_PendingMerge] = []
        self._batch = self._began = self._deadline = self._batches_taken = 0

    @property
    def newest_in_use(self) -> int:
        """Runs up to this batch are being merged, so nothing else may replace them."""
        return max((pending.merge.batches[-1] for pending in self._pending), default=0)

    def adopt(self, runs: list[Run], own: HashRange, batch: int) -> list[Run]:
        """The runs, with finished merges in place of their parts."""
        self._batch = batch
        if self._pending and self._expected != (own, _keys(runs)):
            self._abandon()  # The query was rescaled, or another attempt at the batch committed.
        is_behind = bool(self._pending) and depth(runs) > MOST_DEPTH
        while self._pending and (self._pending[0].result.done() or is_behind):
            pending, self._batches_taken = self._pending.pop(0), batch - self._began
            # Retried later. If it keeps failing, a batch runs it and raises.
            with suppress(QueryError):
                merged = pending.result.result()
                if batch <= self._deadline:
                    runs = pending.merge.applied(runs, merged)
        return runs

    def schedule(self, runs: list[Run], own: HashRange, expired_us: int, written: int) -> list[Run]:
        """Start merges in proportion to what the batch wrote. Do them now if too many are due."""
        if not self._pending:
            runs = self._start(runs, own, expired_us, written)
        self._expected = own, _keys(runs)
        return runs

    def _start(self, runs: list[Run], own: HashRange, expired_us: int, written: int) -> list[Run]:
        file_bytes, batch = self._files.file_bytes, self._batch
        while depth(runs) > MOST_DEPTH and (merge := next_merge(runs, own, file_bytes)):
            runs = merge.applied(runs, self._merged(merge, expired_us, batch))
        self._began, self._deadline = batch, batch + 2 * self._batches_taken + _SPARE_BATCHES
        free, allowance = [own], _MERGED_PER_WRITTEN * written
        while free and allowance >= 0:
            hashes = free.pop()
            if merge := next_merge(runs_within(runs, hashes), hashes, file_bytes, self._erased):
                result = self._thread.submit(self._merged, merge, expired_us, self._deadline)
                self._pending.append(_PendingMerge(merge, result))
                free += hashes.without(merge.hashes)
                allowance -= 1 + sum(run.size for run in merge.runs)
        return runs

    def _erased(self, run: Run) -> float:
        if not self._is_erasable:
            return 0
        last = self._files.read(run).columns[-1]
        return float(last.null_count / max(1, len(last)))

    def _abandon(self) -> None:
        for pending in self._pending:
            pending.result.cancel()
        self._pending = []

    def _merged(self, merge: Merge, expired_us: int, keep_until: int) -> Run | None:
        rows = state_rows.newest([self._files.read_copy(run) for run in merge.runs])
        if self._is_erasable and merge.is_oldest:
            rows = state_rows.without_erased(rows)
        if not (rows := state_rows.unexpired(rows, expired_us)).num_rows:
            return None
        return self._files.write(rows, merge.hashes, batch=merge.batches[0], keep_until=keep_until)


def _keys(runs: Sequence[Run]) -> set[str]:
    return {run.blob.key for run in runs}
