"""Turns the events and status of the head pod's queries into what it tells the operator."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from functools import partial

from tailrace.connectors.protocols.sources import STARTING
from tailrace.errors import public_text
from tailrace.monitor import text
from tailrace.monitor.events import Committed, Ended, Event, Notice, ScalingDecided
from tailrace.monitor.listener import Listener
from tailrace.monitor.status import DriverStatus
from tailrace.pod.query_stats import QueryStats
from tailrace.spec.pod_api import MOST_JOB_QUERIES, DriverNotice, DriverReport
from tailrace.spec.status import LastBatch, Problem, Rebuilt

_KEPT_NOTICES = 100
_LONGEST_MESSAGE = 1000
# Warnings such as late rows repeat every ten seconds. All are logged, but fewer become events.
_WARNING_EVERY_S = 60.0
_WARNINGS_AT_ONCE = 5


class Reporter:
    def __init__(self, *, is_job: bool) -> None:
        self._lock, self._is_job = threading.Lock(), is_job
        self.stats: dict[str, QueryStats] = {}
        """The newest queries' statistics, by name."""
        self._notices: deque[DriverNotice] = deque(maxlen=_KEPT_NOTICES)
        self._warned_at: deque[float] = deque(maxlen=_WARNINGS_AT_ONCE)

    def watch(self, name: str, listener: Listener) -> None:
        stats = QueryStats()
        listener.watchers.append(partial(self._take, name, stats))
        with self._lock:
            others = [(key, each) for key, each in self.stats.items() if key != name]
            self.stats = dict([*others, (name, stats)][-MOST_JOB_QUERIES:])

    def last_batch(self) -> LastBatch | None:
        batches = filter(None, (each.last_batch for each in self.stats.values()))
        return max(batches, key=lambda batch: batch.time, default=None)

    def failure(self) -> Exception | None:
        """The error of any query that failed and was not restarted."""
        return next(filter(None, (each.error for each in self.stats.values())), None)

    def report(self, status: Mapping[str, DriverStatus], after: int | None) -> DriverReport:
        """Queries share executors, so the one that needs most decides how many there are."""
        running = status.values()
        with self._lock:
            listed = [each.listed(name, status.get(name)) for name, each in self.stats.items()]
            rows_per_s = sum(each.rows_per_s() for each in self.stats.values())
            behind = [
                why.model_copy(update={"message": self._whose(name) + why.message})
                for name, each in self.stats.items()
                if name in status and (why := each.why_behind(status[name]))
            ]
            notices = [n for n in self._notices if after is not None and n.number > after]
        failed = (
            Problem(reason="QueryFailed", message=f"Query {each.name} has failed: {each.error}")
            for each in listed
            if each.error
        )
        advised = [each.advised_executors for each in running if each.advised_executors is not None]
        rebuilds = filter(None, (each.rebuilding for each in running))
        return DriverReport(
            has_worked=all(each.has_worked for each in running)
            and bool(running or self.last_batch()),
            problem=next(filter(None, [*map(_problem, running), *failed]), None),
            behind=next(iter(behind), None),
            rebuilt=next(
                (Rebuilt(percent=int(r.share * 100), rows=r.rows) for r in rebuilds), None
            ),
            stalled_s=max((each.stalled_s for each in running), default=0),
            executors=max((each.executors for each in running), default=0),
            wanted_executors=max((each.wanted_executors for each in running), default=0),
            advised_executors=max(advised, default=None),
            input_rows_per_s=rows_per_s,
            scheduling_delay_s=max((each.scheduling_delay_s for each in running), default=0),
            last_batch=self.last_batch(),
            queries=listed if self._is_job else [],
            notices=notices,
        )

    def _take(self, name: str, stats: QueryStats, event: Event) -> None:
        now, whose = time.monotonic(), self._whose(name)
        with self._lock:
            match event:
                case Committed(progress):
                    stats.add(progress)
                case Ended(error):
                    stats.error = error
                case ScalingDecided(is_advice=is_advice):
                    self._note(
                        "ScalingAdvice" if is_advice else "Scaling", f"{whose}{event}", False
                    )
                case Notice(message):
                    busy = len(self._warned_at) == _WARNINGS_AT_ONCE
                    if not busy or now - self._warned_at[0] > _WARNING_EVERY_S * _WARNINGS_AT_ONCE:
                        self._warned_at.append(now)
                        self._note("QueryWarning", whose + public_text(message), True)

    def _whose(self, name: str) -> str:
        return f"{name}: " if self._is_job else ""

    def _note(self, reason: str, message: str, is_warning: bool) -> None:
        number = self._notices[-1].number + 1 if self._notices else 1
        shown = text.printable(message)[:_LONGEST_MESSAGE]
        self._notices.append(
            DriverNotice(number=number, reason=reason, message=shown, is_warning=is_warning)
        )


def _problem(status: DriverStatus) -> Problem | None:
    if status.retrying:
        return Problem(reason="Retrying", message=text.printable(public_text(status.retrying)))
    for source, problem in status.receivers.items():
        if problem:
            reason = "ReceiverStarting" if problem == STARTING else "ReceiverDisconnected"
            message = f"Source {source}: {public_text(problem)}"
            return Problem(reason=reason, message=text.printable(message))
    return None
