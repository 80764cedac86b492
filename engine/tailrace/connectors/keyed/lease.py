"""Keeps a late request from undoing a newer batch.

A process may be paused or cut off while it sends a batch. The driver then sends the batch itself,
and goes on. So each request has a deadline, which is granted only while the batch is unpublished,
and whoever replays a batch waits for all deadlines to pass, unless the store compares versions.
"""

import time

from tailrace.checkpoint.log import SEALS, listings, newest_in, numbered, numbers_in
from tailrace.storage import Store

LEASE_S = 5.0
_RENEWAL = 0.2
"""The share of a lease after which it is renewed."""


class Lease:
    def __init__(self, checkpoint: Store, notes: str, batch: int) -> None:
        self.batch, self._checkpoint, self._replays = batch, checkpoint, f"{notes}/replays"
        self._granted = -float("inf")

    def grant(self) -> None:
        """Saves a look at the checkpoint, when the batch is known to be uncommitted."""
        self._granted = time.monotonic()

    def deadline(self) -> float | None:
        """None if another process has published the batch."""
        if (now := time.monotonic()) > self._granted + _RENEWAL * LEASE_S:
            if max(map(newest_in, listings(self._checkpoint, self._replays, SEALS))) >= self.batch:
                return None
            self._granted = now
        return self._granted + LEASE_S

    def revoke_all(self) -> float:
        """Call it after a replay. Returns the last deadline that any process may hold."""
        self._checkpoint.put(numbered(self._replays, self.batch), b"")
        older = (n for n in numbers_in(self._checkpoint, self._replays) if n < self.batch)
        self._checkpoint.delete([numbered(self._replays, n) for n in older])
        return time.monotonic() + LEASE_S
