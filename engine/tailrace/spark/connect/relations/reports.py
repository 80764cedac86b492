"""Operations whose result is worked out from another frame's rows."""

from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nullability import nullability_of
from tailrace.spark.connect import observed_metrics, types
from tailrace.spark.connect.bounded import public_parts, stored, table_of
from tailrace.spark.connect.commands import OBSERVED
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.planner import ConnectPlanner, fields_of, over, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.show import as_cells, as_html, show_string
from tailrace.sql.scope import Relation

from pyspark.sql.connect.expressions import LiteralExpression  # isort: skip
from pyspark.sql.conversion import ArrowTableToRowsConversion  # isort: skip


@relation("show_string")
def _show(planner: ConnectPlanner, message: Message) -> Relation:
    cells, most = _first_cells(planner, message)
    has_more = cells.num_rows > most
    text = show_string(cells, most, message.truncate, vertical=message.vertical, has_more=has_more)
    return _text(planner, "show_string", text)


@relation("html_string")
def _html(planner: ConnectPlanner, message: Message) -> Relation:
    cells, most = _first_cells(planner, message)
    text = as_html(cells, most, message.truncate, has_more=cells.num_rows > most)
    return _text(planner, "html_string", text)


def _first_cells(planner: ConnectPlanner, message: Message) -> tuple[pa.Table, int]:
    """Fetches one extra row, to tell whether there are more."""
    most = max(0, min(message.num_rows, 2**31 - 2))
    first = nodes.Limit(children=(planner.plan(message.input),), count=most + 1)
    return table_of(planner, as_cells(first)).select(range(len(first.columns))), most


def _text(planner: ConnectPlanner, name: str, text: str) -> Relation:
    return planner.rows(Rows((dt.Field(name, dt.STRING),), pa.table({"": [text]})))


@relation("tail")
def _tail(planner: ConnectPlanner, message: Message) -> Relation:
    rows, parts = stored(planner, node := planner.plan(message.input)), list[pa.Table]()
    for part in public_parts(rows.table, rows.fields):
        last = pa.concat_tables([*parts, part])
        parts = [last := last.slice(max(0, last.num_rows - message.limit))]
    return planner.rows(replace(rows, table=last, shape=nullability_of(node)))


@relation("collect_metrics")
def _observe(planner: ConnectPlanner, message: Message) -> Relation:
    plan_id, child = planner.plan_id, planner.relation(message.input)
    name = message.name
    metrics = planner.select(child, planner.items(message.metrics, child), group=exp.Group())
    if child.node.streaming:
        return over(child, observed_metrics.observed(planner, name, child.node, metrics.node))
    if (observed := OBSERVED.get()) is not None:
        table, fields = table_of(planner, metrics.node), fields_of(metrics.node)
        schema = types.to_spark(dt.struct_of(fields))
        [row] = ArrowTableToRowsConversion.convert(types.to_client(table, fields), schema)
        values = [LiteralExpression._from_value(value).to_plan(None).literal for value in row]  # type: ignore[arg-type]
        made = pb.ExecutePlanResponse.ObservedMetrics
        observed.append(made(name=name, plan_id=plan_id, keys=schema.names, values=values))
    return child
