"""Moving filters below costly calls, so that those are made for fewer rows.

DuckDB would do so too, but it cannot move a filter out of its statement, and it would compute twice
what the filter uses. No filter passes a watermark or a stateful operator here, so no answer or
state changes.
"""

from collections.abc import Sequence

from tailrace.expressions.cost import is_costly
from tailrace.expressions.simplify import simplified
from tailrace.expressions.tree import Column, Expr, Subquery, op_of
from tailrace.planner.logical.nodes import (
    Explode,
    Filter,
    Join,
    NamedExpr,
    Node,
    Project,
    Union,
    extend,
    where,
)
from tailrace.planner.rewrites.pushdown import MAY_FILTER

_MOST_SUBSTITUTED_NODES = 1000


def with_filters_lowered(node: Node, conditions: Sequence[Expr] = ()) -> Node:
    if isinstance(node, Filter):
        return with_filters_lowered(node.child, [*node.conditions, *conditions])
    if isinstance(node, Explode) and op_of(node.array) == "array" and len(node.array.args) == 1:
        node = extend(node.child, NamedExpr(node.element, node.array.args[0]))  # As of json_tuple.
    above: list[Expr] = []
    below: list[list[Expr]] = [[] for _ in node.children]
    may_pass = bool(conditions) and _leads_to_costly_calls(node)
    for condition in conditions:
        is_held = above and condition.may_fail()  # It must not see rows that earlier ones remove.
        if may_pass and not is_held and (moved := _by_side(node, condition)):
            for side, each in moved.items():
                below[side].append(each.rewrite(_simplifying))
        else:
            above.append(condition)
    return where(node.over(*map(with_filters_lowered, node.children, below)), above)


def value_below(node: Node, value: Expr, side: int = 0) -> Expr | None:
    """The value in terms of the columns of one of the node's children, if it can be put so."""
    own = node.children[side].columns
    if isinstance(node, Union):
        return value.substitute({c.id: each for c, each in zip(node.output, own, strict=True)})
    if not isinstance(node, Project):
        return value if value.columns() <= {column.id for column in own} else None
    items = {column.id: each for column, each in node.items}
    used = [items.get(part.id, part) for part in value.walk() if isinstance(part, Column)]
    if sum(each.size for each in used) > _MOST_SUBSTITUTED_NODES:
        return None
    if any(isinstance(part, Subquery) for each in used for part in each.walk()):
        return None
    return value.substitute(items)


def _leads_to_costly_calls(node: Node) -> bool:
    is_stateless_join = isinstance(node, Join) and not node.joins_streams
    if not (is_stateless_join or isinstance(node, Project | Filter | Explode | Union)):
        return False
    own = any(map(is_costly, node.expressions()))
    return own or any(map(_leads_to_costly_calls, node.children))


def _by_side(node: Node, condition: Expr) -> dict[int, Expr]:
    """What each child must satisfy for the condition to hold. It is empty if it cannot move."""
    if any(isinstance(part, Subquery) for part in condition.walk()):
        return {}
    if isinstance(node, Project) and is_costly(condition):
        # Along a chain of such calls, it would grow at each step.
        tested = condition.columns()
        if any(is_costly(value) for column, value in node.items if column.id in tested):
            return {}
    sides: Sequence[int] = range(len(node.children))
    if isinstance(node, Join) and node.kind != "inner":
        sides = MAY_FILTER[node.kind][0]
    moved = ((side, value_below(node, condition, side)) for side in sides)
    return {side: each for side, each in moved if each}


def _simplifying(part: Expr) -> Expr | None:
    return None if (simpler := simplified(part)) is part else simpler.rewrite(_simplifying)
