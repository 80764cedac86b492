"""The driver's hold on the executors' loops, from their start to their last cut."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from tailrace.connectors.protocols.taps import Marks
from tailrace.dataflow.epoch_messages import Closed, Cut, FlowingPool, News, Release, Start
from tailrace.dataflow.messages import Job
from tailrace.monitor.events import Arrived, Event
from tailrace.state.rows import from_bytes

_TEND_EVERY_S = 0.1


class Flows:
    def __init__(
        self,
        pool: FlowingPool,
        job: Job,
        starts: Sequence[Start],
        emit: Callable[[Event], None],
        wake: Callable[[], None],
    ) -> None:
        self._pool, self._emit, self._wake = pool, emit, wake
        self._marks = [{name: tap.marks for name, tap in start.taps.items()} for start in starts]
        self._closed: dict[int, Closed] = {}
        self._is_ending = False
        self._told: deque[Future[None]] = deque()
        self.full: int | None = None
        """An epoch that should be cut early."""
        pool.flow(job, starts)
        self._listening = {n: self._listen(n) for n in range(len(starts))}
        self.release(starts[0].task.batch)

    def marks(self, source: str) -> Marks:
        """As last heard of."""
        return joined(self._marks, source)

    def release(self, batch: int) -> None:
        self._tell_all(Release(batch))

    def hear(self) -> None:
        """Never waits. Raises what any executor has met."""
        while self._told and self._told[0].done():
            self._told.popleft().result()
        for executor in [n for n, answer in self._listening.items() if answer.done()]:
            news = self._listening[executor].result()
            self._marks[executor], self.full = news.marks, news.full or self.full
            for batch, rows in news.shown:
                self._emit(Arrived(batch, from_bytes(rows)))
            if news.closed:
                self._closed[executor] = news.closed
            if news.closed and self._is_ending:
                del self._listening[executor]
            else:
                self._listening[executor] = self._listen(executor)

    def cut(self, cut: Cut) -> list[Closed]:
        self._closed, self._is_ending = {}, cut.is_last
        self._tell_all(cut)
        while len(self._closed) < len(self._marks):
            wait(self._listening.values(), _TEND_EVERY_S, FIRST_COMPLETED)
            self._pool.tend()
            self.hear()
        return [self._closed[n] for n in sorted(self._closed)]

    def _tell_all(self, signal: Release | Cut) -> None:
        self._told += (self._pool.signal(n, signal) for n in range(len(self._marks)))

    def _listen(self, executor: int) -> Future[News]:
        (answer := self._pool.listen(executor)).add_done_callback(lambda _: self._wake())
        return answer


def joined(by_executor: Sequence[dict[str, Marks]], source: str) -> Marks:
    return {name: mark for each in by_executor for name, mark in each.get(source, {}).items()}
