"""Cheaper ways to compute the partial values of an aggregate by window.

Rows are grouped by the window's start, since DuckDB is slow to group by a struct. For sliding
windows they are first grouped by pane: a span of time whose rows are all in the same windows. Each
pane's values, rather than each row, are then repeated for those windows.
"""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.expressions.simplify import simplified
from tailrace.expressions.tree import (
    AggregateCall,
    Column,
    Expr,
    call,
    depends_on_order,
    literal,
    op_of,
)
from tailrace.planner.logical.nodes import (
    Aggregate,
    Explode,
    Filter,
    NamedExpr,
    Node,
    Project,
    project,
)
from tailrace.planner.logical.windows import WindowColumn, WindowStarts


def by_window_start(node: Aggregate) -> Node:
    """The same rows as the aggregate gives."""
    if any(node.subqueries()):
        return node
    grouped, windows = node, list[Expr]()
    while not windows:
        if not (isinstance(child := grouped.child, Project) and all(map(_is_light, child.items))):
            return node
        windows = [value for _, value in child.items if not isinstance(value, Column)]
        grouped = _below(grouped, child)
    place = next((n for n, key in enumerate(grouped.keys) if key.value in windows), None)
    if place is None:
        return node
    column, window = grouped.keys[place]
    start = NamedExpr.named(element := window.args[0].args[0], "")
    keys = (*grouped.keys[:place], start, *grouped.keys[place + 1 :])
    built = window.rewrite(lambda part: start.column if part == element else None)
    result = (NamedExpr(each, built if each is column else each) for each in node.columns)
    return project(_by_pane(replace(grouped, keys=keys), start), list(result))


def _below(node: Aggregate, child: Project) -> Aggregate:
    items = {column.id: value for column, value in child.items}
    return node.over(child.child).rewritten(
        lambda e: items.get(e.id) if isinstance(e, Column) else None
    )


def _is_light(item: NamedExpr) -> bool:
    """Whether it renames a column, or builds a window from a column with its start."""
    column, value = item
    if isinstance(column, WindowColumn) and op_of(value) == "struct":
        return all(len(end.args) == 1 and isinstance(end.args[0], Column) for end in value.args)
    return isinstance(value, Column)


def _by_pane(node: Aggregate, start: NamedExpr) -> Aggregate:
    explode = node.child
    # A join on the window adds a test that it is not null.
    if isinstance(explode, Filter) and set(map(simplified, explode.conditions)) == {literal(True)}:
        explode = explode.child
    if not (isinstance(explode, Explode) and isinstance(starts := explode.array, WindowStarts)):
        return node
    times = {part for part in starts.walk() if isinstance(part, Column)}
    of_panes = {explode.element.id, *(time.id for time in times)}
    others = [key for key in node.keys if key is not start]
    counts = [item for item in node.values if _is_row_count(item.value, node)]
    values = [item for item in node.values if not _is_row_count(item.value, node)]
    if (
        start.value != explode.element
        or len(times) != 1
        or not all(_merges_cheaply(item.value) for item in values)
        or any(explode.element.id in item.value.columns() for item in (*others, *values))
        or any(not item.value.columns() <= of_panes for item in counts)
    ):
        return node
    # Any of a pane's times stands for all of them.
    [time] = times
    sample = NamedExpr.named(_aggregate(time.type, "first($0)", time), "")
    size = NamedExpr.named(_aggregate(dt.BIGINT, "count(*)"), "")
    inner = {item.column: NamedExpr.named(item.value, "") for item in (*others, *values)}
    panes = Aggregate(
        children=(explode.child,),
        keys=(NamedExpr.named(starts.pane, ""), *(inner[key.column] for key in others)),
        values=(sample, size, *(inner[item.column] for item in values)),
    )

    def merged(column: Column, value: AggregateCall) -> AggregateCall:
        if column in inner:
            return replace(value, args=(inner[column].column,), partial=value.merge)
        counted = value.args[0].substitute({time.id: sample.column})
        rows = call(dt.BIGINT, "CASE WHEN $0 THEN $1 ELSE 0 END", counted, size.column, safe=True)
        return _aggregate(dt.BIGINT, "sum($0)", rows)

    sampled = replace(explode, children=(panes,), array=starts.substitute({time.id: sample.column}))
    return Aggregate(
        children=(sampled,),
        keys=tuple(
            k if k is start else k._replace(value=inner[k.column].column) for k in node.keys
        ),
        values=tuple(
            NamedExpr(item.column, merged(item.column, value))
            for item, value in zip(node.values, node.calls, strict=True)
        ),
    )


def _is_row_count(value: Expr, node: Aggregate) -> bool:
    """Whether it counts each input row in only one of its windows."""
    return (
        isinstance(value, AggregateCall)
        and value.op == "count_if"
        and value.args == (node.counted,)
    )


def _merges_cheaply(value: Expr) -> bool:
    is_small = not value.type.contains("array", "map", "binary")
    return (
        isinstance(value, AggregateCall)
        and is_small
        and not (value.kernel or depends_on_order(value))
    )


def _aggregate(kind: dt.Type, sql: str, *args: Expr) -> AggregateCall:
    return AggregateCall(type=kind, name="", args=args, partial=sql, merge=sql)
