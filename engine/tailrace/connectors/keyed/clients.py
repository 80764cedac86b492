"""A process's connections. `foreachBatch` opens a sink for each write, and connecting is slow."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Client = TypeVar("Client")
_IDLE_S = 60


@dataclass
class _Entry(Generic[Client]):
    client: Client | None = None
    users: int = 0
    used_at: float = 0
    connecting: threading.Lock = field(default_factory=threading.Lock)


class Clients(Generic[Client]):
    """Shares clients between threads, and closes each after a minute without use."""

    def __init__(self, close: Callable[[Client], object]) -> None:
        self._close, self._lock = close, threading.Lock()
        self._entries: dict[Hashable, _Entry[Client]] = {}

    @contextmanager
    def using(self, settings: Hashable, connect: Callable[[], Client]) -> Iterator[Client]:
        """`settings` must hold all that `connect` depends on, the login included."""
        with self._lock:
            if not (entry := self._entries.get(settings)):
                entry = self._entries[settings] = _Entry()
                threading.Thread(target=self._expire, args=(settings,), daemon=True).start()
            entry.users += 1
        try:
            with entry.connecting:
                if entry.client is None:
                    entry.client = connect()
            yield entry.client
        finally:
            with self._lock:
                entry.users, entry.used_at = entry.users - 1, time.monotonic()

    def _expire(self, settings: Hashable) -> None:
        while True:
            time.sleep(_IDLE_S / 4)
            with self._lock:
                entry = self._entries[settings]
                if not entry.users and time.monotonic() - entry.used_at > _IDLE_S:
                    del self._entries[settings]
                    break
        if entry.client is not None:
            self._close(entry.client)
