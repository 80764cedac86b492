"""A running query, as the process that started it sees it."""

import threading
from collections.abc import Callable
from types import TracebackType
from typing import Self

import pyarrow as pa

from tailrace.dataflow.graph import CompiledQuery
from tailrace.datatypes import arrow_schema, utf8
from tailrace.errors import QueryError
from tailrace.monitor.events import (
    CaughtUp,
    Committed,
    EarlyRows,
    Ended,
    Event,
    Notice,
    Progress,
    Rebuilding,
    ScalingDecided,
)
from tailrace.monitor.listener import Listener
from tailrace.monitor.status import DriverStatus
from tailrace.runtime.remote_driver import AnyDriver
from tailrace.spec.pod_api import Scaling

_POLL_S = 5.0


class Query:
    """Made by `tailrace.start`. Leaving a `with` block stops it."""

    def __init__(
        self,
        driver: AnyDriver,
        run: str,
        query_id: str,
        query: CompiledQuery,
        listener: Listener,
        on_end: Callable[[], None],
    ) -> None:
        self.id = query_id
        """The id stays the same for as long as the checkpoint exists."""
        self._driver, self._run, self.spec = driver, run, query.spec
        self._listener, self._on_end, self._sink = listener, on_end, query.spec.shown_sink
        self._empty = arrow_schema(query.columns).empty_table()
        self._rows: list[pa.Table] = []
        self._early: list[EarlyRows] = []
        self._shown_early = 0
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._ended = self._error_seen = False
        self._error: Exception | None = None
        self.was_asked_to_stop = False
        self.recent_progress: list[Progress] = []
        """The last hundred batches, oldest first."""
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def last_progress(self) -> Progress | None:
        """The newest batch, with the totals of this run."""
        return self.recent_progress[-1] if self.recent_progress else None

    @property
    def is_active(self) -> bool:
        return not self._ended

    def process_all_available(self) -> None:
        """Return once all input that is there now has been processed and committed."""
        with self._changed:
            self._asked = request = self._asked + 1
            if not self._ended:
                self._driver.catch_up(self._run, request)
            self._changed.wait_for(lambda: self._answered >= request or self._ended)
        self._raise_error()

    def await_termination(self, timeout: float | None = None) -> bool:
        """Wait for a bounded trigger to finish or for a stop, and say whether the query ended."""
        with self._changed:
            ended = self._changed.wait_for(lambda: self._ended, timeout)
        self._raise_error()
        return ended

    def table(self) -> pa.Table:
        """What the memory sink holds from this run."""
        return utf8.repaired(self.escaped_table())

    def escaped_table(self) -> pa.Table:
        """As `table`, but strings keep their escaped bytes, for use in further queries."""
        if not (self._sink and self._sink.memory):
            raise QueryError("table() needs a memory sink. Set spec.sink to {memory: {}}.")
        with self._changed:
            early = [each.rows for each in sorted(self._early, key=lambda each: each.batch)]
            return pa.concat_tables([self._empty, *self._rows, *early])

    def control(self, scaling: Scaling | None = None) -> DriverStatus | None:
        """Pass on any new settings, and return the query's status. None if it has ended."""
        return None if self._ended else self._driver.control(self._run, scaling)

    def request_stop(self) -> None:
        """Have the query stop after the current batch, without waiting for that."""
        if not self._ended:
            self.was_asked_to_stop = True
            self._driver.stop(self._run)

    def stop(self) -> None:
        """Finish the current batch. Raises if the query failed and nothing has said so yet."""
        self.request_stop()
        with self._changed:
            self._changed.wait_for(lambda: self._ended)
        if not self._error_seen:
            self._raise_error()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._error_seen |= error is not None
        self.stop()

    def _raise_error(self) -> None:
        if self._error:
            self._error_seen = True
            raise self._error

    def _follow(self) -> None:
        while not self._ended:
            try:
                events = self._driver.events(self._run, _POLL_S)
            except QueryError as error:
                events = [Ended(error)]
            for event in events:
                try:
                    self._handle(event)
                except (Exception, SystemExit) as error:  # rich exits when its pipe is closed.
                    self._error = self._error or QueryError(
                        "Stopped, because the output could not be shown: "
                        f"{error.__context__ or error}."
                    )
                    self.request_stop()

    def _handle(self, event: Event) -> None:
        for watch in self._listener.watchers:
            watch(event)
        match event:
            case Committed(progress, rows):
                self._deliver(progress, rows)
                self.recent_progress = [*self.recent_progress[-99:], progress]
                self._listener.on_progress(progress)
            case EarlyRows():
                self._deliver_early(event)
            case Notice(message):
                self._listener.on_warning(message)
            case ScalingDecided():
                self._listener.on_scaled(event)
            case Rebuilding():
                self._listener.on_rebuilding(event)
            case CaughtUp() | Ended():
                with self._changed:
                    if isinstance(event, CaughtUp):
                        self._answered = event.request
                    else:
                        self._on_end()
                        self._early = []
                        self._error, self._ended = self._error or event.error, True
                    self._changed.notify_all()
        for watch in self._listener.after:
            watch(event)

    def _deliver(self, progress: Progress, rows: pa.Table | None) -> None:
        if (sink := self._sink) is None:
            return
        is_new = progress.batch > self._shown_early
        if sink.memory and self.spec.shows_whole_result:
            self._rows = [] if rows is None else [rows]
        elif sink.memory and rows is not None:
            with self._changed:
                self._rows.append(rows)
                self._early = [each for each in self._early if each.batch > progress.batch]
        elif sink.console and rows is not None and is_new and self._listener.shows_rows:
            self._listener.on_rows(progress, rows.slice(0, sink.console.num_rows))

    def _deliver_early(self, event: EarlyRows) -> None:
        if event.rows is None:
            self._early, self._shown_early = [], 0
        elif self._sink and self._sink.memory:
            self._early.append(event)
        elif self._listener.shows_rows:
            self._shown_early = max(self._shown_early, event.batch)
            self._listener.on_early_rows(event.rows)
