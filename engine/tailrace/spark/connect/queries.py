"""A session's streaming queries, as PySpark's StreamingQuery and its manager see them."""

import json
import queue
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

from tailrace.checkpoint.records import Commit, Json
from tailrace.dataflow.graph import CompiledQuery
from tailrace.errors import QueryError
from tailrace.monitor.events import Committed, Ended, Event, Progress
from tailrace.runtime.query import Query
from tailrace.spark.connect.progress import spark_progress, time_text, without_input
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.settings import CHECKPOINTS_ZONE
from tailrace.spark.connect.spark_terms import reword_error

IN_CALLBACK = "tailrace-callback"
"""Tags requests from a batch's own callback. They must not wait for that batch."""
IN_ZONE = "tailrace-zone="
"""The prefix of the tag that gives such a request the time zone of the query's checkpoint."""
_tags = ContextVar("tags", default=frozenset[str]())
_RATE_STEP_S = 1.0
_KEPT_PROGRESS = _KEPT_QUERIES = 100
_MOST_EVENTS = 10_000


class QueryFailed(QueryError):
    """What ended a streaming query."""


def tagged(tags: Iterable[str], answer: Callable[[], Iterable[Message]]) -> Iterable[Message]:
    _tags.set(frozenset(tags))  # Each request has a thread of its own.
    zones = (tag.removeprefix(IN_ZONE) for tag in _tags.get() if tag.startswith(IN_ZONE))
    CHECKPOINTS_ZONE.set(next(zones, None))
    return answer()


@dataclass(frozen=True, kw_only=True)
class QueryInfo:
    compiled: CompiledQuery
    written: list[str]
    """The plan's outline, before it was optimised."""
    before: Commit | None
    """The last commit of an earlier run."""
    metrics_of: Callable[[list[tuple[str, bytes]]], Json]
    idle_every_s: float


class StreamingQuery:
    def __init__(self, name: str | None, started: QueryInfo, queries: "Queries") -> None:
        self.name, self.started, self._queries = name, started, queries
        self.compiled = started.compiled
        self.run_id, self.tags = str(uuid.uuid4()), _tags.get()
        self.recent: deque[Json] = deque(maxlen=_KEPT_PROGRESS)
        self.failure: QueryFailed | None = None
        self.active_at = time.monotonic()
        self.backlog_bytes = 0
        self._noting = threading.Lock()
        self.ended, self._attached = threading.Event(), threading.Event()
        self._last: Progress | None = None

    def attach(self, query: Query) -> None:
        self.query, self.id = query, str(uuid.UUID(query.id))
        self.started_event = self.ids | {
            "name": self.name,
            "timestamp": time_text(time.time() * 1000),
        }
        self._queries.on_start(self)
        self._attached.set()

    @property
    def ids(self) -> Json:
        return {"id": self.id, "runId": self.run_id}

    def watch(self, event: Event) -> None:
        self._attached.wait()
        if isinstance(event, Committed):
            metrics = {"observedMetrics": self.started.metrics_of(event.observed)}
            with self._noting:
                shaped = self._note(event.progress, metrics)
                self._last, self.backlog_bytes = event.progress, event.progress.backlog_bytes
            self._queries.post(pb.QUERY_PROGRESS_EVENT, {"progress": shaped})
        elif isinstance(event, Ended):
            if event.error:
                self.failure = QueryFailed(
                    f"[STREAM_FAILED] Query [id = {self.id}, runId = {self.run_id}] terminated "
                    f"with exception: {reword_error(event.error)}"
                )
            elif self.compiled.spec.trigger.bounded and not self.recent:
                self._note_idle(self._last)
            self._queries.on_end(self)

    def look(self) -> None:
        """As in Spark, reports periodically that the query is idle."""
        last, every_s = self._last, self.started.idle_every_s
        if time.monotonic() - self.active_at >= every_s and not self.ended.is_set():
            status = self.query.control()
            is_waiting = status and status.lags and not status.has_batch
            if status and is_waiting and not any(lag.units for lag in status.lags.values()):
                self._note_idle(last)

    def _note_idle(self, since: Progress | None) -> None:
        with self._noting:
            if since is self._last:
                shaped = self._note(without_input(since, self.started.before, self.compiled), {})
                self._queries.post(
                    pb.QUERY_IDLE_EVENT, self.ids | {"timestamp": shaped["timestamp"]}
                )

    def _note(self, progress: Progress, more: Json) -> Json:
        last = self.recent[-1] if self.recent else None
        shaped = spark_progress(progress, self._last, self.compiled, last)
        self.recent.append(self.ids | {"name": self.name} | shaped | more)
        self.active_at = time.monotonic()
        return self.recent[-1]

    def wait(self, timeout_s: float | None) -> bool:
        has_ended = self.ended.wait(timeout_s)
        if self.failure:
            raise self.failure
        return has_ended

    def process_all_available(self) -> None:
        with suppress(QueryError):
            self.query.process_all_available()
            # Spark begins a rate source with an empty batch, so callers count on a first batch.
            has_rate = any(source.kind == "rate" for source in self.compiled.spec.sources)
            if has_rate and self._last is None and not self.ended.wait(_RATE_STEP_S):
                self.query.process_all_available()
        self.wait(0 if self.query.is_active else None)
        if not self.recent:
            self._note_idle(None)

    def stop(self) -> None:
        self.query.request_stop()
        if IN_CALLBACK not in _tags.get():
            self.ended.wait()


