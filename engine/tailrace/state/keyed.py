"""One executor's share of one operator input's state, during one batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Run
from tailrace.state import rows as state_rows
from tailrace.state.compaction import Compactor
from tailrace.state.files import RunFiles
from tailrace.state.rows import HASH, HEADER, KEY, TIME, HashRange
from tailrace.state.runs import runs_within

_SMALL_RUN_ROWS = 2048
ABSORB_BYTES = 1 << 19


@dataclass(frozen=True)
class Expiry:
    before_us: int
    """Rows up to this time had expired when the batch began."""
    after_us: int
    """Rows up to this time have expired when the batch ends."""
    stamp_us: int | None = None
    """The write time to give each row, for the TTL, if no watermark applies. Operators never see
    it."""


class KeyedState:
    """A key's value is its row in the newest run that has one.

    Nothing marks a row as deleted. Once its time has passed, it is ignored until a merge leaves it
    out.
    """

    def __init__(
        self,
        files: RunFiles,
        compactor: Compactor,
        runs: list[Run],
        *,
        hashes: HashRange,
        batch: int,
        expiry: Expiry,
    ) -> None:
        self._files, self._compactor, self._expiry = files, compactor, expiry
        self.hashes, self._batch = hashes, batch
        self._runs = list(compactor.adopt(runs, hashes, batch))
        self._fresh: list[pa.Table] = []
        self._flushed_bytes = 0
        self.rows_put = self.rows_removed = 0
        self._began_us, self._has_counted_due = expiry.before_us, False

    def expire(self, expiry: Expiry) -> None:
        """Advances the expiry times within an epoch."""
        self._expiry = expiry

    def rekey(self, encode: Callable[[pa.Table], pa.Table]) -> None:
        """Take this executor's keys from runs whose keys were encoded or hashed another way."""
        runs, self._runs = self._runs, []
        for piece in self._pieces(runs, HashRange.share(0, 1)):
            if parts := [self._files.read_copy(run) for run in runs_within(runs, piece)]:
                rows = state_rows.unexpired(state_rows.newest(parts), self._expiry.before_us)
                rows = encode(self._without_erased(rows))
                if self._expiry.stamp_us:
                    rows = state_rows.with_column(
                        rows, TIME, rows[TIME].fill_null(self._expiry.stamp_us)
                    )
                self._write(self.hashes.slice(state_rows.by_hash(rows)), self.hashes)

    def matching(self, wanted: pa.Table) -> pa.Table | None:
        """The stored rows that have the same hashes as the wanted ones."""
        return self._live(self._with_hashes(wanted), self._expiry.before_us)

    def get(self, wanted: pa.Table) -> pa.Table | None:
        """The stored rows that have the same keys as the wanted ones."""
        if self._fresh and len(newest := self._fresh[-1]) <= _SMALL_RUN_ROWS:
            # Within an epoch, most lookups are for keys that were just written.
            found = newest.filter(pc.is_in(newest[KEY], wanted[KEY]))
            if len(found) == pc.count_distinct(wanted[KEY]).as_py():
                return self._live([found], self._expiry.before_us)
        found = self.matching(wanted)
        return None if found is None else found.filter(pc.is_in(found[KEY], wanted[KEY]))

    def put(self, rows: pa.Table) -> None:
        self.rows_put += len(rows)
        if self._expiry.stamp_us:
            rows = state_rows.with_column(rows, TIME, np.full(len(rows), self._expiry.stamp_us))
        # An epoch puts thousands of tables, so only those of similar size are merged.
        if rows.num_rows:
            # The merge sorts small tables.
            if len(rows) > _SMALL_RUN_ROWS or not self._absorbs(rows):
                rows = state_rows.by_hash(rows)
            while self._absorbs(rows):
                rows = state_rows.newest([self._fresh.pop(), rows])
            self._fresh.append(rows)

    def flush(self, hashes: HashRange) -> None:
        """Write the changes in the range now, to free their memory."""
        if not self._fresh:
            return
        rows = state_rows.newest(self._fresh)
        keys = rows[HASH].to_numpy()
        # Keep rows that were already expired when they were put, since `due` would not find them in
        # a run.
        stays = state_rows.expired(rows, self._expiry.before_us).to_numpy()
        stays = stays | (keys < hashes.low) | (keys > hashes.high)
        self._fresh = [rows.filter(stays)] if stays.any() else []
        self._write(rows := rows.filter(~stays) if self._fresh else rows, hashes)
        self._flushed_bytes += rows.nbytes

    def scan(self) -> Iterator[pa.Table]:
        for piece in self._pieces(self._runs, self.hashes):
            tables = [self._files.read_copy(run) for run in runs_within(self._runs, piece)]
            tables += map(piece.slice, self._fresh)
            if (rows := self._live(tables, self._expiry.before_us)) is not None:
                yield rows

    def due(self, *, times_grow: bool = False) -> Iterator[pa.Table]:
        """The rows that expire in this batch. Those with the same hash come together."""
        before_us, after_us = self._expiry.before_us, self._expiry.after_us
        if self._expiry.stamp_us:
            return
        self._has_counted_due = True
        runs = [run for run in self._runs if _is_due(run, after_us)]
        next_due: dict[str, list[int]] = {run.blob.key: [] for run in runs}
        for piece in self._pieces(runs, self.hashes):
            tables = []
            for run in runs_within(runs, piece):
                times = (rows := self._files.read(run))[TIME]
                later = pc.greater(times, after_us)
                if (earliest := pc.min(times.filter(later)).as_py()) is not None:
                    next_due[run.blob.key].append(earliest)
                tables.append(rows.filter(pc.and_not(pc.greater(times, before_us), later)))
            tables += (_expired(piece.slice(rows), after_us) for rows in self._fresh)
            if any(rows.num_rows for rows in tables):
                rows = state_rows.newest(tables)
                if times_grow:
                    current = state_rows.newest(self._with_hashes(rows))
                    rows = _expired(current.filter(pc.is_in(current[KEY], rows[KEY])), after_us)
                self.rows_removed += len(rows)
                yield rows
        # Update each run's earliest time, so that it is not searched again before it is due.
        for n, run in enumerate(self._runs):
            if _is_due(run, after_us):
                earliest = min(next_due[run.blob.key], default=None)
                self._runs[n] = run._replace(earliest_us=earliest)

    def save(self) -> list[Run]:
        """Write what changed, and return the live runs.

        A small change absorbs small runs until the next is over twice its size. Larger runs are
        left to the compactor.
        """
        after_us = self._expiry.after_us
        if after_us > self._began_us and not self._has_counted_due:
            self.rows_removed += self._count_expired()
        runs = self._runs = [r for r in self._runs if r.latest_us is None or r.latest_us > after_us]
        written = sum(rows.nbytes for rows in self._fresh)
        if tables := list(self._fresh):
            rows, size = sum(map(len, tables)), written
            while (
                runs
                and runs[-1].rows <= max(2 * rows, _SMALL_RUN_ROWS)
                and size + runs[-1].size <= ABSORB_BYTES
                and runs[-1].batch > self._compactor.newest_in_use
            ):
                older = runs.pop()
                tables.insert(0, self._files.read_copy(older))
                rows, size = rows + older.rows, size + older.size
            merged = state_rows.unexpired(state_rows.newest(tables), after_us)
            self._write(merged if runs else self._without_erased(merged), self.hashes)
        self._files.release()
        return self._compactor.schedule(
            self._runs, self.hashes, after_us, written + self._flushed_bytes
        )

    def _count_expired(self) -> int:
        """Expiry reads nothing, and counting must not either. So a large run's times are taken to
        be spread evenly."""
        before_us, after_us = self._began_us, self._expiry.after_us
        small = [run for run in self._runs if run.rows <= _SMALL_RUN_ROWS]
        large = (run for run in self._runs if run.rows > _SMALL_RUN_ROWS)
        count = round(sum(run.rows * _share_within(run, before_us, after_us) for run in large))
        if not any(_share_within(run, before_us, after_us) for run in small):
            small = []
        stored = [self._files.read_copy(run).select(HEADER) for run in small]
        tables = [state_rows.unexpired(rows, before_us) for rows in stored]
        for rows in self._fresh:
            if len(rows) <= _SMALL_RUN_ROWS:
                tables.append(rows.select(HEADER))
            else:
                count += state_rows.expired(rows, after_us).to_numpy().sum()
        return int(count + (len(_expired(state_rows.newest(tables), after_us)) if tables else 0))

    def _absorbs(self, rows: pa.Table) -> bool:
        return bool(self._fresh) and len(self._fresh[-1]) <= max(4 * len(rows), _SMALL_RUN_ROWS)

    def _without_erased(self, rows: pa.Table) -> pa.Table:
        return rows

    def _write(self, rows: pa.Table, hashes: HashRange) -> None:
        for piece in hashes.pieces(rows.nbytes, self._files.file_bytes):
            if (part := piece.slice(rows)).num_rows:
                now = self._batch
                self._runs.append(
                    self._files.write(part, piece, batch=now, keep_until=now, may_wait=True)
                )

    def _pieces(self, runs: Sequence[Run], hashes: HashRange) -> Iterator[HashRange]:
        return hashes.pieces(sum(run.size for run in runs), self._files.file_bytes)

    def _with_hashes(self, wanted: pa.Table) -> list[pa.Table]:
        hashes = state_rows.distinct(wanted[HASH].to_numpy())
        return [
            state_rows.with_hashes(rows, hashes[part]) for rows, part in self._to_search(hashes)
        ]

    def _to_search(self, hashes: np.ndarray, low_bits: int = 0) -> Iterator[tuple[pa.Table, slice]]:
        """The tables that may have some of the sorted hashes, oldest first, each with those."""
        for run in self._runs:
            start = np.searchsorted(hashes, run.low_hash & ~low_bits, side="left")
            if start < (end := np.searchsorted(hashes, run.high_hash, side="right")):
                yield self._files.read(run), slice(start, end)
        for rows in self._fresh:
            yield rows, slice(None)

    def _live(self, tables: list[pa.Table], expired_us: int) -> pa.Table | None:
        if not tables:
            return None
        rows = self._without_erased(state_rows.unexpired(state_rows.newest(tables), expired_us))
        if self._expiry.stamp_us:
            rows = state_rows.with_column(rows, TIME, pa.nulls(len(rows), pa.int64()))
        return rows if rows.num_rows else None


def _is_due(run: Run, watermark_us: int) -> bool:
    return run.earliest_us is not None and run.earliest_us <= watermark_us


def _share_within(run: Run, after_us: int, until_us: int) -> float:
    if run.earliest_us is None or run.latest_us is None:
        return 0
    low, high = max(after_us, run.earliest_us - 1), min(until_us, run.latest_us)
    return max(0, high - low) / (run.latest_us - run.earliest_us + 1)


def _expired(rows: pa.Table, watermark_us: int) -> pa.Table:
    return rows.filter(state_rows.expired(rows, watermark_us))
