"""The watermark, as a pure function of the event times seen and the batch's time."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from tailrace.checkpoint.records import EventTimes, Slice
from tailrace.operators.event_times import EventTimeStats, log_spaced
from tailrace.spec import inputs
from tailrace.spec.durations import duration_us


@dataclass(frozen=True)
class WatermarkState:
    watermark_ms: int
    by_source: dict[str, EventTimes]
    held_by: str | None


def current(
    specs: Mapping[str, inputs.Watermark],
    saved: Mapping[str, EventTimes],
    *,
    previous_ms: int,
    now_ms: int,
    with_input: Collection[str],
) -> WatermarkState:
    """The slowest source decides, unless it is idle. The watermark never moves back."""
    by_source = {
        name: _advanced(saved.get(name, EventTimes()), spec, now_ms, name in with_input)
        for name, spec in specs.items()
    }
    marks = {name: times.watermark for name, times in by_source.items()}
    active = [name for name in marks if not _is_idle(by_source[name], specs[name], now_ms)]
    slowest = min(active, key=marks.__getitem__, default=None)
    watermark = marks[slowest] if slowest else max(marks.values(), default=0)
    is_held = watermark < max(marks.values(), default=0)
    return WatermarkState(max(previous_ms, watermark), by_source, slowest if is_held else None)


def after_batch(
    times: EventTimes, seen: Iterable[EventTimeStats], read: Iterable[Slice]
) -> EventTimes:
    by_partition, future = dict(times.greatest_by_partition), list(times.future)
    for each in seen:
        future += each.future
        for partition, greatest in each.greatest.items():
            by_partition[partition] = max(greatest, by_partition.get(partition, greatest))
    return times.model_copy(
        update={
            "greatest": _greatest(times.greatest, by_partition.values()),
            "greatest_by_partition": by_partition,
            "unfinished": [partition for part in read for partition in part.unfinished],
            "future": log_spaced(future) if future else [],
        }
    )


def _advanced(
    times: EventTimes, spec: inputs.Watermark, now_ms: int, has_input: bool
) -> EventTimes:
    due = [time for time in times.future if time <= now_ms or spec.trust_future_times]
    greatest = _greatest(times.greatest, due)
    # A partition with unread input holds the watermark at the greatest time read from it.
    bounds = [
        greatest,
        *(times.greatest_by_partition.get(p) for p in times.unfinished if has_input),
    ]
    known = [bound for bound in bounds if bound is not None]
    watermark = min(known) - duration_us(spec.delay) // 1000 if len(known) == len(bounds) else 0
    return times.model_copy(
        update={
            "watermark": max(times.watermark, watermark),
            "greatest": greatest,
            "future": times.future[len(due) :],
            "last_input_at": now_ms
            if has_input or times.last_input_at is None
            else times.last_input_at,
        }
    )


def _is_idle(times: EventTimes, spec: inputs.Watermark, now_ms: int) -> bool:
    quiet_ms = now_ms - (times.last_input_at or 0)
    return spec.idle_timeout is not None and quiet_ms > duration_us(spec.idle_timeout) // 1000


def _greatest(known: int | None, others: Iterable[int]) -> int | None:
    return max(others if known is None else [known, *others], default=None)
