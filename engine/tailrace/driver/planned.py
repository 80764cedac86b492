"""A planned query as a program: its watermarks, static tables and tasks."""

import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import chain

from tailrace.checkpoint.records import Commit, EventTimes, Offsets, Run
from tailrace.dataflow import ttl
from tailrace.dataflow.messages import Job, Report, Task
from tailrace.driver import cap, reports, watermarks
from tailrace.driver.protocol import AwaitBatch, DriverContext, Take
from tailrace.driver.startup.launch import Launch
from tailrace.driver.tables import StaticTables
from tailrace.monitor import parts
from tailrace.monitor.notices import Notices
from tailrace.state.runs import runs_by_executor


class PlannedQuery:
    def __init__(self, launch: Launch, context: DriverContext, notices: Notices) -> None:
        self._query, self._pool, self._clock = launch.query, context.pool, context.clock
        self._watermarks, self._activity = self._query.watermarks, context.activity
        self._last_watermark_ms = launch.replays.watermark_ms if launch.replays else None
        self._runs_empty_batches = launch.runs_empty_batches
        self.sources = {
            name: launch.open_source(source.spec, self._clock, notices.warn, context.start_receiver)
            for name, source in self._query.sources.items()
        }
        self.state_schema = self._query.state_schema
        self.shape = self._query.shape
        self.batch_s = cap.LONG_TARGET_S if self._query.calls_each_key else cap.TARGET_S
        self._statics = StaticTables(self._query, launch.storage, self._clock(), notices.warn)
        self._unstored: dict[str, bytes] = {}
        # Such a sink may write to a table that the next batch reads.
        sinks = (sink_plan.connector for sink_plan in self._query.sink_plans)
        may_write = any(sink.writes_tables or sink.user_code for sink in sinks)
        self.is_pure = not (may_write and self._statics.follows_batches)

    def starting_point(self) -> Commit:
        return Commit(
            batch=0,
            positions={name: source.starting_position() for name, source in self.sources.items()},
            event_times=dict.fromkeys(
                self._watermarks, EventTimes(last_input_at=int(self._clock() * 1000))
            ),
            state=[[] for _ in self._query.state_inputs],
            key_encoding=self._statics.key_encoding,
        )

    def begin(self, job: Job) -> Job:
        self._job = replace(job, tables=self._statics.tables)
        return self._job

    def recover(self, last: Commit) -> None:
        pass

    def plan(self, last: Commit, take: Take) -> Offsets | None:
        inputs, now_s = take(self.sources), self._clock()
        offsets = self._offsets(last, now_s, inputs)
        is_due = ttl.has_timers_due(self._query, last, offsets.time_ms) or self._closes(
            last, offsets
        )
        if not (inputs or (is_due and self._runs_empty_batches)):
            return None
        if self._statics.refresh(now_s):
            self.begin(self._job)
        return offsets.model_copy(update={"inputs": inputs, "tables": self._statics.fingerprints})

    def submit(self, last: Commit, offsets: Offsets) -> AwaitBatch:
        await_reports = self._pool.submit(self._job, self._tasks(last, offsets))

        def wait(meanwhile: Callable[[], None]) -> tuple[Commit, list[Report]]:
            with self._activity.at(parts.EXECUTORS):
                results = await_reports(meanwhile)
            self._unstored = reports.pending_state_files(results)
            sys.stderr.writelines(report.printed for report in results)
            for update in (each for report in results for each in report.accumulator_updates):
                update()
            return self._commit_of(last, offsets, results), results

        return wait

    def committed(self) -> None:
        pass

    def watermark_after(self, commit: Commit, offsets: Offsets) -> watermarks.WatermarkState | None:
        return (
            self._watermark(commit, offsets.time_ms, offsets.inputs) if self._watermarks else None
        )

    def runs_of(self, last: Commit, executors: int) -> list[list[list[Run]]]:
        by_operator = [runs_by_executor(runs, executors) for runs in last.state]
        return [[each[n] for each in by_operator] for n in range(executors)]

    def _offsets(self, last: Commit, now_s: float, with_input: Collection[str]) -> Offsets:
        """The next batch's offsets record, without its input ranges."""
        watermark = self._watermark(last, int(now_s * 1000), with_input)
        watermark_ms, end_ms = watermark.watermark_ms, self._last_watermark_ms
        if end_ms is not None and self._watermarks:
            # A replay must close just the windows that the old query has closed.
            watermark_ms = max(
                last.watermark_ms, min(watermark_ms, end_ms) if with_input else end_ms
            )
        return Offsets(
            batch=last.batch + 1,
            time_ms=int(now_s * 1000),
            inputs={},
            watermark_ms=watermark_ms,
            late_before_ms=last.watermark_ms,
            event_times=watermark.by_source,
            program=self._query.fingerprint,
            tables=self._statics.fingerprints,
        )

    def _closes(self, last: Commit, offsets: Offsets) -> bool:
        return offsets.watermark_ms > last.watermark_ms and any(s.wakes for s in self._query.stages)

    def _commit_of(self, last: Commit, offsets: Offsets, results: list[Report]) -> Commit:
        touched_ms, forgotten_ms = ttl.ttl_times(self._query.spec.state, last, offsets.time_ms)
        commit = Commit(
            batch=offsets.batch,
            touched_ms=touched_ms,
            forgotten_ms=forgotten_ms,
            positions=last.positions,
            watermark_ms=offsets.watermark_ms,
            event_times={
                name: watermarks.after_batch(
                    times,
                    (r.times[name] for r in results),
                    filter(None, map(offsets.inputs.get, self._watermarks[name].sources)),
                )
                for name, times in offsets.event_times.items()
                if name in self._watermarks
            },
            state=[],
            key_encoding=self._statics.key_encoding,
        )
        state = [[run for r in results for run in r.runs[i.name]] for i in self._query.state_inputs]
        # Pydantic's validation would copy every run.
        return commit.model_copy(update={"state": state})

    def _tasks(self, last: Commit, offsets: Offsets) -> list[Task]:
        count = self._pool.size
        touched_ms, forgotten_ms = ttl.ttl_times(self._query.spec.state, last, offsets.time_ms)
        shares = {}
        for name, part in offsets.inputs.items():
            with self._activity.at(self._query.sources[name].table, uses_sources=True):
                shares[name] = self.sources[name].split(part, count)
        rekey = last.key_encoding != self._statics.key_encoding or ttl.lacks_times(
            self._query, last
        )
        # With new hashes, an executor's keys could be in any run.
        owned = self.runs_of(last, 1) * count if rekey else self.runs_of(last, count)
        return [
            Task(
                batch=offsets.batch,
                executor=index,
                executors=count,
                time_ms=offsets.time_ms,
                watermark_ms=offsets.watermark_ms,
                late_before_ms=offsets.late_before_ms,
                touched_ms=touched_ms,
                touched_before_ms=last.touched_ms,
                forgotten_ms=forgotten_ms,
                shares={name: each[index] for name, each in shares.items() if index < len(each)},
                runs=runs,
                rekey=rekey,
                kept_values=last.kept_values,
                unstored=self._unstored_among(runs),
                is_followed=offsets.was_capped,
            )
            for index, runs in enumerate(owned)
        ]

    def _unstored_among(self, runs: list[list[Run]]) -> dict[str, bytes]:
        keys = (run.blob.key for run in chain(*runs)) if self._unstored else ()
        return {key: self._unstored[key] for key in keys if key in self._unstored}

    def _watermark(
        self, commit: Commit, now_ms: int, with_input: Collection[str]
    ) -> watermarks.WatermarkState:
        return watermarks.current(
            {name: each.spec for name, each in self._watermarks.items()},
            commit.event_times,
            previous_ms=commit.watermark_ms,
            now_ms=now_ms,
            with_input=[
                n for n, each in self._watermarks.items() if set(each.sources) & {*with_input}
            ],
        )
