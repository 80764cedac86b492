"""One line on whether a query keeps up, and if not, why. A pure function of its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from tailrace.connectors.protocols.sources import STARTING
from tailrace.monitor.events import Progress
from tailrace.monitor.status import DriverStatus
from tailrace.monitor.text import plural
from tailrace.ui import costs
from tailrace.ui.graph import GraphNode

_BEHIND_S = 2.0
_STALLED_S = 15.0
_HELD_S = 30.0
_IDLE_S = 5.0
_TELLING_BATCHES = 5
_SKEW = 1.7
_FULLY_BUSY = 0.8


@dataclass(frozen=True, kw_only=True)
class DiagnosisInputs:
    parts: Sequence[GraphNode]
    batches: Sequence[Progress]
    """The recent ones, oldest first."""
    status: DriverStatus | None
    """None if the driver has not answered."""
    interval_s: float = 0
    """The trigger's interval."""
    epoch_s: float = 0
    """A continuous trigger's epoch length. Progress arrives only that often."""
    is_bounded: bool = False
    limits: Mapping[str, str] = field(default_factory=dict)
    """The option that caps each source's batches, by the source's name."""
    quiet_s: float = 0
    """Seconds since the last input row."""
    watermark_still_s: float = 0
    has_ended: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    level: Literal["good", "plain", "warning", "bad"]
    headline: str
    detail: str = ""
    part: str | None = None
    """The id of the plan's node that is the cause."""


def diagnose(facts: DiagnosisInputs) -> Diagnosis:
    if facts.error:
        return Diagnosis("bad", "Failed", facts.error.strip().rpartition("\n")[2])
    if facts.has_ended:
        return Diagnosis("plain", "Ended")
    if (status := facts.status) is None:
        if facts.batches:
            return Diagnosis("warning", "No answer", "The driver is too busy to answer, or gone.")
        return Diagnosis("plain", "Starting")
    return (
        _blocked(facts, status)
        or _behind(facts, status)
        or _watermark_held(facts)
        or _keeping_up(facts, status)
    )


def _blocked(facts: DiagnosisInputs, status: DriverStatus) -> Diagnosis | None:
    if status.retrying:
        return Diagnosis("bad", f"Retrying for {_span(status.stalled_s)}", status.retrying)
    if status.wanted_executors and not status.executors:
        wanted = plural(status.wanted_executors, "executor")
        return Diagnosis("warning", "Waiting for executors", f"None of {wanted} has joined yet.")
    for name, problem in status.receivers.items():
        if problem:
            level: Literal["plain", "bad"] = "plain" if problem == STARTING else "bad"
            return Diagnosis(level, f"No input from {name}", problem, _source_id(facts, name))
    usual_s = max((batch.duration_s for batch in facts.batches), default=0)
    if status.has_batch and status.stalled_s > max(_STALLED_S, 3 * usual_s, facts.interval_s):
        detail = f"The current batch has run for {_span(status.stalled_s)}."
        if lost := status.failures.get("executor"):
            detail += f" This run has lost {plural(lost, 'executor')}, and repeated their batches."
        return Diagnosis("warning", "Stalled", detail)
    return None


def _behind(facts: DiagnosisInputs, status: DriverStatus) -> Diagnosis | None:
    if not (newest := facts.batches[-_TELLING_BATCHES:]):
        return None
    duration_s = median(batch.duration_s for batch in newest)
    delay_s = status.scheduling_delay_s
    overruns = 0 < facts.interval_s < duration_s and not newest[-1].is_epoch
    if status.has_batch or delay_s:  # Between its peaks, the delay drops to nothing.
        delay_s = max(delay_s, median(batch.scheduling_delay_s for batch in newest))
    if facts.is_bounded:
        return Diagnosis("plain", "Working through the input", *_cause(facts, newest))
    if delay_s < _BEHIND_S and not (overruns and facts.quiet_s < _IDLE_S + 2 * duration_s):
        return None
    headline = f"Behind by {_span(delay_s)}"
    if delay_s < _BEHIND_S:
        headline = f"Batches take {_span(duration_s)}, over the trigger's {_span(facts.interval_s)}"
    limited = [name for name, lag in status.lags.items() if lag.units and name in facts.limits]
    if limited and duration_s < _FULLY_BUSY * facts.interval_s:
        name = limited[0]
        detail = f"{facts.limits[name]} holds the source {name} back, with time to spare. Raise it."
        return Diagnosis("warning", headline, detail, _source_id(facts, name))
    cause, part = _cause(facts, newest)
    if status.executors < status.wanted_executors:
        joined = f"{status.executors} of {status.wanted_executors} have joined"
        cause = f"Waiting for executors: {joined}. {cause}"
    if limited:
        cause += f" {facts.limits[limited[0]]} keeps batches small."
    return Diagnosis("warning", headline, cause, part)


