"""One executor's work on one batch: read, run statements, exchange rows, update state."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.dead_letters import dead_letters
from tailrace.dataflow.graph import StreamInput
from tailrace.dataflow.messages import Job, Report, SourceReport, Task
from tailrace.dataflow.steps import (
    GatherStep,
    Inlet,
    ObserveStep,
    OrderStep,
    PythonStep,
    Step,
    WatermarkStep,
)
from tailrace.duckdb_io.database import Database, public_table
from tailrace.errors import BadInput, Message, excerpt
from tailrace.executor import tally
from tailrace.executor.exchange import Exchange
from tailrace.executor.python import PythonSteps
from tailrace.executor.row_order import Ordering
from tailrace.executor.sinks import Output
from tailrace.executor.stages import Operators, watermarks_us
from tailrace.formats.decoding import Chunk
from tailrace.monitor.events import Sample
from tailrace.operators.base import Statement, TaskContext
from tailrace.operators.event_times import SeenTimes
from tailrace.spec.sinks import DEAD_LETTERS, LATE_ROWS
from tailrace.state import rows as state_rows

# Each statement has a fixed cost, so decoded chunks are gathered before it runs.
_GATHER_BYTES = 16 << 20
_CONDENSE_BYTES = 32 << 20
Parts = Sequence[tuple[str, pa.Table]]
"""Rows, after the partition that they came from."""


class Batch:
    skew_ms = 0
    """How far ahead of the batch's time a row may be without counting as dated in the future."""
    few_rows = 0
    """Up to so many are not worth grouping before they are sent."""

    def __init__(
        self, job: Job, task: Task, database: Database, state: Operators, output: Output
    ) -> None:
        self._query, self.task, self._database, self._state = job.query, task, database, state
        self._report = output.report
        self._report.sources = {name: SourceReport() for name in job.query.sources}
        self._report.times = {name: SeenTimes() for name in job.query.watermarks}
        self._output, self._dead_letters = output, job.destinations[DEAD_LETTERS].spec
        self._keeps_late_rows = LATE_ROWS in job.destinations
        self._stage_of = {i.name: stage for stage in job.query.stages for i in stage.inlets}
        self._round_of = {name: stage.round for name, stage in self._stage_of.items()}
        self._round_of |= {s.name: s.round for s in job.query.steps if isinstance(s, GatherStep)}
        self._watched = _before_watermarks(job.query.steps)
        self._outgoing: dict[str, list[pa.Table]] = {}
        self._folder = job.storage.folder
        self._python = PythonSteps(job.query.steps, self._turn.place)
        self._ordering = Ordering(job.query.layouts)

    @property
    def _turn(self) -> TaskContext:
        task = self.task
        return TaskContext(
            task.batch, task.executor, self._transform, self._folder, task.touched_ms
        )

    def read(self, source: StreamInput, chunks: Iterable[Chunk]) -> None:
        gathered: dict[str, list[pa.Table]] = {}
        size = 0
        for chunk in tally.timed(self._report, source.table, 0, chunks, _records):
            self._account(source, chunk)
            gathered.setdefault(chunk.partition, []).append(chunk.table)
            size += chunk.table.get_total_buffer_size()
            if size >= _GATHER_BYTES:
                self._take(source.table, _joined(gathered))
                gathered, size = {}, 0
        self._take(source.table, _joined(gathered))

    def receive(self, round_number: int, exchange: Exchange) -> None:
        """Run the round's stages over the rows that have arrived for them."""

        def arrived(name: str) -> pa.Table | None:
            parts = list(exchange.receive(self._channel(name)))
            return pa.concat_tables(parts) if parts else None

        for stage in self._query.stages:
            if stage.round == round_number:
                inputs = [arrived(inlet.name) for inlet in stage.inlets]
                output = self._state.run(stage, inputs, self.task, self._turn, self._report.runs)
                given = sum(len(rows) for rows in inputs if rows is not None)
                self._report.keyed_rows += given
                for rows in self._made(stage.name, given, output):
                    self._take(stage.name, [("", rows)])
        for step in self._query.steps:
            is_due = isinstance(step, GatherStep) and step.round == round_number
            if is_due and (whole := arrived(step.name)) is not None:
                self._take(step.name, [("", whole)])

    def send(self, round_number: int, exchange: Exchange) -> None:
        """Send each executor its share of the rows that wait for the given round."""
        count = self.task.executors
        for name in [name for name in self._outgoing if self._round_of[name] == round_number]:
            rows = pa.concat_tables(self._outgoing.pop(name))
            self._report.sent_bytes += rows.nbytes
            shares = state_rows.partitioned(rows, count) if name in self._stage_of else [rows]
            for peer, share in enumerate(shares):
                exchange.send(peer, self._channel(name), share)

    def finish(self) -> Report:
        self._output.finish()
        return self._report

    def end_python(self) -> None:
        for step in self._query.steps:
            for partition, output in self._python.endings(step):
                self._push_python(step, output, partition)
            if isinstance(step, OrderStep):
                self._push_ordered(step)

    def _channel(self, step: str) -> str:
        """Epochs share an exchange, and a peer may already be in the next one."""
        return f"{self.task.batch}/{step}"

    def _account(self, source: StreamInput, chunk: Chunk) -> None:
        name, report = source.spec.name, self._report.sources[source.spec.name]
        report.rows += _records(chunk)
        report.has_values |= chunk.passed_over > 0
        report.has_values |= any(c.null_count < len(c) for c in chunk.table.columns)
        report.bytes_read += chunk.size
        report.skipped += chunk.skipped
        if chunk.bad:
            first = chunk.bad[0]
            report.bad += len(chunk.bad)
            report.first_bad = report.first_bad or Message(first.place, detail=first.reason)
            for bad in chunk.bad[: tally.room_for_samples(self._report, "bad")]:
                self._report.samples.append(tally.sample_of_bad(bad.raw, bad.place, bad.reason))
            if source.spec.on_bad_record == "fail":
                raise BadInput(
                    f"Source {name} has a bad record at {first.place}",
                    detail=f"{first.reason}. The record is {excerpt(first.raw)}. Its batch was not "
                    "committed. Mend it, or set onBadRecord to deadLetter to set such records "
                    "aside.",
                )
            if source.spec.on_bad_record == "deadLetter":
                self._output.write(DEAD_LETTERS, dead_letters(self._dead_letters, name, chunk.bad))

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
        if len(parts) > 1 and table not in self._watched:
            parts = [("", pa.concat_tables(rows for _, rows in parts))]
        parts = [(partition, self._ordering.numbered(table, rows)) for partition, rows in parts]
        for step in self._query.steps:
            if table in step.feed.reads:
                self._run_step(step, table, parts)
        for outlet in self._query.outlets:
            for _, rows in parts if table in outlet.feed.reads else ():
                result = self._run_noted(f"out:{outlet.label}", outlet.feed, table, rows)
                self._output.write(outlet.label, public_table(result, outlet.columns))
                self._report.output_rows += result.num_rows * (outlet is self._query.outlets[0])

    def _run_step(self, step: Step, table: str, parts: Parts) -> None:
        if isinstance(step, Inlet):
            for _, rows in parts:
                self._send(step, table, rows)
            return
        passed = []
        for partition, result in self._results(step, table, parts):
            if isinstance(step, WatermarkStep):
                self._observe(step.watermark, result.column(step.time_index), partition)
            if isinstance(step, GatherStep):
                self._outgoing.setdefault(step.name, []).append(result)
            elif isinstance(step, ObserveStep):
                self._report.observed.append((step.metrics, state_rows.to_bytes(result)))
            elif isinstance(step, PythonStep):
                self._report.steps[step.name].rows_out -= len(result)  # Python's are what count.
                self._push_python(step, self._python.give(step, result, partition), partition)
            elif isinstance(step, OrderStep):
                self._ordering.hold(step, partition * (step.name in self._watched), result)
            else:
                passed.append((partition, result))
        if passed:
            self._push(step.name, passed)

    def _results(self, step: Step, table: str, parts: Parts) -> Iterator[tuple[str, pa.Table]]:
        if len(parts) < 2 or not (isinstance(step, WatermarkStep) and step.keeps_rows):
            for partition, rows in parts:
                yield partition, self._run_noted(step.name, step.feed, table, rows)
            return
        given = pa.concat_tables(rows for _, rows in parts)
        result, start = self._run_noted(step.name, step.feed, table, given), 0
        for partition, rows in parts:
            yield partition, result.slice(start, len(rows))
            start += len(rows)

    def _push_ordered(self, step: OrderStep) -> None:
        if parts := self._ordering.release(step):
            self._push(step.name, parts)

    def _push_python(self, step: Step, made: Iterable[pa.Table], partition: str) -> None:
        for rows in self._made(step.name, 0, made):
            self._push(step.name, [(partition, rows)])

    def _made(self, name: str, given: int, made: Iterable[pa.Table]) -> Iterator[pa.Table]:
        return _gathered(tally.timed(self._report, name, given, made))

    def _run_noted(self, name: str, statement: Statement, table: str, rows: pa.Table) -> pa.Table:
        began = time.perf_counter()
        result = self._run(statement, table, rows)
        tally.note(self._report, name, len(rows), len(result), began)
        return result

    def _observe(self, watermark: str, times: pa.ChunkedArray, partition: str) -> None:
        trusts_future = self._query.watermarks[watermark].spec.trust_future_times
        now_ms = None if trusts_future else self.task.time_ms + self.skew_ms
        self._report.times[watermark].observe(times, partition, now_ms)

    def _run(self, statement: Statement, table: str, rows: pa.Table, late_us: int = 0) -> pa.Table:
        return self._database.run(statement, self.task.time_ms, late_us, **{table: rows})

    def _transform(self, statement: Statement, rows: pa.Table | None) -> pa.Table:
        if rows is None:
            return self._database.run(statement, self.task.time_ms)
        return self._run(statement, statement.reads[0], rows)

    def _send(self, inlet: Inlet, table: str, given: pa.Table) -> None:
        stage, began = self._stage_of[inlet.name], time.perf_counter()
        late_us, _ = watermarks_us(stage, self.task)
        feed = (inlet.feed_of_few if len(given) < self.few_rows else None) or inlet.feed
        rows = self._run(feed, table, given, late_us)
        if inlet.drops_late:
            late, rows = rows.columns[-1], rows.remove_column(rows.num_columns - 1)
            if late.null_count < len(late):
                self._report.late_rows += pc.sum(late).as_py()
                rows = rows.filter(late.is_null())
                room = tally.room_for_samples(self._report, "late")
                if inlet.late_rows and (room or self._keeps_late_rows):
                    self._set_aside(self._run(inlet.late_rows, table, given, late_us), room)
        if rows.num_rows:
            held = self._outgoing.setdefault(inlet.name, [])
            held.append(stage.operator.prepare(rows, self._turn))
            # A file that cannot be split may give the same keys any number of times.
            sizes = [each.get_total_buffer_size() for each in held]
            if sum(sizes) > _CONDENSE_BYTES + 2 * sizes[0]:
                held[:] = [stage.operator.condense(pa.concat_tables(held), self._turn)]
        tally.note(self._report, inlet.name, len(given), len(rows), began)

    def _set_aside(self, late: pa.Table, samples: int) -> None:
        for line in late.columns[0][:samples].to_pylist():
            self._report.samples.append(Sample("late", line[: tally.SAMPLE_CHARS]))
        if self._keeps_late_rows:
            self._output.write(LATE_ROWS, late)


def _records(chunk: Chunk) -> int:
    return len(chunk.table) + chunk.passed_over


def _before_watermarks(steps: Sequence[Step]) -> set[str]:
    """The tables whose partitions must be kept apart, since a watermark goes by them."""
    tables: set[str] = set()
    for step in reversed(steps):
        if isinstance(step, WatermarkStep) or step.name in tables:
            tables.update(step.feed.reads)
    return tables


def _joined(gathered: Mapping[str, list[pa.Table]]) -> Parts:
    return [(partition, pa.concat_tables(tables)) for partition, tables in gathered.items()]


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for rows in (rows for rows in tables if rows.num_rows):
        held.append(rows.rename_columns([f"f{n}" for n in range(rows.num_columns)]))
        if (size := size + rows.nbytes) >= _GATHER_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)
