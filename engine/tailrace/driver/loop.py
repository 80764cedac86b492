"""The batch loop: log what a batch reads, run it, commit it, publish it.

It has no thread and never sleeps, so a simulation can drive the real thing.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tailrace.checkpoint.records import Commit, Offsets, Run, Slice
from tailrace.connectors.protocols.sources import Settling
from tailrace.dataflow.messages import Report
from tailrace.driver import cap, reports
from tailrace.driver.background import BackgroundWrites
from tailrace.driver.committer import Committer
from tailrace.driver.lineage import author_of
from tailrace.driver.protocol import DriverContext
from tailrace.driver.publisher import Publisher, with_output
from tailrace.driver.startup.earlier_output import check_earlier_output
from tailrace.driver.startup.launch import Launch, check_outputs, check_paths
from tailrace.driver.summary import Ran, summary
from tailrace.errors import BadInput, QueryError, Unavailable
from tailrace.monitor.delay import DelayMeter
from tailrace.monitor.events import Counts, Notice, Progress
from tailrace.monitor.notices import Notices
from tailrace.state.budget import Budget


class BatchLoop:
    def __init__(self, launch: Launch, surroundings: DriverContext) -> None:
        """Whatever can refuse the query comes before the first write."""
        self._launch, self._query = launch, launch.query
        self._pool, self._clock = surroundings.pool, surroundings.clock
        self._emit = surroundings.emit
        self.notices = Notices(lambda message: self._emit(Notice(message)), self._clock)
        check_paths(self._query.spec, launch.storage)
        self.program = launch.program(launch, surroundings, self.notices)
        self._sources = self.program.sources
        check_outputs(launch)
        check_earlier_output(launch)
        self._ledger = Committer(
            launch, self.program.shape, self.program.starting_point, self.notices
        )
        metadata = self._ledger.metadata
        author = author_of(launch, metadata.query_id, metadata.origin, self.require_owner)
        self.job = launch.job(metadata.query_id, author.signature if author else None)
        self.work = self.program.begin(self.job)
        self._publisher = Publisher(self.job, self._pool, author)
        self._cap = min(cap.FIRST_BYTES, Budget.of(self._query.spec.state).batch_bytes())
        self._overlaps = self.program.is_pure
        kinds = (source.connector for source in self._query.sources.values())
        self._runs_ahead = self._overlaps and all(kind.plans_ahead for kind in kinds)
        self._unannounced: Ran | None = None
        self._totals = Counts()
        self.on_commit: Callable[[Offsets, Progress], None] = lambda *_: None
        self.has_batch = False
        self.meter = DelayMeter(self._sources, self._query.spec.trigger.interval_s)

    def recover(self) -> None:
        """Go on from what the checkpoint says. Called at the start, and after any failure."""
        self._uncommitted: Ran | None = None
        self._pending = self._ledger.recover(self._publisher)
        self._unlogged: Offsets | None = None
        self.has_batch = self._pending is not None
        self._polled = False
        if behind_since_ms := self._ledger.last.behind_since_ms:
            self.meter.restore(behind_since_ms / 1000)
        for name, source in self._sources.items():
            source.open(self._ledger.last.positions[name], self._ledger.log.epoch)
        self.program.recover(self._ledger.last)
        self._announce()

    def awaits_writer(self) -> bool:
        """Whether a bounded run should wait before its first step, for input that is half done."""
        with suppress(Unavailable):  # The step meets it.
            return (
                sum(s.awaits_writer() for s in self._sources.values() if isinstance(s, Settling))
                > 0
            )
        return False

    def has_work(self) -> bool:
        return self._next_batch() is not None

    def step(self, meanwhile: Callable[[], None] = lambda: None) -> Offsets | None:
        """Run one batch, if anything calls for one. If the loop overlaps and more input is
        waiting, the next step commits it, while the executors run the next batch."""
        began = self._clock()
        if (offsets := self._next_batch()) is None:
            self._commit()
            return None
        self._ledger.log.require_recent_owner()
        self.has_batch, before, delay_s = True, self._base, self.meter.delay_s(began)
        is_logged, self._pending, self._unlogged = self._pending is not None, None, None
        chores = BackgroundWrites(
            partial(self._commit, is_last=False), partial(self._begin, offsets, is_logged=is_logged)
        )
        if not self._overlaps:
            chores.finish()
        try:
            try:
                commit, results = self.program.run(before, offsets, chores.then(meanwhile))
            finally:
                chores.finish()
            self._inspect(offsets, results)
        except BadInput:
            self._ledger.log.withdraw(offsets)
            raise
        self._uncommitted = Ran(
            offsets=offsets,
            before=before,
            commit=(commit := self._completed(commit, offsets, results)),
            results=results,
            duration_s=self._clock() - began,
            logging_s=max(0, chores.seconds - self._overlaps * reports.busiest_s(results)),
            delay_s=delay_s,
            backlog_bytes=sum(source.backlog() for source in self._sources.values()),
        )
        # A sink with a delivery open must publish it before it is given more.
        if not (self._runs_ahead and offsets.was_capped and not commit.deliveries):
            self._commit()
        self._adapt_cap(offsets, self._clock() - began, min(r.batch_bytes for r in results))
        return offsets

    def sample(self) -> bool:
        """Look at what is waiting. A source that fails here is left for the next batch to meet."""
        with suppress(QueryError):
            now = self._clock()
            self.meter.sample(now, {name: source.lag() for name, source in self._sources.items()})
            return True
        return False

    def runs_of(self, executor: int, executors: int) -> list[list[Run]]:
        """The state that an executor would own, for each operator."""
        return self.program.runs_of(self._ledger.last, executor, executors)

    @property
    def cleanup_failures(self) -> int:
        return self._ledger.cleanup_failures

    def require_owner(self) -> None:
        self._ledger.log.require_owner()

    def stop_receiving(self) -> None:
        for source in self._sources.values():
            source.close()

    def close(self) -> None:
        """After a clean stop."""
        self._commit()
        self._ledger.close(self._publisher)

    def release(self) -> None:
        """However the run has ended."""
        self.stop_receiving()
        self._publisher.close()

    @property
    def _base(self) -> Commit:
        return self._uncommitted.commit if self._uncommitted else self._ledger.last

    def _begin(self, offsets: Offsets, *, is_logged: bool) -> None:
        self.meter.plan({n: self._sources[n].units(part) for n, part in offsets.inputs.items()})
        if not is_logged:
            self._ledger.log.plan(offsets)

    def _commit(self, *, is_last: bool = True) -> None:
        if (ran := self._uncommitted) is None:
            return
        self._unannounced, self._uncommitted, began = ran, None, self._clock()
        self._ledger.commit(ran.commit, self._publisher, ran.results)
        self.has_batch = not is_last
        self._announce(self._clock() - began, held_up=is_last)
        for source in self._sources.values():
            self._ledger.cleaning(source.committed)
        self._ledger.cleaning(self.program.committed)
        self._ledger.tidy(self._publisher)

    def _next_batch(self) -> Offsets | None:
        if not (self._pending or self._unlogged):
            self._has_looked = False
            self._unlogged = self.program.plan(self._base, self._take)
        if (offsets := self._pending or self._unlogged) is None and self._has_looked:
            self.meter.plan({})
        return offsets

    def _take(self, names: Iterable[str]) -> dict[str, Slice]:
        sources = {name: self._sources[name] for name in names}
        if not (self._polled and self._query.spec.trigger.bounded):
            for source in sources.values():
                source.poll()
            self._polled = True
        self._has_looked |= len(sources) == len(self._sources)
        budget = self._cap * max(1, self._pool.size) // max(1, len(sources))
        return {name: part for name, source in sources.items() if (part := source.plan(budget))}

    def _inspect(self, offsets: Offsets, results: Sequence[Report]) -> None:
        for name in filter(self._query.sources.__contains__, offsets.inputs):
            source, read = self._query.sources[name], reports.of_source(results, name)
            if self._ledger.last.positions[name] == self._ledger.metadata.start.positions[name]:
                reports.check_first_input(source, read, self.notices)
            reports.warn_of_source(source, read, self._launch.dead_letters, self.notices)
        reports.warn_of_times(results, self._query.spec.late_rows, self.notices)

    def _completed(self, commit: Commit, offsets: Offsets, results: Sequence[Report]) -> Commit:
        positions, since_s = dict(commit.positions), self.meter.behind_since_s
        left_input = any(part.unfinished for part in offsets.inputs.values())
        for name, part in offsets.inputs.items():
            read = reports.of_source(results, name)
            record_bytes = read.bytes_read // max(1, read.rows + read.bad)
            positions[name] = self._sources[name].advance(part, offsets.batch, record_bytes)
        return with_output(commit, self.job, results).model_copy(
            update={
                "positions": positions,
                "layout": self.program.shape.operators,
                "behind_since_ms": int(since_s * 1000) if since_s and left_input else None,
            }
        )

    def _announce(self, committing_s: float = 0, *, held_up: bool = False) -> None:
        """Report a batch once it is known to have committed, which after a failure takes a look."""
        ran, self._unannounced = self._unannounced, None
        if ran and ran.commit.batch == self._ledger.last.batch:
            self.meter.commit()
            event = summary(ran, self.program, self._query.sources, self._totals)
            progress = replace(
                event.progress,
                duration_s=event.progress.duration_s + committing_s * held_up,
                checkpoint_s=ran.logging_s + committing_s * held_up,
                publish_s=self._publisher.take_seconds(),
            )
            self._totals = progress.totals
            self.on_commit(ran.offsets, progress)
            self._emit(replace(event, progress=progress))

    def _adapt_cap(self, offsets: Offsets, duration_s: float, most: int) -> None:
        self._cap = cap.next_cap(
            self._cap,
            taken=sum(part.size for part in offsets.inputs.values()) // self._pool.size,
            most=most,
            duration_s=duration_s * cap.TARGET_S / self.program.batch_s,
            was_capped=offsets.was_capped,
        )
