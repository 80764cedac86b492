"""Adds row positions below the nodes that use them."""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, call
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import Node


def with_positions(node: Node) -> Node:
    if not node.lacks_positions:
        return node
    node = node.over(*map(with_positions, node.children))
    for position in node.missing_positions():
        if len(node.children) != 1:
            raise QueryError(
                "a random value or a row's number is not supported here. Make it a column first."
            )
        child, partition = partitioned(node.child) or (node.child, None)
        node = node.over(
            nodes.AddPosition(children=(child,), position=position, partition=partition)
        )
    return node


def partitioned(node: Node) -> tuple[Node, Column] | None:
    """The node with a column for each row's partition. Only `range` makes more than one."""
    if isinstance(node, nodes.Range) and node.partitions > 1 and node.values:
        place = f"(CAST($0 AS HUGEINT) - ({node.values.start})) // ({node.values.step})"
        template = f"(({place} + 1) * {node.partitions} - 1) // {len(node.values)}"
        item = nodes.NamedExpr.named(call(dt.BIGINT, template, node.column, safe=True), "")
        return nodes.extend(node, item), item.column
    keeps_them = isinstance(node, nodes.Project | nodes.Filter | nodes.Explode | nodes.AddPosition)
    if not keeps_them or not (found := partitioned(node.child)):
        return None
    node, partition = node.over(found[0]), found[1]
    if isinstance(node, nodes.Project):
        node = replace(node, items=node.items + nodes.kept([partition]))
    return node, partition
