"""DISTINCT in an aggregate: a step below it marks the first row with each value in each group.

The values seen are then rows of state, so a batch writes only the new ones.
"""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import (
    Column,
    Expr,
    IsFirst,
    call,
    depends_on_order,
    literal,
    make_struct,
    unless_null,
)
from tailrace.planner.logical.nodes import (
    Aggregate,
    Deduplicate,
    NamedExpr,
    Node,
    as_key,
    extend,
    kept,
    project,
)


def with_distinct_marks(node: Aggregate) -> Node:
    tests = [part for value in node.calls for part in value.walk() if isinstance(part, IsFirst)]
    if not tests:
        return node
    if node.session:
        return _by_sets(node)
    keys = [NamedExpr.named(key.value, key.column.name) for key in node.keys]
    child: Node = extend(node.child, *keys)
    marks: dict[Expr, Expr] = {}
    for test in dict.fromkeys(tests):
        values = [NamedExpr.named(_value(arg, test), arg.spelling.shown) for arg in test.args]
        marks[test] = mark = Column(type=dt.BOOLEAN, name="")
        child = Deduplicate(
            children=(extend(child, *values),),
            keys=tuple(item.column for item in keys + values),
            mark=mark,
            ignores_order=not node.streaming and not any(map(depends_on_order, node.calls)),
            place=node.place,
        )
    return replace(
        node,
        children=(child,),
        keys=tuple(
            NamedExpr(key.column, own.column) for key, own in zip(node.keys, keys, strict=True)
        ),
        values=tuple(NamedExpr(column, value.rewrite(marks.get)) for column, value in node.values),
    )


def _by_sets(node: Aggregate) -> Node:
    """Keeps a set of values in each session, because a merge could make a first-row mark wrong."""
    values, results = [], list(kept([key.column for key in node.keys]))
    for item, value in zip(node.values, node.calls, strict=True):
        if test := next((part for part in value.walk() if isinstance(part, IsFirst)), None):
            if value.name != "count":
                raise QueryError("with session_window, DISTINCT is supported only in count.")
            counted = value.args[0].rewrite(
                lambda e: literal(True) if isinstance(e, IsFirst) else None
            )
            members = make_struct([""] * len(test.args), list(map(as_key, test.args)))
            held = apply("collect_set", unless_null(counted, members)).spelled(value.spelling)
            values.append(NamedExpr.named(held, ""))
            results.append(NamedExpr(item.column, call(dt.BIGINT, "len($0)", values[-1].column)))
        else:
            values.append(item)
            results += kept([item.column])
    return project(replace(node, values=tuple(values)), results)


def _value(arg: Expr, test: IsFirst) -> Expr:
    """The argument as a key without its event time, so that it is kept as long as its group."""
    term = arg.spelling.term if arg.spelling.origin else test.spelling.term
    return call(arg.type, "$0", as_key(arg), safe=True).spelled(replace(arg.spelling, term=term))
