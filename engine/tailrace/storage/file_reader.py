"""A stored file as the file object that decoders expect, and prefetching from a store."""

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
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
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


class PrefetchRequest(NamedTuple):
    order: tuple[int, int]
    """Requests are submitted, and their results taken, in this order."""
    action: Callable[[], Any]
    size: int = 0
    waits: bool = False
    """If true, it starts only when all earlier requests have ended."""


class Prefetcher:
    """Runs requests in threads, a bounded number of bytes ahead of the last result asked for."""

    def __init__(self, requests: Iterable[PrefetchRequest]) -> None:
        self._coming = iter(requests)
        self._threads = ThreadPoolExecutor(_AHEAD_REQUESTS, "tailrace-ahead")
        self._started: deque[tuple[PrefetchRequest, Future[Any]]] = deque()

    def result(self, order: tuple[int, int]) -> Any:
        """Waits for a request's result, and drops all earlier ones."""
        while self._started and self._started[0][0].order < order:
            self._started.popleft()[1].cancel()
        size = sum(request.size for request, _ in self._started)
        while size < AHEAD_BYTES and len(self._started) < _AHEAD_REQUESTS:
            if (request := next(self._coming, None)) is None:
                break
            if request.order >= order:
                earlier = [future for _, future in self._started if request.waits]
                self._started.append(
                    (request, self._threads.submit(_after, earlier, request.action))
                )
                size += request.size
        return self._started[0][1].result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _after(earlier: list[Future[Any]], action: Callable[[], Any]) -> Any:
    wait(earlier)
    earlier.clear()  # Frees their bytes.
    return action()
