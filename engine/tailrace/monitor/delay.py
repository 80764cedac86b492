"""Scheduling delay: how long the oldest input not yet planned has waited since it was due."""

import math
from collections import deque
from collections.abc import Iterable, Mapping

from tailrace.connectors.protocols.sources import Lag

_MOST_SAMPLES = 10_000
_RESTORED_SAMPLES = 100


class _Queue:
    """One source's input, counted in its own units from where this run began."""

    def __init__(self) -> None:
        self.committed = self.planned = 0
        self.end: int | None = None
        self.samples: deque[tuple[float, int]] = deque()
        """For each sample, when the input was due and where it ends."""

    def add(self, due_s: float, end: int) -> None:
        while self.samples and self.samples[-1][1] >= end:  # No new input, or some was deleted.
            due_s = self.samples.pop()[0]
        if len(self.samples) >= _MOST_SAMPLES:
            self.samples = deque(list(self.samples)[::2])
        self.samples.append((due_s, end))
        self.drop_planned()

    def drop_planned(self) -> None:
        while self.samples and self.samples[0][1] <= self.committed + self.planned:
            self.samples.popleft()


class DelayMeter:
    """Other threads may read `lags` and `delay_s`."""

    def __init__(self, sources: Iterable[str], interval_s: float) -> None:
        self._queues = {name: _Queue() for name in sources}
        self._interval_s = interval_s
        self._restored_s: float | None = None
        self.behind_since_s: float | None = None
        self.lags: Mapping[str, Lag] = {}
        self.arrived_bytes = 0

    def restore(self, behind_since_s: float) -> None:
        """Resume the delay of an earlier run that was behind."""
        if not self.lags:
            self.behind_since_s = self._restored_s = behind_since_s

    def delay_s(self, now_s: float) -> float:
        since_s = self.behind_since_s
        return 0.0 if since_s is None else max(0.0, now_s - since_s)

    def sample(self, now_s: float, lags: Mapping[str, Lag]) -> None:
        every_s = self._interval_s
        due_s = math.ceil(now_s / every_s) * every_s if every_s else now_s
        for name, lag in lags.items():
            queue = self._queues[name]
            end = queue.committed + lag.units
            if queue.end is not None:
                self.arrived_bytes += max(0, end - queue.end) * lag.unit_bytes
            elif (since_s := self._restored_s) is not None:
                # Only the backlog's start is known, so assume that it arrived at an even rate.
                for n in range(_RESTORED_SAMPLES):
                    share = n / _RESTORED_SAMPLES
                    reached = queue.committed + lag.units * (n + 1) // _RESTORED_SAMPLES
                    queue.add(since_s + (now_s - since_s) * share, reached)
            queue.end = end
            queue.add(due_s, end)
        self.lags, self._restored_s = lags, None
        self._update()

    def plan(self, units: Mapping[str, int]) -> None:
        """If the batch takes nothing from a source, that source has no readable backlog."""
        for name, queue in self._queues.items():
            queue.planned = units.get(name, 0)
            queue.drop_planned()
            if name not in units:
                queue.samples.clear()
        if not units:
            self._restored_s = None
        self._update()

    def commit(self) -> None:
        for queue in self._queues.values():
            queue.committed, queue.planned = queue.committed + queue.planned, 0

    def _update(self) -> None:
        oldest = (queue.samples[0][0] for queue in self._queues.values() if queue.samples)
        self.behind_since_s = min(oldest, default=self._restored_s)
