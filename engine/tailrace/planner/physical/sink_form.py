"""The result in the form that a sink takes, so that making text is part of the last statement."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.connectors.protocols.sinks import DELETED, SinkConnector
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.escapes import if_escaped, repaired
from tailrace.expressions.tree import Column, Expr, call, literal, raises
from tailrace.planner.logical.nodes import NamedExpr, Node, Project, kept, project
from tailrace.planner.physical.dashboard_form import for_dashboard
from tailrace.planner.physical.file_form import for_files
from tailrace.planner.physical.message_form import for_messages
from tailrace.spec.sinks import Sink


def for_sink(
    plan: Node,
    sink: Sink,
    connector: SinkConnector,
    width: int | None = None,
    key: Sequence[str] = (),
) -> Node:
    """A column beyond the result's `width` is the key of each row's group."""
    columns = plan.columns[:width]
    if sink.dashboard:
        return for_dashboard(plan, columns, sink.dashboard)
    if len(columns) < len(plan.columns):
        plan = project(plan, kept(columns))
    if (form := connector.form) == "text":
        texts = [NamedExpr.named(repaired(cast(c, dt.STRING)), c.name) for c in plan.columns]
        return project(plan, texts)
    folded = [column.name.lower() for column in plan.columns]
    for column in plan.columns:
        problem = None
        if column.type.contains(dt.CALENDAR_INTERVAL.kind):
            problem = "mixes months with days, which only the console shows. Cast it to STRING"
        elif sink.options.is_durable and folded.count(column.name.lower()) > 1:
            problem = "appears twice, so the sink could not tell them apart. Rename one with AS"
        if problem:
            raise QueryError(f"spec.sql: the column {column.name} {problem}.")
    if form == "messages":
        return for_messages(plan, sink, key)
    if form == "encoded":
        return for_files(plan, sink)
    if connector.takes_escapes or not any(column.may_hold_escapes for column in plan.columns):
        return plan
    keys = {name.lower() for name in sink.options.key_columns()}
    values = (_as_key(c) if c.name.lower() in keys else repaired(c) for c in plan.columns)
    return project(plan, list(map(NamedExpr.named, values, (c.name for c in plan.columns))))


def for_changes(plan: Node, sink: Sink, connector: SinkConnector, key: Sequence[str] = ()) -> Node:
    """The plan's last column says whether a row is deleted. It stays last in any form."""
    *columns, deleted = plan.columns
    if clash := next((c for c in columns if c.name.lower() == DELETED), None):
        raise QueryError(f"spec.sql: the name {clash.name} is reserved. Rename it with AS.")

    def carrying(node: Node) -> Node:
        if node is plan:
            return node
        assert isinstance(node, Project)
        return project(carrying(node.child), [*node.items, *kept([deleted])])

    return carrying(for_sink(plan, sink, connector, len(columns), key))


def _as_key(column: Column) -> Expr:
    """Replacing bytes would make the rows of different keys replace each other."""
    if column.type != dt.STRING:
        return repaired(column)
    message = (
        f"The key {column.name} has bytes that are not UTF-8, which the sink cannot hold as "
        "text. Select its hex(...) instead."
    )
    failure = call(dt.STRING, raises("INVALID_UTF8_STRING", "$0"), literal(message))
    return if_escaped([column], failure, column)
