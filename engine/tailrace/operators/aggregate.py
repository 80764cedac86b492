"""A grouped aggregate: partial values in, merged with the state, and rows out by output mode."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.operators.base import Inputs, Operator, Statement, TaskContext, from_column
from tailrace.operators.numpy_merge import folded
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, has_unique_hash

_WORTH_SORTING_ROWS, _WORTH_SPARING = 2048, 0.3


@dataclass(frozen=True, kw_only=True)
class Aggregation(Operator):
    supports_continuous = True
    whole_key_passes = math.inf
    mode: str
    merge: Statement
    """Merges state rows into one for each key."""
    folds: tuple[np.ufunc, ...] | None
    """The NumPy function that merges each value, if every value has one."""
    without_input: Statement | None
    """Gives the one row that an aggregate with no keys has, even from no input."""

    def condense(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        """Merges only the groups with several rows. With many keys, most groups have one."""
        if len(rows) > _WORTH_SORTING_ROWS:
            is_alone = has_unique_hash(rows)
            if is_alone.all():
                return rows
            if is_alone.mean() > _WORTH_SPARING:
                merged = self._merged(rows.filter(~is_alone), context)
                return pa.concat_tables([rows.filter(is_alone), merged])
        return self._merged(rows, context)

    def _merged(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        merged = None if self.folds is None else folded(rows, self.folds)
        return context.run(self.merge, rows) if merged is None else merged

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        for [partials] in passes:
            if partials is not None:
                yield from self._update(partials, state, context)
            elif self.without_input and context.executor == 0:
                yield from self._update(context.run(self.without_input, None), state, context)
        if self.mode != "update":
            for rows in state.due() if self.mode == "append" else state.scan():
                yield from_column(rows, len(HEADER))

    def _update(
        self, partials: pa.Table, state: KeyedState, context: TaskContext
    ) -> Iterator[pa.Table]:
        # Stored values go first, since `first` and `last` depend on the order.
        if (stored := state.get(partials)) is not None:
            partials = pa.concat_tables([stored, partials])
        state.put(updated := self.condense(partials, context))
        if self.mode == "update":
            yield from_column(updated, len(HEADER))
