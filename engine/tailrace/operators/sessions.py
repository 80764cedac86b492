"""An aggregate by session window: spans of one key that touch or overlap become one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.operators.base import (
    Inputs,
    Operator,
    Statement,
    TaskContext,
    as_binary,
    from_column,
    side_by_side,
)
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, KEY, TIME, key_numbers, stable_order, with_column

START, END = "f3", "f4"
_START_BYTES = 8


@dataclass(frozen=True, kw_only=True)
class Sessions(Operator):
    """A row is the header, a start, an end, the grouping keys, and then the values.

    In the state, its key also holds its start. One with no end stands in for a session that an
    earlier one has absorbed.
    """

    key_count: int
    is_final: bool
    """Whether sessions come out once, when they end, rather than all in every batch."""
    keeps_order: bool
    """Whether a value depends on the order of rows, so that only their owner may merge them."""
    partial: Statement
    """Aggregates input rows by session number."""
    merge: Statement
    """Merges partial values by session number."""

    def prepare(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        order, numbers = (np.arange(len(rows)),) * 2 if self.keeps_order else _sessions(rows)
        return self._merged(rows.take(order), numbers, self.partial, context)

    def stored(self, rows: pa.Table) -> pa.Table:
        starts = as_binary(np.ascontiguousarray(rows[START].to_numpy(), "<i8"))
        return with_column(rows, KEY, pc.binary_join_element_wise(rows[KEY], starts, b""))

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        for [partials] in passes:
            if partials is not None:
                self._update(partials, state, context)
        for rows in state.due(times_grow=True) if self.is_final else state.scan():
            yield from_column(rows.filter(rows[END].is_valid()), len(HEADER))

    def _update(self, partials: pa.Table, state: KeyedState, context: TaskContext) -> None:
        known = state.matching(partials)
        known = partials.slice(0, 0) if known is None else known.filter(known[END].is_valid())
        group_keys = pc.binary_replace_slice(known[KEY], -_START_BYTES, 2**31, b"")
        rows = pa.concat_tables([with_column(known, KEY, group_keys), partials])
        order, numbers = _sessions(rows)
        is_new = order >= len(known)
        is_touched = np.bincount(numbers, weights=is_new)[numbers] > 0
        is_absorbed = ~is_new & (np.diff(numbers, prepend=-1) == 0)
        absorbed = known.take(order[is_absorbed])
        merged = self._merged(
            rows.take(order[is_touched]), numbers[is_touched], self.merge, context
        )
        if self.is_final:
            merged = with_column(merged, TIME, merged[END])
        state.put(with_column(absorbed, END, pa.nulls(len(absorbed), pa.int64())))
        state.put(self.stored(merged))

    def _merged(
        self, rows: pa.Table, numbers: np.ndarray, statement: Statement, context: TaskContext
    ) -> pa.Table:
        """One row for each number. Rows with the same number are together, earliest first."""
        width = len(HEADER) + 2 + self.key_count
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
        ends = np.maximum.reduceat(rows[END].to_numpy(), firsts)
        heads = with_column(rows.select(range(width)).take(firsts), END, ends)
        values = context.run(statement, side_by_side(numbers, *rows.columns[width:]))
        values = from_column(values, 1).take(np.argsort(values[0].to_numpy(), kind="stable"))
        return side_by_side(*heads.columns, *values.columns)


def _sessions(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The rows' order by key and start, and in that order, the number of each one's session."""
    keys, starts, ends = key_numbers(rows[KEY]), rows[START].to_numpy(), rows[END].to_numpy()
    count = len(keys)
    # Times are replaced by their ranks, so that a key and a time fit in one sortable integer.
    by_time = np.argsort(np.concatenate([starts, ends]), kind="stable")
    ranks = np.empty(2 * count, np.int64)
    ranks[by_time] = np.arange(2 * count)
    bases = keys.astype(np.int64) * (2 * count)
    order = stable_order(bases + ranks[:count])
    begins, reaches = (bases + ranks[:count])[order], (bases + ranks[count:])[order]
    is_apart = begins[1:] > np.maximum.accumulate(reaches)[:-1]
    return order, np.cumsum(np.append(False, is_apart))
