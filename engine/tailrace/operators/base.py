"""What every stateful operator has in common."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.operators.python.base import CallContext
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import KEY, with_column

Inputs: TypeAlias = Sequence[pa.Table | None]
"""The rows of each of an operator's inputs, or None where there are none."""
Caching = Literal["never", "always", "without joins"]
"""When DuckDB may hold back the few rows that pass a filter, to call Python less often. Later rows
then overtake them, except on their way to the result of a plan that has no join."""
ColumnPath: TypeAlias = tuple[int, ...]
"""A column's position in a table, and then the index of a field for each level of structs."""
ROW_NUMBER = 1 << 31
"""The position of the column that numbers a table's rows for a `Bypass`."""


@dataclass(frozen=True)
class Output:
    """A column of a statement's result: one that its SQL gives, or a function of several."""

    inputs: tuple[int, ...]
    function: Callable[..., pa.Array] | None = None
    constants: tuple[object, ...] = ()
    """Passed before the inputs."""
    result: pa.DataType | None = None


@dataclass(frozen=True)
class Statement:
    sql: str
    reads: tuple[str, ...]
    parameters: tuple[str, ...] = ()
    """Of `now`, the batch's time, and `late`, up to which rows are late. Both in microseconds."""
    caching: Caching = "never"
    expands_rows: bool = True
    """Whether a join or an explode may make many rows of one."""
    builds_long_arrays: bool = False
    """Whether it explodes arrays that it builds itself, which may have any length."""
    outputs: tuple[Output, ...] = ()
    """The result's columns, unless they are just those of the SQL."""
    bypass: "Bypass | None" = None


@dataclass(frozen=True)
class Bypass:
    """Another way to run a statement over one table, in which Arrow supplies the columns that are
    only passed on. DuckDB would copy them value by value."""

    paths: tuple[ColumnPath | None, ...]
    """For each column of the result. None for one that is computed."""
    rest: Statement | None
    """Gives the computed columns, and then each row's `ROW_NUMBER`. None if nothing is computed or
    filtered."""


@dataclass(frozen=True)
class TaskContext:
    """One executor's part of one batch."""

    batch: int
    executor: int
    run: Callable[[Statement, pa.Table | None], pa.Table]
    """Runs a statement over the rows, which stand for the table that it reads."""
    folder: Path = Path()
    now_ms: int = 0
    """The batch's time, on a clock that never goes back."""
    late_before_ms: int = 0
    watermark_ms: int = 0
    executors: int = 1
    pass_bytes: int = 1 << 26
    """How much state an operator should read at once."""
    has_new_tables: bool = False
    """Whether the static tables may differ from those of the last committed batch."""
    is_replay: bool = False

    @property
    def sequence(self) -> int:
        """Orders the batches that wrote to a state. A rebuild's come before all of the query's."""
        return self.batch - (1 << 30) * self.is_replay

    @property
    def place(self) -> CallContext:
        return CallContext(self.folder, self.batch, self.executor)

    def with_row_keys(self, rows: pa.Table, first: int) -> pa.Table:
        """Give each row a key of its own, so that the state can hold several for one hash.

        `first` is how many rows of the same input the task has numbered so far.
        """
        keys = np.empty(len(rows), [("writer", "<u8"), ("row", "<u4")])
        keys["writer"] = self.sequence % (1 << 48) << 16 | self.executor
        keys["row"] = np.arange(first, first + len(rows))
        return with_column(rows, KEY, as_binary(keys))


class Operator:
    """Its inputs are state rows, which reach the executor that owns their hash."""

    supports_continuous: ClassVar[bool] = False
    """Whether `run` may be called for each of many parts of a batch, as continuous mode does."""
    whole_key_passes: ClassVar[float] = 1
    """A key's rows in a batch come together, unless they would fill more than so many passes."""
    takes_rows_in_order: ClassVar[bool] = False
    """Whether the passes over its one input must keep the order of rows with different keys."""
    runs_user_code: ClassVar[bool] = False

    def prepare(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        """Makes the rows fewer before they are sent, if it can."""
        return rows

    def condense(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        """The same for many prepared rows that are waiting to be sent."""
        return rows

    def stored(self, rows: pa.Table) -> pa.Table:
        """Rows whose keys SQL has worked out, as the state holds them."""
        return rows

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        """The output, in parts of bounded size. Each input has a state of its own.

        There is one pass, or several if the batch's rows do not fit in memory together.
        """
        raise NotImplementedError


def as_binary(values: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(values.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(values.itemsize), len(values), buffers).cast(pa.binary())


def from_column(rows: pa.Table, start: int) -> pa.Table:
    return rows.select(range(start, rows.num_columns))


def side_by_side(*columns: pa.Array | pa.ChunkedArray | np.ndarray) -> pa.Table:
    return pa.table({f"f{n}": column for n, column in enumerate(columns)})
