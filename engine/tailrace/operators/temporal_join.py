"""Joins each event with the version of a row that was current at the event's time.

An event waits until the watermark passes it, since no earlier version can come after that.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.operators.base import (
    Inputs,
    Operator,
    Statement,
    TaskContext,
    from_column,
    side_by_side,
)
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import TIME, last_rivals, latest_given, with_column

JOIN_KEY, AT = "f3", "f4"
OWN_COLUMNS = 5


@dataclass(frozen=True, kw_only=True)
class TemporalJoin(Operator):
    """After the header, a row has the join's key as bytes, and its time. A version's last column
    orders those of one time, and its timer is for erasing the versions before it."""

    no_versions: Statement

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        (events, versions), count = states, 0
        assert isinstance(versions, ErasableState)
        for inputs in passes:
            for rows, state in zip(inputs, states, strict=True):
                if rows is not None:
                    rows = context.with_row_keys(rows, count)
                    state.put(rows if state is events else _dated(rows, count, state, context))
                    count += len(rows)
        for rows in events.due():
            known = versions.matching(rows)
            known = context.run(self.no_versions, None) if known is None else _in_order(known)
            found = from_column(known, OWN_COLUMNS).take(_current(known, rows))
            yield side_by_side(*from_column(rows, OWN_COLUMNS).columns, *found.columns[:-1])
        for due in versions.due_timers(watermark_us := context.watermark_ms * 1000):
            _erase_replaced(due, versions, watermark_us)


def _dated(rows: pa.Table, first: int, state: KeyedState, context: TaskContext) -> pa.Table:
    """A version with no time, such as a tombstone, follows the one before it and the watermark."""
    numbers = (context.sequence << 32) + first + np.arange(len(rows))
    rows = with_column(rows, rows.column_names[-1], numbers)
    if rows[AT].null_count:
        known = state.matching(rows)
        every = rows if known is None else pa.concat_tables([_in_order(known), rows])
        sources = latest_given(every[JOIN_KEY], every[AT].is_valid().to_numpy())[-len(rows) :]
        before = every[AT].take(pa.array(sources, mask=sources < 0)).fill_null(0).to_numpy()
        after = np.maximum(before, context.late_before_ms * 1000) + 1
        rows = with_column(rows, AT, np.where(rows[AT].is_valid().to_numpy(), before, after))
    return with_column(rows, TIME, rows[AT])


def _in_order(versions: pa.Table) -> pa.Table:
    return versions.sort_by([(AT, "ascending"), (versions.column_names[-1], "ascending")])


def _current(versions: pa.Table, events: pa.Table) -> pa.Array:
    """For each event, the place of its key's last version up to its time, or null."""
    both = pa.concat_tables(rows.select([JOIN_KEY, AT]) for rows in (versions, events))
    order = np.argsort(both[AT].to_numpy(), kind="stable")
    sources = latest_given(both[JOIN_KEY].take(order), order < len(versions))
    places = np.empty(len(both), np.int64)
    places[order] = np.where(sources < 0, -1, order[sources])
    return pa.array(places[len(versions) :], mask=places[len(versions) :] < 0)


def _erase_replaced(due: pa.Table, state: ErasableState, watermark_us: int) -> None:
    past = _in_order(state.matching(due))
    past = past.filter(past[AT].to_numpy() <= watermark_us)
    is_replaced = np.ones(len(past), bool)
    is_replaced[last_rivals(past[JOIN_KEY], np.arange(len(past)))] = False
    numbers = pa.array(past.columns[-1].to_numpy(), mask=is_replaced)
    past = with_column(past, TIME, pa.nulls(len(past), pa.int64()))
    state.put(with_column(past, past.column_names[-1], numbers))
