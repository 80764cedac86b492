"""Turns the subqueries in a node's expressions into joins below it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import cast

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply, logic
from tailrace.expressions.tree import (
    AggregateCall,
    Column,
    Expr,
    Subquery,
    call,
    literal,
    op_of,
    raises,
)
from tailrace.planner.changes.correlation import Correlation, with_columns_replaced
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import MarkJoin
from tailrace.planner.logical.nodes import Aggregate, Join, NamedExpr, Node, extend, kept, project
from tailrace.planner.rewrites.hoist import with_values_below

Prepare = Callable[[Node], Node]
_SEVERAL_ROWS = raises(
    "SCALAR_SUBQUERY_TOO_MANY_ROWS", "'A subquery that is used as a value gave more than one row.'"
)


def with_subqueries_joined(node: Node, prepare: Prepare) -> Node:
    """`prepare` is applied to each subquery's plan. Those that read no table stay as they are."""
    if not any(map(_reads_tables, node.expressions())):
        return node
    match node:
        case nodes.Filter():
            result = _filtered(node.child, node.conditions, prepare)
        case Join():
            result = _joined(node, prepare)
        case _:
            joins = _Joins(node.child, prepare)
            result = node.rewritten(joins.value_of).over(joins.rows, *node.children[1:])
    return result if result.columns == node.columns else project(result, kept(node.columns))


def _reads_tables(value: Expr) -> bool:
    plans = (part.plan for part in value.walk() if isinstance(part, Subquery))
    return any(isinstance(node, nodes.Scan) for plan in plans for node in plan.walk())


def _filtered(rows: Node, conditions: Sequence[Expr], prepare: Prepare) -> Node:
    rows = nodes.where(rows, [each for each in conditions if not _reads_tables(each)])
    for condition in filter(_reads_tables, conditions):
        joins = _Joins(rows, prepare)
        test, rows = condition.rewrite(joins.value_of), joins.rows
        is_negated = op_of(test) == "not"
        if isinstance(rows, MarkJoin) and rows.mark == (test.args[0] if is_negated else test):
            kind: nodes.JoinKind = "anti" if is_negated else "semi"
            rows = Join(children=rows.children, kind=kind, conditions=rows.conditions)
        else:
            rows = nodes.where(rows, [test])
    return rows


def _joined(node: Join, prepare: Prepare) -> Node:
    if node.kind == "inner":
        plain = tuple(each for each in node.conditions if not _reads_tables(each))
        others = [each for each in node.conditions if each not in plain]
        return _filtered(replace(node, conditions=plain), others, prepare)
    moved = with_values_below(node, filter(_reads_tables, node.subqueries()))
    if any(map(_reads_tables, moved.expressions())):
        raise QueryError(
            f"with outputMode changes, a subquery in the ON of a {node.kind.upper()} join may use "
            "the columns of only one side. Use an inner join, or move it to WHERE.",
            place=node.place,
        )
    return moved.over(*(with_subqueries_joined(child, prepare) for child in moved.children))


class _Joins:
    """Rows that gain a join for each subquery whose value is asked for."""

    def __init__(self, rows: Node, prepare: Prepare) -> None:
        self.rows, self._prepare = rows, prepare
        self._known: dict[Expr, Expr] = {}

    def value_of(self, part: Expr) -> Expr | None:
        # An IN that cannot be null wraps the test, and says what null becomes.
        is_wrapped = op_of(part).startswith("in_subquery") and isinstance(part.args[0], Subquery)
        subquery = part.args[0] if is_wrapped else part
        if not (isinstance(subquery, Subquery) and _reads_tables(subquery)):
            return None
        if part not in self._known:
            self._known[part] = self._joined(subquery, op_of(part)).spelled(part.spelling)
        return self._known[part]

    def _joined(self, subquery: Subquery, wrapper: str) -> Expr:
        args = [self._column(arg.rewrite(self.value_of)) for arg in subquery.args]
        probes = args[: len(args) - len(subquery.outer)]
        outer: dict[int, Expr] = dict(zip(subquery.outer, args[len(probes) :], strict=True))
        plan = self._prepare(with_columns_replaced(subquery.plan, outer))
        match subquery.op:
            case "exists":
                return self._exists(plan, [])
            case "in":
                return self._contains(plan, probes, wrapper)
            case "list":
                values = apply("collect_list", plan.columns[0], literal(False))
                return self._aggregated(plan, values)
        return self._scalar(plan)

    def _column(self, value: Expr) -> Column:
        if isinstance(value, Column):
            return value
        self.rows = extend(self.rows, item := NamedExpr.named(value, ""))
        return item.column

    def _exists(self, plan: Node, tests: Sequence[Expr]) -> Expr:
        rows, conditions = Correlation(self.rows).removed(plan)
        mark, on = Column(type=dt.BOOLEAN, name=""), (*conditions, *tests)
        self.rows = MarkJoin(children=(self.rows, rows), kind="left", conditions=on, mark=mark)
        return mark

    def _contains(self, plan: Node, probes: Sequence[Column], wrapper: str) -> Expr:
        pairs = list(zip(probes, plan.columns, strict=True))
        equal = [apply("=", *pair) for pair in pairs]
        if wrapper == "in_subquery_or_true" and len(pairs) > 1:
            return self._exists(plan, [logic.coalesce(each, literal(True)) for each in equal])
        is_found = self._exists(plan, equal)
        if wrapper == "in_subquery":
            return is_found
        if len(pairs) == 1:  # So that a row meets two distinct rows at most.
            plan = extend(plan, is_null := NamedExpr.named(logic.is_null(plan.columns[0]), ""))
            is_unknown = self._exists(
                plan, [logic.either(is_null.column, logic.is_null(probes[0]))]
            )
        else:
            is_unknown = self._exists(plan, [logic.is_null(reduce(logic.both, equal))])
        unknown = literal(True if wrapper else None, dt.BOOLEAN)
        return logic.case([(is_found, is_found), (is_unknown, unknown)], literal(False))

    def _scalar(self, plan: Node) -> Expr:
        rows, value = plan, cast(Expr, plan.columns[0])
        while isinstance(rows, nodes.Project):
            value, rows = value.substitute({c.id: made for c, made in rows.items}), rows.child
        if isinstance(rows, Aggregate) and not rows.keys:
            self.rows = Correlation(self.rows).with_aggregate(rows)
            return value
        template = f"CASE WHEN $0 > 1 THEN {_SEVERAL_ROWS} ELSE $1 END"
        count, first = apply("count", literal(1)), apply("first", plan.columns[0])
        return self._aggregated(plan, call(first.type, template, count, first, lazy=True))

    def _aggregated(self, plan: Node, value: Expr) -> Expr:
        calls = dict.fromkeys(part for part in value.walk() if isinstance(part, AggregateCall))
        items = tuple(NamedExpr.named(each, "") for each in calls)
        node = Aggregate(children=(plan,), keys=(), values=items)
        self.rows = Correlation(self.rows).with_aggregate(node)
        columns: dict[Expr, Expr] = {each: column for column, each in items}
        return value.rewrite(columns.get)
