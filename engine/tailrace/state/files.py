"""Reads and writes a query's state files on one executor, through a local cache."""

import ctypes
import mmap
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import temporary
from tailrace.checkpoint.blobs import leading_number, new_blob, read_blob
from tailrace.checkpoint.records import Run
from tailrace.errors import QueryError
from tailrace.state.rows import TIME, HashRange, from_bytes, to_buffer
from tailrace.state.runs import range_of
from tailrace.storage import Store
from tailrace.storage.concurrency import map_concurrently

Unwritten = dict[str, bytes]
_MAP_FROM_BYTES = 1 << 20
_MOST_UNMAPPED_BYTES = 256 << 20
_MOST_UNWRITTEN_BYTES = 16 << 20


class _Loaded(NamedTuple):
    rows: pa.Table
    mapped: pa.Buffer | None = None
    unmapped: memoryview | None = None
    """A large new file's bytes, which stay in memory while the budget has room."""

    def release(self) -> None:
        """Its pages stop counting as this process's memory. A later read brings them back."""
        if self.mapped:
            place = ctypes.c_void_p(self.mapped.address), ctypes.c_size_t(self.mapped.size)
            ctypes.CDLL(None).madvise(*place, mmap.MADV_DONTNEED)


class RunFiles:
    """This is only a cache. Each task names its runs, so a new executor needs no handover."""

    def __init__(
        self, checkpoint: Store, *, file_bytes: int, resident_bytes: int, defers: bool = False
    ) -> None:
        """With `defers`, the caller must `store` the result of `take_unwritten` before each
        commit."""
        self._unwritten: Unwritten = {}
        self._most_unwritten_bytes = min(file_bytes, _MOST_UNWRITTEN_BYTES) if defers else 0
        self._checkpoint, self.resident_bytes = checkpoint, resident_bytes
        self.file_bytes = file_bytes
        self._loaded: dict[str, _Loaded] = {}
        self._early: dict[str, _Loaded] = {}
        self._resident: set[str] = set()
        self._room = 0
        self._visited: _Loaded | None = None

    def fetch_early(self, runs: Iterable[Run]) -> None:
        """Prefetches runs before a rescale. A batch may be running on another thread."""
        self._early = {}
        for blob in {run.blob for run in runs if run.blob.key not in self._loaded}:
            with suppress(QueryError):  # It may have been merged away. A batch reports real damage.
                self._early[blob.key] = _open(read_blob(self._checkpoint, blob))

    def take_early(self) -> None:
        early, self._early = self._early, {}
        self._loaded |= early

    def hold(self, files: Unwritten) -> None:
        self._loaded |= {key: _open(data) for key, data in files.items() if key not in self._loaded}

    def read(self, run: Run) -> pa.Table:
        """Files that the budget has no room for stay in memory only until the next read."""
        self.release()
        loaded = self._load(run)
        self._visited = None if run.blob.key in self._resident else loaded
        return range_of(run).slice(loaded.rows)

    def read_copy(self, run: Run) -> pa.Table:
        """Like `read`, but safe on another thread, and valid after the next read."""
        rows = range_of(run).slice((loaded := self._load(run)).rows)
        if loaded.mapped and run.blob.key not in self._resident:
            rows = from_bytes(to_buffer(rows))
            loaded.release()
        return rows

    def release(self) -> None:
        if self._visited:
            self._visited.release()
        self._visited = None

    def take_unwritten(self) -> Unwritten:
        unwritten, self._unwritten = self._unwritten, {}
        return unwritten

    def store(self, unwritten: Unwritten) -> None:
        store = self._checkpoint
        map_concurrently(
            lambda item: store.put(*item), unwritten.items(), is_remote=store.is_remote
        )

    def write(
        self,
        rows: pa.Table,
        hashes: HashRange,
        *,
        batch: int,
        keep_until: int,
        may_wait: bool = False,
    ) -> Run:
        """Cleanup spares the file until the batch `keep_until` has committed."""
        data = memoryview(to_buffer(rows.combine_chunks())).cast("B")
        blob = new_blob(keep_until, "arrows", data)
        unwritten_bytes = len(data) + sum(map(len, self._unwritten.values()))
        if may_wait and unwritten_bytes < self._most_unwritten_bytes:
            self._unwritten[blob.key] = bytes(data)
        else:
            self._checkpoint.put(blob.key, data)
        # Do not map it yet, since it may soon be merged away.
        if _MAP_FROM_BYTES <= len(data) <= self._room:
            self._room -= len(data)
            self._loaded[blob.key] = _Loaded(from_bytes(data), unmapped=data)
        else:
            self._loaded[blob.key] = _open(data)
        times = pc.min_max(rows[TIME]).as_py()
        return Run(
            blob=blob,
            batch=batch,
            rows=rows.num_rows,
            row_bytes=rows.nbytes // rows.num_rows,
            low_hash=hashes.low,
            high_hash=hashes.high,
            earliest_us=times["min"],
            latest_us=None if rows[TIME].null_count else times["max"],
        )

    def keep_only(self, runs: Iterable[Run], batch: int) -> None:
        """Evicts all but these runs and the results of pending merges. The newest stay in
        memory."""
        live = {run.blob.key: run.blob.size for run in sorted(runs, key=lambda run: -run.batch)}
        for key in list(self._loaded):
            if key not in live and (leading_number(key) or 0) < batch:
                del self._loaded[key]
        room = self.resident_bytes
        resident = {key for key, size in live.items() if (room := room - size) >= 0}
        for key in (self._resident - resident) & live.keys():
            if loaded := self._loaded.get(key):
                loaded.release()
        self._resident, left = resident, _MOST_UNMAPPED_BYTES
        for key in live:
            if (loaded := self._loaded.get(key)) and loaded.unmapped:
                if key in resident and len(loaded.unmapped) <= left:
                    left -= len(loaded.unmapped)
                else:
                    self._loaded[key] = _open(loaded.unmapped)
        self._room = min(room, left)

    def _load(self, run: Run) -> _Loaded:
        if (loaded := self._loaded.get(run.blob.key)) is None:
            loaded = self._loaded[run.blob.key] = _open(read_blob(self._checkpoint, run.blob))
        return loaded


def _open(data: bytes | memoryview) -> _Loaded:
    if len(data) < _MAP_FROM_BYTES:
        return _Loaded(from_bytes(data))
    buffer = temporary.mapped(data)
    (loaded := _Loaded(from_bytes(buffer), buffer)).release()
    return loaded
