"""A subplan that is not deterministic is computed once, however many times a query uses it."""

from collections import Counter
from collections.abc import Hashable

from tailrace.expressions.time_zones import BATCH_TIME
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import Node
from tailrace.planner.logical.python import EvalPython, MapGroups, calls_in

_MOVES_ROWS = nodes.Join | nodes.Aggregate | nodes.Over | nodes.Repartition | MapGroups


def with_shared_subplans(plan: Node) -> Node:
    uses = Counter(filter(None, map(_key_of, plan.walk())))

    def marked(node: Node) -> Node:
        key, node = _key_of(node), node.mapped(marked)
        is_shared = key and uses[key] > 1 and not node.outer_columns()
        return nodes.SharedSubplan(children=(node,), key=key) if is_shared else node

    return marked(plan) if any(count > 1 for count in uses.values()) else plan


def _key_of(node: Node) -> Hashable:
    """A key that is equal for the node's copies, or None if the node is deterministic."""
    seeds: list[int | None] = []
    if isinstance(node, EvalPython):
        seeds = [each.seed for each in calls_in([item.value for item in node.calls])]
    elif isinstance(node, nodes.AddPosition) and _may_differ(node):
        seeds = [node.position.seed]
    if all(seed is None for seed in seeds):
        return None
    return tuple(seeds), tuple((column.name, column.type) for column in node.columns)


def _may_differ(node: nodes.AddPosition) -> bool:
    """Static rows get the same positions each time, unless a join or a shuffle may change their
    order. Those of a large frame depend on the size of the columns in use."""
    moves = (isinstance(each, _MOVES_ROWS) or any(each.subqueries()) for each in node.walk())
    parts = (part for each in node.walk() for value in each.expressions() for part in value.walk())
    return node.streaming or (any(moves) and BATCH_TIME not in parts)
