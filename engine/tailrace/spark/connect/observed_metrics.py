"""`observe` on a stream. Executors aggregate partly, and each batch's parts are merged here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.to_text import json_object
from tailrace.monitor.listener import log
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node
from tailrace.planner.logical.python import calls_in
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.planner import ConnectPlanner, fields_of
from tailrace.spark.connect.session import ClientSession
from tailrace.state.rows import from_bytes


def observed(planner: ConnectPlanner, name: str, child: Node, metrics: Node) -> Node:
    """`metrics` is a projection of an aggregate of the child."""
    group = metrics.child
    is_plain = isinstance(group, nodes.Aggregate) and group.child is child and group.values
    if not is_plain or calls_in(group.expressions()):
        raise QueryError("observe takes aggregates. DISTINCT and UDFs are not supported.")
    assert isinstance(group, nodes.Aggregate)
    if fields_of(planner.observed.setdefault(name, metrics)) != fields_of(metrics):
        raise QueryError(f"[DUPLICATED_METRICS_NAME] two calls of observe are named {name}.")
    return nodes.Observe(children=(group.child,), name=name, values=group.values)


def metrics_of(
    session: ClientSession, plans: Mapping[str, Node], parts: Sequence[tuple[str, bytes]]
) -> Json:
    found = {}
    for name, plan in plans.items():
        try:
            with ConnectPlanner.of(session) as planner:
                found[name] = _merged(planner, plan, [from_bytes(p) for n, p in parts if n == name])
        except QueryError as error:  # The batch has committed.
            log.warning("The metrics %s are left out: %s", name, error)
    return found


def _merged(planner: ConnectPlanner, metrics: Node, parts: list[pa.Table]) -> Json:
    group = metrics.child
    assert isinstance(group, nodes.Aggregate)
    if parts:
        rows = planner.rows(Rows(fields_of(group), pa.concat_tables(parts))).node
        values = tuple(
            NamedExpr(item.column, replace(call, args=(part,), partial=call.merge))
            for item, call, part in zip(group.values, group.calls, rows.columns, strict=True)
        )
        group = replace(group, values=values)
    else:
        fields = fields_of(group.child)
        none = planner.rows(Rows(fields, dt.arrow_schema(fields).empty_table())).node
        rows = nodes.project(none, list(map(NamedExpr, group.child.columns, none.columns)))
    names = [column.name for column in metrics.columns]
    shown = [cast(c, dt.STRING) if c.type.is_datetime else c for c in metrics.columns]
    text = NamedExpr.named(json_object(names, shown), "")
    result = table_of(planner, nodes.project(metrics.over(group.over(rows)), [text]))
    return dict.fromkeys(names) | dict(json.loads(result[0][0].as_py()))
