"""One executor's work on one batch: it pushes rows through the steps of the query."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.graph import StreamInput
from tailrace.dataflow.messages import Job, Report, SourceReport, Task
from tailrace.dataflow.steps import (
    DecodeStep,
    GatherStep,
    ObserveStep,
    OrderStep,
    PythonStep,
    StateInput,
    Step,
    WatermarkStep,
)
from tailrace.duckdb_io.database import Database, public_table
from tailrace.executor import metrics
from tailrace.executor.exchange import Exchange
from tailrace.executor.keyless import without_keyless
from tailrace.executor.python import PythonSteps
from tailrace.executor.rejected import RejectedRows
from tailrace.executor.row_order import Ordering
from tailrace.executor.shuffle import Shuffle
from tailrace.executor.sinks import TaskWriters
from tailrace.executor.stage_input import StageInput
from tailrace.executor.stages import Operators, watermarks_us
from tailrace.formats.decoding import Chunk
from tailrace.formats.lines import BLOCK_BYTES
from tailrace.operators.base import Statement, TaskContext
from tailrace.operators.event_times import EventTimeStats
from tailrace.spill import SpillBuffer, coalesced
from tailrace.state import rows as state_rows

# Each statement has a fixed cost, so decoded chunks are gathered before it runs.
_GATHER_BYTES = 16 << 20
_SMALL_TABLE_BYTES = 64 << 20
Part = tuple[str, pa.Table]
Parts = Sequence[Part]
"""Each is a source partition's name and rows. Gathered rows may be a `SpillBuffer` instead."""


