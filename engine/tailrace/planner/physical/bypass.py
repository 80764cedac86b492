"""Finds the columns that a statement only passes on, so that DuckDB need not copy them."""

from collections.abc import Callable
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.expressions.simplify import simplified
from tailrace.expressions.tree import Column, Expr, GetField
from tailrace.operators.base import ROW_NUMBER, Bypass, ColumnPath, Statement
from tailrace.planner.logical.nodes import Filter, Node, Project, Scan, kept, project


def bypass_for(node: Node, lowered: Callable[[Node], Statement]) -> Bypass | None:
    """For projections and filters of one table."""
    chain = list(node.walk())
    if not all(isinstance(each, Scan | Project | Filter) for each in chain) or any(
        any(each.subqueries()) for each in chain
    ):
        return None
    known = _paths(node)
    paths = tuple(known.get(column.id) for column in node.columns)
    computed = [column for column in node.columns if column.id not in known]
    if not any(paths):
        return None
    if not (computed or any(isinstance(each, Filter) for each in chain)):
        return Bypass(paths, None)
    if not any(_is_costly(column.type) for column in node.columns if column.id in known):
        return None
    number = Column(type=dt.BIGINT, name="")
    return Bypass(paths, lowered(project(_numbered(node, number), kept([*computed, number]))))


def _is_costly(kind: dt.Type) -> bool:
    """DuckDB copies numbers about as fast as Arrow does."""
    return kind.is_nested or kind.contains("string", "binary", "decimal", *dt.OPAQUE)


def _paths(node: Node) -> dict[int, ColumnPath]:
    """By id, those of the node's columns that are a column of the table, or a field of one."""
    if isinstance(node, Scan):
        return {column.id: (position,) for position, column in node.fields.items()}
    below = _paths(node.child)
    if not isinstance(node, Project):
        return below
    found = {column.id: _path(value, below) for column, value in node.items}
    return {id_: path for id_, path in found.items() if path}


def _path(value: Expr, known: dict[int, ColumnPath]) -> ColumnPath | None:
    match value := simplified(value):
        case Column():
            return known.get(value.id)
        case GetField() if struct := _path(value.args[0], known):
            parent = value.args[0].type
            is_plain = parent.kind == "struct" and parent.fields[value.index].type == value.type
            return (*struct, value.index) if is_plain else None
    return None


def _numbered(node: Node, number: Column) -> Node:
    if isinstance(node, Scan):
        return replace(node, fields=node.fields | {ROW_NUMBER: number})
    child = _numbered(node.child, number)
    return (
        project(child, node.items + kept([number]))
        if isinstance(node, Project)
        else node.over(child)
    )
