"""The scaling decision.

The delay decides when to scale up, the rates decide how far, and the peak rate decides when to
scale down.
"""

import math
from dataclasses import dataclass

from tailrace.spec.durations import duration_s
from tailrace.spec.operations import Autoscaling

TARGET_BUSY = 0.85
DRIVER_S_PER_EXECUTOR = 0.00025
"""The driver's work for each executor of a batch, as tests/bench/fan_out.py measures it."""
_BUSY_AT_PEAK = 0.92
_CONFIRM_S = 3.0
_LEAST_CATCH_UP_S = 30.0
_LEAST_SHRINK = 0.05
_LEAST_GAIN = 0.15
"""A scale-up has helped if it brought at least this fraction of the expected throughput."""


@dataclass(frozen=True)
class LastScaleUp:
    """The size and throughput before the last scale-up."""

    executors: int
    bytes_per_s: float


@dataclass(frozen=True, kw_only=True)
class ScalingInputs:
    executors: int
    awaited: int
    """How many of the executors have not started yet."""
    usable_executors: int
    start_s: float
    """How long a new executor takes to start."""
    interval_s: float
    """The trigger interval."""
    delay_s: float
    backlog_bytes: int
    arriving_bytes_per_s: float
    peak_bytes_per_s: float | None
    """The highest arrival rate in the scale-in window, or None if it is not known yet."""
    peak_workers: int | None
    """The most executors that any batch in that window had work for."""
    busy_bytes_per_s: float | None
    """One executor's rate while busy, if it has been measured at this size."""
    busy_batch_s: float
    """How long a batch took at that rate."""
    likely_bytes_per_s: float | None
    """The best guess at that rate, which may come from another size or from light batches."""
    last_growth: LastScaleUp | None
    over_target_s: float
    under_target_s: float
    idle_s: float
    unchanged_s: float


@dataclass(frozen=True)
class Decision:
    executors: int
    reason: str
    growth_failed: bool = False


def decide(facts: ScalingInputs, settings: Autoscaling) -> Decision | None:
    cooldown_s = duration_s(settings.cooldown)
    if facts.unchanged_s < cooldown_s:
        return None
    if facts.over_target_s >= _CONFIRM_S:
        return _grow(facts, settings)
    return _shrink(facts, settings) if facts.under_target_s >= cooldown_s else None


def _grow(facts: ScalingInputs, settings: Autoscaling) -> Decision | None:
    rate, arriving = facts.busy_bytes_per_s, facts.arriving_bytes_per_s
    if facts.awaited or not rate:
        return None
    spare = rate * facts.executors - arriving
    catch_up_s = max(_LEAST_CATCH_UP_S, 2 * facts.start_s, facts.interval_s)
    if facts.backlog_bytes <= spare * (facts.start_s + catch_up_s):
        return None  # More executors would not clear the backlog any sooner.
    if (before := facts.last_growth) and _did_not_help(before, facts.executors, rate):
        return Decision(
            facts.executors if spare > 0 else max(before.executors, settings.min_replicas),
            f"growing from {before.executors} to {facts.executors} did not help: "
            f"{_speed(before.bytes_per_s)} became {_speed(rate * facts.executors)}. Look for a hot "
            "key, a slow source or store, or a lack of cores",
            growth_failed=True,
        )
    backlog_then = facts.backlog_bytes - spare * facts.start_s
    demand = max(arriving / TARGET_BUSY, arriving + backlog_then / catch_up_s)
    needed, fastest = _size_for(demand, rate, facts)
    size = min(needed, fastest, facts.usable_executors, settings.max_replicas)
    if size <= facts.executors:
        return None
    limits = {fastest: "the driver can keep busy", settings.max_replicas: "maxReplicas allows"}
    limit = limits.get(size, "the work can use")
    return Decision(
        size,
        f"the delay is {facts.delay_s:.1f} s, over the target of "
        f"{settings.target_scheduling_delay}; {_speed(arriving)} arrives, "
        f"{facts.backlog_bytes / 1e6:,.1f} MB waits, and an executor does {_speed(rate)}"
        + (f"; that needs {needed}, but {limit} {size}" if size < needed else ""),
    )


def _size_for(demand: float, rate: float, facts: ScalingInputs) -> tuple[int, int]:
    """The executors that the demand needs, and the number that gives the most throughput.

    The executors wait while the driver works. If that is a share `s` of a batch for each of them,
    `n` executors do `n * (1 - s * n)` times the work of one that never waits.
    """
    share = DRIVER_S_PER_EXECUTOR / max(facts.busy_batch_s, DRIVER_S_PER_EXECUTOR)
    fastest = math.floor(1 / (2 * share))
    unhindered = demand / rate * max(0.5, 1 - share * facts.executors)
    # The smaller root of n * (1 - share * n) = unhindered. With no root, this exceeds `fastest`.
    root = math.sqrt(max(0, 1 - 4 * share * unhindered))
    return math.ceil(2 * unhindered / (1 + root)), fastest


def _did_not_help(before: LastScaleUp, executors: int, rate: float) -> bool:
    promised = before.bytes_per_s * (executors / before.executors - 1)
    return rate * executors - before.bytes_per_s < _LEAST_GAIN * promised


def _shrink(facts: ScalingInputs, settings: Autoscaling) -> Decision | None:
    peak, rate, window = facts.peak_bytes_per_s, facts.likely_bytes_per_s, settings.scale_in_window
    if facts.idle_s >= duration_s(window):
        size, reason = settings.min_replicas, f"there was no input for {window}"
    elif peak is not None and rate:
        size = max(1, settings.min_replicas, math.ceil(peak / _BUSY_AT_PEAK / rate))
        reason = f"at most {_speed(peak)} arrived in {window}, and an executor does {_speed(rate)}"
        if facts.peak_workers is not None and facts.peak_workers < min(size, facts.executors):
            size = max(1, settings.min_replicas, facts.peak_workers)
            reason = f"no batch in {window} had work for more than {facts.peak_workers}"
    else:
        return None
    worthwhile = size < facts.executors and size <= facts.executors * (1 - _LEAST_SHRINK)
    return Decision(size, reason) if worthwhile else None


def _speed(bytes_per_s: float) -> str:
    return f"{bytes_per_s / 1e6:,.1f} MB/s" if bytes_per_s >= 1e5 else f"{bytes_per_s:,.0f} B/s"
