"""A join whose sides change.

A pair's weight changes by the product of its rows' new weights, less that of their old ones. So
every row that is given or taken back is in the new result or the old one, and no expression above
can fail on a row that the batch answer never has.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from tailrace.operators.base import Inputs, Statement, TaskContext, side_by_side
from tailrace.operators.changes import multiset
from tailrace.operators.changes.multiset import Changed, ChangeOperator, prefixes_of, weights_of
from tailrace.operators.pairs import pairs_at_once, pairs_in_parts
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HEADER, distinct, stable_order, with_column

Kind = Literal["inner", "left", "right", "full", "semi", "anti", "mark"]
"""`mark` gives each left row once, with a column that says whether it has a match."""
_TESTS_PRESENCE = ("semi", "anti", "mark")


@dataclass(frozen=True, kw_only=True)
class ChangingJoin(ChangeOperator):
    """Before its weight, a row has the number of the other side's distinct rows that it matches.

    That is kept up to date only on a side whose unmatched rows matter.
    """

    kind: Kind
    only_grows: tuple[bool, bool]
    """Such a side's rows need no lookup, so they are numbered instead of keyed by content."""
    test: Statement
    """Takes candidate pairs, with their numbers last, and gives the numbers of those that match."""
    tested: tuple[list[int], list[int]]
    empty: tuple[Statement, Statement]

    def condense(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        return rows if any(self.only_grows) else multiset.consolidated(rows)

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        return super().run(self._numbered(passes, context), states, context)

    def _numbered(self, passes: Iterable[Inputs], context: TaskContext) -> Iterator[Inputs]:
        count = 0
        for inputs in map(list, passes):
            for side, rows in enumerate(inputs):
                if rows is not None and self.only_grows[side]:
                    inputs[side] = multiset.numbered(rows, count, context)
                    count += len(rows)
            yield inputs

    def changes(
        self, inputs: Inputs, states: Sequence[ErasableState], context: TaskContext
    ) -> Iterator[pa.Table]:
        sides = []
        for side, given in enumerate(inputs):
            rows = context.run(self.empty[side], None) if given is None else multiset.placed(given)
            sides.append(rows if self.only_grows[side] else multiset.consolidated(rows))
        prefixes = list(map(prefixes_of, sides))
        reads = [(states[side], distinct(prefixes[1 - side])) for side in (0, 1)]
        for hashes in multiset.in_ranges(reads, context.pass_bytes):
            inside = (multiset.within(own, hashes) for own in prefixes)
            parts = [
                r if is_in.all() else r.filter(is_in)
                for r, is_in in zip(sides, inside, strict=True)
            ]
            yield from self._joined(parts, states, context)

    def _joined(
        self, changes: Sequence[pa.Table], states: Sequence[ErasableState], context: TaskContext
    ) -> Iterator[pa.Table]:
        changed = [
            Changed(rows, np.zeros(len(rows), np.int64), weights_of(rows))
            if grows
            else Changed.of(rows, state)
            for rows, state, grows in zip(changes, states, self.only_grows, strict=True)
        ]
        acting = [np.arange(len(rows)) for rows in changes]
        if self.kind in _TESTS_PRESENCE:  # Another copy of a right row changes nothing.
            acting[1] = np.flatnonzero((changed[1].before > 0) != (changed[1].after > 0))
        left, right = (
            _Side(changed[n], acting[n], states[n], prefixes_of(changes[1 - n])[acting[1 - n]])
            for n in (0, 1)
        )
        most = pairs_at_once(left.rows, right.rows)
        for lefts, rights in ((left.acting, np.arange(len(right.rows))), (left.idle, right.acting)):
            rights = rights[stable_order(right.prefixes[rights])]
            starts, ends = (
                np.searchsorted(right.prefixes[rights], left.prefixes[lefts], side=end)
                for end in _ENDS
            )
            for at_left, at_right in pairs_in_parts(lefts, rights, starts, ends - starts, most):
                yield from self._matches(left, at_left, right, at_right, context)
        for n, (own, other) in enumerate(((left, right), (right, left))):
            counts_matches = self.kind in (("right", "full") if n else _LEFT_ALONE)
            if counts_matches:
                yield from self._alone(n, own, other)
            own.save(counts_matches=counts_matches)

    def _matches(
        self,
        left: "_Side",
        at_left: np.ndarray,
        right: "_Side",
        at_right: np.ndarray,
        context: TaskContext,
    ) -> Iterator[pa.Table]:
        weights = left.after[at_left] * right.after[at_right]
        old_weights = left.before[at_left] * right.before[at_right]
        real = np.flatnonzero(weights | old_weights)
        tested = left.values.select(self.tested[0]), right.values.select(self.tested[1])
        columns = (*tested[0].take(at_left[real]).columns, *tested[1].take(at_right[real]).columns)
        found = context.run(self.test, side_by_side(*columns, real))[0].to_numpy()
        at_left, at_right, weights = at_left[found], at_right[found], (weights - old_weights)[found]
        if self.kind != "inner":
            left.count(at_left, right, at_right)
            right.count(at_right, left, at_left)
        if self.kind not in _TESTS_PRESENCE:
            at_left, at_right = at_left[weights != 0], at_right[weights != 0]
            columns = (*left.values.take(at_left).columns, *right.values.take(at_right).columns)
            yield side_by_side(*columns, weights[weights != 0])

    def _alone(self, side: int, own: "_Side", other: "_Side") -> Iterator[pa.Table]:
        """The changes to the rows that are given without a partner."""
        for is_matched in {"semi": [True], "mark": [True, False]}.get(self.kind, [False]):
            weights = own.after * ((own.matches > 0) == is_matched)
            weights -= own.before * ((own.old_matches > 0) == is_matched)
            rows, weights = own.values.take(np.flatnonzero(weights)), weights[weights != 0]
            added = [pa.repeat(is_matched, len(weights))] if self.kind == "mark" else []
            if self.kind not in _TESTS_PRESENCE:
                added = [pa.nulls(len(weights), field.type) for field in other.values.schema]
            yield side_by_side(*(added + rows.columns if side else rows.columns + added), weights)


_LEFT_ALONE = ("left", "full", *_TESTS_PRESENCE)
_ENDS: tuple[Literal["left", "right"], ...] = ("left", "right")


class _Side:
    """A side's changed rows, and after them its other rows that the other side's may match."""

    def __init__(
        self, changed: Changed, acting: np.ndarray, state: ErasableState, wanted: np.ndarray
    ) -> None:
        count, others = len(changed.rows), state.under(distinct(wanted))
        if others is not None and changed.before.any():
            others = multiset.without(others, changed.rows.filter(changed.before > 0))
        self.rows = multiset.joined(changed.rows, others).combine_chunks()
        self.values = self.rows.select(range(len(HEADER), self.rows.num_columns - 2))
        self.prefixes = prefixes_of(self.rows)
        held = weights_of(self.rows)[count:]
        self.before, self.after = np.append(changed.before, held), np.append(changed.after, held)
        self.old_matches = self.rows.columns[-2].to_numpy().copy()
        if changed.stored is not None:
            self.old_matches[:count] = changed.stored.columns[-2].fill_null(0).to_numpy()
        self._is_acting = np.zeros(len(self.rows), bool)
        self._is_acting[acting] = True
        self.acting, self.idle = acting, np.flatnonzero(~self._is_acting)
        self.matches = np.where(self._is_acting, 0, self.old_matches)
        self._state, self._count = state, count

    def count(self, places: np.ndarray, other: "_Side", at_other: np.ndarray) -> None:
        """An acting row meets all its matches. An idle one meets only those that changed."""
        is_there, was_there = other.after[at_other] > 0, other.before[at_other] > 0
        steps = is_there.astype(np.int64) - (was_there & ~self._is_acting[places])
        np.add.at(self.matches, places, steps)

    def save(self, *, counts_matches: bool) -> None:
        rows = multiset.with_weights(self.rows, self.after)
        if counts_matches:
            differs = self.matches != self.old_matches
            differs[: self._count] = True
            self._state.put(with_column(rows, rows.column_names[-2], self.matches).filter(differs))
        else:
            self._state.put(rows.slice(0, self._count))
