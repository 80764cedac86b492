"""A task's output on local disk: a shuffle file, a cached frame, or a result."""

import os
import queue
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa

from tailrace import temporary
from tailrace.connectors.protocols.tables import Split
from tailrace.dataflow.shared_tables import SharedTables, share
from tailrace.dataflow.splits import MemorySplit
from tailrace.spill import coalesced, slices
from tailrace.state.rows import stable_order

_BLOCK_BYTES = 4 << 20
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


@dataclass(frozen=True)
class Block:
    """Some buckets of a file, as a split. The rows of each bucket keep their order."""

    file: "FileHandle"
    buckets: range
    size_bytes: int

    def read(self) -> Iterator[pa.Table]:
        return self.file.shared.read(self.buckets.start, self.buckets.stop)


@dataclass(frozen=True)
class TaskOutput:
    split: Split
    num_rows: int
    bucket_bytes: np.ndarray

    def own(self) -> Split:
        """Has its file deleted once nothing in this process refers to the split."""
        if isinstance(self.split, Block):
            file = self.split.file
            weakref.finalize(file, _unused_files().put, file.shared).atexit = False
        return self.split


@dataclass(frozen=True, eq=False)
class FileHandle:
    """All the blocks of one file refer to the same handle."""

    shared: SharedTables


def store(parts: Iterable[pa.Table], memory_bytes: int) -> TaskOutput:
    """Keeps the rows in memory if they come to at most `memory_bytes`, and else in a file."""
    parts, first, size = iter(parts), [], 0
    for rows in parts:
        first.append(rows)
        if (size := size + rows.nbytes) > memory_bytes:
            file = _BlockFile(1)
            for each in chain((first.pop(0) for _ in range(len(first))), parts):
                file.add(0, each)
            return file.finish()
    rows = pa.concat_tables(first) if first else pa.table({})
    return TaskOutput(MemorySplit(rows), len(rows), np.array([size]))


def store_by_bucket(parts: Iterable[pa.Table], buckets: int, buffer_bytes: int) -> TaskOutput:
    """The last column is each row's bucket. It is not stored."""
    file = _BlockFile(buckets)
    for rows in coalesced(parts, buffer_bytes):
        numbers = rows.columns[-1].to_numpy()
        order, counts = stable_order(numbers), np.bincount(numbers, minlength=buckets)
        rows, ends = rows.remove_column(rows.num_columns - 1).combine_chunks(), counts.cumsum()
        for bucket in np.flatnonzero(counts).tolist():
            file.add(bucket, rows.take(order[ends[bucket] - counts[bucket] : ends[bucket]]))
    return file.finish()


class _BlockFile:
    """The file has no name, so its space is freed with this object, or when the process dies."""

    def __init__(self, buckets: int) -> None:
        with temporary.translating_errors():
            self._file = tempfile.TemporaryFile(dir=temporary.folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: list[list[tuple[int, int]]] = [[] for _ in range(buckets)]
        self._bucket_bytes = np.zeros(buckets, np.int64)
        self._num_rows = 0

    def add(self, bucket: int, rows: pa.Table) -> None:
        self._bucket_bytes[bucket] += rows.nbytes
        self._num_rows += len(rows)
        for block in slices(rows, _BLOCK_BYTES) if rows.num_rows else ():
            data = pa.BufferOutputStream()
            with pa.ipc.new_stream(data, block.schema, options=_COMPRESSED) as writer:
                writer.write_table(block)
            with temporary.translating_errors():
                self._spans[bucket].append((self._file.tell(), self._file.write(data.getvalue())))

    def finish(self) -> TaskOutput:
        with temporary.translating_errors():
            self._file.flush()
        sizes = self._bucket_bytes
        whole = Block(FileHandle(share(self)), range(len(sizes)), int(sizes.sum()))
        return TaskOutput(whole, self._num_rows, sizes)

    def read(self, start: int, stop: int) -> Iterator[pa.Table]:
        spans = chain.from_iterable(self._spans[start:stop])
        blocks = (os.pread(self._file.fileno(), size, offset) for offset, size in spans)
        tables = (pa.ipc.open_stream(data, options=_ONE_THREAD).read_all() for data in blocks)
        return coalesced(tables, _BLOCK_BYTES)


@cache
def _unused_files() -> queue.SimpleQueue[SharedTables]:
    """A finalizer may run at any point of any thread, so it must not make a call itself."""
    unused: queue.SimpleQueue[SharedTables] = queue.SimpleQueue()

    def release_all() -> None:
        while True:
            unused.get().release()

    threading.Thread(target=release_all, name="tailrace-release", daemon=True).start()
    return unused
