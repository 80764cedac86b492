"""A stored file as the file object that decoders expect, and requests made before their turn."""

import io
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from tailrace.storage.store import Store

AHEAD_BYTES = 48 << 20
_AHEAD_REQUESTS = 48


class StoredFile(io.RawIOBase):
    """The first `size` bytes of a file, however much it has grown since."""

    def __init__(self, store: Store, key: str, size: int) -> None:
        self._store, self._key, self._size = store, key, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(self._size, start + size)
        if end <= start:
            return b""
        data = self._store.get_range(self._key, start, end)
        if len(data) < end - start:
            raise FileNotFoundError(f"{self._key} has shrunk")
        self._position = end
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Errand(NamedTuple):
    turn: tuple[int, int]
    """Ascending."""
    action: Callable[[], Any]
    size: int = 0
    waits: bool = False
    """It starts only when all before it have ended."""


class Errands:
    """Runs them in threads, a bounded number of bytes ahead of the one last asked for."""

    def __init__(self, errands: Iterable[Errand]) -> None:
        self._coming = iter(errands)
        self._threads = ThreadPoolExecutor(_AHEAD_REQUESTS, "tailrace-ahead")
        self._started: deque[tuple[Errand, Future[Any]]] = deque()

    def result(self, turn: tuple[int, int]) -> Any:
        """Earlier ones can no longer be asked for."""
        while self._started and self._started[0][0].turn < turn:
            self._started.popleft()[1].cancel()
        size = sum(errand.size for errand, _ in self._started)
        while size < AHEAD_BYTES and len(self._started) < _AHEAD_REQUESTS:
            if (errand := next(self._coming, None)) is None:
                break
            if errand.turn >= turn:
                earlier = [future for _, future in self._started if errand.waits]
                self._started.append((errand, self._threads.submit(_after, earlier, errand.action)))
                size += errand.size
        return self._started[0][1].result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _after(earlier: list[Future[Any]], action: Callable[[], Any]) -> Any:
    wait(earlier)
    earlier.clear()  # They hold their bytes.
    return action()
