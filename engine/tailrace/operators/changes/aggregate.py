"""Aggregates that take a group's old row back when they give its new one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.operators.aggregate import Aggregation
from tailrace.operators.base import Inputs, Statement, TaskContext, side_by_side
from tailrace.operators.changes import multiset
from tailrace.operators.changes.multiset import (
    Changed,
    aligned,
    are_among,
    joined,
    prefixes_of,
    values_of,
    weights_of,
)
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, TIME, distinct


def _weighted(groups: pa.Table, weight: int) -> pa.Table:
    return side_by_side(*values_of(groups).columns, np.full(len(groups), weight))


@dataclass(frozen=True, kw_only=True)
class GrowingGroups(Aggregation):
    """Over rows that are only added, so that any values can be merged."""

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        for partials, *others in passes:
            if partials is None and self.without_input and context.executor == 0:
                partials = context.run(self.without_input, None)
            if partials is not None:
                if (old := states[0].get(partials)) is not None:
                    yield _weighted(old, -1)
                new = self._updated(old, partials, others, states, context)
                yield from filter(len, [_weighted(new, 1)])

    def _updated(
        self,
        old: pa.Table | None,
        partials: pa.Table,
        others: Inputs,
        states: Sequence[KeyedState],
        context: TaskContext,
    ) -> pa.Table:
        """Stores the groups' new rows, and returns those that have not vanished."""
        states[0].put(new := self.condense(joined(old, partials), context))
        return new


@dataclass(frozen=True, kw_only=True)
class Recomputed:
    """The values from which a row cannot be subtracted, such as a maximum.

    Their arguments are kept in a multiset, after the group's keys. A group that loses some is
    computed again from the rest.
    """

    key_count: int
    partial: Statement
    """From arguments to a row of values for each group."""
    merge: Statement
    empty: Statement
    """From a header and keys to arguments that are all null."""
    extremes: tuple[str, ...]
    """For each value: `min`, `max` or nothing."""
    counted: tuple[int, ...]
    """The columns of arguments for which the number of copies matters."""

    def values(
        self,
        groups: pa.Table,
        old: pa.Table | None,
        given: pa.Table | None,
        state: ErasableState,
        context: TaskContext,
    ) -> list[pa.ChunkedArray]:
        """For each of the groups. `old` has their stored values."""
        first = len(HEADER) + self.key_count
        added, stale, parts = context.run(self.empty, groups.select(range(first))), _NONE, []
        if given is not None:
            changes = multiset.consolidated(multiset.placed(given))
            Changed.of(changes, state).save(state)
            is_added = weights_of(changes) > 0
            if old is not None and not is_added.all():
                stale = self._stale(changes.filter(~is_added), old, context)
                old = old.filter(~are_among(prefixes_of(old), stale))
            is_added &= ~are_among(prefixes_of(changes), stale)
            added = joined(added, self._copies(changes.filter(is_added)))
        for hashes in multiset.in_ranges([(state, stale)], context.pass_bytes):
            if (rows := state.under(stale[multiset.within(stale, hashes)])) is not None:
                parts.append(context.run(self.partial, self._copies(rows)))
        values = context.run(self.partial, added)
        if parts or old is not None:
            values = context.run(self.merge, joined(old, *parts, values))
        return list(aligned(values, groups).columns[first:])

    def _stale(self, removed: pa.Table, old: pa.Table, context: TaskContext) -> np.ndarray:
        """An extreme stands if all the removed values fall short of it."""
        lost = context.run(self.partial, removed)
        held, first = aligned(old, lost), len(HEADER) + self.key_count
        is_stale = np.zeros(len(lost), bool)
        for n, extreme in enumerate(self.extremes, first):
            if extreme:
                stands = (pc.less if extreme == "min" else pc.greater)(held[n], lost[n])
                is_stale |= ~pc.or_kleene(lost[n].is_null(), stands).fill_null(False).to_numpy()
        is_counted = self._is_counted(removed)
        return distinct(np.append(prefixes_of(lost)[is_stale], prefixes_of(removed)[is_counted]))

    def _is_counted(self, rows: pa.Table) -> np.ndarray:
        is_counted = np.zeros(len(rows), bool)
        for n in self.counted:
            is_counted |= rows[n].is_valid().to_numpy()
        return is_counted

    def _copies(self, rows: pa.Table) -> pa.Table:
        return multiset.repeated(rows, np.where(self._is_counted(rows), weights_of(rows), 1))


_NONE = np.empty(0, np.int64)


@dataclass(frozen=True, kw_only=True)
class ChangingGroups(GrowingGroups):
    """A group's row has its keys, the recomputed values, the sums, and last its number of rows.

    The first input has partial sums, and a second has the arguments of the recomputed values.
    """

    recomputed: Recomputed | None

    def condense(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        is_multiset = rows[TIME].null_count < len(rows)
        return multiset.consolidated(rows) if is_multiset else super().condense(rows, context)

    def stored(self, rows: pa.Table) -> pa.Table:
        return multiset.placed(rows)

    def _updated(
        self,
        old: pa.Table | None,
        partials: pa.Table,
        others: Inputs,
        states: Sequence[KeyedState],
        context: TaskContext,
    ) -> pa.Table:
        if not self.recomputed:
            new = self.condense(joined(old, partials), context)
        else:
            first = len(HEADER) + self.recomputed.key_count
            end, sums, values = first + len(self.recomputed.extremes), None, None
            if old is not None:
                sums = side_by_side(*old.columns[:first], *old.columns[end:])
                values = old.select(range(end))
            new = self.condense(joined(sums, partials), context)
            assert isinstance(states[1], ErasableState)
            made = self.recomputed.values(new, values, others[0], states[1], context)
            new = side_by_side(*new.columns[:first], *made, *new.columns[first:])
        if not self.without_input:  # An aggregate with no keys keeps its one row.
            new = multiset.with_weights(new, weights_of(new))
        states[0].put(new)
        return new.filter(new.columns[-1].is_valid())
