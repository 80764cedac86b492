"""When the batch loop steps: triggers, retries, catching up and stopping."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tailrace.checkpoint.log import WriteConflict
from tailrace.checkpoint.records import Offsets
from tailrace.dataflow.messages import ElasticPool
from tailrace.driver.lateness import BEHIND_S, Lateness
from tailrace.driver.loop import BatchLoop
from tailrace.driver.sampler import Sampler
from tailrace.driver.scaler import Scaler
from tailrace.errors import MORE_MEMORY, ExecutorLost, Fenced, OutOfMemory, QueryError, Unavailable
from tailrace.monitor.bottleneck import Bottleneck
from tailrace.monitor.events import CaughtUp, Event, Progress
from tailrace.monitor.status import DriverStatus
from tailrace.spec.durations import duration_s
from tailrace.spec.pod_api import Scaling

GIVE_UP_AFTER_S = 300.0
MOST_LOSSES_IN_A_ROW = 10
_MOST_OUT_OF_MEMORY_IN_A_ROW = 3
_OWNER_CHECK_S = 1.0
_TICK_S = 0.1
_WRITER_CHECK_S = 0.25
_LAST_BATCH_WAIT_S = 30.0
# If input never pauses, catching up takes three batches that leave nothing behind: one ends the
# current listing, one takes a fresh listing, and one closes the windows that became due.
_WHOLE_BATCHES_TO_CATCH_UP = 3


class Runner:
    """`run` blocks. The other methods are for other threads."""

    _idle_tick_s = _TICK_S

    def __init__(
        self, loop: BatchLoop, pool: ElasticPool, scaling: Scaling, emit: Callable[[Event], None]
    ) -> None:
        spec = loop.job.query.spec
        self._loop, self._pool, self._emit = loop, pool, emit
        self.query_id = loop.job.query_id
        self._bounded, self._interval_s = spec.trigger.bounded, spec.trigger.interval_s
        self._has_receivers = any(
            each.connector.receiver for each in loop.job.query.sources.values()
        )
        self.scaler = Scaler(pool, scaling, self._interval_s, emit)
        self._sampler = Sampler(loop.sample, loop.activity)
        self.lateness = Lateness(
            loop.job.query, loop.activity, pool.running_steps, self._awaits_executors_s
        )
        loop.on_commit = self._record
        self._wake = threading.Event()
        self._stopping = self._has_worked = False
        self._catch_up_asked = self._catch_up_answered = 0
        self._whole_batches: list[int] = []
        self._busy_at = self._owner_checked_at = time.monotonic()
        self._tick_at = self._sample_at = 0.0
        self._stepping_since: float | None = None
        self._retrying: str | None = None
        self._failures = {"checkpoint": 0, "executor": 0, "connector": 0}

    def catch_up(self, request: int) -> None:
        self._catch_up_asked = max(self._catch_up_asked, request)
        self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def status(self) -> DriverStatus:
        delay_s, auto = self._loop.meter.delay_s(time.time()), self.scaler.scaling.autoscaling
        target_s = duration_s(auto.target_scheduling_delay) if auto else BEHIND_S
        return DriverStatus(
            has_worked=self._has_worked,
            has_batch=self._loop.has_batch,
            stalled_s=self._stepping_s(),
            retrying=self._retrying,
            scheduling_delay_s=delay_s,
            is_behind=self.lateness.peak_s(delay_s) > target_s,
            bottleneck=self._bottleneck(delay_s),
            lags=self._loop.meter.lags,
            executors=self._pool.size,
            wanted_executors=self._pool.wanted,
            advised_executors=self.scaler.advised,
            failures=self._failures | {"cleanup": self._loop.cleanup_failures},
        )

    def run(self) -> None:
        try:
            with self._sampler.watching(self._stepping_s):
                self._run_until_stopped()
            self._loop.stop_receiving()
            while self._has_receivers and (batch := self._step()) and _left_input(batch):
                pass  # A receiver's input cannot be read again, so it is all processed.
            self._loop.close()
        except QueryError:
            # A fenced driver sees all sorts of failures, so report the fencing instead.
            self._require_not_fenced()
            raise
        finally:
            self._loop.release()

    def _stepping_s(self) -> float:
        since = self._stepping_since
        return 0 if since is None else time.monotonic() - since

    def _awaits_executors_s(self) -> float:
        """How long the executors have left input unread, if they read it without being told."""
        return 0

    def _record(self, offsets: Offsets, progress: Progress) -> None:
        self.lateness.record(offsets, progress)
        self.scaler.record(offsets, progress)

    def _bottleneck(self, delay_s: float) -> Bottleneck | None:
        if self._pool.wanted and not self._pool.size:
            return Bottleneck(stage="start")
        found, lags = self.lateness.bottleneck(delay_s), self._loop.meter.lags.values()
        is_divisible = not lags or max(lag.shares for lag in lags) > self._pool.size
        return found if found is None or is_divisible else found.undivided()

    def _run_until_stopped(self) -> None:
        while self._bounded and not self._stopping and self._loop.awaits_writer():
            self._wake.clear()
            self._pause(_WRITER_CHECK_S)
        while not self._stopping:
            self._wake.clear()
            asked, began = self._catch_up_asked, time.monotonic()
            batch = self._step()
            if batch is None and self._bounded:
                return
            self._report_caught_up(asked, batch)
            if not self._stopping and self._catch_up_asked == self._catch_up_answered:
                self._pause(self._pause_s(batch, began))

    def _step(self) -> Offsets | None:
        failing_since, failures = None, 0
        losses: list[ExecutorLost] = []
        self._stepping_since = time.monotonic()
        while True:
            try:
                if failures:
                    self._recover()
                batch = self._try_step()
                if failing_since:
                    self._loop.notices.warn("Working again.")
                self._stepping_since, self._retrying, self._has_worked = None, None, True
                return batch
            except WriteConflict:
                pass
            except ExecutorLost as error:
                self._failures["executor"] += 1
                losses.append(error)
                _limit_losses(losses)
                self._loop.notices.warn(f"{error} Replacing it, and repeating any running batch.")
            except Unavailable as error:
                in_checkpoint = error.store_url == self._loop.job.checkpoint
                self._failures["checkpoint" if in_checkpoint else "connector"] += 1
                failing_since, self._retrying = failing_since or time.monotonic(), error.message
                if self._stopping or time.monotonic() - failing_since > GIVE_UP_AFTER_S:
                    raise
                self._loop.notices.warn(f"{error} Retrying.", "unavailable")
                self._wake.clear()
                self._wake.wait(min(0.25 * 2**failures, 5))
            failures += 1

    def _recover(self) -> None:
        self._loop.recover()

    def _sample(self) -> bool:
        return self._sampler.sample()

    def _try_step(self) -> Offsets | None:
        batch = self._loop.step(self._during_batch) if self._await_executors() else None
        if batch:
            self._owner_checked_at = time.monotonic()
        self._check_owner()
        return batch

    def _check_owner(self) -> None:
        """Notices a takeover even while idle, and spares the next batch a check of its own."""
        if time.monotonic() - self._owner_checked_at > _OWNER_CHECK_S:
            self._owner_checked_at = time.monotonic()
            self._loop.require_owner()

    def _during_batch(self) -> None:
        self._tick()
        if self._stepping_s() > _OWNER_CHECK_S:
            with suppress(Unavailable):  # The commit will retry it.
                self._check_owner()

    def _await_executors(self) -> bool:
        """False if an idle query has none, or if the query is stopped before any have come."""
        self._pool.apply_resize()
        if not self._pool.wanted and self._loop.has_work():
            self.scaler.wake()
        give_up_at = time.monotonic() + (_LAST_BATCH_WAIT_S if self._has_receivers else 0)
        while self._pool.wanted and not self._pool.size:
            if self._stopping and time.monotonic() >= give_up_at:
                break
            self._tick(may_scale=False)
            self._pool.apply_resize(_TICK_S)
        return self._pool.size > 0

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left_s := until - time.monotonic()) > 0:
            if self._wake.wait(min(left_s, self._idle_tick_s)):
                return
            self._tick()
            if left_s > _TICK_S:
                with suppress(Unavailable):  # The next step will retry it.
                    self._check_owner()
                try:
                    self._pool.apply_resize()
                except Unavailable as error:
                    self._failures["executor"] += 1
                    self._loop.notices.warn(f"{error} Starting another executor.")

    def _tick(self, *, may_scale: bool = True) -> None:
        """Periodic work. It runs whenever the driver waits."""
        now = time.monotonic()
        if now >= self._tick_at:
            self._tick_at = now + _TICK_S
            self.scaler.follow_settings()
            self._pool.poll()
            self._loop.notices.flush()
        if now >= self._sample_at:
            sampled = self._sample()
            self._sample_at = now + self._sampler.every_s
            if sampled and may_scale:
                self.scaler.observe(self._loop.meter, self._bottleneck)

    def _report_caught_up(self, asked: int, batch: Offsets | None) -> None:
        """Answers requests to catch up. `asked` is the newest one from before the batch."""
        if batch and not _left_input(batch):
            self._whole_batches = [*self._whole_batches, asked][-_WHOLE_BATCHES_TO_CATCH_UP:]
        if batch:
            enough = len(self._whole_batches) == _WHOLE_BATCHES_TO_CATCH_UP
            asked = self._whole_batches[0] if enough else 0
        if asked > self._catch_up_answered:
            self._catch_up_answered = asked
            self._emit(CaughtUp(asked))

    def _pause_s(self, batch: Offsets | None, began: float) -> float:
        now = time.monotonic()
        if batch:
            self._busy_at = now
        if self._bounded or (batch and batch.was_capped):
            return 0  # The default cap must not slow a query down.
        if self._interval_s:
            # As in Spark, triggers fall on multiples of the interval.
            overran = now - began > self._interval_s
            return 0 if overran else self._interval_s - time.time() % self._interval_s
        if batch:
            return 0
        # Poll often just after input, but spend at most a tenth of the time on polling.
        return max(min(0.002 + (now - self._busy_at) / 20, 0.1), min(10 * (now - began), 2))

    def _require_not_fenced(self) -> None:
        try:
            self._loop.require_owner()
        except Fenced:
            raise
        except QueryError:
            return


def _limit_losses(losses: list[ExecutorLost]) -> None:
    """Gives up on a batch that keeps losing executors."""
    out_of_memory = sum(isinstance(loss, OutOfMemory) for loss in losses)
    if out_of_memory >= _MOST_OUT_OF_MEMORY_IN_A_ROW:
        raise QueryError(f"{losses[-1]} That is {out_of_memory} times in one batch. {MORE_MEMORY}")
    if len(losses) >= MOST_LOSSES_IN_A_ROW:
        raise QueryError(
            f"{losses[-1]} That is {len(losses)} losses in one batch. Look for Python code that "
            "exits or crashes its process, and on Kubernetes, at the query's events."
        )


def _left_input(batch: Offsets) -> bool:
    return any(part.unfinished for part in batch.inputs.values())
