"""Deduplication: the first row with each key."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.operators.base import Inputs, Operator, TaskContext, from_column, side_by_side
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, KEY, has_unique_hash, key_numbers

_NOT_WORTH_FILTERING = 0.7
"""The share of first rows above which copying them costs more than sending the others."""


@dataclass(frozen=True, kw_only=True)
class Deduplication(Operator):
    """The keys' columns come first after the header, and only they are stored."""

    supports_continuous = True
    key_count: int
    only_marks: bool
    """Keep every row, and add a column that says whether it is its key's first."""

    def prepare(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        if self.only_marks or (is_first := _is_first(rows)).mean() > _NOT_WORTH_FILTERING:
            return rows
        return rows.filter(is_first)

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        return (self._new_rows(rows, state) for [rows] in passes if rows is not None)

    def _new_rows(self, rows: pa.Table, state: KeyedState) -> pa.Table:
        is_new = _is_first(rows)
        if (known := state.matching(rows)) is not None:
            is_new &= ~pc.is_in(rows[KEY], known[KEY]).to_numpy()
        state.put(rows.select(range(len(HEADER) + self.key_count)).filter(is_new))
        rows = from_column(rows, len(HEADER))
        return side_by_side(*rows.columns, is_new) if self.only_marks else rows.filter(is_new)


def _is_first(rows: pa.Table) -> np.ndarray:
    """Keys are compared only where hashes are equal."""
    is_first = has_unique_hash(rows)
    if len(rivals := np.flatnonzero(~is_first)):
        numbers = key_numbers(rows[KEY].take(rivals))
        is_first[rivals] = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    return is_first
