"""Joins and set operations."""

from sqlglot import exp

from tailrace.expressions.tree import Expr
from tailrace.planner.logical import nodes
from tailrace.spark.connect.fields import reorder_fields
from tailrace.spark.connect.planner import ConnectPlanner, fields_of, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.trees import dotted_tree
from tailrace.sql.joins import join
from tailrace.sql.scope import Relation
from tailrace.sql.select import distinct_rows
from tailrace.sql.set_operations import except_or_intersect, union_all

_JOINS = {
    pb.Join.JOIN_TYPE_FULL_OUTER: {"side": "FULL"},
    pb.Join.JOIN_TYPE_LEFT_OUTER: {"side": "LEFT"},
    pb.Join.JOIN_TYPE_RIGHT_OUTER: {"side": "RIGHT"},
    pb.Join.JOIN_TYPE_LEFT_ANTI: {"kind": "ANTI"},
    pb.Join.JOIN_TYPE_LEFT_SEMI: {"kind": "SEMI"},
}


@relation("join")
def _join(planner: ConnectPlanner, message: Message) -> Relation:
    left, right = planner.relation(message.left), planner.relation(message.right)
    clause = exp.Join(
        on=planner.operand(message.join_condition) if message.HasField("join_condition") else None,
        using=[dotted_tree([name]) for name in message.using_columns],
        **_JOINS.get(message.join_type, {}),
    )
    # The resolver is for the condition, which sees both sides.
    both = nodes.Join(children=(left.node, right.node), kind="inner", conditions=())
    planner.lineage.trace(both)
    return join(left, right, clause, planner.resolver(left))


@relation("set_op")
def _set_operation(planner: ConnectPlanner, message: Message) -> Relation:
    left, right = planner.plan(message.left_input), planner.plan(message.right_input)
    if message.set_op_type != pb.SetOperation.SET_OP_TYPE_UNION:
        word = pb.SetOperation.SetOpType.Name(message.set_op_type).rpartition("_")[2]
        return Relation.of(except_or_intersect(word, [left, right], distinct=not message.is_all))
    if message.by_name:
        right = _like(right, left, fills=message.allow_missing_columns)
        left = _like(left, right, fills=message.allow_missing_columns)
    node = union_all([left, right], "")
    return Relation.of(node if message.is_all else distinct_rows(node, ""))


def _like(node: nodes.Node, other: nodes.Node, *, fills: bool) -> nodes.Node:
    given: list[tuple[str, Expr]] = [(column.name, column) for column in node.columns]
    matched = reorder_fields(given, fields_of(other), fills=fills)
    return nodes.project(node, [nodes.NamedExpr.named(value, name) for name, value in matched])
