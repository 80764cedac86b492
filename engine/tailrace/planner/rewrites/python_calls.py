"""Taking calls of Python out of expressions, into nodes of their own.

As in Spark, a call is then made for every row, even where a condition around it is false.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, Expr, Lambda, Variable
from tailrace.operators.base import side_by_side
from tailrace.operators.python.base import CallContext
from tailrace.operators.python.groups import GroupFunction, Groups
from tailrace.planner.logical.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    NamedExpr,
    Node,
    Project,
    kept,
    project,
    where,
)
from tailrace.planner.logical.python import (
    EvalPython,
    MapGroups,
    PythonAggregate,
    PythonCall,
    PythonOperator,
    calls_in,
)

_CORRELATED = "a subquery cannot call Python on rows that depend on the outer query. Use a join."


def has_python(plan: Node) -> bool:
    return any(
        isinstance(node, EvalPython | PythonOperator)
        or any(
            isinstance(part, PythonCall | PythonAggregate)
            for value in node.expressions()
            for part in value.walk()
        )
        for node in plan.walk()
    )


def extract_python_calls(plan: Node) -> Node:
    return _apart(plan) if has_python(plan) else plan


def _apart(node: Node) -> Node:
    if isinstance(node, Limit) and isinstance(node.child, Project) and not node.streaming:
        # Limit first, so that `show` calls the function less often.
        return _apart(node.child.over(node.over(node.child.child)))
    node, columns = node.mapped(_apart), node.columns
    _require_supported(node)
    node = _without_calls(node)
    if isinstance(node, Aggregate) and any(isinstance(c, PythonAggregate) for c in node.calls):
        node = _by_groups(node)
    return node if node.columns == columns else project(node, kept(columns))


def _without_calls(node: Node) -> Node:
    if not calls_in(node.expressions()):
        return node
    if isinstance(node, Filter):
        plain = [each for each in node.conditions if not calls_in([each])]
        others = tuple(each for each in node.conditions if each not in plain)
        node = replace(node, children=(where(node.child, plain),), conditions=others)
    if isinstance(node, Join) and (across := _across(node)):
        others = tuple(each for each in node.conditions if each not in across)
        return _without_calls(where(_without_calls(replace(node, conditions=others)), across))
    made: dict[Expr, Expr] = {}
    for each in calls_in(node.expressions()) if len(node.children) == 1 else ():
        if each.seed is not None and (found := _already_made(each, node.child)):
            node, made[each] = node.over(found[0]), found[1].spelled(each.spelling)
    node = node.rewritten(made.get)
    while calls := [c for c in calls_in(node.expressions()) if not calls_in(c.args)]:
        made, children = {}, []
        for child in node.children:
            own = dict.fromkeys(c for c in calls if c not in made and _is_from(c, child))
            items = tuple(NamedExpr.named(call, "") for call in own)
            made |= {value: column.spelled(value.spelling) for column, value in items}
            evaluating = EvalPython(children=(child,), carried=child.columns, calls=items)
            children.append(evaluating if items else child)
        if not made:
            raise QueryError(_CORRELATED)
        node = node.over(*children).rewritten(made.get)
    return node


def _already_made(call: PythonCall, node: Node) -> tuple[Node, Column] | None:
    """If the same call was made below: the node, passing its result on, and the result's column.
    A sort by an alias needs this."""
    for column, value in node.calls if isinstance(node, EvalPython) else ():
        if isinstance(value, PythonCall) and value.seed == call.seed:
            return node, column
    if len(node.children) != 1 or isinstance(node, Aggregate | PythonOperator):
        return None
    if not (found := _already_made(call, node.child)):
        return None
    node, column = node.over(found[0]), found[1]
    if isinstance(node, Project) and column not in node.columns:
        node = replace(node, items=node.items + kept([column]))
    if isinstance(node, EvalPython) and column not in node.columns:
        node = replace(node, carried=(*node.carried, column))
    return node, column


def _is_from(call: Expr, node: Node) -> bool:
    return call.columns() <= {column.id for column in node.columns}


def _across(node: Join) -> list[Expr]:
    """The join conditions with a Python call that reads both sides."""
    found = [
        condition
        for condition in node.conditions
        if any(not any(_is_from(c, side) for side in node.children) for c in calls_in([condition]))
    ]
    if found and node.kind != "inner":
        raise QueryError(
            f"a Python function in the condition of a {node.kind.upper()} join may take columns "
            "of only one side. Use an inner join, or call it afterwards."
        )
    return found


def _require_supported(node: Node) -> None:
    below = (each for subquery in node.subqueries() for each in subquery.plan.walk())
    if any(
        isinstance(each, EvalPython | PythonOperator) and each.outer_columns() for each in below
    ):
        raise QueryError(_CORRELATED)
    for part in (part for value in node.expressions() for part in value.walk()):
        for call in calls_in(part.args) if isinstance(part, Lambda) else ():
            used = {each.name for each in call.walk() if isinstance(each, Variable)}
            if isinstance(part, Lambda) and used.intersection(part.parameters):
                raise QueryError(
                    f"the Python function {call.function.name} cannot take a lambda's parameter. "
                    "Give it the whole array."
                )


def _by_groups(node: Aggregate) -> Node:
    calls = [call for call in node.calls if isinstance(call, PythonAggregate)]
    if node.streaming or len(calls) < len(node.calls):
        raise QueryError(
            f"the Python aggregate {calls[0].name} cannot run on a stream, or beside built-in "
            "aggregates. Use it by itself, on a static frame or in foreachBatch."
        )
    given = tuple(dict.fromkeys(arg for call in calls for arg in call.args))
    output: tuple[Column, ...] = node.columns
    return MapGroups(
        children=node.children,
        name=", ".join(call.name for call in calls),
        keys=tuple(key.value for key in node.keys),
        given=given,
        output=output,
        function=_Aggregates([(c.function, list(map(given.index, c.args))) for c in calls]),
    )


@dataclass(frozen=True)
class _Aggregates:
    calls: Sequence[tuple[GroupFunction, Sequence[int]]]

    def __call__(self, groups: Groups, place: CallContext) -> Iterator[pa.Table]:
        values = [
            pa.concat_tables(function(replace(groups, rows=groups.rows.select(args)), place))[0]
            for function, args in self.calls
        ]
        yield side_by_side(*groups.keys.columns, *values)
