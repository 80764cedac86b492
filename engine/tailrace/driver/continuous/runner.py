"""When a continuous query flows, and when it runs batches instead."""

import time
from collections.abc import Callable

from tailrace.checkpoint.records import Offsets
from tailrace.dataflow.messages import ElasticPool
from tailrace.driver.continuous.query import ContinuousQuery
from tailrace.driver.loop import BatchLoop
from tailrace.driver.runner import Runner
from tailrace.monitor.events import Event
from tailrace.spec.pod_api import Scaling

BEHIND_S = 2.0
_FRESH_NEWS_S = 0.5  # After the driver has been held up, it only seems so.
_LONGEST_REST_S = 60.0
_IDLE_SAMPLE_S = 2.5


class ContinuousRunner(Runner):
    _idle_tick_s = 1.0  # The executors' news wakes it.

    def __init__(
        self, loop: BatchLoop, pool: ElasticPool, scaling: Scaling, emit: Callable[[Event], None]
    ) -> None:
        super().__init__(loop, pool, scaling, emit)
        assert isinstance(loop.program, ContinuousQuery)
        self._program = loop.program
        self._rest_s = self._rested_at = self._idle_until = 0.0
        self._late_since: float | None = None

    def _run_until_stopped(self) -> None:
        super()._run_until_stopped()
        if self._program.is_flowing:
            self._step()  # Or what has flowed would be sent again by the next run.

    def _recover(self) -> None:
        self._program.halt()  # First, or the executors would take back the sinks' transactions.
        super()._recover()

    def _try_step(self) -> Offsets | None:
        if self._program.is_flowing:
            self._tick()  # News may come too often for any pause to last until a tick.
        now, delay_s = time.monotonic(), self._loop.meter.delay_s(time.time())
        is_late = self._program.is_flowing and delay_s > BEHIND_S
        self._late_since = (self._late_since or now) if is_late else None
        if self._late_since and now - self._late_since > _FRESH_NEWS_S:
            # A load that only batches can bear would otherwise fall behind again and again.
            is_again = now - self._rested_at < _LONGEST_REST_S
            self._rest_s = min(2 * self._rest_s + BEHIND_S, _LONGEST_REST_S) if is_again else 0
            self._rested_at = now + self._rest_s
            message = f"The query is {delay_s:.1f} s behind, so it runs in batches for now."
            self._loop.notices.warn(message, "behind")
            self._program.may_flow = False
        else:
            is_asked = self._stopping or self._catch_up_asked > self._catch_up_answered
            is_rested = now >= self._rested_at and delay_s <= BEHIND_S
            self._program.may_flow = not is_asked and (self._program.is_flowing or is_rested)
        batch = super()._try_step()
        self._note_flowed()
        return batch

    def _tick(self, *, may_scale: bool = True) -> None:
        super()._tick(may_scale=may_scale)
        if self._program.is_flowing and self._pool.is_changing:
            self._wake.set()

    def _sample(self) -> bool:
        meter, now = self._loop.meter, time.monotonic()
        is_idle = self._program.is_flowing and not any(lag.units for lag in meter.lags.values())
        if is_idle and now < self._idle_until and not any(self._program.flowed().values()):
            return False
        sampled, self._idle_until = super()._sample(), now + _IDLE_SAMPLE_S
        self._note_flowed()
        return sampled

    def _note_flowed(self) -> None:
        if self._program.is_flowing and not self._loop.has_batch:
            self._loop.meter.plan(self._program.flowed())

    def _pause_s(self, batch: Offsets | None, began: float) -> float:
        if self._program.is_flowing:
            return self._program.next_step_at - time.time()
        return super()._pause_s(batch, began)
