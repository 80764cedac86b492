"""Keeping rows in the order in which they came, where something depends on it.

DuckDB gives the rows of a join or a subquery in any order, and a union gives one branch after the
other. So rows carry their ordinals through those, and are then sorted by them.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache

from tailrace import datatypes as dt
from tailrace.expressions.tree import (
    Call,
    Column,
    Expr,
    Position,
    depends_on_order,
    literal,
)
from tailrace.operators.base import Caching
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import Incremental, KeyedRows, VersionsAt
from tailrace.planner.logical.nodes import NamedExpr, Node, kept, project
from tailrace.planner.logical.python import EvalPython, PythonOperator
from tailrace.planner.rewrites.hoist import with_values_below

_ROW_BY_ROW = (
    nodes.Project
    | nodes.Filter
    | nodes.Explode
    | nodes.AddPosition
    | nodes.Watermark
    | nodes.Observe
    | nodes.LateRowOutput
    | EvalPython
)
_COUNTS_ROWS = nodes.AddPosition | nodes.Limit | nodes.Deduplicate | nodes.Over | nodes.Sort
_Keyed = tuple[Node, list[Column]]
"""A node, and the columns by which a stable sort restores the order of its rows."""


def with_row_order(plan: Node) -> Node:
    return _Ordering().visit(plan, matters=True)


def caching_for(statement: Node) -> Caching:
    """When DuckDB may hold rows back to call Python less often, which can reorder them."""
    below = list(statement.walk())
    parts = [part for node in below for value in node.expressions() for part in value.walk()]
    calls_python = any(isinstance(part, Call) and part.kernel for part in parts)
    if not calls_python or any(map(depends_on_order, parts)):
        return "never"
    if any(isinstance(node, _COUNTS_ROWS) for node in below):
        return "never"
    if any(isinstance(node, nodes.Union) for node in below):
        return "without joins"
    # Where the order matters, a join's rows are sorted afterwards.
    is_free = any(isinstance(n, nodes.Aggregate | nodes.Join) or any(n.subqueries()) for n in below)
    return "always" if is_free else "without joins"


class _Ordering:
    def __init__(self) -> None:
        self._origins = cache(self._find_origins)

    def visit(self, node: Node, *, matters: bool) -> Node:
        if matters and self._is_shuffled(node):
            return project(_sorted(*self._keyed(node)), kept(node.columns))
        if isinstance(node, nodes.Sort) and node.order and self._is_ordered_batch(node.child):
            # DuckDB's sorts are not stable, so the batch's order becomes the last key.
            rows, keys = _numbered(self.visit(node.child, matters=True), [], by_executor=False)
            stable = replace(node, children=(rows,), order=node.order + _ascending(keys))
            return project(stable, kept(node.columns))
        if matters := _needs_order(node, matters=matters):
            node = self._with_subqueries_below(node)
        return node.over(*(self.visit(child, matters=matters) for child in node.children))

    def _is_ordered_batch(self, node: Node) -> bool:
        scans = (each for each in node.tree() if isinstance(each, nodes.Scan))
        is_batch = not node.streaming and any(scan.is_ordered for scan in scans)
        return is_batch and bool(self._origins(node))

    def _find_origins(self, node: Node) -> frozenset[Hashable]:
        """The tables and nodes that determine the order of the node's rows, if any."""
        match node:
            case nodes.Scan():
                return frozenset([node.table] if node.stream or node.is_ordered else [])
            case nodes.Sort() if node.order:
                return frozenset([node])
            case nodes.Join() if not node.joins_streams:
                return self._origins(node.children[self._leading_side(node)])
            case nodes.SharedSubplan():
                return frozenset([node.key] if self._origins(node.child) else [])
            case nodes.Deduplicate() | nodes.Limit() | nodes.Sort() | PythonOperator():
                return frozenset([node] if self._origins(node.child) else [])
        if isinstance(node, _ROW_BY_ROW | nodes.Union):
            return frozenset().union(*map(self._origins, node.children))
        return frozenset()

    def _leading_side(self, node: nodes.Join) -> int:
        left, right = node.children
        if node.streaming or node.kind in ("semi", "anti"):
            return 1 if right.streaming else 0
        is_right = self._origins(right) and (node.kind == "right" or not self._origins(left))
        return 1 if is_right else 0

    def _is_shuffled(self, node: Node) -> bool:
        if not (origins := self._origins(node)):
            return False
        match node:
            case nodes.Join():
                return True
            case nodes.Union():  # Over static rows, one branch follows the other, as in Spark.
                apart = sum(len(self._origins(child)) for child in node.children)
                return node.streaming and apart > len(origins)
            case nodes.Project() | nodes.Filter():
                return any(node.subqueries()) or self._is_shuffled(node.child)
        return isinstance(node, nodes.Explode) and any(node.subqueries())

    def _keyed(self, node: Node) -> _Keyed:
        if not self._origins(node):
            return self.visit(node, matters=False), []
        if isinstance(node, nodes.Union):
            return self._keyed_union(node)
        if isinstance(node, nodes.Join):
            side = self._leading_side(node)
            rows, keys = self._keyed(node.children[side])
            other = self.visit(node.children[1 - side], matters=False)
            return node.over(*((other, rows) if side else (rows, other))), keys
        if not isinstance(node, _ROW_BY_ROW):
            return _numbered(self.visit(node, matters=True), [], by_executor=node.streaming)
        if isinstance(node, EvalPython):
            node = self._with_subqueries_below(node)
        rows, keys = self._keyed(node.child)
        match node:
            case nodes.Project():
                return project(rows, node.items + kept(keys)), keys
            case nodes.Explode():
                return _numbered(node.over(rows), keys, by_executor=False)
        sees_order = isinstance(node, EvalPython) or _needs_order(node, matters=False)
        if sees_order and any(map(self._is_shuffled, node.child.walk())):
            rows = _sorted(rows, keys)
        if isinstance(node, EvalPython):
            node = replace(node, carried=(*node.carried, *keys))
        return node.over(rows), keys

    def _keyed_union(self, node: nodes.Union) -> _Keyed:
        """In a stream, all branches' output for one input row comes before that for the next."""
        branches = list(map(self._keyed, node.children))
        zero, place = literal(0, dt.BIGINT), 1 if node.streaming else 0
        width = max(len(keys) for _, keys in branches)
        children = []
        for n, (child, (rows, keys)) in enumerate(zip(node.children, branches, strict=True)):
            values: list[Expr] = [*keys, *[zero] * (width - len(keys))]
            values.insert(place, literal(n, dt.BIGINT))
            items = (NamedExpr.named(value, "") for value in values)
            children.append(project(rows, [*kept(child.columns), *items]))
        keys = [Column(type=dt.BIGINT, name="") for _ in range(width + 1)]
        return replace(node, children=tuple(children), output=(*node.output, *keys)), keys

    def _with_subqueries_below(self, node: Node) -> Node:
        """Computes the node's subqueries below it, so that rows can be sorted in between."""
        is_fed = isinstance(node, nodes.Aggregate | nodes.Observe | EvalPython | PythonOperator)
        is_ordered = is_fed and self._origins(node.child)
        return with_values_below(node, node.subqueries()) if is_ordered else node


