"""Operators that remember rows, so that they can be taken back as they were given."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.operators.base import Inputs, Statement, TaskContext
from tailrace.operators.changes import multiset
from tailrace.operators.changes.multiset import Changed, ChangeOperator, joined, negated, values_of
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import by_hash


@dataclass(frozen=True, kw_only=True)
class TableChanges(ChangeOperator):
    """How a static table differs from the version that the query last used."""

    table: Statement

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        if context.has_new_tables:
            rows = state.hashes.slice(by_hash(multiset.placed(context.run(self.table, None))))
            changes = multiset.consolidated(joined(rows, *map(negated, state.scan())))
            Changed.of(changes, state).save(state)
            yield from filter(len, [values_of(changes)])


@dataclass(frozen=True, kw_only=True)
class StoredResults(ChangeOperator):
    """Gives a row the results that it got the first time, since a function may not repeat them.

    A row's key leaves the results out.
    """

    def changes(
        self, inputs: Inputs, states: Sequence[ErasableState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [rows], [state] = inputs, states
        changed = Changed.of(multiset.consolidated(multiset.placed(rows)), state)
        rows, count = changed.rows, len(changed.rows)
        if changed.stored is not None:
            rows = joined(rows, changed.stored).take(
                np.arange(count) + count * (changed.before > 0)
            )
        state.put(multiset.with_weights(rows, changed.after))
        yield values_of(multiset.with_weights(rows, changed.after - changed.before))
