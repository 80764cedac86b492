"""Where changes end: each batch's net changes, or the whole result, for a sink."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.errors import QueryError
from tailrace.operators.base import Inputs, TaskContext, side_by_side
from tailrace.operators.changes import multiset
from tailrace.operators.changes.multiset import Changed, ChangeOperator, values_of, weights_of
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import HASH, HEADER, TIME


@dataclass(frozen=True, kw_only=True)
class NetChanges(ChangeOperator):
    """The rows that are taken back come first."""

    def changes(
        self, inputs: Inputs, states: Sequence[ErasableState], context: TaskContext
    ) -> Iterator[pa.Table]:
        rows = multiset.consolidated(inputs[0])
        yield values_of(rows.take(np.argsort(weights_of(rows) > 0, kind="stable")))


@dataclass(frozen=True, kw_only=True)
class Upserts(ChangeOperator):
    """Rows have the sink's key, as bytes, after the header. In the output, the last column says
    whether the key is deleted."""

    key_places: tuple[int, ...]
    repeated_key: str | None
    """The error, if the plan does not show that a key has one row at most. Keys are then kept."""

    def changes(
        self, inputs: Inputs, states: Sequence[ErasableState], context: TaskContext
    ) -> Iterator[pa.Table]:
        rows = multiset.consolidated(inputs[0])
        keys, *columns, _ = values_of(rows).columns
        if self.repeated_key:
            values = (columns[n] for n in self.key_places)
            counts = side_by_side(rows[HASH], keys, rows[TIME], *values, rows.columns[-1])
            changed = Changed.of(multiset.consolidated(counts), states[0])
            if (changed.after > 1).any():
                raise QueryError(self.repeated_key)
            changed.save(states[0])
        is_deleted = weights_of(rows) < 0
        result = side_by_side(*columns, is_deleted)
        if is_deleted.any():
            is_replaced = pc.is_in(keys, keys.filter(~is_deleted)).to_numpy()
            result = result.filter(~(is_deleted & is_replaced))
        yield result


@dataclass(frozen=True, kw_only=True)
class WholeResult(ChangeOperator):
    """Gives every row of the result in each batch, without weights."""

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state] = states
        for [rows] in passes:
            if rows is not None:
                Changed.of(multiset.consolidated(multiset.placed(rows)), state).save(state)
        for rows in state.scan():
            values = rows.select(range(len(HEADER), rows.num_columns - 1))
            yield multiset.repeated(values, weights_of(rows))
