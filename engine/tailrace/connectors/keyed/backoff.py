"""Waiting out a store's outage."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from tailrace.errors import Unavailable

T = TypeVar("T")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0


class Backoff:
    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._failing_since: float | None = None

    def pause(self, error: Unavailable) -> None:
        """Raises the error if the failures have gone on for too long."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        if (waited_s := now - self._failing_since) >= self._patience_s:
            raise error
        time.sleep(min(_FIRST_PAUSE_S + waited_s, _LONGEST_PAUSE_S) * random.uniform(0.5, 1))

    def reset(self) -> None:
        self._failing_since = None


def retrying(action: Callable[[], T], patience_s: float) -> T:
    backoff = Backoff(patience_s)
    while True:
        try:
            return action()
        except Unavailable as error:
            backoff.pause(error)
