"""Stores that serve a file's bytes from elsewhere: decompressed, logged or prefetched."""

import io
from collections.abc import Callable
from contextlib import suppress

from tailrace.connectors.files.compression import CorruptStream, decompressed
from tailrace.storage import FileStatus, Store
from tailrace.storage.file_reader import StoredFile
from tailrace.storage.local import LocalStore

_KEPT_BYTES = 64 << 10


class DecompressedView(LocalStore):
    """Serves one compressed file's text under any key. Seeking back decompresses from the start."""

    def __init__(self, store: Store, key: str) -> None:
        super().__init__(store.url)
        if (entry := store.stat(key)) is None:
            raise FileNotFoundError(key)
        compressed = io.BufferedReader(StoredFile(store, key, entry.size), 1 << 20)
        self._file, self._kept = decompressed(key, compressed), dict[tuple[int, int], bytes]()

    def get_range(self, key: str, start: int, end: int) -> bytes:
        if (data := self._kept.get((start, end))) is None:
            try:
                self._file.seek(start)
                data = self._file.read(end - start)
            except CorruptStream:
                raise FileNotFoundError(key) from None
            if end - start <= _KEPT_BYTES:
                self._kept[start, end] = data
        return data

    def length(self) -> int | None:
        """The text's length, or None if the file is incomplete."""
        with suppress(CorruptStream):
            return self._file.seek(0, io.SEEK_END)
        return None


class LoggedView(LocalStore):
    """Serves a file's logged head and range under any key. Blank lines fill the gap between
    them."""

    def __init__(self, url: str, head: bytes, start: int, data: bytes) -> None:
        super().__init__(url)
        self._head, self._start, self._data = head, start, data

    def get_range(self, key: str, start: int, end: int) -> bytes:
        before = self._head[start:end].ljust(min(end, self._start) - start, b"\n")
        return before + self._data[max(0, start - self._start) : max(0, end - self._start)]


class PrefetchedView(LocalStore):
    """A remote store that serves one file's range from prefetched pieces, in order."""

    def __init__(
        self, store: Store, key: str, starts: range, piece: Callable[[int], bytes]
    ) -> None:
        super().__init__(store.url)
        self._store, self._key, self._starts, self._piece = store, key, starts, piece
        self._held: dict[int, bytes] = {}
        self.is_remote = store.is_remote
        self.has_missed = False
        """Whether something was read from outside the pieces."""

    def get(self, key: str) -> bytes:
        return self._store.get(key)

    def stat(self, key: str) -> FileStatus | None:
        return self._store.stat(key)

    def get_range(self, key: str, start: int, end: int) -> bytes:
        low, high, step = self._starts.start, self._starts.stop, self._starts.step
        first, last = (start - low) // step, (end - 1 - low) // step
        if key != self._key or first < min(self._held, default=0) or end > high:
            self.has_missed = True
            return self._store.get_range(key, start, end)
        for n in range(max(self._held, default=-1) + 1, last + 1):
            self._held[n] = self._piece(n)
            for old in [old for old in self._held if old < min(first, n) - 1]:
                del self._held[old]
        places = ((self._held[n], low + n * step) for n in range(first, last + 1))
        return b"".join(memoryview(data)[max(0, start - at) : end - at] for data, at in places)
