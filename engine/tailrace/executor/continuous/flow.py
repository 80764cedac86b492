"""The long-running loops of one query on one executor.

Each source has a thread that waits for rows, and one more waits for signals. Whichever has
something takes the lock and does the work itself, so no hand-over lies on a row's path.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pyarrow as pa

from tailrace.connectors.protocols.sources import Reading
from tailrace.connectors.protocols.taps import Marks, TapStart
from tailrace.dataflow.epoch_messages import Closed, Cut, News, Release, Signal, Start
from tailrace.dataflow.messages import Job, Task
from tailrace.executor.continuous.epoch import Epoch
from tailrace.executor.continuous.utilization import Effort
from tailrace.executor.exchange import Exchange
from tailrace.state.budget import Budget
from tailrace.state.files import RunFiles, Unwritten
from tailrace.state.rows import to_bytes

_LOOK_UP_EVERY_S = 1.0
_SOONEST_NEWS_S = 0.02
_MARKS_EVERY_S = 0.25
_LATEST_NEWS_S = 5.0


@dataclass(frozen=True)
class _Over:
    epoch: Epoch
    marks: dict[str, Marks]
    unwritten: Unwritten


class Flow:
    def __init__(
        self,
        job: Job,
        start: Start,
        exchange: Exchange,
        *,
        readings: dict[str, Reading],
        files: RunFiles,
        new_epoch: Callable[[Task], Epoch],
    ) -> None:
        self.name, self._query = start.flow, job.query
        self._files, self._new_epoch = files, new_epoch
        self._exchange = exchange
        self._budget = Budget.of(job.query.spec.state)
        self._turn, self._finishing = threading.Condition(), threading.Lock()
        self._turnstile = threading.Lock()
        self._bell, self._has_news = threading.Event(), threading.Event()
        self._signals: deque[Signal] = deque()
        self._efforts: dict[str, Effort] = defaultdict(Effort)
        self._epoch = new_epoch(start.task)
        self._over: _Over | None = None
        self._failure: Exception | None = None
        self._has_begun = self._has_ended = self._is_quiet = False
        self._marks = {name: dict(each.marks) for name, each in start.taps.items()}
        self._told = self._marks, 0
        exchange.on_change = self._bell.set
        threading.Thread(target=self._guarded, args=(self._listen,), daemon=True).start()
        for name, each in start.taps.items():
            arguments = self._draw, readings[name], each
            threading.Thread(target=self._guarded, args=arguments, daemon=True).start()

    def signal(self, signal: Signal) -> None:
        self._signals.append(signal)
        self._bell.set()

    def news(self) -> News:
        """It also makes an epoch that is over durable, while the next one runs."""
        self._await_news()
        with self._finishing:
            with self._in_turn():
                if self._failure:
                    raise self._failure
                self._has_news.clear()
                over, self._over = self._over, None
                epochs = [over.epoch, self._epoch] if over else [self._epoch]
                early = [(e.number, tables) for e in epochs if (tables := e.output.early.take())]
                full = self._epoch.number if self._fullness() >= 0.5 else 0
                self._told = marks, _ = self._marks, full
            return News(
                marks=marks,
                full=full or None,
                shown=[(n, to_bytes(pa.concat_tables(rows).combine_chunks())) for n, rows in early],
                closed=self._finished(over) if over else None,
            )

    def close(self) -> None:
        """Afterwards, nothing more is computed or written."""
        self._has_ended = True
        self._exchange.fail()  # A step may be waiting to send.
        with self._finishing, self._in_turn():
            self._over = None
            self._end()

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """A busy thread would take a plain lock back at once, and keep the others out for ever."""
        with self._turnstile:
            self._turn.acquire()
        try:
            yield
        finally:
            self._turn.release()

    def _await_news(self) -> None:
        if self._epoch.output.early.tables:  # So many rows that they are worth gathering.
            time.sleep(_SOONEST_NEWS_S)
        marks_s = min(_MARKS_EVERY_S, self._query.spec.trigger.epoch_s / 3)
        self._has_news.wait(marks_s)
        self._is_quiet = True  # From here on, any row is news.
        if self._marks == self._told[0]:
            self._has_news.wait(_LATEST_NEWS_S)
        self._is_quiet = False

    def _finished(self, over: _Over) -> Closed:
        self._files.store(over.unwritten)
        if over.epoch.cut and over.epoch.cut.is_last:
            self._exchange.flush()
        report = over.epoch.batch.finish()
        report.batch_bytes = self._budget.batch_bytes(report.bytes_read, report.sent_bytes)
        return Closed(report, over.marks, over.epoch.batch.task.touched_ms)

    def _guarded(self, loop: Callable[..., None], *arguments: object) -> None:
        try:
            loop(*arguments)
        except Exception as error:
            with self._in_turn():
                self._failure = self._failure or error
                self._end()

    def _listen(self) -> None:
        while not self._has_ended:
            self._bell.wait()
            with self._in_turn():
                self._bell.clear()
                self._step("")

    def _draw(self, reading: Reading, start: TapStart) -> None:
        source = self._query.sources[reading.spec.name]
        assert source.connector.tap
        with closing(source.connector.tap(reading, start)) as tap:

            def read() -> None:
                self._epoch.read(source, tap.take())
                self._marks = self._marks | {reading.spec.name: dict(tap.marks)}

            while not self._has_ended:
                if tap.wait(_LOOK_UP_EVERY_S):
                    with self._in_turn():
                        self._turn.wait_for(self._may_read)
                        self._step(reading.spec.name, read)

    def _may_read(self) -> bool:
        """An epoch takes no more than a batch may, which bounds all that is held or on its way."""
        is_open = self._has_begun and self._epoch.cut is None and self._fullness() < 1
        return is_open or self._has_ended

    def _fullness(self) -> float:
        taken, sent = self._epoch.taken_bytes, self._epoch.output.report.sent_bytes
        held = self._epoch.output.held_bytes / self._budget.batch_bytes()
        return max(held, taken / max(1, self._budget.batch_bytes(taken, sent)))

    def _step(self, kind: str, read: Callable[[], None] = lambda: None) -> None:
        if self._has_ended:
            return
        began, report = time.thread_time(), self._epoch.output.report
        rows_before = report.input_rows + report.keyed_rows
        try:
            self._exchange.check()
            read()
            self._take_signals()
            while self._epoch.advance(self._exchange):
                self._hand_over()
                if self._has_ended:
                    return
        except Exception as error:  # No other thread may go on from a step that is half done.
            self._failure, self._has_ended = error, True
            raise
        if report.input_rows + report.keyed_rows > rows_before:
            self._efforts[kind].add(time.thread_time() - began)
        is_full = self._told[1] != self._epoch.number and self._fullness() >= 0.5
        if is_full or self._epoch.output.early.tables or (self._is_quiet and kind):
            self._has_news.set()

    def _take_signals(self) -> None:
        while self._signals:
            match signal := self._signals.popleft():
                case Release():
                    self._has_begun = True
                    self._epoch.output.release()
                    self._turn.notify_all()
                case Cut():
                    self._epoch.end(signal)

    def _hand_over(self) -> None:
        epoch, report = self._epoch, self._epoch.output.report
        report.cpu_s = sum(effort.variable_s for effort in self._efforts.values())
        report.open_s = min(time.monotonic() - epoch.began_at, self._query.spec.trigger.epoch_s)
        self._efforts.clear()
        self._over = _Over(epoch, self._marks, self._files.take_unwritten())
        if epoch.cut and epoch.cut.is_last:
            self._end()
        else:
            self._epoch = self._new_epoch(epoch.following())
            self._has_news.set()
            self._turn.notify_all()

    def _end(self) -> None:
        self._has_ended = True
        self._bell.set()
        self._has_news.set()
        self._turn.notify_all()
