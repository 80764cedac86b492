"""Window functions over a time window's rows, which wait until the watermark has closed it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailrace.operators.base import Operator, Statement, TaskContext
from tailrace.state.keyed import KeyedState


@dataclass(frozen=True, kw_only=True)
class Ranking(Operator):
    evaluate: Statement
    """The state rows of whole partitions, to the output."""
    shortlist: Statement | None
    """Where only the top rows are wanted: some state rows, to those that may be among them."""

    def prepare(self, rows: pa.Table, turn: TaskContext) -> pa.Table:
        return turn.run(self.shortlist, rows) if self.shortlist else rows

    def run(
        self, inputs: Sequence[pa.Table | None], states: Sequence[KeyedState], turn: TaskContext
    ) -> Iterator[pa.Table]:
        [rows], [state] = inputs, states
        if rows is not None:
            state.put(turn.numbered(self.prepare(rows, turn)))
        return (turn.run(self.evaluate, closed) for closed in state.due())
