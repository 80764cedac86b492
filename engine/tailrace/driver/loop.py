"""The batch loop: plan a batch, log it, execute it, commit it and publish it.

docs/protocol.md has the steps and their invariants. The loop has no thread and never sleeps, so a
simulation can drive it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

from tailrace.catalog.manifests import name_tables
from tailrace.checkpoint.records import Commit, Offsets, Run, Slice
from tailrace.connectors.protocols.sources import AwaitsWriters
from tailrace.dataflow.messages import Report
from tailrace.driver import cap, reports
from tailrace.driver.committer import Committer
from tailrace.driver.continuous.query import ContinuousQuery
from tailrace.driver.planned import PlannedQuery
from tailrace.driver.protocol import DriverContext, Program
from tailrace.driver.publisher import Publisher, with_output
from tailrace.driver.startup.launch import Launch, check_outputs, check_paths
from tailrace.driver.startup.lineage import writer_identity
from tailrace.driver.startup.takeover import take_over
from tailrace.driver.summary import BatchResult, beyond, partition_ends, summary
from tailrace.errors import BadInput, QueryError, Unavailable
from tailrace.monitor import parts
from tailrace.monitor.delay import DelayMeter
from tailrace.monitor.events import Counts, Notice, Progress
from tailrace.monitor.notices import Notices
from tailrace.state.budget import Budget


class Phase(Enum):
    PLANNED = auto()
    """Only this driver knows the batch. After a failure, a new one is planned."""
    LOGGED = auto()
    """`offsets/N` exists. After a failure, the batch is replayed with the same input."""
    EXECUTED = auto()
    """Its state and output are staged, and nothing of it is visible."""
    COMMITTING = auto()
    """After a failure, only the checkpoint can tell whether `commits/N` exists."""


@dataclass
class Batch:
    offsets: Offsets
    phase: Phase
    result: BatchResult | None = None
    """Set from the phase EXECUTED on."""


class BatchLoop:
    def __init__(self, launch: Launch, context: DriverContext) -> None:
        """Every check that can refuse the query comes before the first write."""
        self._launch, self._query = launch, launch.query
        self._pool, self._clock, self._emit = context.pool, context.clock, context.emit
        self.activity = context.activity
        self.notices = Notices(lambda message: self._emit(Notice(message)), self._clock)
        check_paths(self._query.spec, launch.storage)
        planned = ContinuousQuery if self._query.spec.trigger.continuous else PlannedQuery
        self.program: Program = (launch.program or planned)(launch, context, self.notices)
        self._sources = self.program.sources
        check_outputs(launch)
        self._log, metadata = take_over(
            launch, self.program.shape, self.program.starting_point, self.notices.warn
        )
        name_tables(launch.new_tables, launch.storage)
        identity = writer_identity(launch, metadata.query_id, metadata.origin, self.require_owner)
        self.job = launch.job(metadata.query_id, identity.signature if identity else None)
        self.work = self.program.begin(self.job)
        self._publisher = Publisher(self.job, self._pool, identity, self.activity)
        self._committer = Committer(
            self._log, metadata, self.program.shape, self._publisher, self.notices
        )
        self._in_flight: list[Batch] = []
        """Oldest first. There are two only while one commits and the next one executes."""
        self._cap = cap.first_cap(
            Budget.of(self._query.spec.state), is_long=self._query.calls_each_key
        )
        self._totals = Counts()
        self.on_commit: Callable[[Offsets, Progress], None] = lambda *_: None
        trigger = self._query.spec.trigger
        self.meter = DelayMeter(self._sources, trigger.interval_s, trigger.epoch_s)

    def recover(self) -> None:
        """Go on from what the checkpoint says. Called at the start, and after any failure."""
        with self.activity.at(parts.CHECKPOINT, uses_sources=True):
            replay = self._committer.recover()
        last, self._has_polled = self._committer.last, False
        if last.behind_since_ms:
            self.meter.restore(last.behind_since_ms / 1000)
        for name, source in self._sources.items():
            with self._at_source(name):
                source.open(last.positions[name], self._log.epoch)
        self.program.recover(last)
        in_doubt = self._find(Phase.COMMITTING)
        self._in_flight = [Batch(replay, Phase.LOGGED)] if replay else []
        if in_doubt and in_doubt.result and in_doubt.offsets.batch == last.batch:
            self._report(in_doubt.result)
        self.meter.rewind()
        if replay:
            self._meter_batch(replay)

    def step(self, meanwhile: Callable[[], None] = lambda: None) -> Offsets | None:
        """Run one batch, if one is due. Under a backlog, the next step commits it."""
        self.meter.step(self._clock())
        offsets = self._step(meanwhile)
        self.meter.step(None)
        return offsets

    def close(self) -> None:
        """Called after a clean stop."""
        self._commit()
        self._committer.close()
        self.notices.flush(is_last=True)

    def release(self) -> None:
        """Called at the end of every run, even a failed one."""
        self.stop_receiving()
        self._publisher.close()

    def stop_receiving(self) -> None:
        for source in self._sources.values():
            source.close()

    @property
    def has_batch(self) -> bool:
        return bool(self._in_flight)

    @property
    def cleanup_failures(self) -> int:
        return self._committer.cleanup_failures

    def has_work(self) -> bool:
        return not self._committer.is_verified or self._plan() is not None

    def awaits_writer(self) -> bool:
        """Whether a bounded run should wait before its first step, for half-written input."""
        with suppress(Unavailable):  # The first step will retry it.
            sources = (each for each in self._sources.values() if isinstance(each, AwaitsWriters))
            # A list, so that every source is asked and starts its timer.
            waiting = [source.awaits_writer() for source in sources]
            return any(waiting)
        return False

    def sample(self) -> bool:
        """Measure the backlog. If a source fails here, the next batch reports it."""
        with suppress(QueryError):
            now = self._clock()
            self.meter.sample(now, {name: source.lag() for name, source in self._sources.items()})
            return True
        return False

    def runs_of(self, executors: int) -> list[list[list[Run]]]:
        """For each of that many executors, the state runs of each operator that it would own."""
        return self.program.runs_of(self._committer.last, executors)

    def require_owner(self) -> None:
        with self.activity.at(parts.CHECKPOINT):
            self._log.require_owner()

    def _step(self, meanwhile: Callable[[], None]) -> Offsets | None:
        with self.activity.at(parts.CHECKPOINT):
            self._committer.verify_state(self._pool, self._launch.storage)
        began = self._clock()
        self.activity.take_seconds()
        if (batch := self._plan()) is None:
            self._commit()
            return None
        try:
            result = self._execute(batch, began, meanwhile)
        except BadInput:
            self._log.withdraw(batch.offsets)  # So that the user can fix the input.
            raise
        batch.phase, batch.result = Phase.EXECUTED, result
        if not self._may_defer_commit(result):
            self._commit()
        self._adapt_cap(batch.result, self._clock() - began)
        return batch.offsets

    def _at_source(self, name: str) -> AbstractContextManager[None]:
        source = self._query.sources.get(name)
        return self.activity.at(source.table if source else parts.OTHER, uses_sources=True)

    def _meter_batch(self, offsets: Offsets) -> None:
        units = {name: self._sources[name].units(part) for name, part in offsets.inputs.items()}
        self.meter.plan(units, offsets.time_ms / 1000)

    def _find(self, *phases: Phase) -> Batch | None:
        return next((batch for batch in self._in_flight if batch.phase in phases), None)

    def _base(self) -> Commit:
        """What the next batch builds on: the batch before it, committed or not."""
        previous = self._find(Phase.EXECUTED)
        return previous.result.commit if previous and previous.result else self._committer.last

    def _plan(self) -> Batch | None:
        """A logged batch is replayed before any new input is read."""
        if batch := self._find(Phase.PLANNED, Phase.LOGGED):
            return batch
        self._asked_all_sources = False
        if offsets := self.program.plan(self._base(), self._take):
            self._in_flight.append(batch := Batch(offsets, Phase.PLANNED))
            self._meter_batch(offsets)
        elif self._asked_all_sources:
            self.meter.find_nothing()
        return batch

    def _take(self, names: Iterable[str]) -> dict[str, Slice]:
        sources = {name: self._sources[name] for name in names}
        if not (self._has_polled and self._query.spec.trigger.bounded):
            for name, source in sources.items():
                with self._at_source(name):
                    source.poll()
            self._has_polled = True
        self._asked_all_sources |= len(sources) == len(self._sources)
        budget = self._cap * max(1, self._pool.size) // max(1, len(sources))
        taken = {}
        for name, source in sources.items():
            with self._at_source(name):
                if part := source.plan(budget):
                    taken[name] = part
        return taken

    def _execute(self, batch: Batch, began: float, meanwhile: Callable[[], None]) -> BatchResult:
        """A pure program's executors work while the driver writes to the checkpoint."""
        with self.activity.at(parts.CHECKPOINT):
            self._log.require_recent_owner()
        offsets, base, driver_s = batch.offsets, self._base(), Counter[str]()
        if self.program.is_pure:
            wait = self.program.submit(base, offsets)
            driver_s.update(self.activity.take_seconds())
            try:
                self._write_ahead(batch)
            except Exception:
                # Wait, so that no executor is still working when recovery begins.
                with suppress(Exception):
                    wait(meanwhile)
                raise
            overlapped_s = self.activity.take_seconds()
            commit, results = wait(meanwhile)
            driver_s.update(beyond(overlapped_s, reports.busiest_s(results)))
        else:
            self._write_ahead(batch)
            commit, results = self.program.submit(base, offsets)(meanwhile)
        self._check_input(offsets, results)
        commit = self._completed(commit, offsets, results)
        driver_s.update(self.activity.take_seconds())
        del driver_s[parts.EXECUTORS], driver_s[parts.OTHER]
        return BatchResult(
            offsets=offsets,
            base=base,
            commit=commit,
            reports=results,
            duration_s=self._clock() - began,
            driver_s=dict(driver_s),
            logging_s=driver_s[parts.CHECKPOINT],
            latest={name: partition_ends(source) for name, source in self._sources.items()},
            backlog_bytes=sum(source.backlog() for source in self._sources.values()),
        )

    def _write_ahead(self, batch: Batch) -> None:
        """Commits the previous batch, and then logs this one.

        The order matters, because `offsets/N` proves that batch N-1 is committed.
        """
        self._commit()
        if batch.phase is Phase.PLANNED:
            with self.activity.at(parts.CHECKPOINT):
                self._log.plan(batch.offsets)
            batch.phase = Phase.LOGGED

    def _check_input(self, offsets: Offsets, results: Sequence[Report]) -> None:
        last, start = self._committer.last, self._committer.metadata.start
        for name in filter(self._query.sources.__contains__, offsets.inputs):
            source, read = self._query.sources[name], reports.of_source(results, name)
            if last.positions[name] == start.positions[name]:
                reports.check_first_input(source, read, self.notices)
            reports.warn_of_source(source, read, self._launch.dead_letters, self.notices)
        reports.warn_of_times(results, self._query.spec.late_rows, self.notices)

    def _completed(self, commit: Commit, offsets: Offsets, results: Sequence[Report]) -> Commit:
        """Adds the sources' new positions and the staged output to the program's commit."""
        positions, since_s = dict(commit.positions), self.meter.waiting_since_s
        left_input = any(part.unfinished for part in offsets.inputs.values())
        for name, part in offsets.inputs.items():
            read = reports.of_source(results, name)
            record_bytes = read.bytes_read // max(1, read.rows + read.bad)
            positions[name] = self._sources[name].advance(part, offsets.batch, record_bytes)
        self.meter.advance()
        return with_output(commit, self.job, results).model_copy(
            update={
                "positions": positions,
                "behind_since_ms": int(since_s * 1000) if since_s and left_input else None,
            }
        )

    def _may_defer_commit(self, result: BatchResult) -> bool:
        """Whether the next batch is due at once, and can run before this one has committed."""
        return (
            result.offsets.was_capped
            and self.program.is_pure
            and all(source.connector.plans_ahead for source in self._query.sources.values())
            and not result.commit.deliveries  # Such a sink may have a transaction open.
        )

    def _commit(self) -> None:
        """Commit and publish the executed batch, if there is one."""
        if not ((batch := self._find(Phase.EXECUTED)) and batch.result):
            return
        batch.phase, began, result = Phase.COMMITTING, self._clock(), batch.result
        with self.activity.at(parts.CHECKPOINT):
            self._committer.commit(result.commit, result.reports)
        self._in_flight.remove(batch)
        if not self._in_flight:  # Otherwise the commit's time is counted in the next batch.
            (driver_s := Counter(result.driver_s)).update(self.activity.take_seconds())
            duration_s = result.duration_s + self._clock() - began
            batch.result = result = replace(result, duration_s=duration_s, driver_s=dict(driver_s))
        self._report(result)
        for name, source in self._sources.items():
            with self._at_source(name):
                self._committer.try_cleanup(source.committed)
        self._committer.try_cleanup(self.program.committed)
        with self.activity.at(parts.CHECKPOINT):
            self._committer.clean_up()

    def _report(self, result: BatchResult) -> None:
        """Called once for each batch, when it is known to have committed."""
        delay_s = self.meter.delay_s(self._clock())
        self.meter.commit()
        event = summary(result, self.program, self._query, self._totals, delay_s)
        self._totals = event.progress.totals
        self.on_commit(result.offsets, event.progress)
        self._emit(event)

    def _adapt_cap(self, result: BatchResult, duration_s: float) -> None:
        if not self._launch.program:  # A DStream's whole batch must fit its interval.
            duration_s = cap.working_s(duration_s, sum(result.driver_s.values()))
        self._cap = cap.next_cap(
            self._cap,
            taken=sum(part.size for part in result.offsets.inputs.values()) // self._pool.size,
            most=min(report.batch_bytes for report in result.reports),
            duration_s=duration_s * cap.TARGET_S / self.program.batch_s,
            was_capped=result.offsets.was_capped,
        )
