"""Batch times as a source, so that they are logged, replayed and counted as lag like input."""

from collections.abc import Callable

from tailrace.checkpoint.records import Blob, Json, Position, Slice
from tailrace.connectors.protocols.sources import Lag, Warn

CLOCK = "batch_times"
MAX_MISSED_BATCHES = 300


class BatchClock:
    """After long downtime, it runs the missed batches until windows are empty, then skips."""

    def __init__(
        self, clock: Callable[[], float], warn: Warn, interval_ms: int, span_ms: int, period_ms: int
    ) -> None:
        """`span_ms` is the longest window or slide, and `period_ms` a multiple of every slide."""
        self._clock, self._warn = clock, warn
        self._interval_ms, self._span_ms, self._period_ms = interval_ms, span_ms, period_ms
        self.quiet_until_ms = self._skipped_ms = 0
        """Batches up to this time take no input."""
        self.remembered: list[Blob] = []
        self._is_open = self._is_closed = False

    def starting_position(self) -> Position:
        zero_ms = self._now_ms() // self._interval_ms * self._interval_ms
        return Position(value={"zero_ms": zero_ms, "time_ms": zero_ms})

    def open(self, position: Position, epoch: int) -> None:
        self.zero_ms: int = position.value["zero_ms"]
        self._time_ms: int = position.value["time_ms"]
        if not self._is_open:
            self._plan_skip()
        self._is_open = True

    @property
    def next_ms(self) -> int:
        skipped_ms = self._skipped_ms if self._time_ms == self.quiet_until_ms else 0
        return self._time_ms + self._interval_ms + skipped_ms

    @property
    def is_due(self) -> bool:
        return self.next_ms <= self._now_ms()

    def poll(self) -> None:
        pass

    def backlog(self) -> int:
        return 0

    def lag(self) -> Lag:
        skipped_ms = self._skipped_ms if self._time_ms <= self.quiet_until_ms else 0
        return Lag(max(0, self._now_ms() - self._time_ms - skipped_ms) // self._interval_ms, 0)

    def units(self, planned: Slice) -> int:
        return 1

    def plan(self, budget: int) -> Slice | None:
        """After `close`, input that was received is processed without waiting for its time."""
        is_ready = self.is_due or self._is_closed
        return Slice(ranges={"time_ms": self.next_ms}, size=0) if is_ready else None

    def split(self, planned: Slice, count: int) -> list[Json]:
        return []

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        self._time_ms = planned.ranges["time_ms"]
        return Position(value={"zero_ms": self.zero_ms, **planned.ranges}, blobs=self.remembered)

    def committed(self) -> None:
        pass

    def close(self) -> None:
        self._is_closed = True

    def _plan_skip(self) -> None:
        emptied_ms = self._time_ms + self._interval_ms + self._span_ms
        emptied_ms += (self.zero_ms - emptied_ms) % self._period_ms
        skipped_ms = (self._now_ms() - emptied_ms) // self._period_ms * self._period_ms
        if (count := skipped_ms // self._interval_ms) > MAX_MISSED_BATCHES:
            self.quiet_until_ms, self._skipped_ms = emptied_ms, skipped_ms
            self._warn(f"Skipping {count:,} empty batches that were missed. No input is skipped.")

    def _now_ms(self) -> int:
        return int(self._clock() * 1000)
