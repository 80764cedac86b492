"""Functions that take all the rows of a key together."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.operators.base import Inputs, Operator, TaskContext, from_column
from tailrace.operators.python.base import CallContext, user_code
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, KEY


@dataclass(frozen=True)
class Groups:
    heads: pa.Table
    """For each group, in the order of keys: a state row's header, and the keys."""
    rows: pa.Table
    """The other columns. A group's rows are together, in the order in which they came."""
    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, rows: pa.Table, key_count: int) -> "Groups":
        encoded = rows[KEY].combine_chunks().dictionary_encode()
        numbers = pc.rank(encoded.dictionary).to_numpy()[encoded.indices.to_numpy()]
        order, width = np.argsort(numbers, kind="stable"), len(HEADER) + key_count
        starts = np.flatnonzero(np.diff(numbers[order].astype(np.int64), prepend=0))
        spans = list(zip(starts.tolist(), [*starts[1:].tolist(), len(rows)], strict=False))
        heads = rows.select(range(width)).take(order[starts])
        return cls(heads, from_column(rows, width).take(order), spans)

    @property
    def keys(self) -> pa.Table:
        return from_column(self.heads, len(HEADER))


GroupFunction = Callable[[Groups, CallContext], Iterator[pa.Table]]


@dataclass(frozen=True)
class EachGroup(Operator):
    """Calls a function for each group. On a stream, a group is one key's rows in one batch, so
    there is no state."""

    function: GroupFunction
    key_count: int
    is_iterator = runs_user_code = True
    whole_key_passes = math.inf

    def __call__(self, tables: Iterator[pa.Table], place: CallContext) -> Iterator[pa.Table]:
        if filled := [rows for rows in tables if rows.num_rows]:
            groups = Groups.of(pa.concat_tables(filled), self.key_count)
            with user_code():
                yield from self.function(groups, place)

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        for inputs in passes:
            yield from self((rows for rows in inputs if rows is not None), context.place)
