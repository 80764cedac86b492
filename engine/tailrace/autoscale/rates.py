"""How fast input arrives, and how fast one executor gets through it."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass

SMOOTHING_S = 10.0
_KEPT_S = 60.0
_TELLING_CPU_S = 0.25
_MEMORY_S = 10.0
_STEADY_PEAK = 0.8


class InputRate:
    def __init__(self) -> None:
        self._totals: deque[tuple[float, int]] = deque()
        self._peaks: deque[tuple[float, float]] = deque()  # Falling, so the first is the highest.
        self._first_s: float | None = None

    def add(self, now_s: float, total_bytes: int, window_s: float) -> None:
        self._first_s = now_s if self._first_s is None else self._first_s
        self._totals.append((now_s, total_bytes))
        while len(self._totals) > 2 and self._totals[1][0] <= now_s - _KEPT_S:
            self._totals.popleft()
        if now_s - self._first_s >= min(SMOOTHING_S, window_s):
            rate = self.rate_over(SMOOTHING_S)
            while self._peaks and self._peaks[-1][1] <= rate:
                self._peaks.pop()
            self._peaks.append((now_s, rate))
            while self._peaks[0][0] < now_s - window_s:
                self._peaks.popleft()

    def rate_over(self, seconds: float) -> float:
        now_s, total = self._totals[-1]
        index = bisect_right(self._totals, now_s - seconds, key=lambda sample: sample[0])
        then_s, before = self._totals[max(0, index - 1)]
        return (total - before) / (now_s - then_s) if now_s > then_s else 0.0

    def peak(self, window_s: float) -> float | None:
        """The highest rate in the window.

        None until a whole window has been seen. Also None while a high rate is about to leave the
        window, so that one drop in load causes one scale-down and not two.
        """
        now_s = self._totals[-1][0]
        if self._first_s is None or now_s - self._first_s < window_s or not self._peaks:
            return None
        soon_s = now_s - max(0.0, window_s - SMOOTHING_S)
        soon = next(rate for at_s, rate in self._peaks if at_s >= soon_s)
        return self._peaks[0][1] if soon >= _STEADY_PEAK * self._peaks[0][1] else None


@dataclass(frozen=True, kw_only=True)
class BatchWork:
    """The measurements of one batch."""

    size_bytes: int
    executors: int
    readers: int
    """How many of the executors were given input."""
    duration_s: float
    cpu_s: float
    """The CPU time of the busiest executor."""
    behind: bool
    """Whether the cap left input for the next batch, or the delay was over its target."""

    @property
    def is_heavy(self) -> bool:
        return self.behind or self.cpu_s >= _TELLING_CPU_S


@dataclass(frozen=True)
class _Sums:
    size_bytes: float = 0
    executor_s: float = 0
    cpu_s: float = 0
    batches: float = 0

    def plus(self, work: BatchWork) -> "_Sums":
        kept = 0.5 ** (work.duration_s / _MEMORY_S)
        return _Sums(
            self.size_bytes * kept + work.size_bytes,
            self.executor_s * kept + work.duration_s * work.executors,
            self.cpu_s * kept + work.cpu_s * work.executors,
            self.batches * kept + 1,
        )


class ExecutorRate:
    """Estimates one executor's throughput.

    A query that keeps up runs small batches whose time is mostly fixed cost. So only batches that
    are behind measure the throughput. For the others, it is estimated from CPU time.
    """

    def __init__(self) -> None:
        self._busy, self._easy = _Sums(), _Sums()
        self._executors = self._busy_executors = 0
        self._easy_is_telling = False

    def add(self, work: BatchWork) -> None:
        resized, self._executors = work.executors != self._executors, work.executors
        if resized:
            self._easy = _Sums()  # This batch is skipped, since its time includes loading state.
        elif work.size_bytes and work.behind:
            earlier = self._busy if self._busy_executors == work.executors else _Sums()
            self._busy, self._busy_executors = earlier.plus(work), work.executors
            self._easy = _Sums()
        elif work.size_bytes:
            self._easy, self._easy_is_telling = self._easy.plus(work), work.is_heavy

    def while_busy(self, executors: int) -> float | None:
        is_measured = 0 < executors == self._busy_executors
        return self._busy.size_bytes / self._busy.executor_s if is_measured else None

    def busy_batch_s(self) -> float:
        """How long a batch took while the query was behind. Zero if it never was."""
        busy = self._busy
        return busy.executor_s / busy.batches / self._busy_executors if busy.batches else 0

    def likely(self) -> float | None:
        busy, easy = self._busy, self._easy
        seconds_per_cpu_s = busy.executor_s / busy.cpu_s if busy.cpu_s else 2.0
        easy_s = min(easy.executor_s, easy.cpu_s * seconds_per_cpu_s)
        measured = self.while_busy(self._busy_executors)
        if not easy_s:
            return measured
        # A small batch's CPU time is mostly fixed cost too, so it can only raise the guess.
        guess = easy.size_bytes / easy_s
        return guess if self._easy_is_telling else max(guess, measured or 0)
