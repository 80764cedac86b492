"""What an executor keeps open for one query, and the current batch."""

import io
import threading
import time
from collections import deque
from collections.abc import Generator, Mapping
from contextlib import redirect_stdout
from functools import partial
from itertools import chain

import pyarrow as pa

from tailrace.checkpoint.log import METADATA
from tailrace.checkpoint.records import Run
from tailrace.connectors.files.staging import unshared_folder_error
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.dataflow.epoch_messages import Command, StartContinuous, TaskStatus
from tailrace.dataflow.messages import Job, Parts, Report, Task
from tailrace.dataflow.sinks import open_sinks
from tailrace.dataflow.splits import SplitTable, StaticRows
from tailrace.duckdb_io.database import Database
from tailrace.executor import metrics
from tailrace.executor.batch import Batch
from tailrace.executor.continuous.epoch import Epoch
from tailrace.executor.continuous.output import EpochOutput
from tailrace.executor.continuous.status import StatusReporter
from tailrace.executor.continuous.task import ContinuousTask
from tailrace.executor.exchange import Exchange
from tailrace.executor.sinks import TaskWriters
from tailrace.executor.stages import StateManager
from tailrace.monitor.parts import CHECKPOINT
from tailrace.operators.python.accumulators import Accumulators
from tailrace.spill import SpillBuffer
from tailrace.state.budget import Budget

_MOST_PRINTED = 1 << 20
_MOST_INLINE_STATE_BYTES = 1 << 20


