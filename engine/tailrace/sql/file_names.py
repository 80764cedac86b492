"""`_metadata` and `input_file_name`, which reach a file's scan through projections and filters."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.connectors.files.metadata import METADATA
from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, Expr, Spelling, call, field_of
from tailrace.planner.logical import nodes
from tailrace.sql.scope import Relation, ScopeColumn, Visibility

FUNCTION = "input_file_name"
_KEEPS_ROWS = nodes.Project | nodes.Filter | nodes.Watermark | nodes.Explode | nodes.Join


def with_file_metadata(relation: Relation, trees: Sequence[exp.Expr]) -> Relation:
    """The relation, with the hidden column `_metadata` if the trees use it."""
    names = (n.name.lower() for t in trees for n in t.find_all(exp.Identifier, exp.Anonymous))
    is_there = any(entry.column.name == METADATA.name for entry in relation.entries)
    if is_there or {METADATA.name, FUNCTION}.isdisjoint(names):
        return relation
    if (found := _carried(relation.node)) is None:
        return relation
    return Relation(
        found[0], (*relation.entries, ScopeColumn(found[1], visibility=Visibility.BY_NAME))
    )


def input_file_name(relation: Relation) -> Expr:
    found = relation.find([METADATA.name])
    if found is None or found[0].type != METADATA.type:
        raise QueryError(
            f"{FUNCTION} is not supported here. Select it from a DataFrame of files, before any "
            "view, union or aggregate."
        )
    path = call(dt.STRING, "regexp_replace($0, '^file:', 'file://')", field_of(found[0], 0))
    return path.spelled(Spelling.of(FUNCTION, []))


def _carried(node: nodes.Node) -> tuple[nodes.Node, Column] | None:
    for column in node.columns:
        if dt.Field(column.name, column.type) == METADATA:
            return node, column
    if not isinstance(node, _KEEPS_ROWS) or (below := _carried(node.child)) is None:
        return None
    node = node.over(below[0], *node.children[1:])
    if isinstance(node, nodes.Project):
        node = replace(node, items=node.items + nodes.kept(below[1:]))
    return node, below[1]
