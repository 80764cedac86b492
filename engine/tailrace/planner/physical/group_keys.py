"""Traces the grouping keys of a query's last aggregate through to its result."""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.expressions.tree import Column, Expr, call, literal
from tailrace.planner.logical.nodes import (
    Aggregate,
    NamedExpr,
    Node,
    Project,
    Union,
    extend,
    kept,
    project,
)
from tailrace.planner.logical.python import PythonOperator
from tailrace.planner.physical.stateful.builder import NEVER, header

NO_KEY: Expr = literal(None, dt.STRING)


def digest(keys: list[Expr]) -> Expr:
    """Text of a fixed length, which is equal for equal keys."""
    return call(dt.STRING, "md5($0)", header(keys, NEVER)[1])


def with_group_key(plan: Node) -> Node:
    """Adds a column that tells groups apart even if the result leaves their keys out."""
    node, key = _carrying(plan)
    return project(node, [*kept(plan.columns), NamedExpr.named(key or NO_KEY, "")])


def _carrying(node: Node, branch: str = "") -> tuple[Node, Column | None]:
    if not node.streaming or isinstance(node, PythonOperator):
        return node, None
    if isinstance(node, Aggregate):
        item = NamedExpr.named(digest([literal(branch), *(key.column for key in node.keys)]), "")
        return extend(node, item), item.column
    below = [_carrying(child, f"{branch}/{n}") for n, child in enumerate(node.children)]
    if (key := next((key for _, key in below if key), None)) is None:
        return node, None
    if isinstance(node, Union):
        children = (
            project(child, [*kept(before.columns), NamedExpr.named(own or NO_KEY, "")])
            for before, (child, own) in zip(node.children, below, strict=True)
        )
        key = Column(type=dt.STRING, name="")
        return replace(node, output=(*node.output, key), children=tuple(children)), key
    node = node.over(*(child for child, _ in below))
    if isinstance(node, Project):
        node = replace(node, items=node.items + kept([key]))
    return node, key


def grouping_columns(node: Node) -> set[int]:
    """The ids of the columns that are made from keys alone."""
    if isinstance(node, Aggregate):
        return {key.column.id for key in node.keys}
    below = {id_ for child in node.children for id_ in grouping_columns(child)}
    if isinstance(node, Project):
        return {c.id for c, value in node.items if (used := value.columns()) and used <= below}
    return below
