"""Prepares a result for the dashboard sink: its rows as text, and the axes of its chart."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.dataflow.graph import Chart
from tailrace.errors import QueryError, excerpt, suggest
from tailrace.expressions.to_text import as_shown
from tailrace.expressions.tree import Column, Expr, unless_null
from tailrace.planner.logical.nodes import NamedExpr, Node, project
from tailrace.planner.physical.group_keys import NO_KEY, digest, grouping_columns
from tailrace.spec.connectors.trial import DashboardSink

_MOST_MEASURES = 4


def for_dashboard(plan: Node, columns: Sequence[Column], settings: DashboardSink) -> Node:
    """The last column is null, or the key of the rows that this one replaces."""
    cells = [NamedExpr.named(unless_null(c, as_shown(c)), c.name) for c in columns]
    key: Expr = plan.columns[-1] if len(plan.columns) > len(columns) else NO_KEY
    if settings.key:
        key = digest([cells[_position(columns, "key", name)].value for name in settings.key])
    return project(plan, [*cells, NamedExpr.named(key, "")])


def chart_of(plan: Node, settings: DashboardSink) -> Chart | None:
    columns, grouping = plan.columns, grouping_columns(plan)
    types = [column.type for column in columns]
    x = _position(columns, "xAxis", settings.x_axis) if settings.x_axis else None
    series = _position(columns, "series", settings.series) if settings.series else None
    y = [_position(columns, "yAxis", name) for name in settings.y_axis]
    if odd := [columns[n] for n in y if not types[n].is_numeric]:
        raise QueryError(
            f"dashboard.yAxis: {odd[0].name} is {odd[0].type}, and only numbers can be charted. "
            "Name another column, or CAST it."
        )
    free = [n for n in range(len(columns)) if n not in (x, series, *y)]
    keys = [n for n in free if columns[n].id in grouping]
    times = [n for n in keys or free if _is_time(types[n])]
    labels = [n for n in keys or free if n not in times and (keys or _is_label(types[n]))]
    if x is None:
        x = next(iter(times + labels), None)
    numbers = [n for n in free if types[n].is_numeric and n not in keys]
    if not (y := y or numbers[:_MOST_MEASURES]) or settings.chart == "none":
        return None
    if series is None:
        series = next((n for n in labels if n != x), None)
    scale = "linear" if x is None or types[x].is_numeric else "category"
    scale = "date" if x is not None and _is_time(types[x]) else scale
    usual = "line" if scale == "date" or (x is None and not grouping) else "bar"
    return Chart(kind=settings.chart or usual, x=x, scale=scale, y=y, series=series)


def _is_time(kind: dt.Type) -> bool:
    """A window counts as a time, and is charted by its start."""
    return kind.is_datetime or (
        kind.kind == "struct"
        and [(f.name, f.type.is_timestamp) for f in kind.fields] == [("start", True), ("end", True)]
    )


def _is_label(kind: dt.Type) -> bool:
    return kind in (dt.STRING, dt.BOOLEAN)


def _position(columns: Sequence[Column], option: str, name: str) -> int:
    names = [column.name for column in columns]
    folded = [each.lower() for each in names]
    if name.lower() not in folded:
        raise QueryError(
            f"dashboard.{option}: the result has no column {excerpt(name)}.{suggest(name, names)}"
        )
    return folded.index(name.lower())
