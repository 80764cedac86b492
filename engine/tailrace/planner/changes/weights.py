"""Gives a weight to the rows that may be taken back, and makes the operators over them incremental.

Rows that are only added carry none, and keep the operators that other output modes use.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.time_zones import BATCH_TIME
from tailrace.expressions.tree import Column, Expr, literal
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import (
    Incremental,
    KeyedRows,
    MarkJoin,
    Unrepeatable,
    VersionsAt,
)
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import NamedExpr, Node, extend, kept, project
from tailrace.planner.logical.python import EvalPython, MapGroups, PythonOperator, is_deterministic

_PASSES_ROWS = nodes.Filter | nodes.Explode | nodes.LateRowOutput | nodes.SharedSubplan
_STATIC_SIDES = {"inner": (0, 1), "left": (1,), "semi": (1,), "anti": (1,), "right": (0,)}


class Weighted(NamedTuple):
    rows: Node
    weight: Column | None
    """The last of the rows' columns, unless they are only added."""

    def with_weight(self) -> "Weighted":
        if self.weight:
            return self
        one = NamedExpr.named(literal(1, dt.BIGINT), "")
        return Weighted(extend(self.rows, one), one.column)


def with_weights(plan: Node, refreshed: Collection[str]) -> Weighted:
    """`refreshed` has the static tables that may change while the query runs."""
    return _Weights(refreshed).visit(plan)


class _Weights:
    def __init__(self, refreshed: Collection[str]) -> None:
        self._refreshed = refreshed

    def visit(self, node: Node) -> Weighted:
        if _reads_clock(node.expressions()) and not (
            node.streaming and isinstance(node, nodes.Project)
        ):
            raise QueryError(
                "with outputMode changes, the current time may only be a column of a stream's "
                "SELECT, since the result would otherwise change with no input. Use a constant, or "
                "filter when you read the sink.",
                place=node.place or "spec.sql",
            )
        children = list(map(self.visit, node.children))
        if not node.streaming:
            return Weighted(node, None)
        if isinstance(node, nodes.Join):
            return self._join(node, children)
        if isinstance(node, nodes.Union):
            return self._union(node, children)
        if isinstance(node, KeyedRows | nodes.Aggregate | nodes.Over):
            return _incremental(node, children)
        if not any(child.weight for child in children) and not isinstance(node, MapGroups):
            return Weighted(node.over(*(child.rows for child in children)), None)
        if isinstance(node, nodes.Deduplicate) and not node.within:
            return _incremental(node, children)
        return _row_by_row(node, children[0])

    def _join(self, node: nodes.Join, children: Sequence[Weighted]) -> Weighted:
        weight = children[0].weight or children[1].weight
        static = next((n for n, child in enumerate(node.children) if not child.streaming), None)
        if static is None:
            is_plain = node.kind == "inner" and not weight and bool(JoinTerms(node).keys)
        else:
            tables = _tables(node.children[static])
            # A row must be taken back as it was given, even if the table has changed since.
            is_fixed = not tables if weight else tables.isdisjoint(self._refreshed)
            is_plain = is_fixed and static in _STATIC_SIDES.get(node.kind, ())
        if isinstance(node, MarkJoin) or not is_plain:
            return _incremental(node, list(map(_as_stream, children)))
        joined = node.over(*(child.rows for child in children))
        return Weighted(
            project(joined, kept([*node.columns, weight])) if weight else joined, weight
        )

    def _union(self, node: nodes.Union, children: Sequence[Weighted]) -> Weighted:
        children = list(map(_as_stream, children))
        if not any(child.weight for child in children):
            return Weighted(node.over(*(child.rows for child in children)), None)
        weight, branches = _new_weight(), tuple(child.with_weight().rows for child in children)
        return Weighted(replace(node, children=branches, output=(*node.output, weight)), weight)


def _row_by_row(node: Node, child: Weighted) -> Weighted:
    rows, weight = child
    if weight is None or not isinstance(node, nodes.Project | EvalPython | _PASSES_ROWS):
        raise QueryError(_refusal(node), place=node.place or "spec.sql")
    made: Node = node.over(rows)
    match made:
        case nodes.Project() if _reads_clock(made.expressions()):
            timed = [item for item in made.items if _reads_clock([item.value])]
            rows, weight = _stored(extend(rows, *timed), node.child.columns, weight)
            items = (kept([item.column])[0] if item in timed else item for item in made.items)
            return Weighted(project(rows, [*items, *kept([weight] if weight else [])]), weight)
        case nodes.Project():
            return Weighted(replace(made, items=made.items + kept([weight])), weight)
        case Decode():
            made = replace(made, carried=(*made.carried, weight))
        case EvalPython():
            if not is_deterministic(*(item.value for item in made.calls)):
                raise QueryError(_refusal(made), place="spec.sql")
            inputs = node.child.columns
            rows, weight = _stored(replace(made, carried=rows.columns), inputs, weight)
            made = rows
    assert weight
    wanted = (*node.columns, weight)
    return Weighted(made if made.columns == wanted else project(made, kept(wanted)), weight)


def _stored(rows: Node, inputs: tuple[Column, ...], weight: Column) -> Weighted:
    values = project(rows, kept([column for column in rows.columns if column != weight]))
    weighted = Weighted(project(rows, kept([*values.columns, weight])), weight)
    return _incremental(Unrepeatable(children=(values,), inputs=inputs), [weighted])


def _refusal(node: Node) -> str:
    match node:
        case MapGroups():
            return (
                f"{node.name} sees one batch at a time, so it cannot give the batch answer that "
                "outputMode changes needs. Use append or update."
            )
        case nodes.AddPosition() | EvalPython():
            what = "A random value or a nondeterministic function"
        case VersionsAt():
            what = "A join with AS OF"
        case nodes.Watermark() | nodes.Deduplicate():
            what = "A watermark"
        case PythonOperator():
            what = node.name
        case _:
            what = type(node).__name__.lower()
    return (
        f"{what} cannot be applied to rows that may be updated or deleted. Apply it before the "
        "primary key, aggregate or join that makes them change."
    )


def _incremental(operation: Node, children: Sequence[Weighted]) -> Weighted:
    node = Incremental(
        children=tuple(child.rows for child in children),
        operation=operation,
        weights=tuple(child.weight for child in children),
        weight=_new_weight(),
        place=operation.place,
    )
    return Weighted(node, node.weight)


def _as_stream(child: Weighted) -> Weighted:
    return child if child.rows.streaming else _incremental(child.rows, [child])


def _new_weight() -> Column:
    return Column(type=dt.BIGINT, name="")


def _tables(node: Node) -> set[str]:
    return {each.table for each in node.walk() if isinstance(each, nodes.Scan)}


def _reads_clock(values: Sequence[Expr]) -> bool:
    return any(part == BATCH_TIME for value in values for part in value.walk())