class Queries:
    def __init__(self) -> None:
        self.by_run: dict[str, StreamingQuery] = {}
        self.starting = threading.Lock()
        self.started, self._posts_starts = 0, False
        self._changed = threading.Condition()
        self._last_ended: StreamingQuery | None = None
        self._events: queue.Queue[Message | None] | None = None

    @property
    def active(self) -> list[StreamingQuery]:
        return [query for query in list(self.by_run.values()) if not query.ended.is_set()]

    def add(self, query: StreamingQuery) -> None:
        ended = [run for run, each in list(self.by_run.items()) if each.ended.is_set()]
        for run in ended[:-_KEPT_QUERIES]:
            del self.by_run[run]
        self.by_run[query.run_id] = query
        self.started += 1

    def on_start(self, query: StreamingQuery) -> None:
        if self._posts_starts:  # The protocol has no start event. Most clients make their own.
            self.post(pb.QUERY_PROGRESS_UNSPECIFIED, query.started_event)

    def on_end(self, query: StreamingQuery) -> None:
        message = str(query.failure) if query.failure else None
        cause = re.search(r"with exception: \[([A-Z_.]+)\]", message or "")
        outcome = {"exception": message, "errorClassOnException": cause and cause[1]}
        self.post(pb.QUERY_TERMINATED_EVENT, query.ids | outcome)
        with self._changed:
            if self._last_ended is None or query.failure:
                self._last_ended = query
            query.ended.set()
            self._changed.notify_all()

    def await_any(self, timeout_s: float | None) -> bool:
        with self._changed:
            ended = self._changed.wait_for(lambda: self._last_ended, timeout_s)
        return ended.wait(0) if ended else False

    def interrupt(self, tag: str | None) -> list[str]:
        """Stops the queries with the tag, or all. As in Spark, it does not wait for them."""
        chosen = [query for query in self.active if tag in (None, *query.tags)]
        for query in chosen:
            query.query.request_stop()
        return [query.run_id for query in chosen]

    def reset_terminated(self) -> None:
        self._last_ended = None

    def post(self, kind: int, event: Json) -> None:
        # As in Spark, events are dropped if the queue is full.
        if (events := self._events) and events.qsize() < _MOST_EVENTS:
            events.put(
                pb.StreamingQueryListenerEvent(event_type=kind, event_json=json.dumps(event))
            )

    def listen(self, *, with_starts: bool = False) -> Iterator[Message]:
        """Events from now until `stop_listening`."""
        self.stop_listening()
        self._posts_starts = with_starts
        events = self._events = queue.Queue[Message | None]()
        return self._follow(events)

    def stop_listening(self) -> None:
        events, self._events = self._events, None
        if events:
            events.put(None)

    def close(self) -> None:
        for query in (active := self.active):
            query.query.request_stop()
        for query in active:
            query.stop()
        self.stop_listening()

    def _follow(self, events: queue.Queue[Message | None]) -> Iterator[Message]:
        while True:
            with suppress(queue.Empty):
                if (event := events.get(timeout=1)) is None:
                    return
                yield event
            for query in self.active:
                query.look()
