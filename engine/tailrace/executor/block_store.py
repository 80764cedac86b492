"""A buffer of shuffle blocks that spills to local disk."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tailrace.spill import SpillFile, slices
from tailrace.state.rows import from_bytes, to_buffer

Block: TypeAlias = pa.Table | pa.Buffer
"""A buffer holds either a serialised table or bytes that only its reader understands."""

BLOCK_BYTES = 4 << 20
_SPILL_FILE_BYTES = 256 << 20  # A file's space is freed only with its last block.


class _Entry(NamedTuple):
    sender: int
    size: int
    place: Block | SpillFile
    offset: int = 0

    def load(self) -> Block:
        if isinstance(self.place, SpillFile):
            return self.place.read(self.offset, self.size)
        return self.place


class BlockStore:
    """Holds blocks by channel, in memory up to `limit_bytes` and on disk beyond. Thread-safe.

    A channel is read in the order of its senders, and then in the order of adding, so the result
    does not depend on how the senders' blocks were interleaved.
    """

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes, self.memory_bytes = limit_bytes, 0
        self._lock = threading.Lock()
        self._channels: dict[str, list[_Entry]] = {}
        self._file: weakref.ref[SpillFile] | None = None

    def add(self, channel: str, sender: int, block: Block) -> None:
        is_table = isinstance(block, pa.Table)
        size = block.get_total_buffer_size() if is_table else block.size
        with self._lock:
            if self.memory_bytes + size <= self.limit_bytes:
                self.memory_bytes += size
                self._channels.setdefault(channel, []).append(_Entry(sender, size, block))
                return
            if not is_table:
                entry = self._spill(sender, block)
                self._channels.setdefault(channel, []).append(entry)
                return
        for data in serialised(block, BLOCK_BYTES):
            self.add(channel, sender, data)

    def size(self, channel: str) -> int:
        with self._lock:
            return sum(entry.size for entry in self._channels.get(channel, ()))

    def read(self, channel: str) -> Iterator[Block]:
        """Leaves the blocks in the store."""
        with self._lock:
            return map(_Entry.load, _by_sender(self._channels.get(channel, [])))

    def take(self, channel: str) -> Iterator[Block]:
        """Removes the blocks that are there now, and frees each as it is read."""
        with self._lock:
            entries = deque(_by_sender(self._channels.pop(channel, [])))
            self.memory_bytes -= sum(e.size for e in entries if not isinstance(e.place, SpillFile))
        return (entries.popleft().load() for _ in range(len(entries)))

    def clear(self) -> None:
        with self._lock:
            self._channels, self.memory_bytes = {}, 0

    def _spill(self, sender: int, data: pa.Buffer) -> _Entry:
        file, self._file = self._file() if self._file else None, None
        if file is None or file.size >= _SPILL_FILE_BYTES:
            file = SpillFile()
        entry = _Entry(sender, data.size, file, file.size)
        file.append(data)
        # Set last, so that a file with a failed write is never reused.
        self._file = weakref.ref(file)
        return entry


def serialised(rows: pa.Table, block_bytes: int) -> Iterator[pa.Buffer]:
    return map(to_buffer, slices(rows, block_bytes))


def as_table(block: Block) -> pa.Table:
    return block if isinstance(block, pa.Table) else from_bytes(block)


def _by_sender(entries: list[_Entry]) -> list[_Entry]:
    return sorted(entries, key=lambda entry: entry.sender)
