"""Functions that stand in FROM, and LATERAL."""

from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.coercion import integral
from tailrace.expressions.functions.registry import constant
from tailrace.expressions.tree import (
    Column,
    Expr,
    Spelling,
    call,
    fields_of,
    has_aggregate,
    literal,
    make_struct,
)
from tailrace.planner.logical import nodes
from tailrace.planner.logical.generators import GENERATORS, generator
from tailrace.planner.rewrites.positions import with_positions
from tailrace.sql import subqueries
from tailrace.sql.resolver import Resolver
from tailrace.sql.scope import Relation
from tailrace.sql.select_list import generator_argument

MAX_RANGE_ROWS = 1_000_000_000


def table_function(node: exp.Anonymous, resolver: Resolver) -> nodes.Node:
    name = node.name.lower()
    if name in GENERATORS:
        made = generator(name, per_row_argument(node, resolver), [])
        columns = [item.column for item in made.items]
        return nodes.project(made.over(nodes.OneRow()), nodes.kept(columns))
    if name != "range":
        raise resolver.text.unsupported(node, f"the table function {name}")
    if not 1 <= len(node.expressions) <= 4:
        raise QueryError("range takes an end, or a start, an end, a step and partitions.")
    given = [constant(integral(resolver(e)), int, "an argument of range") for e in node.expressions]
    return series(*([0, *given] if len(given) == 1 else given))


def per_row_argument(call: exp.Expr, resolver: Resolver) -> Expr:
    if has_aggregate(value := generator_argument(call, resolver)):
        raise resolver.text.error(call, "an aggregate cannot be used in FROM. Use a subquery.")
    return value


def series(start: int, end: int, step: int = 1, partitions: int = 1) -> nodes.Node:
    if not step or (end - start) // step > MAX_RANGE_ROWS:
        raise QueryError(f"range needs a step other than 0, and up to {MAX_RANGE_ROWS:,} rows.")
    column = Column(type=dt.BIGINT, name="id", spelling=Spelling.of_column("range", "id"))
    return nodes.Range(values=range(start, end, step), column=column, partitions=partitions)


def _is_one_generator(node: nodes.Node) -> bool:
    while isinstance(node, nodes.Project):
        node = node.child
    return isinstance(node, nodes.Explode) and isinstance(node.child, nodes.OneRow)


def lateral_join(
    left: Relation, right: Relation, on: exp.Expr | None, resolver: Resolver, *, is_outer: bool
) -> Relation:
    """The right side, which may use the left's columns, is an array for each row of the left."""
    if right.node.streaming:
        raise QueryError("a stream is not supported on the right of a lateral join.")
    columns, both = right.shown(), Relation(left.node, left.entries + right.entries)
    conditions = replace(resolver, relation=both).conditions(on, "ON") if on else []
    row = make_struct([column.name for column in columns] or [""], columns or [literal(0)])
    rows = nodes.project(nodes.where(right.node, conditions), [nodes.NamedExpr.named(row, "")])
    array = subqueries.collect_subquery(with_positions(rows))
    # Spark turns a lateral generator without ON into a plain one, even in a LEFT join.
    if is_outer and (on or not _is_one_generator(right.node)):
        array = call(array.type, "coalesce($0, [NULL])", array)
    element = Column(type=row.type, name="")
    spread = nodes.Explode(children=(left.node,), array=array, element=element)
    node = nodes.extend(spread, *map(nodes.NamedExpr, columns, fields_of(element)))
    return Relation(node, left.entries + tuple(e for e in right.entries if e.column in columns))
