"""A grouped aggregate: partial values in, merged with the state, and rows out by output mode."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.operators.base import Operator, Statement, TaskContext, from_column
from tailrace.operators.numpy_merge import folded
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, alone

_WORTH_SORTING_ROWS, _WORTH_SPARING = 2048, 0.3


@dataclass(frozen=True, kw_only=True)
class Aggregation(Operator):
    flows = True
    mode: str
    merge: Statement
    """State rows to one for each key."""
    folds: tuple[np.ufunc, ...] | None
    """One for each value, if all are so simple."""
    without_input: Statement | None
    """Gives the one row that an aggregate with no keys has, even from no input."""

    def condense(self, rows: pa.Table, turn: TaskContext) -> pa.Table:
        """A group with one row needs no merging, and where keys are many, most are such."""
        if len(rows) > _WORTH_SORTING_ROWS:
            is_alone = alone(rows)
            if is_alone.all():
                return rows
            if is_alone.mean() > _WORTH_SPARING:
                merged = self._merged(rows.filter(~is_alone), turn)
                return pa.concat_tables([rows.filter(is_alone), merged])
        return self._merged(rows, turn)

    def _merged(self, rows: pa.Table, turn: TaskContext) -> pa.Table:
        merged = None if self.folds is None else folded(rows, self.folds)
        return turn.run(self.merge, rows) if merged is None else merged

    def run(
        self, inputs: Sequence[pa.Table | None], states: Sequence[KeyedState], turn: TaskContext
    ) -> Iterator[pa.Table]:
        [partials], [state] = inputs, states
        if partials is None and self.without_input and turn.executor == 0:
            partials = turn.run(self.without_input, None)
        emitted: Iterable[pa.Table] = []
        if partials is not None:
            # Stored values go first, since `first` and `last` depend on the order.
            if (stored := state.get(partials)) is not None:
                partials = pa.concat_tables([stored, partials])
            state.put(updated := self.condense(partials, turn))
            emitted = [updated]
        if self.mode != "update":
            emitted = state.due() if self.mode == "append" else state.scan()
        return (from_column(rows, len(HEADER)) for rows in emitted)
