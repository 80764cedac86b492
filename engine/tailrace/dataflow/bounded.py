"""The tasks of a bounded run, which computes a plan over static rows."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from tailrace.dataflow.blocks import TaskOutput, store
from tailrace.dataflow.messages import Job, Pool, Report
from tailrace.dataflow.splits import MemorySplit, SplitTable, StaticRows
from tailrace.dataflow.steps import PythonStep, Step
from tailrace.datatypes import Type, relabel
from tailrace.duckdb_io.database import Database
from tailrace.duckdb_io.kernels import Kernel
from tailrace.operators.base import Statement, side_by_side
from tailrace.operators.python.accumulators import Update
from tailrace.operators.python.base import CallContext
from tailrace.spec.manifest import State
from tailrace.spill import coalesced
from tailrace.state.budget import Budget


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """How a run is divided. Sizes are in bytes of decoded rows."""

    local: int = 64 << 20
    """Up to this much input is computed in the job's own process."""
    local_batch: int = 16 << 20
    """The same for rows that are spread over running executors, as a stream's batch is."""
    partition: int = 64 << 20
    """The input of one task."""
    least_partition: int = 2 << 20
    """The least input that is worth a task on an executor that would otherwise be idle."""
    broadcast: int = 32 << 20
    """Up to this, one side of a join is copied to every task."""
    executors: int = 1


@dataclass(frozen=True, kw_only=True)
class BoundedTask:
    """Each step reads the inputs and earlier steps. The last one gives the result."""

    steps: Sequence[Step]
    layouts: Mapping[str, Mapping[int, Type]]
    kernels: Mapping[Kernel, str]
    inputs: Mapping[str, StaticRows]
    partition: int = 0
    """Its number in its stage, which `TaskContext.partitionId` gives."""
    buckets: int = 0
    """For a shuffle, how many there are. The output's last column is then each row's bucket."""

    @property
    def input_bytes(self) -> int:
        return sum(table.nbytes for table in self.inputs.values())


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What all the tasks of a run have in common."""

    now_ms: int
    folder: Path
    state: State
    """It holds the memory budget."""
    sizes: Sizes = Sizes()


@dataclass(frozen=True)
class SinkWrite:
    job: Job
    batch: int


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """One call to one executor."""

    context: RunContext
    executor: int = 0
    task: BoundedTask | None = None
    sink: SinkWrite | None = None
    """If given, the task's rows go there. With no task, the executor finishes its writing."""
    is_local: bool = False
    """Whether the worker is in the driver's process."""
    ends_run: bool = False
    """The run has succeeded. Without this, a worker deletes its files when it is closed."""


@dataclass(frozen=True)
class TaskResult:
    output: TaskOutput | None = None
    report: Report = field(default_factory=Report)
    accumulator_updates: Sequence[Update] = ()


class TaskRunner(Protocol):
    def run(self, tasks: Sequence[BoundedTask], *, may_stop: bool = False) -> Iterator[TaskOutput]:
        """Each task's result, in order. Tasks run as their results are asked for.

        `may_stop` says that the caller will probably need only the first."""


class BoundedPool(Pool, Protocol):
    """Its workers take an `Assignment`, and answer with a `TaskResult`."""

    def poll(self) -> None:
        """Checks the executors' health."""


OpenPool = Callable[[], AbstractContextManager[BoundedPool]]


class StepRunner:
    """Runs steps over static rows, in a task or for the static side of a stream's join."""

    def __init__(self, task: BoundedTask, context: RunContext) -> None:
        self._task, self._now_ms, self._sizes = task, context.now_ms, context.sizes
        self._call_context = CallContext(context.folder, executor=task.partition)
        self.database = Database(task.layouts, task.kernels, Budget.of(context.state))

    def close(self) -> None:
        self.database.close()

    def hold_inputs(self) -> None:
        for name, table in self._task.inputs.items():
            is_small = table.nbytes <= self.database.budget.part_bytes
            self.database.hold(name, self._loaded(name, table) if is_small else table)

    def hold(self, step: Step) -> StaticRows:
        """Runs the step, and keeps its rows for later ones. If they are many, they go to disk."""
        most = min(self.database.budget.buffer_bytes, self._sizes.local)
        split = store(self.rows_of(step), most).own()
        rows = split.rows if isinstance(split, MemorySplit) else SplitTable([split])
        if step.name in self._task.layouts:
            self.database.hold(step.name, rows)
        return rows

    def rows_of(self, step: Step) -> Generator[pa.Table, None, None]:
        """At least one table."""
        with closing(self._results(step.feed)) as parts:
            if not isinstance(step, PythonStep):
                yield from parts
                return
            yield self._empty(step.name)
            filled = (rows for rows in parts if rows.num_rows)
            if (first := next(filled, None)) is not None:  # No function is called for no rows.
                for rows in step.program(chain([first], filled), self._call_context):
                    yield self._internal(step.name, rows)

    def _results(self, feed: Statement) -> Generator[pa.Table, None, None]:
        """Columns can bypass DuckDB only in a table, so a large input is given part by part."""
        name, part_bytes = feed.reads[0] if feed.bypass else "", self.database.budget.part_bytes
        table = self._task.inputs.get(name)
        if not isinstance(table, SplitTable) or table.nbytes <= part_bytes:
            yield from self.database.stream(feed, self._now_ms)
            return
        parts = coalesced((self._internal(name, rows) for rows in table if rows), part_bytes // 4)
        for rows in chain([next(parts, self._empty(name))], parts):
            yield from self.database.stream(feed, self._now_ms, 0, **{name: rows})

    def _loaded(self, name: str, table: StaticRows) -> pa.Table:
        """DuckDB scans a table more quickly than a stream, and may scan it several times."""
        if isinstance(table, pa.Table):
            return table
        parts = (self._internal(name, rows) for rows in table if rows.num_rows)
        return pa.concat_tables([self._empty(name), *parts])

    def _empty(self, name: str) -> pa.Table:
        return self._internal(name, side_by_side(*(pa.nulls(0, t) for t in self._types(name))))

    def _internal(self, name: str, rows: pa.Table) -> pa.Table:
        """With the same names and types whatever made them, so that tables can be joined."""
        if not (types := self._types(name)):
            return side_by_side(pa.nulls(len(rows), pa.int8()))
        return side_by_side(*(relabel(c, t) for c, t in zip(rows.columns, types, strict=True)))

    def _types(self, name: str) -> list[pa.DataType]:
        layout = self._task.layouts[name]
        return [layout[n].internal() for n in sorted(layout)]
