"""Takes the references to an enclosing query out of a subquery's plan.

They become conditions on the plan's rows, by which it can be joined with that query. Where a
condition cannot move up, the plan is first joined with the distinct outer values.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply, logic
from tailrace.expressions.tree import AggregateCall, Column, Expr, Subquery, literal, op_of
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import Aggregate, Join, NamedExpr, Node, extend, kept, project
from tailrace.planner.logical.python import PythonOperator

N = TypeVar("N", bound=Node)
_NULL_OF_NO_ROWS = ("sum", "min", "max", "first", "last")


class Uncorrelated(NamedTuple):
    rows: Node
    """It has the plan's columns, and those that the conditions need."""
    conditions: list[Expr]


class Correlation:
    def __init__(self, outer: Node) -> None:
        self._outer, self._columns = outer, {column.id: column for column in outer.columns}

    def removed(self, node: Node) -> Uncorrelated:
        if not any(self._used(each.expressions()) for each in node.tree()):
            return Uncorrelated(node, [])
        match node:
            case nodes.Filter():
                rows, conditions = self.removed(node.child)
                own = [each for each in node.conditions if self._used([each])]
                plain = [each for each in node.conditions if each not in own]
                return Uncorrelated(nodes.where(rows, plain), conditions + own)
            case Join():
                return self._from_join(node)
            case nodes.Union():
                return self._from_union(node)
            case Aggregate() if not node.keys:
                domain, conditions, copies = self._bound(None, [], self._used_below(node))
                rows = Correlation(domain).with_aggregate(with_columns_replaced(node, copies))
                return Uncorrelated(rows, conditions)
            case PythonOperator() | nodes.AddPosition():
                raise QueryError(
                    "with outputMode changes, a subquery that uses the outer query's columns "
                    "cannot call Python on groups, or make random values. Use a join."
                )
        return self._from_one_input(node)

    def with_aggregate(self, node: Aggregate) -> Node:
        """The outer rows, each with the values of an aggregate that has no keys."""
        rows, conditions = self._from_one_input(node)
        if not conditions:
            return Join(children=(self._outer, rows), kind="inner", conditions=())
        found = NamedExpr.named(literal(True), "")
        own = [NamedExpr.named(column, column.name) for column in node.columns]
        keys = [column for column in rows.columns if column not in node.columns]
        right = project(rows, [*kept(keys), *own, found])
        joined = Join(children=(self._outer, right), kind="left", conditions=tuple(conditions))
        values = (
            NamedExpr(column, _or_of_no_rows(item.column, value, found.column))
            for column, item, value in zip(node.columns, own, node.calls, strict=True)
        )
        return project(joined, [*kept(self._outer.columns), *values])

    def _from_one_input(self, node: Node) -> Uncorrelated:
        rows, conditions = self.removed(node.child)
        groups = isinstance(node, Aggregate | nodes.Over | nodes.Deduplicate)
        sides = list(map(self._inner_side, conditions))
        if (used := self._used(node.expressions())) or (groups and None in sides):
            rows, conditions, copies = self._bound(rows, conditions, used)
            node, sides = _with_own_columns_replaced(node, copies), [0] * len(conditions)
        if not groups:
            if isinstance(node, nodes.Project):
                needed = {id_ for each in conditions for id_ in each.columns()}
                extra = [c for c in rows.columns if c.id in needed and c not in node.columns]
                node = replace(node, items=node.items + kept(extra))
            return Uncorrelated(node.over(rows), conditions)
        keys = []
        for n, (condition, side) in enumerate(zip(conditions, sides, strict=True)):
            if side in (0, 1):
                keys.append(key := NamedExpr.named(condition.args[side], ""))
                args = [*condition.args]
                args[side] = key.column
                conditions[n] = replace(condition, args=tuple(args))
        columns = tuple(key.column for key in keys)
        match node:
            case Aggregate():
                node = replace(node, keys=(*node.keys, *keys), children=(rows,))
            case nodes.Over():
                node = replace(node, partition=node.partition + columns).over(extend(rows, *keys))
            case nodes.Deduplicate():
                node = replace(node, keys=node.keys + columns).over(extend(rows, *keys))
        return Uncorrelated(node, conditions)

    def _from_join(self, node: Join) -> Uncorrelated:
        if node.kind == "right":
            node = replace(node, kind="left", children=node.children[::-1])
        (left, conditions), (right, of_right) = map(self.removed, node.children)
        own = [each for each in node.conditions if self._used([each])]
        plain = [each for each in node.conditions if each not in own]
        if node.kind == "inner":
            joined = replace(node, children=(left, right), conditions=tuple(plain))
            return Uncorrelated(joined, conditions + of_right + own)
        if node.kind == "full":
            raise QueryError(
                "with outputMode changes, a FULL join in a subquery cannot use the outer query's "
                "columns. Move those conditions to the subquery's WHERE.",
                place=node.place,
            )
        if own := own + of_right:
            left, conditions, copies = self._bound(left, conditions, self._used(own))
            own = [each.substitute(copies) for each in own]
        joined = replace(node, children=(left, right), conditions=(*plain, *own))
        return Uncorrelated(joined, conditions)

    def _from_union(self, node: nodes.Union) -> Uncorrelated:
        used, children = self._used_below(node), []
        for child in node.children:
            rows, _, copies = self._bound(*self.removed(child), used)
            values = [NamedExpr.named(copies[column.id], "") for column in used]
            children.append(project(rows, [*kept(child.columns), *values]))
        added = [Column.holding(column, "") for column in used]
        union = replace(node, children=tuple(children), output=(*node.output, *added))
        return Uncorrelated(union, [apply("<=>", a, b) for a, b in zip(added, used, strict=True)])

    def _bound(
        self, rows: Node | None, conditions: Sequence[Expr], also: Sequence[Column]
    ) -> tuple[Node, list[Expr], dict[int, Expr]]:
        """Joins the rows with the distinct outer values. Also gives the columns that hold those."""
        used = self._used([*conditions, *also])
        keys = [NamedExpr.named(nodes.as_key(column), column.name) for column in used]
        copies: dict[int, Expr] = {c.id: key.column for c, key in zip(used, keys, strict=True)}
        bound: Node = Aggregate(children=(self._outer,), keys=tuple(keys), values=())
        if rows is not None:
            on = tuple(each.substitute(copies) for each in conditions)
            bound = Join(children=(rows, bound), kind="inner", conditions=on)
        return bound, [apply("<=>", copies[column.id], column) for column in used], copies

    def _inner_side(self, condition: Expr) -> int | None:
        """Which side of an equality is the subquery's. It is -1 if the subquery has no part."""
        if condition.columns() <= self._columns.keys():
            return -1
        for side in (0, 1) if op_of(condition) in ("=", "<=>") else ():
            inner, outer = condition.args[side], condition.args[1 - side]
            if not self._used([inner]) and outer.columns() <= self._columns.keys():
                return side
        return None

    def _used(self, values: Sequence[Expr]) -> list[Column]:
        ids = {id_ for value in values for id_ in value.columns()}
        return [column for id_, column in self._columns.items() if id_ in ids]

    def _used_below(self, node: Node) -> list[Column]:
        return self._used([value for each in node.tree() for value in each.expressions()])


def with_columns_replaced(node: N, values: dict[int, Expr]) -> N:
    """Replaces outer columns throughout a plan."""
    children = (with_columns_replaced(child, values) for child in node.children)
    return _with_own_columns_replaced(node, values).over(*children)


def _with_own_columns_replaced(node: N, values: dict[int, Expr]) -> N:
    return node.rewritten(lambda part: values.get(part.id) if isinstance(part, Column) else None)


def _or_of_no_rows(column: Column, value: AggregateCall, found: Column) -> Expr:
    if value.op in _NULL_OF_NO_ROWS:
        return column
    of_no_rows: Expr = literal(0, dt.BIGINT)
    if value.merge_op != "sum":
        nulls = tuple(literal(None, arg.type) for arg in value.args)
        item = NamedExpr.named(replace(value, args=nulls), "")
        nothing = nodes.where(nodes.OneRow(), [literal(False)])
        plan = Aggregate(children=(nothing,), keys=(), values=(item,))
        of_no_rows = Subquery(type=value.type, template="($plan)", plan=plan, outer=())
    return logic.if_else(logic.is_null(found), of_no_rows, column)
