"""A buffer of rows that moves to a temporary file when it outgrows its share of memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from tailrace import temporary

_BLOCK_BYTES = 4 << 20


class SpillFile:
    """The file is unlinked, so its space is freed with this object, or when the process dies."""

    def __init__(self) -> None:
        with temporary.translating_errors():
            self._descriptor, path = tempfile.mkstemp(dir=temporary.folder())
            weakref.finalize(self, os.close, self._descriptor)
            Path(path).unlink()
        self.size = 0

    def append(self, data: pa.Buffer) -> None:
        with self.appending() as file:
            file.write(data)

    @contextmanager
    def appending(self) -> Iterator[BinaryIO]:
        with temporary.translating_errors(), open(self._descriptor, "ab", closefd=False) as file:
            yield file
            self.size = file.tell()

    def read(self, offset: int, size: int) -> pa.Buffer:
        rest = memoryview(buffer := pa.allocate_buffer(size))
        with temporary.translating_errors():
            while rest:  # One call reads at most 2 GiB.
                rest = rest[os.preadv(self._descriptor, [rest], offset + size - len(rest)) :]
        return buffer


class SpillBuffer:
    """Tables with one schema. Iterating gives their rows in order, any number of times."""

    def __init__(self, memory_bytes: int, tables: Iterable[pa.Table] = ()) -> None:
        self._memory_bytes = memory_bytes
        self._file: SpillFile | None = None
        self._offsets = [0]
        self._in_memory: list[pa.Table] = []
        self._rows = 0
        self.nbytes = 0
        """The size of all rows, in memory and on disk."""
        self.resident_bytes = 0
        for rows in tables:
            self.append(rows)

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[pa.Table]:
        for start, end in pairwise(self._offsets):
            assert self._file
            yield pa.ipc.open_stream(self._file.read(start, end - start)).read_all()
        yield from self._in_memory

    @property
    def is_spilled(self) -> bool:
        return self._file is not None

    def append(self, rows: pa.Table) -> None:
        size = rows.nbytes
        self._in_memory.append(rows)
        self._rows += len(rows)
        self.nbytes += size
        self.resident_bytes += size
        if self.resident_bytes > self._memory_bytes:
            self.spill()

    def spill(self) -> None:
        """Move the rows that are in memory to the file."""
        if not self._in_memory:
            return
        rows, self._in_memory, self.resident_bytes = pa.concat_tables(self._in_memory), [], 0
        self._file = self._file or SpillFile()
        with self._file.appending() as file:
            for block in slices(rows, _BLOCK_BYTES):
                with pa.ipc.new_stream(file, block.schema) as writer:
                    writer.write_table(block)
                self._offsets.append(file.tell())


def slices(rows: pa.Table, most_bytes: int) -> Iterator[pa.Table]:
    """The rows in order, in parts of at most `most_bytes`, unless one row is larger."""
    size = rows.nbytes if rows.get_total_buffer_size() > most_bytes else 0
    if size <= most_bytes or len(rows) < 2:
        yield rows
        return
    step = max(1, len(rows) // (size // most_bytes + 1))
    for start in range(0, len(rows), step):
        yield from slices(rows.slice(start, step), most_bytes)


def coalesced(tables: Iterable[pa.Table], least_bytes: int) -> Iterator[pa.Table]:
    """The rows in order, with small tables joined until they reach `least_bytes`."""
    held: list[pa.Table] = []
    size = 0
    for rows in tables:
        if rows.num_rows:
            held.append(rows)
            size += rows.nbytes
        if size >= least_bytes:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)
