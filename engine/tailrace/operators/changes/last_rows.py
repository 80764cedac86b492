"""A stream with a primary key: each key's last row replaces the one before it.

Sources are split in their own order, and executors' rows are received in that order too. So the
last row is the one with the highest offset, however the work was divided.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.errors import QueryError
from tailrace.operators.base import Inputs, Operator, TaskContext
from tailrace.operators.changes.multiset import (
    joined,
    negated,
    repeated,
    values_of,
    weights_of,
    with_weights,
)
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import (
    HASH,
    KEY,
    HashRange,
    has_unique_hash,
    last_rivals,
    latest_given,
    with_column,
)


@dataclass(frozen=True, kw_only=True)
class LastRows(Operator):
    """A delete has no weight. A row with no key removes every row."""

    takes_rows_in_order = True
    may_be_unchanged: Mapping[int, str]
    """The names of the columns that an update may leave out, by position. After its weight, a row
    has a column for each, which is true if it does."""

    def prepare(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        if not rows[KEY].null_count:
            return rows
        is_truncate = rows[KEY].is_null().to_numpy()
        rows = repeated(rows, np.where(is_truncate, context.executors, 1))
        lows = [HashRange.share(n, context.executors).low for n in range(context.executors)]
        hashes = rows[HASH].to_numpy().copy()
        hashes[rows[KEY].is_null().to_numpy()] = np.tile(lows, is_truncate.sum())
        return with_column(rows, HASH, hashes)

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        for [rows] in passes:
            if rows is not None and rows[KEY].null_count:
                rows = rows.slice(np.flatnonzero(rows[KEY].is_null().to_numpy())[-1] + 1)
                for old in state.scan():
                    yield values_of(negated(old))
                    state.put(with_weights(old, np.zeros(len(old), np.int64)))
            if rows is not None and len(rows):
                if (old := state.get(rows)) is not None:
                    yield values_of(negated(old))
                state.put(rows := _last_of_each(self._completed(rows, old)))
                yield values_of(rows.filter(weights_of(rows) > 0))

    def _completed(self, rows: pa.Table, old: pa.Table | None) -> pa.Table:
        """Fills in each value that was left out, from the key's latest row that has it."""
        width = rows.num_columns - len(self.may_be_unchanged)
        flags, rows = rows.columns[width:], rows.select(range(width))
        if not any(pc.any(each).as_py() for each in flags):
            return rows
        every = joined(old, rows)
        first = len(every) - len(rows)
        for (place, name), flag in zip(self.may_be_unchanged.items(), flags, strict=True):
            lacks = np.append(np.zeros(first, bool), flag.to_numpy())
            sources = latest_given(every[KEY], ~lacks)
            if (lacks & ((sources < 0) | (weights_of(every)[sources] == 0))).any():
                raise QueryError(
                    f"An update leaves out the unchanged value of {name}, and no earlier event "
                    "gave the row. Start from a new checkpoint with a snapshot of the table, or "
                    "give the table REPLICA IDENTITY FULL first."
                )
            rows = with_column(rows, rows.column_names[place], every[place].take(sources[first:]))
        return rows


def _last_of_each(rows: pa.Table) -> pa.Table:
    is_last = has_unique_hash(rows)
    if not len(rivals := np.flatnonzero(~is_last)):
        return rows
    is_last[last_rivals(rows[KEY].take(rivals), rivals)] = True
    return rows.filter(is_last)
