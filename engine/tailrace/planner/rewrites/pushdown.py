"""Moving filters towards the sources, where Spark moves them.

This changes answers, not only speed: a row that is removed below the watermark does not move it.
"""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.expressions.tree import (
    Column,
    Expr,
    Literal,
    Subquery,
    implied_not_null,
    not_null,
    op_of,
)
from tailrace.planner.logical.nodes import (
    Aggregate,
    Deduplicate,
    Explode,
    Filter,
    Join,
    NamedExpr,
    Node,
    Over,
    Project,
    Sort,
    Union,
    Watermark,
    where,
)
from tailrace.planner.logical.python import calls_in, is_deterministic

# For each kind of join, the sides to which a condition may move from above it, and from its ON.
MAY_FILTER: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "inner": ((), (0, 1)),
    "left": ((0,), (1,)),
    "right": ((1,), (0,)),
    "full": ((), ()),
    "semi": ((0,), (0, 1)),
    "anti": ((0,), (1,)),
}
_RANKS = ("row_number", "rank", "dense_rank")
# For each comparison: which argument has an upper bound, and the bound's offset from the other.
_AT_MOST = {"=": (0, 0), "<=": (0, 0), "<": (0, 1), ">=": (1, 0), ">": (1, 1)}


def push_filters(node: Node, conditions: Sequence[Expr] = ()) -> Node:
    conditions = list(dict.fromkeys(conditions))
    if not is_deterministic(*node.expressions()):
        return where(node.over(*map(push_filters, node.children)), conditions)
    match node:
        case Filter():
            return push_filters(node.child, [*node.conditions, *conditions])
        case Project():
            return _through_project(node, conditions)
        case Join():
            return _into_join(node, conditions)
        case Union():
            children = []
            for child in node.children:
                own = dict(zip((column.id for column in node.output), child.columns, strict=True))
                children.append(push_filters(child, [c.substitute(own) for c in conditions]))
            return node.over(*children)
        case Watermark():
            return _past(node, conditions, blocked={node.time.id})
        case Explode():
            return _past(node, conditions, blocked={node.element.id})
        case Aggregate() if node.keys:
            blocked = {item.column.id for item in node.values}
            blocked |= {key.column.id for key in node.keys if key.value == node.session}
            return _past(node, conditions, blocked, node.keys)
        case Deduplicate() if node.mark:
            keys = {key.id for key in node.keys}
            return _past(node, conditions, {column.id for column in node.columns} - keys)
        case Over():
            node = replace(node, most=_greatest_rank(node, conditions))
        case Sort():
            return _past(node, conditions, blocked=set())
    return where(node.over(*map(push_filters, node.children)), conditions)


def _past(
    node: Node, conditions: Sequence[Expr], blocked: set[int], items: Sequence[NamedExpr] = ()
) -> Node:
    values = {item.column.id: item.value for item in items}
    blocked = blocked | {id_ for id_, value in values.items() if calls_in([value])}
    below = [c.substitute(values) for c in conditions if not c.columns() & blocked]
    above = [c for c in conditions if c.columns() & blocked]
    return where(node.over(push_filters(node.child, below)), above)


def _greatest_rank(node: Over, conditions: Sequence[Expr]) -> int | None:
    (rank, function), *others = node.items
    if others or op_of(function) not in _RANKS:
        return None
    limits = []
    for each in conditions:
        if op_of(each) in _AT_MOST:
            side, less = _AT_MOST[op_of(each)]
            limit = each.args[1 - side]
            if each.args[side] == rank and isinstance(limit, Literal) and limit.value is not None:
                limits.append(limit.value - less)
    return min(limits, default=None)


def _through_project(node: Project, conditions: Sequence[Expr]) -> Node:
    computed = {item.column.id for item in node.items if not isinstance(item.value, Column)}
    if any(c.columns() & computed for c in conditions) and not any(
        isinstance(below, Watermark) or calls_in(below.expressions()) for below in node.walk()
    ):
        # Pushing it down would change no answer, and would compute the values twice.
        return where(node.over(push_filters(node.child)), conditions)
    return _past(node, conditions, set(), node.items)


def _into_join(node: Join, conditions: Sequence[Expr]) -> Node:
    on, above = list(node.conditions), list(conditions)
    if node.kind in ("left", "right"):
        optional = node.children[1 if node.kind == "left" else 0].columns
        if any(not_null(column) in above for column in optional):
            node = replace(node, kind="inner")  # Unmatched rows would not pass anyway.
    if node.kind == "inner":
        on, above = on + above, []
    if node.kind in ("inner", "semi"):
        on += _implied(on, [known for child in node.children for known in _holding(child)])
    children = []
    for side, child in enumerate(node.children):
        own = {column.id for column in child.columns}
        pushed: list[Expr] = []
        for waiting, sides in zip((above, on), MAY_FILTER[node.kind], strict=True):
            if side in sides:
                pushed += [c for c in waiting if c.columns() and c.columns() <= own]
                waiting[:] = [c for c in waiting if not (c.columns() and c.columns() <= own)]
        children.append(push_filters(child, pushed))
    return where(replace(node, children=tuple(children), conditions=tuple(on)), above)


def _implied(conditions: Sequence[Expr], given: Sequence[Expr]) -> list[Expr]:
    """From a = b it follows that neither is null, and that what holds for one holds for both."""
    implied: list[Expr] = []
    facts = [fact for fact in (*conditions, *given) if _transfers(fact)]
    for equality in conditions:
        if op_of(equality) == "=":
            a, b = equality.args
            implied += [implied_not_null(side) for side in (a, b) if isinstance(side, Column)]
            if isinstance(a, Column) and isinstance(b, Column) and not a.type.is_float:
                for known, other in ((a, b), (b, a)):
                    alone = [fact for fact in facts if fact.columns() == {known.id}]
                    implied += [fact.substitute({known.id: other}) for fact in alone]
    return implied


def _transfers(fact: Expr) -> bool:
    return not fact.may_fail() and not any(isinstance(part, Subquery) for part in fact.walk())


def _holding(node: Node) -> list[Expr]:
    """Conditions that are known to hold for all of the node's rows."""
    if isinstance(node, Filter):
        return [*node.conditions, *_holding(node.child)]
    if isinstance(node, Project):
        renamed = {value.id: column for column, value in node.items if isinstance(value, Column)}
        return [
            c.substitute(renamed) for c in _holding(node.child) if c.columns() <= renamed.keys()
        ]
    return []
