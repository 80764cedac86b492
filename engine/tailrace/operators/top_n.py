"""Window functions over a time window's rows, which wait until the watermark has closed it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailrace.operators.base import Inputs, Operator, Statement, TaskContext
from tailrace.state.keyed import KeyedState


@dataclass(frozen=True, kw_only=True)
class Ranking(Operator):
    evaluate: Statement
    """Computes the output from the state rows of whole partitions."""
    shortlist: Statement | None
    """For top-N: reduces state rows to those that may still be among the top."""

    def prepare(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        return context.run(self.shortlist, rows) if self.shortlist else rows

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state], count = states, 0
        for [rows] in passes:
            if rows is not None:
                state.put(kept := context.with_row_keys(self.prepare(rows, context), count))
                count += len(kept)
        for closed in state.due():
            yield context.run(self.evaluate, closed)
