"""Running a plan over static rows: in this process if its input is small, else on the executors."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from tailrace import temporary
from tailrace.checkpoint.records import StagedFile
from tailrace.connectors.protocols.sinks import Destination
from tailrace.dataflow.bounded import BoundedTask, RunContext, SinkWrite, Sizes
from tailrace.dataflow.graph import CompiledQuery, TableInput
from tailrace.dataflow.messages import Job
from tailrace.dataflow.splits import MemorySplit, SplitTable, StaticRows, parts_of
from tailrace.dataflow.steps import PythonStep, Step
from tailrace.datatypes import Field, arrow_schema
from tailrace.driver.bounded import BoundedRun
from tailrace.duckdb_io.database import public_table
from tailrace.errors import ExecutorLost, QueryError, Refused
from tailrace.executor.bounded import local_pool
from tailrace.planner.logical.nodes import Node
from tailrace.planner.physical.bounded.planner import BoundedPlanner, range_bytes
from tailrace.planner.physical.bounded.stage_runner import StageRunner
from tailrace.planner.physical.sink_form import for_sink
from tailrace.spark.connect.dry_run import stop_if_dry
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.operations import require_not_cancelled
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.settings.rules import MAX_RESULT_SIZE
from tailrace.spec.connectors.trial import MemorySink
from tailrace.spec.paths import is_remote
from tailrace.spec.sinks import Sink
from tailrace.sql.compiler import optimized
from tailrace.sql.table_sql import TableSql
from tailrace.storage import Storage

T = TypeVar("T")
_MOST_ATTEMPTS = 4


class ExecutionError(QueryError):
    """A plan failed while it ran, as opposed to while it was analysed."""


def stored(planner: ConnectPlanner, plan: Node, most_bytes: int = 0) -> Rows:
    """The plan's rows. Unless they are few, they stay on disk where they were computed.

    With `most_bytes`, it fails as soon as there are more than that.
    """
    if (known := planner.given_by(plan)) and isinstance(known.table, pa.Table):
        return known

    def collect(run: BoundedRun, tasks: Sequence[BoundedTask]) -> SplitTable:
        splits, size = [], 0
        for output in run.run(tasks):
            splits.append(output.split)
            if 0 < most_bytes < (size := size + output.split.size_bytes):
                raise QueryError(
                    f"the result is larger than {MAX_RESULT_SIZE}, which is {most_bytes:,} bytes. "
                    "Write the frame to files, take fewer rows, or raise that setting."
                )
        return SplitTable(splits)

    execution = _Execution(planner, plan, Sink(memory=MemorySink()))
    rows = Rows(execution.sink_plan.columns, table := execution.run(collect))
    is_in_memory = all(isinstance(split, MemorySplit) for split in table.splits)
    return in_memory(rows) if is_in_memory else rows


def result_of(planner: ConnectPlanner, plan: Node) -> Rows:
    """For rows that will all come to the driver."""
    return stored(planner, plan, planner.session.settings.max_result_bytes)


def table_of(planner: ConnectPlanner, plan: Node) -> pa.Table:
    return in_memory(result_of(planner, plan)).table


def in_memory(rows: Rows) -> Rows:
    if isinstance(rows.table, pa.Table):
        return rows
    return replace(rows, table=pa.concat_tables(public_parts(rows.table, rows.fields)))


def public_parts(table: StaticRows, fields: Sequence[Field]) -> Iterator[pa.Table]:
    """At least one table. Rows with no fields get one column, so that they can be counted."""
    is_empty = True
    for rows in (rows for rows in parts_of(table) if rows.num_rows):
        is_empty = False
        yield public_table(rows, fields) if fields else pa.table({"": pa.nulls(len(rows))})
    if is_empty:
        yield arrow_schema(fields).empty_table() if fields else pa.table({"": pa.nulls(0)})


class BoundedWrite:
    """Making one checks the plan and the sink, and writes nothing."""

    def __init__(self, planner: ConnectPlanner, plan: Node, sink: Sink, output_mode: str) -> None:
        self._execution = execution = _Execution(planner, plan, sink)
        self.columns = execution.sink_plan.columns
        self._destination = Destination(
            spec=sink,
            columns=self.columns,
            output_mode=output_mode,
            storage=execution.storage,
            supplied=execution.sink_plan.supplied,
            compile_expression=TableSql(execution.query.semantics),
        )
        stop_if_dry(planner.session.host)
        version = execution.sink_plan.connector.check(self._destination)
        self._destination = replace(self._destination, checked_version=version)

    def finds_rows(self) -> bool:
        return bool(self._execution.sink_plan.connector.has_rows(self._destination))

    def run(self, writer_id: str, batch: int, *, even_if_empty: bool) -> list[StagedFile]:
        """Returns the files that it has published, if the sink is a folder."""
        execution = self._execution

        def write(run: BoundedRun, tasks: Sequence[BoundedTask]) -> list[StagedFile]:
            with self._outbox() as outbox:
                job = Job(
                    query=replace(execution.query, given={}),
                    query_id=writer_id,
                    storage=execution.storage,
                    checkpoint=outbox,
                    destinations={execution.sink_plan.label: self._destination},
                    tables={},
                    is_stream=False,
                )
                return run.write(tasks, SinkWrite(job, batch), even_if_empty=even_if_empty)

        return execution.run(write)

    @contextmanager
    def _outbox(self) -> Iterator[str]:
        """Where a sink keeps rows until it publishes them. On a cluster, executors and the driver
        share only the job's checkpoint folder."""
        execution, shared = self._execution, self._execution.query.spec.checkpoint
        with ExitStack() as cleanup:
            if shared and execution.is_large and not self._destination.spec.files:
                url = f"{execution.storage.resolve(shared.location)}/_writes/{uuid.uuid4().hex}"
                store = execution.storage.open(url)
                cleanup.callback(lambda: store.delete([entry.key for entry in store.entries()]))
                yield url
            else:
                yield cleanup.enter_context(temporary.directory("write"))


