"""State that holds each distinct row with its number of copies.

A row's key is its whole content. The high bits of its hash, the prefix, come from its group, and
the low bits from its content. So one search finds a row, and another finds all of a group's rows.
Groups may share a prefix. On their way to an operator, rows have the low bits in place of a time.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.errors import QueryError
from tailrace.operators.base import Inputs, Operator, TaskContext, from_column
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import (
    HASH,
    HEADER,
    KEY,
    LOW_BITS,
    TIME,
    HashRange,
    distinct,
    has_unique_hash,
    key_numbers,
    with_column,
)

_SPREAD = 10_368_889
"""Keeps the low bits of different batches apart, since equal hashes are slower to merge."""


class ChangeOperator(Operator):
    """Gives the changes that each pass makes to its result."""

    whole_key_passes = math.inf  # Otherwise a row might be taken back before it was given.

    def condense(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        return consolidated(rows)

    def stored(self, rows: pa.Table) -> pa.Table:
        return placed(rows)

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        for inputs in passes:
            if any(rows is not None for rows in inputs):
                made = self.changes(inputs, cast(Sequence[ErasableState], states), context)
                yield from filter(len, made)

    def changes(
        self, inputs: Inputs, states: Sequence[ErasableState], context: TaskContext
    ) -> Iterator[pa.Table]:
        raise NotImplementedError


@dataclass(frozen=True)
class Changed:
    """Distinct rows, with how many copies each had and has."""

    rows: pa.Table
    before: np.ndarray
    after: np.ndarray
    stored: pa.Table | None = None
    """What the state held for each row, or nulls."""

    @classmethod
    def of(cls, changes: pa.Table, state: KeyedState) -> "Changed":
        found = state.get(changes) if len(changes) else None
        stored = None if found is None else aligned(found, changes)
        before = np.zeros(len(changes), np.int64) if stored is None else weights_of(stored)
        after = before + weights_of(changes)
        if (after < 0).any():
            raise QueryError(
                "a row was taken back that had not been given, so a function gave two results "
                "for one row. Start again from a new checkpoint, and report this."
            )
        return cls(changes, before, after, stored)

    @property
    def current(self) -> pa.Table:
        return with_weights(self.rows, self.after).filter(self.after > 0)

    def save(self, state: KeyedState) -> None:
        state.put(with_weights(self.rows, self.after))


def weights_of(rows: pa.Table) -> np.ndarray:
    weights: np.ndarray = rows.columns[-1].fill_null(0).to_numpy()
    return weights


def with_weights(rows: pa.Table, weights: np.ndarray) -> pa.Table:
    """A row with no copies becomes a tombstone."""
    return with_column(rows, rows.column_names[-1], pa.array(weights, mask=weights == 0))


def negated(rows: pa.Table) -> pa.Table:
    return with_weights(rows, -weights_of(rows))


def values_of(rows: pa.Table) -> pa.Table:
    return from_column(rows, len(HEADER))


def placed(rows: pa.Table) -> pa.Table:
    """Rows as the state holds them."""
    hashes = pc.bit_wise_or(rows[HASH], rows[TIME].fill_null(0))
    return with_column(with_column(rows, HASH, hashes), TIME, pa.nulls(len(rows), pa.int64()))


def numbered(rows: pa.Table, first: int, context: TaskContext) -> pa.Table:
    """Gives keys and low bits to rows that are never looked up by their content."""
    low = (np.arange(len(rows)) + first + context.batch * _SPREAD) & LOW_BITS
    return with_column(context.with_row_keys(rows, first), TIME, low)


def consolidated(rows: pa.Table) -> pa.Table:
    """One row for each key, unless its weights add up to nothing."""
    if not len(rivals := np.flatnonzero(~has_unique_hash(rows))):
        return rows
    weights, numbers = weights_of(rows).copy(), key_numbers(rows[KEY].take(rivals))
    sums = np.zeros(numbers.max() + 1, np.int64)
    np.add.at(sums, numbers, weights[rivals])
    weights[rivals] = 0
    weights[rivals[np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0]] = sums
    return with_weights(rows, weights).filter(weights != 0)


def repeated(rows: pa.Table, copies: np.ndarray) -> pa.Table:
    return rows if (copies == 1).all() else rows.take(np.repeat(np.arange(len(rows)), copies))


def aligned(rows: pa.Table, wanted: pa.Table) -> pa.Table:
    """For each wanted row, the row with its key, or nulls."""
    return rows.take(pc.index_in(wanted[KEY], rows[KEY]))


def without(rows: pa.Table, others: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows[KEY], others[KEY]))) if len(others) else rows


def joined(*tables: pa.Table | None) -> pa.Table:
    return pa.concat_tables(rows for rows in tables if rows is not None)


def prefixes_of(rows: pa.Table) -> np.ndarray:
    prefixes: np.ndarray = rows[HASH].to_numpy() & ~LOW_BITS
    return prefixes


def are_among(prefixes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`wanted` is sorted."""
    found: np.ndarray = np.append(wanted, -1)[np.searchsorted(wanted, prefixes)] == prefixes
    return found


def in_ranges(
    reads: Sequence[tuple[ErasableState, np.ndarray]], most_bytes: int
) -> Iterator[HashRange]:
    """Ranges that cover all hashes, so that the groups to read in each fit in memory together."""
    if sum(state.size_bytes for state, _ in reads) <= most_bytes:
        yield HashRange.share(0, 1)
        return
    prefixes = np.concatenate([own for _, own in reads])
    sizes = np.concatenate([state.bytes_under(own) for state, own in reads])
    order = np.argsort(prefixes)
    steps = np.diff(np.cumsum(sizes[order]) // most_bytes, prepend=0)
    lows = distinct(np.append(prefixes[order][steps > 0], 0)).tolist()
    for low, high in zip(lows, [*lows[1:], 1 << 63], strict=True):
        yield (hashes := HashRange(low, high - 1))
        for state, _ in reads if len(lows) > 1 else ():
            state.flush(hashes & state.hashes)


def within(prefixes: np.ndarray, hashes: HashRange) -> np.ndarray:
    inside: np.ndarray = (prefixes >= hashes.low) & (prefixes <= hashes.high)
    return inside
