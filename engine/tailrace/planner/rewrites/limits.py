"""Places a sort just below each LIMIT of a subquery.

DuckDB runs a correlated subquery for all outer rows at once, and loses any earlier order.
"""

from tailrace.expressions.tree import Column
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node, extend, kept, project


def with_sorts_at_limits(node: Node) -> Node:
    node = node.over(*map(with_sorts_at_limits, node.children))
    found = unsorted(node) if isinstance(node, nodes.Limit) else None
    return project(found[0], kept(node.columns)) if found else node


def unsorted(node: Node) -> tuple[Node, tuple[nodes.SortOrder, ...]] | None:
    """Replaces the node's sorts by columns that hold their keys. Only its limits still sort."""
    if isinstance(node, nodes.Sort):
        keys = [NamedExpr.named(each.value, "") for each in node.order]
        by_keys = (o._replace(value=key.column) for o, key in zip(node.order, keys, strict=True))
        return extend(node.child, *keys), tuple(by_keys)
    keeps_order = isinstance(node, nodes.Project | nodes.Filter | nodes.Limit)
    if not (keeps_order and (found := unsorted(node.child))):
        return None
    rows, order = found
    if isinstance(node, nodes.Limit):
        rows = nodes.Sort(children=(rows,), order=order)
    if not isinstance(node, nodes.Project):
        return node.over(rows), order
    keys = [NamedExpr(each.value, each.value) for each in order if isinstance(each.value, Column)]
    return project(rows, [*node.items, *keys]), order
