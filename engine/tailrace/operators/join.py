"""A join of two streams. Each side's new rows are matched with the other's new and stored rows."""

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
    from_column,
    side_by_side,
)
from tailrace.operators.pairs import pairs_at_once, pairs_in_parts
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HASH, with_column

CLOCK, MATCHED = "f3", "f4"
OWN_COLUMNS = 5
FAR_US = 1 << 61
_CLOCK_BITS = 32


@dataclass(frozen=True, kw_only=True)
class StreamJoin(Operator):
    """A row has two columns after the header. The first is the time that the join's bounds compare,
    or null if the row cannot match. The second says whether it has matched, or is null if it fails
    a condition on its own side."""

    keeps_unmatched: tuple[bool, bool]
    is_semi: bool
    band_us: tuple[int, int]
    """The minimum and maximum of a right row's time minus its left row's."""
    test: Statement
    """Takes candidate pairs, with their numbers last, and gives the numbers of those that match."""
    tested: tuple[list[int], list[int]]
    """The columns of each side that `test` reads."""
    empty: tuple[Statement, Statement]
    """An empty table for each side, which gives its types."""

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        counts = [0, 0]
        for inputs in passes:
            new = []
            for side, given in enumerate(inputs):
                rows = context.run(self.empty[side], None) if given is None else given
                if rows[MATCHED].null_count:
                    yield from self._unmatched(side, rows.filter(rows[MATCHED].is_null()), context)
                    rows = rows.filter(rows[MATCHED].is_valid())
                new.append(context.with_row_keys(rows, counts[side]))
                counts[side] += len(rows)
            yield from self._join(new, states, context)
        for side, state in enumerate(states):
            for rows in state.due() if self.keeps_unmatched[side] else ():
                yield from self._unmatched(side, rows.filter(pc.invert(rows[MATCHED])), context)

    def _join(
        self, new: Sequence[pa.Table], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        left, right = (_Side(new[n], states[n], wanted=new[1 - n]) for n in (0, 1))
        most = pairs_at_once(left.values, right.values)
        for lefts, rights in ((left.new, right.all), (left.old, right.new)):
            for at_left, at_right in _candidates(left, lefts, right, rights, self.band_us, most):
                yield from self._matches(left, at_left, right, at_right, context)
        if self.is_semi:
            yield from_column(left.rows.filter(left.newly_matched), OWN_COLUMNS)
        for side, each in enumerate((left, right)):
            each.save(notes_matches=self.keeps_unmatched[side] or (self.is_semi and not side))

    def _matches(
        self,
        left: "_Side",
        at_left: np.ndarray,
        right: "_Side",
        at_right: np.ndarray,
        context: TaskContext,
    ) -> Iterator[pa.Table]:
        tested = left.values.select(self.tested[0]), right.values.select(self.tested[1])
        columns = (*tested[0].take(at_left).columns, *tested[1].take(at_right).columns)
        found = context.run(self.test, side_by_side(*columns, np.arange(len(at_left))))[
            0
        ].to_numpy()
        at_left, at_right = at_left[found], at_right[found]
        left.matched[at_left] = right.matched[at_right] = True
        if not self.is_semi:
            yield side_by_side(
                *left.values.take(at_left).columns, *right.values.take(at_right).columns
            )

    def _unmatched(self, side: int, rows: pa.Table, context: TaskContext) -> Iterator[pa.Table]:
        if self.keeps_unmatched[side] and rows.num_rows:
            other = from_column(context.run(self.empty[1 - side], None), OWN_COLUMNS)
            nulls = [pa.nulls(len(rows), field.type) for field in other.schema]
            own = rows.columns[OWN_COLUMNS:]
            yield side_by_side(*(nulls + own if side else own + nulls))


class _Side:
    """A side's new rows, and before them those of its stored rows that may match."""

    def __init__(self, new: pa.Table, state: KeyedState, wanted: pa.Table) -> None:
        wanted = wanted.select([HASH]).filter(wanted[CLOCK].is_valid())
        old = state.matching(wanted) if len(wanted) else None
        self.rows = (new if old is None else pa.concat_tables([old, new])).combine_chunks()
        self._state, self._old_count = state, len(self.rows) - len(new)
        self.values = from_column(self.rows, OWN_COLUMNS)
        self._matched_before = self.rows[MATCHED].to_numpy()
        self.matched = self._matched_before.copy()
        self.clocks = self.rows[CLOCK].fill_null(0).to_numpy()
        self.bases = (self.rows[HASH].to_numpy() & 2 ** (63 - _CLOCK_BITS) - 1) << _CLOCK_BITS
        self.all = np.flatnonzero(self.rows[CLOCK].is_valid().to_numpy())
        self.old, self.new = np.split(self.all, [np.searchsorted(self.all, self._old_count)])

    @property
    def newly_matched(self) -> np.ndarray:
        newly: np.ndarray = self.matched & ~self._matched_before
        return newly

    def save(self, *, notes_matches: bool) -> None:
        if notes_matches:
            changed = self.newly_matched
            changed[self._old_count :] = True
            self._state.put(with_column(self.rows, MATCHED, self.matched).filter(changed))
        else:
            self._state.put(self.rows.slice(self._old_count))


def _candidates(
    left: _Side,
    lefts: np.ndarray,
    right: _Side,
    rights: np.ndarray,
    band_us: tuple[int, int],
    most: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs whose hashes agree and whose times are near enough, and a few others, `most` at a time.

    Part of the hash and a coarse time make one number, by which the right rows are sorted. So a
    key with many rows costs what its matches do, and not the square of its rows.
    """
    if not (len(lefts) and len(rights)):
        return
    origin, last_tick = right.clocks[rights].min(), 2**_CLOCK_BITS - 1
    shift = max(0, int(right.clocks[rights].max() - origin).bit_length() - _CLOCK_BITS)

    def places(side: _Side, rows: np.ndarray, later_us: int, least: int = 0) -> np.ndarray:
        ticks = np.clip((side.clocks[rows] + later_us - origin) >> shift, least, last_tick)
        result: np.ndarray = side.bases[rows] + ticks
        return result

    rights = rights[np.argsort(places(right, rights, 0))]
    lefts = lefts[np.argsort(places(left, lefts, band_us[0]))]
    sorted_places = places(right, rights, 0)
    starts = np.searchsorted(sorted_places, places(left, lefts, band_us[0]), side="left")
    ends = np.searchsorted(sorted_places, places(left, lefts, band_us[1], -1), side="right")
    yield from pairs_in_parts(lefts, rights, starts, np.maximum(ends - starts, 0), most)
