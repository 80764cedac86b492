"""Computing window functions in the order that Spark's optimizer gives them.

Each window sorts its rows stably, so the order of the windows decides how ties fall.
"""

from dataclasses import replace

from tailrace.expressions.tree import Column, Expr, Literal, Position
from tailrace.planner.logical.nodes import Node, Over, Project, kept
from tailrace.planner.logical.python import is_deterministic


def transposed(upper: Over) -> Node:
    """As Spark's TransposeWindow: a window goes below the one before it, if it is partitioned by
    only some of that one's keys and does not use its results."""
    projects, lower, moved = list[Project](), upper.child, upper
    while isinstance(lower, Project):
        moved = moved.rewritten(dict[Expr, Expr](lower.items).get)
        projects.append(lower)
        lower = lower.child
    if upper.streaming or not isinstance(lower, Over) or not _may_precede(moved, lower):
        return upper
    if projects and not all(isinstance(each, Column | Literal) for each in _inputs(upper)):
        return upper  # Spark computes these between the two windows, which keeps them apart.
    added = kept([item.column for item in upper.items])
    node: Node = lower.over(transposed(moved.over(lower.child)))
    for each in reversed(projects):
        node = replace(each, children=(node,), items=each.items + added)
    return node


def _may_precede(upper: Over, lower: Over) -> bool:
    results = {item.column.id for item in lower.items}
    expressions = [*upper.expressions(), *lower.expressions()]
    return (
        set(upper.partition) < set(lower.partition)
        and not any(each.columns() & results for each in upper.expressions())
        and is_deterministic(*expressions)
        and not any(isinstance(part, Position) for each in expressions for part in each.walk())
    )


def _inputs(node: Over) -> list[Expr]:
    """The keys and the functions' arguments, as they were written."""
    args = [arg for item in node.items for arg in item.value.spelling.args]
    return [*node.partition, *(each.value for each in node.order), *args]