class _Execution:
    def __init__(self, planner: ConnectPlanner, plan: Node, sink: Sink) -> None:
        if plan.streaming:
            raise Refused(
                "Queries with streaming sources must be executed with writeStream.start()."
            )
        self._planner, self._plan, self._host = planner, plan, planner.session.host
        self.query: CompiledQuery = planner.compiled(
            plan, planner.spec(sink=sink, output_mode="append")
        )
        [self.sink_plan] = self.query.sink_plans
        self._storage: Storage | None = None
        self.is_large = False

    @property
    def storage(self) -> Storage:
        session, secrets = self._planner.session, self._planner.secrets
        self._storage = self._storage or session.storage_for(self.query.spec, secrets)
        return self._storage

    def run(self, last_stage: Callable[[BoundedRun, Sequence[BoundedTask]], T]) -> T:
        """After the loss of an executor, it starts again from the input."""
        host, spec, attempts = self._host, self.query.spec, 0
        if self._runs_user_code or not all(table.files for table in spec.tables):
            stop_if_dry(host)
        context = RunContext(
            now_ms=int(time.time() * 1000),
            folder=host.folder,
            state=spec.state,
            sizes=self._sizes(),
        )
        executors = partial(host.runtime.executors, spec, runs_user_code=self._runs_user_code)
        while True:
            require_not_cancelled()
            try:
                with BoundedRun(context, local_pool, executors, require_not_cancelled) as run:
                    return last_stage(run, self._tasks(run, context.sizes))
            except ExecutorLost as error:
                if (attempts := attempts + 1) == _MOST_ATTEMPTS:
                    advice = f" That is {attempts} losses in one action."
                    raise ExecutionError(error.message.between(after=advice)) from None
                self._recompute_caches()
            except QueryError as error:
                if type(error) is not QueryError:
                    raise
                raise ExecutionError(error.message) from None

    @property
    def _runs_user_code(self) -> bool:
        return self.query.runs_user_code or any(type(s) is PythonStep for s in self.query.statics)

    @property
    def _is_concurrent(self) -> bool:
        connector = self.sink_plan.connector
        return connector.publishes_from_executors or connector.writes_from_executors

    def _sizes(self) -> Sizes:
        """Executors that hold the input are running, so they are worth using for less of it."""
        spec, runtime = self.query.spec, self._host.runtime
        sizes = replace(self._host.sizes, executors=runtime.pool_size(spec))
        tables = (each for each in self.query.given.values() if isinstance(each, SplitTable))
        is_spread = any(len(each.splits) >= sizes.executors > 1 for each in tables)
        # On a cluster, a local path or the user's code may count on the driver's machine.
        paths = [
            self.sink_plan.spec.options.location(),
            *(t.options.location() for t in spec.tables),
        ]
        is_shared = all(map(is_remote, filter(None, paths)))
        may_move = runtime.is_embedded or (is_shared and not self._runs_user_code)
        if is_spread and may_move and not self._is_concurrent:
            return replace(sizes, local=min(sizes.local, sizes.local_batch))
        return sizes

    def _tasks(self, run: BoundedRun, sizes: Sizes) -> list[BoundedTask]:
        query = self.query
        inputs = query.given | {each.table: self._table(each) for each in query.tables}
        whole = BoundedTask(
            steps=[*query.statics, Step(name="", feed=self.sink_plan.feed)],
            layouts=query.layouts,
            kernels=query.kernels,
            inputs=inputs,
        )
        self.is_large = whole.input_bytes + range_bytes(self._plan) > sizes.local
        if not self.is_large:
            return [whole]
        form = partial(for_sink, sink=self.sink_plan.spec, connector=self.sink_plan.connector)
        planner = BoundedPlanner(StageRunner(inputs, query.layouts, run, sizes))
        return planner.last_stage(optimized(self._plan), form, is_concurrent=self._is_concurrent)

    def _table(self, table: TableInput) -> StaticRows:
        connector, arguments = table.connector, (table.spec, self.storage, table.request)
        # A connector may give no splits for a table that it would rather read whole.
        if connector.split and (splits := connector.split(*arguments, self._host.sizes.partition)):
            return SplitTable(splits)
        return connector.read(*arguments, None).rows

    def _recompute_caches(self) -> None:
        """The lost executor may have held a part of any cache that is on disk."""
        for entry in self._planner.session.caches.values():
            if entry.rows and isinstance(entry.rows.table, SplitTable):
                entry.rows = None
        self._planner.renew_rows()
        self.query = self._planner.compiled(self._plan, self.query.spec)
