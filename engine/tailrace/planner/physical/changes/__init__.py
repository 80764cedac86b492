"""Builds the operators of the output mode `changes`."""

from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import Incremental, KeyedRows, Unrepeatable
from tailrace.planner.physical.changes import aggregates, inputs, joins, windows
from tailrace.planner.physical.stateful.builder import Builder, BuiltOperator


def incremental(node: Incremental, builder: Builder) -> BuiltOperator:
    match operation := node.operation:
        case _ if not operation.streaming:
            return inputs.table_changes(node, builder)
        case KeyedRows():
            return inputs.last_rows(node, operation, builder)
        case Unrepeatable():
            return inputs.stored_results(node, operation, builder)
        case nodes.Aggregate():
            return aggregates.aggregation(node, operation, builder)
        case nodes.Join():
            return joins.join(node, operation, builder)
    assert isinstance(operation, nodes.Over | nodes.Deduplicate)
    return windows.window(node, operation, builder)
