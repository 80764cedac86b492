"""Moving parts of a node's expressions into a projection below it."""

from collections.abc import Iterable

from tailrace.expressions.tree import (
    Column,
    Expr,
    Literal,
)
from tailrace.planner.logical.nodes import NamedExpr, Node, extend


def with_values_below(node: Node, values: Iterable[Expr]) -> Node:
    """Computes each value over the first child that has its columns. The node may gain columns."""
    waiting = [each for each in dict.fromkeys(values) if not isinstance(each, Column | Literal)]
    if not waiting:
        return node
    columns: dict[Expr, Expr] = {}
    children = []
    for child in node.children:
        foreign = {c.id for other in node.children if other is not child for c in other.columns}
        own = (each for each in waiting if each not in columns and not each.columns() & foreign)
        items = [NamedExpr.named(each, "") for each in own]
        columns |= {value: column.spelled(value.spelling) for column, value in items}
        children.append(extend(child, *items) if items else child)
    return node.over(*children).rewritten(columns.get)
