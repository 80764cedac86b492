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
from tailrace.spark.connect.planner import Planning, fields_of, over, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.show import as_cells, as_html, shown
from tailrace.sql.scope import Relation

from pyspark.sql.connect.expressions import LiteralExpression  # isort: skip
from pyspark.sql.conversion import ArrowTableToRowsConversion  # isort: skip


@relation("show_string")
def _show(planning: Planning, message: Message) -> Relation:
    cells, most = _first_cells(planning, message)
    has_more = cells.num_rows > most
    text = shown(cells, most, message.truncate, vertical=message.vertical, has_more=has_more)
    return _text(planning, "show_string", text)


@relation("html_string")
def _html(planning: Planning, message: Message) -> Relation:
    cells, most = _first_cells(planning, message)
    text = as_html(cells, most, message.truncate, has_more=cells.num_rows > most)
    return _text(planning, "html_string", text)


def _first_cells(planning: Planning, message: Message) -> tuple[pa.Table, int]:
    """One row more than is wanted, if there is one."""
    most = max(0, min(message.num_rows, 2**31 - 2))
    first = nodes.Limit(children=(planning.plan(message.input),), count=most + 1)
    return table_of(planning, as_cells(first)).select(range(len(first.columns))), most


def _text(planning: Planning, name: str, text: str) -> Relation:
    return planning.rows(Rows((dt.Field(name, dt.STRING),), pa.table({"": [text]})))


@relation("tail")
def _tail(planning: Planning, message: Message) -> Relation:
    rows, parts = stored(planning, node := planning.plan(message.input)), list[pa.Table]()
    for part in public_parts(rows.table, rows.fields):
        last = pa.concat_tables([*parts, part])
        parts = [last := last.slice(max(0, last.num_rows - message.limit))]
    return planning.rows(replace(rows, table=last, shape=nullability_of(node)))


@relation("collect_metrics")
def _observe(planning: Planning, message: Message) -> Relation:
    plan_id, child = planning.plan_id, planning.relation(message.input)
    name = message.name
    metrics = planning.select(child, planning.items(message.metrics, child), group=exp.Group())
    if child.node.streaming:
        return over(child, observed_metrics.observed(planning, name, child.node, metrics.node))
    if (observed := OBSERVED.get()) is not None:
        table, fields = table_of(planning, metrics.node), fields_of(metrics.node)
        schema = types.to_spark(dt.struct_of(fields))
        [row] = ArrowTableToRowsConversion.convert(types.to_client(table, fields), schema)
        values = [LiteralExpression._from_value(value).to_plan(None).literal for value in row]  # type: ignore[arg-type]
        made = pb.ExecutePlanResponse.ObservedMetrics
        observed.append(made(name=name, plan_id=plan_id, keys=schema.names, values=values))
    return child
