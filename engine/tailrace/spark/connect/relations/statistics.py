"""`describe`, `summary` and `df.stat`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import mismatch
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Expr, literal
from tailrace.planner.logical import nodes
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.planner import ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.tables.results import local_relation
from tailrace.spark.connect.trees import aliased, value_tree
from tailrace.sql import aggregate_modifiers
from tailrace.sql.scope import Relation

_DESCRIBED = ["count", "mean", "stddev", "min", "max"]
_SUMMARISED = ["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"]
_KNOWN = [*_DESCRIBED, "approx_count_distinct", "count_distinct"]


@relation("describe")
def _describe(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    return _summarised(planner, child, planner.named(child, message.cols), _DESCRIBED)


@relation("summary")
def _summary(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    return _summarised(planner, child, child.shown(), message.statistics or _SUMMARISED)


def _summarised(
    planner: ConnectPlanner, child: Relation, values: Sequence[Expr], names: Sequence[str]
) -> Relation:
    values = [value for value in values if value.type.is_numeric or value.type == dt.STRING]
    cells = [cast(_statistic(name, value), dt.STRING) for name in names for value in values]
    found = iter(_aggregated(planner, child, cells) if cells else ())
    headings = ["summary", *(value.spelling.shown for value in values)]
    lines = [(name, *(next(found) for _ in values)) for name in names]
    table = pa.table(list(map(list, zip(*lines, strict=True))), headings)
    fields = tuple(dt.Field(heading, dt.STRING) for heading in headings)
    return planner.rows(Rows(fields, table.cast(dt.arrow_schema(fields))))


def _statistic(name: str, value: Expr) -> Expr:
    number = cast(value, dt.DOUBLE, lenient=True) if value.type == dt.STRING else value
    if name.endswith("%") and name[:-1].replace(".", "", 1).isdecimal():
        return apply("percentile_approx", number, literal(float(name[:-1]) / 100))
    if (name := name.lower()) not in _KNOWN:
        raise QueryError(f"there is no statistic {name}.{suggest(name, [*_KNOWN, '50%'])}")
    if name == "count_distinct":
        return aggregate_modifiers.distinct(apply("count", value), [value])
    return apply(name, number if name in ("mean", "stddev") else value)


@relation("corr")
def _correlation(planner: ConnectPlanner, message: Message) -> Relation:
    if message.method.lower() not in ("", "pearson"):
        raise QueryError("corr has only the method pearson.")
    return _of_two(planner, message, "corr", "corr", math.nan)


@relation("cov")
def _covariance(planner: ConnectPlanner, message: Message) -> Relation:
    return _of_two(planner, message, "cov", "covar_samp", 0.0)


def _of_two(
    planner: ConnectPlanner, message: Message, name: str, function: str, otherwise: float
) -> Relation:
    child = planner.relation(message.input)
    sides = _numbers(planner, child, [message.col1, message.col2])
    # As in Spark, a null counts as zero.
    result = apply(function, *(apply("coalesce", side, literal(0.0)) for side in sides))
    return planner.select(
        child, [aliased(value_tree(apply("nvl", result, literal(otherwise))), name)]
    )


@relation("approx_quantile")
def _quantiles(planner: ConnectPlanner, message: Message) -> Relation:
    """The quantiles are exact, which satisfies any relative error."""
    child = planner.relation(message.input)
    found: list[Any] = []
    items = [nodes.NamedExpr.named(value, "") for value in _numbers(planner, child, message.cols)]
    wanted = list(message.probabilities)
    for column in table_of(planner, nodes.project(child.node, items)).columns:
        known = np.asarray(column)
        known = known[~np.isnan(known)]
        found.append(np.quantile(known, wanted, method="inverted_cdf") if len(known) else [])
    return planner.relation(local_relation("approx_quantile array<array<double>>", [[found]]))


@relation("freq_items")
def _frequent(planner: ConnectPlanner, message: Message) -> Relation:
    child, items = planner.relation(message.input), []
    [total] = _aggregated(planner, child, [apply("count", literal(1))])
    least = literal(total * (message.support if message.HasField("support") else 0.01))
    for value in planner.named(child, message.cols):
        key, count = (
            nodes.NamedExpr.named(value, ""),
            nodes.NamedExpr.named(apply("count", literal(1)), ""),
        )
        counts = nodes.Aggregate(children=(child.node,), keys=(key,), values=(count,))
        often = Relation.of(nodes.where(counts, [apply(">=", count.column, least)]))
        listing = value_tree(apply("collect_list", key.column, literal(False)))
        items.append(planner.select(often, [aliased(listing, f"{value.spelling.shown}_freqItems")]))
    node = items[0].node
    for other in items[1:]:
        node = nodes.Join(children=(node, other.node), kind="inner", conditions=())
    return Relation.of(node)


def _numbers(planner: ConnectPlanner, child: Relation, names: Sequence[str]) -> list[Expr]:
    values = planner.named(child, names)
    if other := next((value for value in values if not value.type.is_numeric), None):
        raise mismatch(other, "a number")
    return [cast(value, dt.DOUBLE) for value in values]


def _aggregated(planner: ConnectPlanner, child: Relation, values: Sequence[Expr]) -> list[Any]:
    node = planner.select(child, list(map(value_tree, values))).node
    return [column[0].as_py() for column in table_of(planner, node).columns]
