"""A query's state schema: each operator's state, with what only the whole plan can tell."""

import re
from collections.abc import Iterator, Sequence

from tailrace.dataflow.state_schema import OperatorState, StateColumn, StateSchema
from tailrace.dataflow.steps import Stage
from tailrace.datatypes import Type
from tailrace.datatypes.terms import COLUMN
from tailrace.expressions.functions import FUNCTIONS
from tailrace.expressions.tree import Column, has_aggregate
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
        state_input.state.model_copy(
            update={
                "keys": named(state_input.state.keys),
                "values": named(state_input.state.values),
                "results": named(_results(state_input.state, calls)),
                "lag_ms": stage.lag_ms,
            }
        )
        for stage in stages
        for state_input in stage.state_inputs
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
        call = term.args[0] if term.op == "where" else term
        is_call = call.op in FUNCTIONS and call.op == part.spelling.function and args
        if is_call and not any(map(has_aggregate, args)) and values & part.columns():
            yield aggregate_column(part)


def _results(state: OperatorState, calls: Sequence[StateColumn]) -> list[StateColumn]:
    """Leaves out calls that would add a string literal to the checkpoint, since it may be a
    secret."""
    stored = {(value.term.text, value.type) for value in state.values}
    columns = {name for value in state.values for name in value.term.columns()}
    inputs = {text for value in state.values for text in _inputs(value)}
    results = {}
    for call in calls:
        added = (text for text in _inputs(call) if text not in inputs)
        has_string = any("'" in _DECIMAL.sub("", text) for text in added)
        is_derived = (call.term.text, call.type) not in stored
        if is_derived and columns.issuperset(call.term.columns()) and not has_string:
            results[call.term.text] = call  # The innermost comes last, before any implicit cast.
    return list(results.values())


def _inputs(call: StateColumn) -> list[str]:
    return [each.term.text for each in (*call.arguments, call.filter) if each]
