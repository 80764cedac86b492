"""TABLESAMPLE, and the filter that a DataFrame's `sample` shares with it."""

from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.constants import folded
from tailrace.expressions.functions import apply
from tailrace.expressions.functions.random_values import by_position
from tailrace.expressions.tree import Expr, literal
from tailrace.planner.logical import nodes
from tailrace.sql.order_by import row_count
from tailrace.sql.resolver import Resolver
from tailrace.sql.scope import Relation
from tailrace.sql.unread import mark_as_read


def sampled(rows: Relation, clause: exp.Expr, resolver: Resolver) -> Relation:
    def number(key: str) -> float:
        return float(folded(cast(resolver(clause.args[key]), dt.DOUBLE)))

    if size := clause.args.get("size"):  # As in Spark, these are the first rows.
        if seed := clause.args.get("seed"):
            mark_as_read(seed)
        count, place = row_count(size, "TABLESAMPLE", resolver), resolver.text.place(clause)
        return replace(rows, node=nodes.Limit(children=(rows.node,), count=count, place=place))
    with resolver.text.at(clause):
        by_percent = clause.args.get("percent")
        part = number("percent" if by_percent else "bucket_numerator")
        whole = 100 if by_percent else number("bucket_denominator")
        if not (whole and 0 <= part <= whole):
            raise QueryError("TABLESAMPLE takes a share of the rows from 0 to 100 percent.")
        seeds = [cast(resolver(seed), dt.BIGINT)] if (seed := clause.args.get("seed")) else []
        return sample_filter(rows, literal(0.0), literal(part / whole), *seeds)


def sample_filter(rows: Relation, low: Expr, high: Expr, *seed: Expr) -> Relation:
    """The rows whose random number is from low up to high."""
    draw = by_position("rand", rows.node.row_position, *seed)
    tests = [apply(">=", draw, low), apply("<", draw, high)]
    return replace(rows, node=nodes.where(rows.node, tests))
