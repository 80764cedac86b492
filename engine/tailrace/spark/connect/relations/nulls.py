"""`df.na`: filling, dropping and replacing."""

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.functions import apply
from tailrace.expressions.functions.logic import case
from tailrace.expressions.tree import Column, Expr, call, literal, slots
from tailrace.planner.logical import nodes
from tailrace.spark.connect.literals import literal_from
from tailrace.spark.connect.planner import ConnectPlanner, over, relation
from tailrace.spark.connect.protocol import Message
from tailrace.sql.resolver import explicit_cast
from tailrace.sql.scope import Relation


@relation("fill_na")
def _fill(planner: ConnectPlanner, message: Message) -> Relation:
    child, values = planner.relation(message.input), list(map(literal_from, message.values))
    chosen = planner.named(child, message.cols)
    pairs = list(zip(chosen, values, strict=False))
    if len(values) == 1:
        pairs = [(column, values[0]) for column in chosen if _alike(column, values[0])]
    filled = {
        column.id: apply("coalesce", _without_nan(column), explicit_cast(value, column.type, False))
        for column, value in pairs
        if isinstance(column, Column)
    }
    return planner.replacing(child, filled)


@relation("drop_na")
def _drop(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    present = [apply("isnotnull", _without_nan(c)) for c in planner.named(child, message.cols)]
    least = message.min_non_nulls if message.HasField("min_non_nulls") else len(present)
    # A single condition, so that it stays above the watermark if it has an event time, as in Spark.
    template = f"len(list_filter([{slots(present)}], lambda e: e)) >= {least}"
    return over(child, nodes.where(child.node, [call(dt.BOOLEAN, template, *present, safe=True)]))


@relation("replace")
def _replace(planner: ConnectPlanner, message: Message) -> Relation:
    child, replaced = planner.relation(message.input), {}
    pairs = [(literal_from(r.old_value), literal_from(r.new_value)) for r in message.replacements]
    for column in planner.named(child, message.cols):
        if not isinstance(column, Column):
            raise QueryError(f"replace is not supported in a field, {column.spelling.shown}.")
        if pairs and _alike(column, pairs[0][0]):
            branches = [(apply("=", column, old), cast(new, column.type)) for old, new in pairs]
            replaced[column.id] = case(branches, column).spelled(column.spelling)
    return planner.replacing(child, replaced)


def _alike(column: Expr, value: Expr) -> bool:
    return column.type.kind == value.type.kind or (column.type.is_numeric and value.type.is_numeric)


def _without_nan(value: Expr) -> Expr:
    return apply("nanvl", value, literal(None)) if value.type.is_float else value
