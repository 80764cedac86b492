"""Rewrites a plan to use only operations that have an incremental form."""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import call, literal
from tailrace.planner.changes.join_order import with_joins_ordered
from tailrace.planner.changes.subqueries import with_subqueries_joined
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node, kept, project
from tailrace.planner.logical.session_windows import with_sessions_merged
from tailrace.planner.rewrites.limits import with_sorts_at_limits
from tailrace.planner.rewrites.pushdown import push_filters

_MOST_RANK = 2**31 - 1


def prepared(plan: Node, *, is_subquery: bool = False) -> Node:
    """Its sorts are left out, since a table has no order."""
    if not is_subquery and not any(node.streaming for node in plan.walk()):
        return plan
    plan = _simplified(with_sorts_at_limits(plan), is_subquery)
    return _with_subqueries_joined(with_joins_ordered(push_filters(plan)))


def _with_subqueries_joined(node: Node) -> Node:
    if not any(each.streaming for each in node.walk()):
        return node
    node = node.over(*map(_with_subqueries_joined, node.children))
    return with_subqueries_joined(node, lambda plan: prepared(plan, is_subquery=True))


def _simplified(node: Node, is_subquery: bool) -> Node:
    if not (any(each.streaming for each in node.walk()) or (is_subquery and node.outer_columns())):
        return node
    order = _order_of(node.child) if isinstance(node, nodes.Limit) else ()
    node = node.over(*(_simplified(child, is_subquery) for child in node.children))
    match node:
        case nodes.Sort():
            return node.child
        case nodes.Limit():
            return _ranked(node, order)
        case nodes.Aggregate():
            return with_sessions_merged(node)
    return node


def _order_of(node: Node) -> tuple[nodes.SortOrder, ...]:
    return node.order if isinstance(node, nodes.Sort) else ()


def _ranked(node: nodes.Limit, order: tuple[nodes.SortOrder, ...]) -> Node:
    if node.skipped > _MOST_RANK:
        raise QueryError(f"OFFSET may be {_MOST_RANK:,} at most.", place=node.place or "spec.sql")
    number = call(dt.INT, "row_number() OVER w", op="row_number")
    item = NamedExpr.named(number.spelled(replace(number.spelling, shown="row_number()")), "")
    rows = nodes.Over(
        children=node.children,
        items=(item,),
        partition=(),
        order=order,
        closing=None,
        place=node.place,
    )
    tests = [apply(">", item.column, literal(node.skipped))] if node.skipped else []
    if (last := node.skipped + node.count) <= _MOST_RANK:
        tests.append(apply("<=", item.column, literal(last)))
    return project(nodes.where(rows, tests), kept(node.columns))
