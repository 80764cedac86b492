"""What the UI remembers of one query. Everything in it is bounded, in count and in length."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from tailrace.dataflow.graph import CompiledQuery
from tailrace.monitor.events import (
    Committed,
    Ended,
    Event,
    Notice,
    Progress,
    RowSample,
    ScalingDecided,
)
from tailrace.monitor.status import DriverStatus
from tailrace.ui.graph import parts_of
from tailrace.ui.result import DashboardResult

MOST_POINTS = 600
MOST_BATCHES = 50
MOST_NOTES = 50
MOST_SAMPLES = 20
LONGEST_TEXT = 1_000
_LONGEST_SQL = 20_000
_LIMITS = {
    "max_files_per_trigger": "maxFilesPerTrigger",
    "max_offsets_per_trigger": "maxOffsetsPerTrigger",
    "max_records_per_trigger": "maxRecordsPerTrigger",
}


@dataclass(slots=True)
class ChartPoint:
    """The batches that ended within one second."""

    began_s: float
    time_s: float = 0
    batches: int = 0
    input_rows: int = 0
    duration_s: float = 0
    checkpoint_s: float = 0
    sink_s: float = 0
    delay_s: float = 0
    backlog_bytes: int = 0
    state_bytes: int = 0
    executors: int = 0

    def add(self, time_s: float, progress: Progress) -> None:
        self.time_s, self.executors = time_s, progress.executors
        self.backlog_bytes, self.state_bytes = progress.backlog_bytes, progress.state_bytes
        self.batches += 1
        self.input_rows += progress.counts.input_rows
        self.duration_s += progress.duration_s
        self.checkpoint_s += progress.checkpoint_s
        self.sink_s += progress.sink_s
        self.delay_s = max(self.delay_s, progress.scheduling_delay_s)


@dataclass(frozen=True)
class Note:
    time_s: float
    text: str


def error_text(error: BaseException) -> str:
    """The end of it, which is where a traceback has the cause."""
    return (str(error) or type(error).__name__)[-4 * LONGEST_TEXT :]


class QueryHistory:
    """Readers on other threads hold its lock."""

    def __init__(
        self, name: str, query: CompiledQuery, clock: Callable[[], float] = time.time
    ) -> None:
        spec, self.lock, self.clock = query.spec, threading.Lock(), clock
        self.name, self.parts, self.trigger = name[:LONGEST_TEXT], parts_of(query), spec.trigger
        self.mode = spec.output_mode if query.sink_plans else "DStream"
        self.time_zone = spec.time_zone
        self.about = (spec.sql or "\n".join(query.outline))[:_LONGEST_SQL]
        self.sources = {name: source.spec.kind for name, source in query.sources.items()}
        self.limits = {
            name: option
            for name, source in query.sources.items()
            for field, option in _LIMITS.items()
            if getattr(source.spec.options, field, None)
        }
        self.columns, self.result, self.chart = query.columns, None, None
        for sink_plan in query.sink_plans:
            if settings := sink_plan.spec.dashboard:
                self.result = DashboardResult(
                    len(self.columns), settings.max_rows, sink_plan.output_mode
                )
                self.chart = sink_plan.chart
        self.control: Callable[[], DriverStatus | None] | None = None
        self.started_s = self.input_at_s = self.watermark_moved_s = clock()
        self.ended_s: float | None = None
        self.error: str | None = None
        self.was_stopped = False
        """Whether it ended on request, and not because its input did."""
        self.points: deque[ChartPoint] = deque(maxlen=MOST_POINTS)
        self.batches: deque[tuple[float, Progress]] = deque(maxlen=MOST_BATCHES)
        self.scalings: deque[Note] = deque(maxlen=MOST_NOTES)
        self.warnings: deque[Note] = deque(maxlen=MOST_NOTES)
        self.samples: dict[Literal["late", "bad"], deque[tuple[int, RowSample]]] = {
            "late": deque(maxlen=MOST_SAMPLES),
            "bad": deque(maxlen=MOST_SAMPLES),
        }

    def watch(self, event: Event) -> None:
        now_s = self.clock()
        with self.lock:
            match event:
                case Committed():
                    self._add(now_s, event)
                case Notice(message):
                    self.warnings.append(Note(now_s, message[:LONGEST_TEXT]))
                case ScalingDecided():
                    self.scalings.append(Note(now_s, str(event)[:LONGEST_TEXT]))
                case Ended(error):
                    self.ended_s, self.control = now_s, None
                    self.error = error_text(error) if error else None

    @property
    def has_finished(self) -> bool:
        """Whether it got to the end of a bounded input."""
        return bool(self.ended_s and self.trigger.bounded and not (self.error or self.was_stopped))

    def _add(self, now_s: float, event: Committed) -> None:
        progress = event.progress
        if not self.points:
            began_s = now_s - max(progress.duration_s, self.trigger.interval_s)
            self.points.append(ChartPoint(began_s))
        elif (last := self.points[-1]).time_s - last.began_s > 0.9 or now_s - last.time_s > 0.9:
            self.points.append(ChartPoint(last.time_s))
        self.points[-1].add(now_s, progress)
        if progress.counts.input_rows:
            self.input_at_s = now_s
        if not self.batches or self.batches[-1][1].watermark_ms != progress.watermark_ms:
            self.watermark_moved_s = now_s
        # A source's position may list any number of files.
        sources = {n: replace(s, start={}, end={}) for n, s in progress.sources.items()}
        self.batches.append((now_s, replace(progress, sources=sources)))
        for sample in event.samples[:MOST_SAMPLES]:
            texts = (text[:LONGEST_TEXT] for text in (sample.content, sample.place, sample.reason))
            self.samples[sample.kind].append((progress.batch, RowSample(sample.kind, *texts)))
        if self.result:
            self.result.take(event.rows)
