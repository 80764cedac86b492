"""Random subsets of rows."""

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.coercion import sortable
from tailrace.expressions.functions import apply
from tailrace.expressions.functions.logic import case
from tailrace.expressions.tree import Expr, literal
from tailrace.planner.logical import nodes
from tailrace.spark.connect.literals import literal_from
from tailrace.spark.connect.planner import ConnectPlanner, over, relation
from tailrace.spark.connect.protocol import Message
from tailrace.sql.samples import sample_filter
from tailrace.sql.scope import Relation


@relation("sample")
def _sample(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    if message.with_replacement:
        raise QueryError("sampling with replacement is not supported.")
    if not -1e-6 <= message.lower_bound <= message.upper_bound <= 1 + 1e-6:
        raise QueryError("a sample's fraction must be from 0 to 1.")
    if message.deterministic_order:  # So that the parts of randomSplit do not overlap.
        if child.node.streaming:
            raise QueryError("randomSplit is not supported on a stream. Split by a hash of a key.")
        keys = (sortable(c) for c in child.shown() if not c.type.contains("map", *dt.OPAQUE))
        order = tuple(nodes.SortOrder(key, False, True) for key in keys)
        child = over(child, nodes.Sort(children=(child.node,), order=order))
    return _drawn(child, message, literal(message.lower_bound), literal(message.upper_bound))


@relation("sample_by")
def _sample_by(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    key = planner.resolver(child).per_row(planner.operand(message.col), "sampleBy")
    shares = [
        (apply("<=>", key, literal_from(each.stratum)), literal(each.fraction))
        for each in message.fractions
    ]
    return _drawn(
        child, message, literal(0.0), case(shares, literal(0.0)) if shares else literal(0.0)
    )


def _drawn(child: Relation, message: Message, low: Expr, high: Expr) -> Relation:
    seed = [literal(message.seed, dt.BIGINT)] if message.HasField("seed") else []
    return sample_filter(child, low, high, *seed)
