"""Removing columns that nothing uses, so that sources need not decode them."""

from dataclasses import replace

from tailrace.expressions.tree import Column
from tailrace.planner.logical.nodes import (
    Aggregate,
    NamedExpr,
    Node,
    Project,
    Scan,
    SharedSubplan,
    Union,
    kept,
    project,
)
from tailrace.planner.logical.python import EvalPython, PythonOperator


def prune(node: Node, needed: set[int] | None = None) -> Node:
    """The node, with at least the needed columns. By default all of its own are needed."""
    needed = {column.id for column in node.columns} if needed is None else needed
    match node:
        case Scan():
            return replace(node, fields={n: c for n, c in node.fields.items() if c.id in needed})
        case SharedSubplan():  # Its other uses may need the rest.
            return _only(node.over(prune(node.child)), needed)
        case Union():
            places = [n for n, column in enumerate(node.output) if column.id in needed]
            children = [project(c, kept([c.columns[n] for n in places])) for c in node.children]
            output = tuple(node.output[n] for n in places)
            return replace(node, output=output, children=tuple(map(prune, children)))
        case Project():
            node = replace(node, items=tuple(i for i in node.items if i.column.id in needed))
        case EvalPython():
            if not (calls := tuple(item for item in node.calls if item.column.id in needed)):
                return prune(node.child, needed)
            carried = tuple(column for column in node.carried if column.id in needed)
            node = replace(node, carried=carried, calls=calls)
    below = set() if isinstance(node, Project | Aggregate | PythonOperator) else set(needed)
    if isinstance(node, PythonOperator):
        below |= {column.id for initial in node.children[1:] for column in initial.columns}
    for expr in node.expressions():
        below |= expr.columns()
    pruned = node.over(*(prune(child, below) for child in node.children))
    if isinstance(pruned, Project) and isinstance(pruned.child, Project):
        pruned = _merged(pruned, pruned.child)
    return _only(pruned, needed)


def _only(node: Node, needed: set[int]) -> Node:
    used = [column for column in node.columns if column.id in needed]
    return project(node, kept(used)) if len(used) < len(node.columns) else node


def _merged(upper: Project, lower: Project) -> Project:
    """One projection for two, where the lower one only renames."""
    if not all(isinstance(item.value, Column) for item in lower.items):
        return upper
    renames = {column.id: value for column, value in lower.items}
    return project(
        lower.child, [NamedExpr(c, value.substitute(renames)) for c, value in upper.items]
    )
