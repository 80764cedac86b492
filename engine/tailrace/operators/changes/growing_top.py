"""Top-N over rows that are only added. A row that leaves the top cannot come back, so it goes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.operators.base import Inputs, Operator, Statement, TaskContext, side_by_side
from tailrace.operators.changes import multiset
from tailrace.operators.changes.multiset import values_of, weights_of, with_weights
from tailrace.state.erasable import ErasableState
from tailrace.state.keyed import KeyedState
from tailrace.state.rows import distinct


@dataclass(frozen=True, kw_only=True)
class GrowingTop(Operator):
    """A row's last column is its rank."""

    ranks: Statement
    """From the `ranked` columns and each row's number, to the top rows' numbers and ranks."""
    ranked: tuple[int, ...]

    def prepare(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        """Worth its while only if the partitions are few."""
        is_few = len(distinct(multiset.prefixes_of(rows))) * 100 < len(rows)
        return rows.filter(self._ranks(rows, context) > 0) if is_few else rows

    def stored(self, rows: pa.Table) -> pa.Table:
        return multiset.placed(rows)

    def run(
        self, passes: Iterable[Inputs], states: Sequence[KeyedState], context: TaskContext
    ) -> Iterator[pa.Table]:
        [state], count = states, 0
        assert isinstance(state, ErasableState)
        for [given] in passes:
            if given is None:
                continue
            new, count = (
                multiset.placed(multiset.numbered(given, count, context)),
                count + len(given),
            )
            rows = multiset.joined(state.under(distinct(multiset.prefixes_of(new))), new)
            before, after = weights_of(rows), self._ranks(rows, context)
            moved = np.flatnonzero(before != after)
            rows, before, after = rows.take(moved), before[moved], after[moved]
            state.put(with_weights(rows, after))
            for ranks, weight in ((before, -1), (after, 1)):
                is_top = ranks > 0
                columns = values_of(rows if is_top.all() else rows.filter(is_top)).columns[:-1]
                if len(ranks := ranks[is_top].astype(np.int32)):
                    yield side_by_side(*columns, ranks, np.full(len(ranks), weight))

    def _ranks(self, rows: pa.Table, context: TaskContext) -> np.ndarray:
        """0 for a row below the top."""
        narrow = side_by_side(*rows.select(self.ranked).columns, np.arange(len(rows)))
        found, ranks = context.run(self.ranks, narrow), np.zeros(len(rows), np.int64)
        ranks[found[0].to_numpy()] = found[1].to_numpy()
        return ranks
