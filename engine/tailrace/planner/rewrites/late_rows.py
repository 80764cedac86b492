"""Late rows as JSON: all of them for `spec.lateRows`, or else a few samples for the UI."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.expressions.to_text import json_object
from tailrace.expressions.tree import Expr, literal
from tailrace.planner.logical.nodes import (
    Aggregate,
    Deduplicate,
    Join,
    LateRowOutput,
    Limit,
    NamedExpr,
    Node,
    Over,
    Project,
    Scan,
    Union,
    kept,
    project,
    where,
)

_SAMPLES = 5
_SAMPLED_COLUMNS = 30


def with_late_row_outputs(node: Node, names: Mapping[str, str]) -> Node:
    """It must run before pruning, to see every column. `names` has the manifest's table names."""
    if not node.streaming:
        return node
    node = node.over(*(with_late_row_outputs(child, names) for child in node.children))
    if (
        isinstance(node, Aggregate | Over)
        or (isinstance(node, Deduplicate) and not node.mark)
        or (isinstance(node, Join) and node.joins_streams)
    ):
        return node.over(
            *(LateRowOutput(children=(c,), row=_as_json(c, names)) for c in node.children)
        )
    return node


def late_rows_as_json(rows: Node, tests: Sequence[Expr]) -> Node:
    """Without a `LateRowOutput`, it gives samples of the columns that the query reads anyway."""
    if isinstance(output := rows.child if isinstance(rows, Project) else rows, LateRowOutput):
        return project(where(output.child, tests), [NamedExpr.named(output.row, "")])
    few = Limit(children=(where(_widened(rows), tests),), count=_SAMPLES)
    shown = [c for c in few.columns if c.name and not c.type.contains(*dt.SHAPES)]
    values: dict[str, Expr] = {column.name: column for column in shown[:_SAMPLED_COLUMNS]}
    text = json_object(list(values), list(values.values())) if values else literal("{}")
    return project(few, [NamedExpr.named(text, "")])


def _widened(node: Node) -> Node:
    """The node, extended to keep columns that its projections drop, such as a window's event
    time."""
    if not node.streaming or isinstance(node, Union):
        return node
    node = node.over(*map(_widened, node.children))
    if isinstance(node, Project):
        dropped = [column for column in node.child.columns if column not in node.columns]
        return replace(node, items=kept(dropped) + node.items)
    return node


def _as_json(node: Node, names: Mapping[str, str]) -> Expr:
    scans = (scan for scan in node.walk() if isinstance(scan, Scan) and scan.stream)
    sources = ", ".join(dict.fromkeys(names[scan.table] for scan in scans))
    # A computed column hides an earlier one of its name.
    values: dict[str, Expr] = {column.name: column for column in node.columns if column.name}
    values["_source"] = literal(sources)
    return json_object(list(values), list(values.values()))
