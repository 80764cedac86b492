"""Orders inner joins so that each has a key, where the conditions allow.

`FROM a, b, c WHERE ...` would otherwise store every pair of a and b.
"""

from collections.abc import Iterator

from tailrace.expressions.functions.logic import conjuncts
from tailrace.expressions.tree import Expr, op_of
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import Join, Node, kept, project


def with_joins_ordered(node: Node) -> Node:
    """As in Spark, the tables keep their written order as far as possible."""
    if not (isinstance(node, Join) and node.kind == "inner" and node.streaming):
        return node.over(*map(with_joins_ordered, node.children))
    waiting: list[Expr] = []
    rows, *others = map(with_joins_ordered, list(_tables(node, waiting)))
    waiting += [part for each in waiting for part in _in_every_alternative(each)]
    own = {column.id for column in node.columns}
    while others:
        joins = [_join(node, rows, other, waiting, own) for other in others]
        best = next((join for join in joins if JoinTerms(join).keys), joins[0])
        others.remove(best.children[1])
        rows, waiting = best, [each for each in waiting if each not in best.conditions]
    return rows if rows.columns == node.columns else project(rows, kept(node.columns))


def _tables(node: Node, conditions: list[Expr]) -> Iterator[Node]:
    if isinstance(node, Join) and node.kind == "inner" and node.streaming:
        for child in node.children:
            yield from _tables(child, conditions)
        conditions += node.conditions
    else:
        yield node


def _join(whole: Join, left: Node, right: Node, waiting: list[Expr], own: set[int]) -> Join:
    missing = own - {column.id for column in left.columns + right.columns}
    conditions = tuple(each for each in waiting if not each.columns() & missing)
    return Join(children=(left, right), kind="inner", conditions=conditions, place=whole.place)


def _in_every_alternative(condition: Expr) -> list[Expr]:
    """The equalities that an OR needs, whichever of its sides is true."""
    if op_of(condition) != "or":
        return []
    left, right = (
        [part for each in conjuncts(side) for part in _in_every_alternative(each) or [each]]
        for side in condition.args
    )
    return [each for each in left if each in right and op_of(each) == "=" and not each.may_fail()]