class Worker:
    """One query on one executor."""

    def __init__(self, job: Job) -> None:
        self._job, self._query = job, job.query
        self._position = 0, 0
        self._accumulators = Accumulators()
        self._budget = Budget.of(job.query.spec.state)
        self._database = Database(job.query.layouts, job.query.kernels, self._budget)
        self._tables: dict[str, SpillBuffer] = {}
        self._live_runs: tuple[list[Run], int] = [], 0
        """The state's runs, and the batch that last used them."""
        self._cache_lock, self._is_busy = threading.Lock(), False
        self.hold(job.tables)
        checkpoint = job.storage.open(job.checkpoint)
        if checkpoint.stat(METADATA) is None:
            raise unshared_folder_error(checkpoint.url)
        self._state = StateManager(job.query.state_inputs, checkpoint, self._budget)
        self._sinks = open_sinks(job)
        self._readings = {
            name: ReaderContext(
                spec=source.spec,
                request=source.request,
                metadata=source.metadata,
                storage=job.storage,
                checkpoint=job.checkpoint,
            )
            for name, source in job.query.sources.items()
        }
        self._readers = {
            name: job.query.sources[name].connector.reader(reading)
            for name, reading in self._readings.items()
        }
        self._continuous: StatusReporter | None = None
        self._reports: deque[Report] = deque(maxlen=2)
        """An epoch is made durable while the next one runs."""

    @property
    def running(self) -> tuple[str, str] | None:
        """The slowest step so far of its oldest task. Any thread may ask."""
        return next(filter(None, map(metrics.slowest_step, self._reports.copy())), None)

    def hold(self, tables: Mapping[str, StaticRows]) -> None:
        buffers = {}
        for name, rows in tables.items():
            if isinstance(rows, SplitTable):  # Each batch scans it, so it is fetched only once.
                room = self._budget.resident_bytes // 2 // len(tables)
                rows = buffers[name] = SpillBuffer(room, rows)
            self._database.hold(name, rows)
        self._tables = buffers
        self._tables_since: int | None = None
        """The first batch that had these tables. It or an earlier one may be run again."""

    def trim(self) -> None:
        """Shrink to a smaller share of the budget. A busy worker does so at the end of its task."""
        with self._cache_lock:
            if not self._is_busy:
                self._fit_caches()
                pa.default_memory_pool().release_unused()

    def fetch_early(self, runs: list[list[Run]]) -> None:
        self._state.files.fetch_early(chain(*runs))

    def run(self, task: Task, exchange: Exchange) -> Generator[None, None, Report]:
        """Each `yield` is a barrier, as in `ProgramWorker`."""
        with self._cache_lock:
            self._is_busy, share = True, self._budget.resident_bytes
        try:
            report = yield from self._run(task, exchange)
            self._live_runs = list(chain(*report.runs.values())), task.batch
            return report
        finally:
            self._is_busy = False
            if self._budget.resident_bytes < share:
                self.trim()

    def _run(self, task: Task, exchange: Exchange) -> Generator[None, None, Report]:
        cpu_before_s, printed = time.process_time(), io.StringIO()
        self._accumulators.take()  # What a failed task has added does not count.
        self._start(task, exchange)
        output = TaskWriters(self._sinks, task.batch, task.executor)
        self._reports = deque([output.report], maxlen=2)
        batch = Batch(self._job, task, self._database, self._state, output, exchange)
        if self._tables_since is None or task.batch <= self._tables_since:
            self._tables_since, batch.has_new_tables = task.batch, True
        with redirect_stdout(printed), self._accumulators.collecting():
            for name, share in task.shares.items():
                batch.read(self._query.sources[name], self._readers[name].read(share))
            batch.end_python()
        for number in range(1, self._query.rounds + 1):
            batch.send(number)
            yield
            with redirect_stdout(printed), self._accumulators.collecting():
                batch.receive(number)
                batch.end_python()
        with redirect_stdout(printed), self._accumulators.collecting():
            report = self._finish(batch, output.report)
        report.accumulator_updates = self._accumulators.take()
        report.printed = printed.getvalue()[:_MOST_PRINTED]
        report.cpu_s = time.process_time() - cpu_before_s
        return report

    def start_continuous(self, start: StartContinuous, exchange: Exchange) -> None:
        with self._cache_lock:
            self._is_busy = True
        task = ContinuousTask(
            self._job,
            start,
            exchange,
            readings=self._readings,
            files=self._state.files,
            new_epoch=partial(self._new_epoch, exchange),
        )
        self._continuous = StatusReporter(task)

    def command(self, start_id: str, command: Command) -> None:
        if self._continuous and self._continuous.task.id == start_id:
            self._continuous.task.command(command)

    def next_status(self) -> TaskStatus:
        assert self._continuous
        return self._continuous.next_status()

    def publish(self, batch: int, parts: Parts) -> None:
        for name, own in parts.items():
            self._sinks[name].publish(batch, own)

    def close(self) -> None:
        if self._continuous:
            self._continuous.close()
        for reader in self._readers.values():
            reader.close()
        for sink in self._sinks.values():
            sink.close()
        self._state.close()
        self._database.close()

    def _start(self, task: Task, exchange: Exchange) -> None:
        exchange.buffer_bytes = self._budget.buffer_bytes
        if (task.executor, task.executors) != self._position:
            self._position = task.executor, task.executors
            self._state.files.take_early()
        self._state.files.hold(task.unstored)
        self._live_runs = list(chain(*task.runs)), task.batch
        self._fit_caches()

    def _fit_caches(self) -> None:
        """Static tables may take half of the query's resident memory, and state takes the rest."""
        room = self._budget.resident_bytes
        if sum(rows.resident_bytes for rows in self._tables.values()) > room // 2:
            for rows in self._tables.values():
                rows.spill()
        tables = sum(rows.resident_bytes for rows in self._tables.values())
        self._state.files.resident_bytes = room - tables
        self._state.files.keep_only(*self._live_runs)

    def _new_epoch(self, exchange: Exchange, task: Task) -> Epoch:
        self._start(task, exchange)
        self._database.prepare_statements()
        output = EpochOutput(self._sinks, task, self._query.spec.shown_sink, self._budget)
        self._reports.append(output.report)
        return Epoch(self._job, task, self._database, self._state, output, exchange)

    def _finish(self, batch: Batch, report: Report) -> Report:
        unstored = self._state.files.take_unwritten()
        is_small = sum(map(len, unstored.values())) <= _MOST_INLINE_STATE_BYTES
        if not (is_small and batch.task.is_followed):
            began = metrics.begin(report, CHECKPOINT)
            self._state.files.store(unstored)
            metrics.record(report, CHECKPOINT, 0, 0, began)
            unstored = {}
        batch.finish()
        report.unstored = unstored
        report.batch_bytes = self._budget.batch_bytes(
            report.bytes_read, report.sent_bytes, is_long=self._query.calls_each_key
        )
        return report
