"""A query's state schema: each operator's state, with what only the whole plan can tell."""

import re
from collections.abc import Iterator, Sequence

from tailrace.dataflow.state_schema import OperatorState, StateColumn, StateSchema
from tailrace.dataflow.steps import Stage
from tailrace.datatypes import Type
from tailrace.datatypes.terms import COLUMN
from tailrace.expressions.functions import FUNCTIONS
from tailrace.expressions.tree import Column
from tailrace.planner.logical.nodes import Aggregate, Node
from tailrace.planner.physical.stateful.builder import aggregate_column

_DECIMAL = re.compile(r"'[0-9]+\.[0-9]+'")


def state_schema(plan: Node, stages: Sequence[Stage]) -> StateSchema:
    if not stages:
        return StateSchema()
    nodes = list(plan.walk())[::-1]
    columns = [column for node in nodes for column in node.columns]
    aliases, calls = _aliases(columns), list(_aggregate_calls(nodes))

    def named(stored: Sequence[StateColumn]) -> tuple[StateColumn, ...]:
        return tuple(
            each.model_copy(update={"name": aliases.get((each.term.text, each.type), "")})
            for each in stored
        )

    operators = [
        inlet.state.model_copy(
            update={
                "keys": named(inlet.state.keys),
                "values": named(inlet.state.values),
                "results": named(_results(inlet.state, calls)),
                "lag_ms": stage.lag_ms,
            }
        )
        for stage in stages
        for inlet in stage.inlets
    ]
    read = {
        name for each in operators for c in each.keys + each.values for name in c.term.columns()
    }
    types: dict[str, str] = {}
    for column in columns:
        if (term := column.spelling.term).op == COLUMN and term.value in read:
            types.setdefault(term.value, str(column.type))
    return StateSchema.of(operators, types)


def _aliases(columns: Sequence[Column]) -> dict[tuple[str, Type | None], str]:
    """The first name that the query gave each expression."""
    aliases: dict[tuple[str, Type | None], str] = {}
    for column in columns:
        if column.name and "(" not in column.name:
            aliases.setdefault((column.spelling.origin, column.type), column.name)
    return aliases


def _aggregate_calls(nodes: Sequence[Node]) -> Iterator[StateColumn]:
    """The function calls that read an aggregate's values."""
    values = {v.column.id for node in nodes if isinstance(node, Aggregate) for v in node.values}
    parts = (part for node in nodes for each in node.expressions() for part in each.walk())
    for part in parts if values else ():
        term, args = part.spelling.term, part.spelling.args
        is_call = term.op in FUNCTIONS and 0 < len(args) == len(term.args)
        if is_call and not values.isdisjoint(part.columns()):
            yield aggregate_column(part)


def _results(state: OperatorState, calls: Sequence[StateColumn]) -> list[StateColumn]:
    """A string in SQL may be a secret, so a call is left out if it would add one."""
    stored = {value.term.text for value in state.values}
    inputs = {each.term.text for value in state.values for each in value.arguments}
    results = {}
    for call in calls:
        texts = [each.term.text for each in call.arguments]
        has_string = any("'" in _DECIMAL.sub("", text) for text in texts if text not in inputs)
        is_derived = call.term.text not in stored or all(v.type != call.type for v in state.values)
        if texts[0] in inputs and is_derived and not has_string:
            results[call.term.text] = call
    return list(results.values())