def _cause(facts: DiagnosisInputs, batches: Sequence[Progress]) -> tuple[str, str | None]:
    seconds = costs.seconds_by_part(batches)
    key = max(seconds, key=seconds.__getitem__)
    share = f"{seconds[key] / max(sum(seconds.values()), 1e-9):.0%} of the time"
    parts = {part.id: part for part in facts.parts}
    part = parts.get("program" if key == costs.OTHER else key)
    if key.startswith("sink:"):
        return f"The sink {key.removeprefix('sink:')} is slowest: writing takes {share}.", key
    if key == costs.CHECKPOINT:
        return f"The checkpoint's store is slowest: writing its logs takes {share}.", None
    if part is None:
        return f"Coordination takes {share}: finding input, moving rows, overlapped logs.", None
    subject = {
        "source": f"Reading and decoding the source {part.title}",
        "program": "The DStream program",
    }.get(part.kind) or f"The step “{part.lines[-1] if part.lines else part.title}”"
    if part.kind == "step" and len(part.lines) > 1:
        subject = f"The step “{part.title}” ({'; '.join(part.lines)[:200]})"
    return f"{subject} takes {share}.{_skew(batches, part)}", part.id


def _skew(batches: Sequence[Progress], part: GraphNode) -> str:
    is_keyed = part.kind == "stateful"
    rows = costs.by_executor(batches, "keyed_rows" if is_keyed else "input_rows")
    if not any(rows) or max(rows) < _SKEW * sum(rows) / len(rows):
        return ""
    why = "a few keys have most rows" if is_keyed else "the input does not split evenly"
    return (
        f" It is skewed: one of {len(rows)} executors gets {max(rows) / sum(rows):.0%}, as {why}."
    )


def _watermark_held(facts: DiagnosisInputs) -> Diagnosis | None:
    still_s = facts.watermark_still_s
    if not facts.batches or facts.batches[-1].watermark_ms is None:
        return None
    if still_s - facts.quiet_s < max(_HELD_S, 2 * (facts.interval_s or facts.epoch_s)):
        return None
    headline = f"The watermark has not moved for {_span(still_s)}"
    if not (holder := facts.batches[-1].watermark_held_by):
        detail = "Rows arrive, but a partition is silent or none has a later time."
        return Diagnosis("warning", headline, f"{detail} Windows stay open.")
    part = next((part.id for part in facts.parts if part.watermark == holder), None)
    detail = f"{holder} holds it back, so windows stay open. If it is idle, set idleTimeout."
    return Diagnosis("warning", headline, detail, part)


def _keeping_up(facts: DiagnosisInputs, status: DriverStatus) -> Diagnosis:
    if facts.epoch_s > _IDLE_S and _IDLE_S < facts.quiet_s < 2 * facts.epoch_s:
        detail = f"Figures come with each epoch, up to {_span(facts.epoch_s)} apart."
        return Diagnosis("good", "Keeping up", detail)
    if not facts.batches and status.has_batch:
        return Diagnosis("plain", "Starting", "The first batch is running.")
    if not facts.batches or facts.quiet_s > _IDLE_S + 2 * (facts.interval_s or facts.epoch_s):
        return Diagnosis("good", "Keeping up", "Waiting for input.")
    if facts.batches[-1].is_epoch:
        return Diagnosis("good", "Keeping up", "Rows are passed on as they arrive.")
    duration_s = median(batch.duration_s for batch in facts.batches[-_TELLING_BATCHES:])
    of_trigger = f" of the trigger's {_span(facts.interval_s)}" if facts.interval_s else ""
    return Diagnosis("good", "Keeping up", f"A batch takes {_span(duration_s)}{of_trigger}.")


def _source_id(facts: DiagnosisInputs, name: str) -> str | None:
    return next((p.id for p in facts.parts if p.kind == "source" and p.title == name), None)


def _span(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{round(seconds, int(seconds < 10)):g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
