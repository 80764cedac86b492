"""Finds an aggregate's stored values among Spark's buffers.

Spark's state names a buffer only by its function, such as `sum`. Buffers are in the order of the
calls in a select list, but its optimizer may have merged any later list into the aggregate. So each
list's order is tried, and all that fit must agree.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.dataflow.state_schema import OperatorState, StateColumn
from tailrace.datatypes.terms import Term
from tailrace.planner.logical.nodes import Aggregate, Node, Project
from tailrace.spark.migration import buffers
from tailrace.spark.migration.export import SparkField
from tailrace.spark.migration.spark_checkpoint import NotCarried

Reader = Callable[[pa.Table], pa.Array]


class Call(NamedTuple):
    function: str
    args: tuple[Term, ...]
    filter: Term | None

    @classmethod
    def of(cls, term: Term) -> "Call":
        call, test = term.args if term.op == "where" else (term, None)
        return cls(buffers.SYNONYMS.get(call.op, call.op), call.args, test)

    def gives(self, stored: StateColumn) -> list[buffers.Value]:
        if self.function not in buffers.FIELDS:
            return []
        wanted = Call.of(stored.term)
        values = buffers.values_of(self.function, self.args)
        return [each for each in values if (each.function, each.args, self.filter) == wanted]


def value_readers(state: OperatorState, plan: Node, fields: Sequence[SparkField]) -> list[Reader]:
    lists = [
        (node, [c for each in node.expressions() for c in _calls(each.spelling.term, state)])
        for node in reversed(list(plan.tree()))
        if not isinstance(node, Aggregate)
    ]
    every = [call for _, calls in lists for call in calls]
    for stored in state.values:
        if not any(call.gives(stored) for call in every):
            raise NotCarried(f"Spark keeps {stored.term.text} in a form that cannot be converted.")
    selected = [calls for node, calls in lists if isinstance(node, Project) and calls]
    orders = {tuple(dict.fromkeys(calls + rest)) for calls in [*selected] for rest in ([], every)}
    fitting = [
        (layout, readers)
        for order in orders or [tuple(dict.fromkeys(every))]
        if (layout := _layout(order, fields)) is not None
        and (readers := _readers(state, layout, fields)) is not None
    ]
    if not fitting:
        wanted = ", ".join(map(str, state.values)) or "no values"
        raise NotCarried(f"Spark's buffers ({', '.join(map(str, fields))}) do not give {wanted}.")
    if any(layout != fitting[0][0] for layout, _ in fitting):
        raise NotCarried(
            "A later select reorders aggregates whose buffers look alike, so Spark's state does "
            "not show which is which."
        )
    return fitting[0][1]


def _calls(term: Term, state: OperatorState) -> Iterator[Call]:
    call = Call.of(term)
    if any(map(call.gives, state.values)):
        yield call
    else:
        for arg in term.args:
            yield from _calls(arg, state)


def _layout(
    order: Sequence[Call], fields: Sequence[SparkField]
) -> dict[Call, Sequence[SparkField]] | None:
    layout, left = {}, fields
    for call in order:
        names = buffers.FIELDS[call.function]
        if call.function == "sum" and [field.name for field in left[1:2]] == ["isEmpty"]:
            names += ("isEmpty",)
        layout[call], left = left[: len(names)], left[len(names) :]
        if tuple(field.name for field in layout[call]) != names:
            return None
    return None if left else layout


def _readers(
    state: OperatorState, layout: dict[Call, Sequence[SparkField]], fields: Sequence[SparkField]
) -> list[Reader] | None:
    no_rows = pa.schema((field.column, field.type.arrow()) for field in fields).empty_table()
    readers = []
    for stored in state.values:
        assert stored.type
        offered = (
            buffers.reader(value, buffer)
            for call, buffer in layout.items()
            for value in call.gives(stored)
        )
        fits = [read for read in offered if read and read(no_rows).type == stored.type.internal()]
        if not fits:
            return None
        readers.append(fits[0])
    return readers
