"""Window functions, top-N and deduplication over rows that change.

A partition that changes is evaluated again, and compared with its stored results. Evaluating the
old rows again would not do: ties and rounding may come out another way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.operators.base import Inputs, Statement, TaskContext, side_by_side
from tailrace.operators.changes import multiset
from tailrace.operators.changes.multiset import (
    Changed,
    ChangeOperator,
    are_among,
    joined,
    placed,
    prefixes_of,
    values_of,
    weights_of,
)
from tailrace.state.erasable import ErasableState
from tailrace.state.rows import distinct


@dataclass(frozen=True, kw_only=True)
class Top:
    """Only the highest ranks are wanted, so the stored results can often stand for all rows."""

    most: int
    function: str
    as_input: Statement
    """From results back to the rows that they were computed from."""
    places: Statement
    """Gives each row's prefix, its partition and its place in the order as bytes, and its
    weight."""

    def short_of_rows(self, old: pa.Table, new: pa.Table, context: TaskContext) -> np.ndarray:
        """The partitions in which a row from below the old top may now be in it."""
        old, new = (context.run(self.places, rows) for rows in (old, new))
        count = ("f2", "count_distinct") if self.function == "dense_rank" else ("f3", "sum")
        counted = "_".join(count)
        full = old.group_by("f1").aggregate([("f0", "max"), ("f2", "max"), count])
        full = full.filter(pc.greater_equal(full[counted], self.most))
        lowest = full["f2_max"].take(pc.index_in(new["f1"], full["f1"]))
        left = new.filter(pc.less_equal(new["f2"], lowest)).group_by("f1").aggregate([count])
        enough = left["f1"].filter(pc.greater_equal(left[counted], self.most))
        return distinct(full["f0_max"].filter(pc.invert(pc.is_in(full["f1"], enough))).to_numpy())


@dataclass(frozen=True, kw_only=True)
class ChangingWindow(ChangeOperator):
    """The first state has the rows, and the second has the results."""

    evaluate: Statement
    """From whole partitions, with a row for each copy, to their results."""
    top: Top | None
    only_marks: bool = False
    """Give every row, and add a column that says whether it is among the results."""

    def changes(
        self, inputs: Inputs, states: Sequence[ErasableState], context: TaskContext
    ) -> Iterator[pa.Table]:
        changes, (rows, results) = multiset.consolidated(placed(inputs[0])), states
        if self.only_marks:
            yield _marked(changes, is_marked=False)
        touched = distinct(prefixes := prefixes_of(changes))
        reads = [(results, touched), (rows, touched[: 0 if self.top else None])]
        for hashes in multiset.in_ranges(reads, context.pass_bytes):
            if len(part := changes.filter(multiset.within(prefixes, hashes))):
                old = results.under(wanted := touched[multiset.within(touched, hashes)])
                candidates = self._candidates(part, wanted, old, rows, context)
                new = [self._evaluated(each, context) for each in candidates if len(each)]
                if tables := [*new, *([] if old is None else [multiset.negated(old)])]:
                    yield from self._differences(multiset.consolidated(joined(*tables)), results)

    def _candidates(
        self,
        changes: pa.Table,
        touched: np.ndarray,
        results: pa.Table | None,
        state: ErasableState,
        context: TaskContext,
    ) -> Iterator[pa.Table]:
        """Applies the changes, and gives the rows that decide the partitions' results."""
        (changed := Changed.of(changes, state)).save(state)
        if self.top:
            old = None if results is None else placed(context.run(self.top.as_input, results))
            new = joined(None if old is None else multiset.without(old, changes), changed.current)
            touched = touched[:0]
            if old is not None and (changed.after < changed.before).any():
                touched = self.top.short_of_rows(old, new, context)
            yield new.filter(~are_among(prefixes_of(new), touched))
        for hashes in multiset.in_ranges([(state, touched)], context.pass_bytes):
            if (rows := state.under(touched[multiset.within(touched, hashes)])) is not None:
                yield rows

    def _evaluated(self, rows: pa.Table, context: TaskContext) -> pa.Table:
        copies = weights_of(rows)
        if self.top and self.top.function == "row_number":
            copies = np.minimum(copies, self.top.most)
        return placed(context.run(self.evaluate, multiset.repeated(rows, copies)))

    def _differences(self, changes: pa.Table, results: ErasableState) -> Iterator[pa.Table]:
        Changed.of(changes, results).save(results)
        if self.only_marks:
            yield _marked(multiset.negated(changes), is_marked=False)
            yield _marked(changes, is_marked=True)
        else:
            yield values_of(changes)


def _marked(rows: pa.Table, *, is_marked: bool) -> pa.Table:
    *columns, weights = values_of(rows).columns
    return side_by_side(*columns, pa.repeat(is_marked, len(rows)), weights)
