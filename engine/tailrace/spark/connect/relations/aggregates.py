"""Aggregates, with subtotals or pivoted, and unpivot."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import sortable
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Expr, Literal, has_aggregate, literal
from tailrace.planner.logical import nodes
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.literals import literal_from
from tailrace.spark.connect.planner import ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.trees import aliased, value_tree
from tailrace.sql.pivots import cells, unpivoted
from tailrace.sql.scope import Relation
from tailrace.sql.select import distinct_rows

MAX_PIVOT_VALUES = 10_000


@relation("aggregate")
def _aggregate(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    shown = planner.items(message.grouping_expressions, child)
    in_pivot = message.group_type == pb.Aggregate.GROUP_TYPE_PIVOT
    values = planner.items(message.aggregate_expressions, child, in_pivot=in_pivot)
    keys = [key.unalias() for key in planner.items(message.grouping_expressions, child)]
    group = exp.Group(expressions=keys)
    match message.group_type:
        case pb.Aggregate.GROUP_TYPE_ROLLUP:
            group.set("rollup", [exp.Rollup()])
        case pb.Aggregate.GROUP_TYPE_CUBE:
            group.set("cube", [exp.Cube()])
        case pb.Aggregate.GROUP_TYPE_GROUPING_SETS:
            sets = (list(map(planner.operand, s.grouping_set)) for s in message.grouping_sets)
            members = [exp.Tuple(expressions=each) for each in sets]
            group.set("grouping_sets", [exp.GroupingSets(expressions=members)])
        case pb.Aggregate.GROUP_TYPE_PIVOT:
            values = _pivoted(planner, child, message.pivot, values)
    return planner.select(child, shown + values, group=group)


def _pivoted(
    planner: ConnectPlanner, child: Relation, pivot: Message, trees: Sequence[exp.Expr]
) -> list[exp.Expr]:
    resolve = planner.resolver(child)
    subject = resolve.per_row(planner.operand(pivot.col), "pivot")
    aggregates = [resolve(tree.unalias()) for tree in trees]
    if not all(map(has_aggregate, aggregates)):
        raise QueryError("pivot takes aggregates, such as sum(amount).")
    options = list(map(literal_from, pivot.values)) or _distinct(planner, child, subject)
    return [
        aliased(value_tree(cell), name)
        for value in options
        for cell, name in cells(
            subject, value, _heading(value), aggregates, [t.alias for t in trees]
        )
    ]


def _heading(value: Expr) -> str:
    if isinstance(value, Literal) and value.value is None:
        return "null"
    return value.spelling.shown.split("'")[1] if value.type.is_datetime else value.spelling.shown


def _distinct(planner: ConnectPlanner, child: Relation, subject: Expr) -> list[Expr]:
    """The subject's values, in order and as text."""
    if subject.type.is_nested or subject.type == dt.BINARY:
        raise QueryError(f"a pivot by {subject.type} is not supported without a list of values.")
    node = distinct_rows(nodes.project(child.node, [nodes.NamedExpr.named(subject, "")]), "")
    [value] = node.columns
    node = nodes.Sort(children=(node,), order=(nodes.SortOrder(sortable(value), False, True),))
    node = nodes.Limit(children=(node,), count=MAX_PIVOT_VALUES + 1)
    node = nodes.project(node, [nodes.NamedExpr.named(cast(value, dt.STRING), "")])
    if len(texts := table_of(planner, node)[0].to_pylist()) > MAX_PIVOT_VALUES:
        raise QueryError(f"the pivot has over {MAX_PIVOT_VALUES:,} values. List those you need.")
    return [literal(text, dt.STRING) for text in texts]


@relation("crosstab")
def _crosstab(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    key, subject = (
        apply("coalesce", cast(value, dt.STRING), literal("null"))
        for value in planner.named(child, [message.col1, message.col2])
    )
    counts = [
        aliased(
            value_tree(apply("count_if", apply("=", subject, value))),
            _heading(value).replace("`", ""),
        )
        for value in _distinct(planner, child, subject)
    ]
    heading = aliased(value_tree(key), f"{message.col1}_{message.col2}")
    return planner.select(child, [heading, *counts], group=exp.Group(expressions=[value_tree(key)]))


@relation("unpivot")
def _unpivot(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    ids = planner.items(message.ids, child)
    values = planner.items(message.values.values, child)
    if not message.HasField("values"):
        used = [planner.resolver(child)(tree.unalias()) for tree in ids]
        values = [aliased(value_tree(c), c.name) for c in child.shown() if c not in used]
    if not values:
        raise QueryError("[UNPIVOT_REQUIRES_VALUE_COLUMNS] unpivot needs a column of values.")
    node = planner.select(child, ids + values).node
    kept, spread = node.columns[: len(ids)], node.columns[len(ids) :]
    headings = message.variable_column_name, message.value_column_name
    node, made = unpivoted(node, spread, [column.name for column in spread], headings)
    return Relation.of(nodes.project(node, [*nodes.kept(kept), *made]))