def _needs_order(node: Node, *, matters: bool) -> bool:
    """`matters` says whether anything depends on the order of the node's own rows."""
    match node:
        case nodes.Aggregate():
            return any(map(depends_on_order, node.calls))
        case Incremental():  # Rows that may be taken back have no order.
            is_keyed = isinstance(node.operation, KeyedRows)
            return is_keyed or (
                node.weights == (None,) and _needs_order(node.operation, matters=False)
            )
        case nodes.Observe():
            return matters or any(depends_on_order(item.value) for item in node.values)
        case nodes.Deduplicate() if node.ignores_order:
            return False
        case nodes.Deduplicate():  # On a stream, a mark stands for DISTINCT in an aggregate.
            return matters or not (node.mark and node.streaming)
        case nodes.AddPosition():  # A stream's positions are random.
            return matters or not node.streaming
        case nodes.Limit() | nodes.SharedSubplan() | PythonOperator() | VersionsAt():
            return True
        case nodes.Over():  # Over static rows, ties keep the order in which they came.
            return not node.streaming
        case nodes.Sort():
            return matters and not node.order
    return matters and isinstance(node, _ROW_BY_ROW | nodes.Union)


def _numbered(node: Node, keys: list[Column], *, by_executor: bool) -> _Keyed:
    ordinal = Position(type=dt.BIGINT, name="")
    if by_executor:
        return nodes.AddOrdinal(children=(node,), ordinal=ordinal), [*keys, ordinal]
    return nodes.AddTaskOrdinal(children=(node,), position=ordinal), [*keys, ordinal]


def _ascending(keys: list[Column]) -> tuple[nodes.SortOrder, ...]:
    return tuple(nodes.SortOrder(key, descending=False, nulls_first=False) for key in keys)


def _sorted(rows: Node, keys: list[Column]) -> Node:
    if not rows.streaming:
        return nodes.Sort(children=(rows,), order=_ascending(keys))
    unions = (node for node in rows.walk() if isinstance(node, nodes.Union))
    calls = (node for union in unions for node in union.walk() if isinstance(node, EvalPython))
    waits = any(node.reads_ahead for node in calls)
    return nodes.RestoreOrder(children=(rows,), keys=tuple(keys), waits=waits)
