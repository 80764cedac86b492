"""LIMIT on a stream."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.operators.base import Inputs, Operator, TaskContext, from_column, side_by_side
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER


@dataclass(frozen=True, kw_only=True)
class StreamingLimit(Operator):
    """All rows have the same key, whose state is how many have gone through."""

    supports_continuous = True
    count: int

    def prepare(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        return rows.slice(0, self.count)

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        return (self._admitted(rows, state) for [rows] in passes if rows is not None)

    def _admitted(self, rows: pa.Table, state: KeyedState) -> pa.Table:
        known = state.get(rows.slice(0, 1))
        passed = 0 if known is None else known[len(HEADER)][0].as_py()
        if (rows := rows.slice(0, max(0, self.count - passed))).num_rows:
            header = rows.slice(0, 1).select(HEADER).columns
            state.put(side_by_side(*header, np.array([passed + len(rows)])))
        return from_column(rows, len(HEADER))