class Batch:
    skew_ms = 0
    """How far ahead of the batch's time a row may be without counting as dated in the future."""
    few_rows = 0
    """Up to this many rows are sent without partial aggregation."""
    has_new_tables = False

    def __init__(
        self,
        job: Job,
        task: Task,
        database: Database,
        state: Operators,
        output: TaskWriters,
        exchange: Exchange,
    ) -> None:
        self._query, self.task, self._database, self._state = job.query, task, database, state
        self._output, self._budget, self._report = output, database.budget, output.report
        self._report.sources = {name: SourceReport() for name in job.query.sources}
        self._report.times = {name: EventTimeStats() for name in job.query.watermarks}
        self._rejected = RejectedRows(job, output)
        self._shuffle = Shuffle(job.query, task, exchange, self._budget, self._report)
        self._stage_of = {i.name: stage for stage in job.query.stages for i in stage.state_inputs}
        self._by_partition = _before_watermarks(job.query.steps)
        self._folder, self._is_replay = job.storage.folder, job.is_replay
        self._python = PythonSteps(
            job.query.steps, replace(self._context.place, storage=job.storage), self._report
        )
        self._ordering = Ordering(job.query, database)

    @property
    def _context(self) -> TaskContext:
        task = self.task
        return TaskContext(
            task.batch,
            task.executor,
            self._transform,
            self._folder,
            task.touched_ms,
            executors=task.executors,
            pass_bytes=self._budget.pass_bytes,
            is_replay=self._is_replay,
            has_new_tables=self.has_new_tables,
        )

    @property
    def _gather_bytes(self) -> int:
        """A join scans its table on every run, so with a large table more input is gathered
        first."""
        table_bytes = max(self._database.held_bytes.values(), default=0)
        usual_bytes = min(_GATHER_BYTES, self._budget.part_bytes)
        return usual_bytes if table_bytes <= _SMALL_TABLE_BYTES else self._budget.pass_bytes // 2

    def read(self, source: StreamInput, chunks: Iterable[Chunk]) -> None:
        def accounted() -> Iterator[Part]:
            for chunk in metrics.timed(self._report, source.table, 0, chunks, _records):
                self._account(source, chunk := without_keyless(source, chunk))
                yield chunk.partition, chunk.table

        table, arriving = source.table, accounted()
        while step := self._sole_decoder(table):
            table, arriving = step.name, self._decoded(step, table, arriving)
        for parts in _in_groups(arriving, self._gather_bytes):
            self._take(table, parts)

    def receive(self, round_number: int) -> None:
        """Run the round's stages over the rows that have arrived for them."""
        for stage in self._query.stages:
            if stage.round == round_number:
                arrived = [self._shuffle.receive(each.name) for each in stage.state_inputs]
                inputs = StageInput(arrived, self._budget.pass_bytes)
                output = self._state.run(stage, inputs, self.task, self._context, self._report)
                for rows in self._gathered(stage.name, output):
                    self._take(stage.name, [("", rows)])
                self._report.steps[stage.name].rows_in += inputs.rows
                self._report.keyed_rows += inputs.rows
        for step in self._query.steps:
            if isinstance(step, GatherStep) and step.round == round_number:
                blocks = self._shuffle.receive(step.name)
                if whole := SpillBuffer(self._budget.buffer_bytes, blocks):
                    rows = whole if whole.is_spilled else pa.concat_tables(whole)
                    self._take(step.name, [("", rows)])

    def send(self, round_number: int) -> None:
        self._shuffle.send(round_number)

    def finish(self) -> Report:
        self._output.finish()
        return self._report

    def end_python(self) -> None:
        for step in self._query.steps:
            for partition, output in self._python.endings(step):
                self._push_python(step, output, partition)
            if isinstance(step, OrderStep):
                self._push_ordered(step)

    def _account(self, source: StreamInput, chunk: Chunk) -> None:
        report = self._report.sources[source.spec.name]
        report.rows += _records(chunk)
        report.has_values |= chunk.passed_over > 0
        report.has_values |= any(c.null_count < len(c) for c in chunk.table.columns)
        report.bytes_read += chunk.size
        report.skipped += chunk.skipped
        if chunk.bad:
            self._rejected.add_bad(source.spec, chunk.bad)

    def _sole_decoder(self, table: str) -> DecodeStep | None:
        """The step that decodes the table's records, if nothing else reads them."""
        if any(table in each.feed.reads for each in self._query.sink_plans):
            return None
        match [each for each in self._query.steps if table in each.feed.reads]:
            case [DecodeStep() as step] if step.feed.reads == (table,):
                return step
        return None

    def _decoded(self, step: DecodeStep, table: str, arriving: Iterable[Part]) -> Iterator[Part]:
        """Records are decoded while they are in the processor's cache. What is kept of them is
        often far smaller, so it is gathered afresh for the next statements."""
        is_free = step.feed.bypass and not step.feed.bypass.rest
        for parts in _in_groups(arriving, BLOCK_BYTES // 2 if is_free else self._gather_bytes):
            yield from self._step_results(step, table, self._prepared(table, parts))

    def _prepared(self, table: str, parts: Parts) -> Parts:
        if len(parts) > 1 and table not in self._by_partition:
            parts = [("", pa.concat_tables(rows for _, rows in parts))]
        return [(partition, self._ordering.numbered(table, rows)) for partition, rows in parts]

    def _take(self, table: str, parts: Parts) -> None:
        """Take the rows as far as they go on this executor."""
        self._push(table, parts)
        for step in self._query.steps:
            if isinstance(step, OrderStep) and not step.waits:
                self._push_ordered(step)

    def _push(self, table: str, parts: Parts) -> None:
        """Run every statement that reads the table, over just these rows.

        A stateless statement gives the same rows however its input is divided, so those that read
        several streams are run for each in turn, with the others empty.
        """
        parts = self._prepared(table, parts)
        for step in self._query.steps:
            if table in step.feed.reads:
                self._run_step(step, table, parts)
        for sink_plan in self._query.sink_plans:
            for _, rows in parts if table in sink_plan.feed.reads else ():
                for result in self._results(f"out:{sink_plan.label}", sink_plan.feed, table, rows):
                    self._output.write(sink_plan.label, public_table(result, sink_plan.columns))
                    if sink_plan is self._query.sink_plans[0]:
                        self._report.output_rows += result.num_rows

    def _run_step(self, step: Step, table: str, parts: Parts) -> None:
        if isinstance(step, StateInput):
            for _, rows in parts:
                self._feed_state(step, table, rows)
            return
        passed, size = [], 0
        for partition, result in self._step_results(step, table, parts):
            if isinstance(step, WatermarkStep):
                self._observe(step.watermark, result.column(step.time_index), partition)
            if isinstance(step, GatherStep):
                self._shuffle.gather(step.name, result)
            elif isinstance(step, ObserveStep):
                self._report.observed.append((step.metrics, state_rows.to_bytes(result)))
            elif isinstance(step, PythonStep) and not isinstance(step, DecodeStep):
                # Count the rows that Python returns instead.
                self._report.steps[step.name].rows_out -= len(result)
                self._push_python(step, self._python.give(step, result, partition), partition)
            elif isinstance(step, OrderStep) and not self._ordering.is_immediate(step):
                is_apart = step.name in self._by_partition
                self._ordering.hold(step, partition if is_apart else "", result)
            else:
                passed.append((partition, result))
                if (size := size + result.nbytes) >= self._budget.part_bytes:
                    self._push(step.name, passed)
                    passed, size = [], 0
        if passed:
            self._push(step.name, passed)

    def _step_results(self, step: Step, table: str, parts: Parts) -> Iterator[tuple[str, pa.Table]]:
        if len(parts) > 1 and isinstance(step, WatermarkStep) and step.keeps_rows:
            # One statement serves all partitions, since each result row has its input row's place.
            given = pa.concat_tables(rows for _, rows in parts)
            left = deque((partition, len(rows)) for partition, rows in parts)
            for result in self._results(step.name, step.feed, table, given):
                yield from _divided(result, left)
            return
        for partition, rows in parts:
            if isinstance(step, OrderStep) and self._ordering.is_immediate(step):
                made = self._ordering.in_order(step, rows, partial(self._stream, step.feed, table))
            else:
                made = self._stream(step.feed, table, rows)
            if isinstance(step, DecodeStep):
                made = chain.from_iterable(map(step.program.decode, made))
            for result in metrics.timed(self._report, step.name, len(rows), made):
                yield partition, result

    def _push_ordered(self, step: OrderStep) -> None:
        for parts in self._ordering.release(step):
            self._push(step.name, parts)

    def _push_python(self, step: Step, made: Iterable[pa.Table], partition: str) -> None:
        for rows in self._gathered(step.name, made):
            self._push(step.name, [(partition, rows)])

    def _gathered(self, name: str, made: Iterable[pa.Table]) -> Iterator[pa.Table]:
        timed = metrics.timed(self._report, name, 0, made)
        return coalesced(map(_named_by_position, timed), self._gather_bytes)

    def _results(
        self, name: str, statement: Statement, table: str, rows: pa.Table
    ) -> Iterator[pa.Table]:
        return metrics.timed(self._report, name, len(rows), self._stream(statement, table, rows))

    def _observe(self, watermark: str, times: pa.ChunkedArray, partition: str) -> None:
        trusts_future = self._query.watermarks[watermark].spec.trust_future_times
        now_ms = None if trusts_future else self.task.time_ms + self.skew_ms
        self._report.times[watermark].observe(times, partition, now_ms)

    def _stream(
        self, statement: Statement, table: str, rows: pa.Table, late_us: int = 0
    ) -> Generator[pa.Table, None, None]:
        return self._database.stream(statement, self.task.time_ms, late_us, **{table: rows})

    def _transform(self, statement: Statement, rows: pa.Table | None) -> pa.Table:
        given = {} if rows is None else {statement.reads[0]: rows}
        return self._database.run(statement, self.task.time_ms, **given)

    def _feed_state(self, state_input: StateInput, table: str, given: pa.Table) -> None:
        stage = self._stage_of[state_input.name]
        began = metrics.begin(self._report, state_input.name)
        late_us, _ = watermarks_us(stage, self.task)
        feed = (state_input.feed_of_few if len(given) < self.few_rows else None) or state_input.feed
        late_rows = kept_rows = 0
        for result in self._stream(feed, table, given, late_us):
            rows = result
            if state_input.drops_late:
                late, rows = rows.columns[-1], rows.remove_column(rows.num_columns - 1)
                if late.null_count < len(late):
                    late_rows += pc.sum(late).as_py()
                    rows = rows.filter(late.is_null())
            if rows.num_rows:
                kept_rows += rows.num_rows
                self._shuffle.add(state_input.name, rows, stage.operator, self._context)
        self._report.late_rows += late_rows
        self._report.changes[state_input.name].late_rows += late_rows
        if late_rows and state_input.late_rows and self._rejected.wants_late_rows:
            for late in self._stream(state_input.late_rows, table, given, late_us):
                self._rejected.add_late(late)
        metrics.record(self._report, state_input.name, len(given), kept_rows, began)


def _records(chunk: Chunk) -> int:
    return len(chunk.table) + chunk.passed_over


def _before_watermarks(steps: Sequence[Step]) -> set[str]:
    """The tables whose partitions must be kept apart, since a watermark goes by them."""
    tables: set[str] = set()
    for step in reversed(steps):
        if isinstance(step, WatermarkStep) or step.name in tables:
            tables.update(step.feed.reads)
    return tables


def _in_groups(arriving: Iterable[Part], least_bytes: int) -> Iterator[Parts]:
    """Each group has a partition once. The last may be smaller, or empty."""
    gathered: dict[str, list[pa.Table]] = {}
    size = 0
    for partition, rows in arriving:
        gathered.setdefault(partition, []).append(rows)
        if (size := size + rows.get_total_buffer_size()) >= least_bytes:
            yield _joined(gathered)
            gathered, size = {}, 0
    yield _joined(gathered)


def _joined(gathered: Mapping[str, list[pa.Table]]) -> Parts:
    return [(partition, pa.concat_tables(tables)) for partition, tables in gathered.items()]


def _divided(rows: pa.Table, left: deque[tuple[str, int]]) -> Iterator[tuple[str, pa.Table]]:
    """`left` has the partitions still to come, each with its number of rows."""
    while left and (len(rows) or not left[0][1]):
        partition, count = left.popleft()
        if count > len(rows):
            left.appendleft((partition, count - len(rows)))
        yield partition, rows.slice(0, count)
        rows = rows.slice(min(count, len(rows)))


def _named_by_position(rows: pa.Table) -> pa.Table:
    return rows.rename_columns([f"f{n}" for n in range(rows.num_columns)])
