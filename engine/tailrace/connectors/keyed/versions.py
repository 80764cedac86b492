"""Numbers rows by the time of their commit, in an order that no change of clocks can upset."""

import threading
import time
from contextlib import suppress

from tailrace.storage import Store

_AHEAD_US = 100_000
"""The note in the checkpoint is this far ahead, so that quick batches share one."""


class Versions:
    _lock, _next = threading.Lock(), 0
    """Shared in a process, since each `DataFrame.write` has a sink of its own."""

    def __init__(self, checkpoint: Store, notes: str) -> None:
        self._checkpoint, self._key, self._noted = checkpoint, f"{notes}/version", 0

    def recover(self) -> None:
        """The last driver's clock may have been ahead of this one's."""
        with suppress(FileNotFoundError):
            self._noted = int(self._checkpoint.get(self._key))
        with self._lock:
            Versions._next = max(Versions._next, self._noted)

    def take(self, count: int) -> int:
        """The first of `count` consecutive versions."""
        with self._lock:
            first = max(Versions._next, time.time_ns() // 1000)
            Versions._next = first + count
        if first + count > self._noted:
            noted = first + count + _AHEAD_US
            self._checkpoint.put(self._key, str(noted).encode())
            self._noted = noted
        return first
