"""DISTINCT in aggregates, as branches that each pass on only the first row with a value.

Marking those rows instead would send every row through one shuffle after another.
"""

from dataclasses import replace

from tailrace.expressions.tree import Column, Expr, literal
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import Aggregate, Deduplicate, NamedExpr, Node, kept, project


def with_distinct_branches(node: Node) -> Node:
    if not node.streaming:
        return node
    node = node.over(*map(with_distinct_branches, node.children))
    return _branched(node) if isinstance(node, Aggregate) else node


def _branched(node: Aggregate) -> Node:
    """Marks stay where a watermark may drop rows, so that each counts as late only once."""
    rows, marks, values = node.child, dict[Column, tuple[Column, ...]](), dict[int, Expr]()
    while isinstance(rows, Deduplicate) and rows.mark and isinstance(rows.child, nodes.Project):
        marks[rows.mark] = rows.keys
        values |= {column.id: value for column, value in rows.child.items if value != column}
        rows = rows.child.child
    if (
        not marks
        or node.event_time_keys
        or any(key.event_time for k in marks.values() for key in k)
    ):
        return node
    args = list(dict.fromkeys(arg for each in node.calls for arg in each.args))
    keys = [key.value for key in node.keys]
    used = {id_ for value in (*keys, *args, *values.values()) for id_ in value.columns()}
    inputs = [column for column in rows.columns if column.id in used]
    shared = nodes.SharedSubplan(children=(project(rows, kept(inputs)),), key=object())

    def branch(mark: Column | None) -> Node:
        # No watermark bounds these values, so their times are no event times.
        items = [NamedExpr(replace(column, event_time=False), column) for column in inputs]
        own: Node = project(shared, items)
        if mark:
            added = (NamedExpr(key, values[key.id]) for key in marks[mark] if key.id in values)
            own = Deduplicate(children=(nodes.extend(own, *added),), keys=marks[mark])
        given = (
            arg.substitute({mark.id: literal(True)} if mark else {})
            if [each for each in marks if each.id in arg.columns()] == [mark] * bool(mark)
            else literal(None, arg.type)
            for arg in args
        )
        return project(own, [NamedExpr.named(value, "") for value in (*keys, *given)])

    output = [Column.holding(value, value.spelling.shown) for value in (*keys, *args)]
    columns: dict[Expr, Expr] = dict(zip(args, output[len(keys) :], strict=True))
    calls = (replace(each, args=tuple(map(columns.__getitem__, each.args))) for each in node.calls)
    return replace(
        node,
        children=(nodes.Union(children=tuple(map(branch, [None, *marks])), output=tuple(output)),),
        keys=tuple(key._replace(value=own) for key, own in zip(node.keys, output, strict=False)),
        values=tuple(
            item._replace(value=own) for item, own in zip(node.values, calls, strict=True)
        ),
        counted=None,
    )
