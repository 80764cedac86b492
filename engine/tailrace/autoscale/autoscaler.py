"""Keeps the history of load that the scaling decision needs."""

import math
from dataclasses import dataclass

from tailrace.autoscale.decision import Decision, LastScaleUp, ScalingInputs, decide
from tailrace.autoscale.rates import SMOOTHING_S, BatchWork, ExecutorRate, InputRate
from tailrace.spec.durations import duration_s
from tailrace.spec.operations import Autoscaling

RETRY_GROWTH_AFTER_S = 1800.0


@dataclass(frozen=True, kw_only=True)
class Load:
    """A sample, taken about once a second."""

    now_s: float
    delay_s: float
    interval_s: float
    backlog_bytes: int
    arrived_bytes: int
    """The total since the first sample."""
    executors: int
    """How many have been requested."""
    working_executors: int
    usable_executors: int
    start_s: float


class Autoscaler:
    def __init__(self, now_s: float) -> None:
        self._arrivals, self._rate = InputRate(), ExecutorRate()
        self._over_at = self._under_at = self._input_at = now_s
        self._changed_at = -math.inf
        self._awaited = False
        self._needed_at: dict[int, float] = {}
        """When a batch last had work for each number of executors."""
        self._advice_lapses_at = math.inf
        self._growth: LastScaleUp | None = None
        self._no_growth_until = -math.inf

    def record(self, work: BatchWork, now_s: float) -> None:
        self._rate.add(work)
        self._input_at = now_s
        self._needed_at[work.executors if work.is_heavy else work.readers] = now_s

    def wake(self, now_s: float) -> Decision:
        """Scales up from zero executors, without waiting for the cooldown."""
        self._changed_at = self._input_at = now_s
        return Decision(1, "there is input again")

    def observe(self, load: Load, settings: Autoscaling) -> Decision | None:
        self._remember(load, settings)
        facts = self._facts(load, settings)
        decision = decide(facts, settings)
        if decision is None:
            if settings.advice_only and load.now_s >= self._advice_lapses_at:
                self._advice_lapses_at = math.inf
                return Decision(load.executors, "nothing calls for a change any more")
            return None
        if settings.advice_only:  # Advice that still holds is given again after each cooldown.
            self._advice_lapses_at = load.now_s + 2 * duration_s(settings.cooldown) + SMOOTHING_S
        self._changed_at, self._growth = load.now_s, None
        if decision.growth_failed:
            self._no_growth_until = load.now_s + RETRY_GROWTH_AFTER_S
        elif decision.executors > load.executors and not settings.advice_only:
            assert facts.busy_bytes_per_s
            self._growth = LastScaleUp(load.executors, facts.busy_bytes_per_s * load.executors)
            self._awaited = True
        return decision

    def _remember(self, load: Load, settings: Autoscaling) -> None:
        now_s = load.now_s
        self._arrivals.add(now_s, load.arrived_bytes, duration_s(settings.scale_in_window))
        if load.backlog_bytes:
            self._input_at = now_s
        if load.delay_s > duration_s(settings.target_scheduling_delay):
            self._over_at = now_s
        else:
            self._under_at = now_s
            if now_s - self._over_at >= duration_s(settings.cooldown):
                self._growth, self._no_growth_until = None, -math.inf
        if self._awaited and load.working_executors >= load.executors:
            # The cooldown starts once the new executors work.
            self._changed_at, self._awaited = now_s, False

    def _facts(self, load: Load, settings: Autoscaling) -> ScalingInputs:
        now_s = load.now_s
        window_s = duration_s(settings.scale_in_window)
        needed = (size for size, at_s in self._needed_at.items() if now_s - at_s <= window_s)
        may_grow = now_s >= self._no_growth_until
        return ScalingInputs(
            executors=load.executors,
            awaited=max(0, load.executors - load.working_executors),
            usable_executors=load.usable_executors if may_grow else load.executors,
            start_s=load.start_s,
            interval_s=load.interval_s,
            delay_s=load.delay_s,
            backlog_bytes=load.backlog_bytes,
            # Measured since the delay crossed its target, so a finished burst counts only as
            # backlog.
            arriving_bytes_per_s=self._arrivals.rate_over(now_s - self._under_at),
            peak_bytes_per_s=self._arrivals.peak(window_s),
            peak_workers=max(needed, default=None),
            busy_bytes_per_s=self._rate.while_busy(load.executors),
            busy_batch_s=self._rate.busy_batch_s(),
            likely_bytes_per_s=self._rate.likely(),
            last_growth=self._growth,
            over_target_s=now_s - self._under_at,
            under_target_s=now_s - self._over_at,
            idle_s=now_s - self._input_at,
            unchanged_s=now_s - self._changed_at,
        )
