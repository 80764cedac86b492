"""Window functions, top-N and deduplication over rows that change."""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.expressions.tree import Expr, call, op_of
from tailrace.operators.changes.window import ChangingWindow, Top
from tailrace.planner.logical.changes import Incremental
from tailrace.planner.logical.nodes import Deduplicate, Node, Over, where
from tailrace.planner.physical.changes.multisets import (
    ONE,
    Held,
    built,
    multiset_header,
    multiset_input,
    prefix_of,
    stored_rows,
    unkeyed_header,
)
from tailrace.planner.physical.lowering import sort_key
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    header,
    selected,
    shown,
)


def window(node: Incremental, operation: Over | Deduplicate, builder: Builder) -> BuiltOperator:
    over = operation if isinstance(operation, Over) else _as_top(operation)
    [weight], columns, keys = node.weights, over.child.columns, over.partition
    keeps_rows, prefix = weight is not None or over.most is None, prefix_of(keys)
    head = multiset_header(prefix, columns) if keeps_rows else unkeyed_header(prefix)
    whose = f" of each {shown(keys)}" if keys else ""
    rows = node.child if keeps_rows or keys else _evaluated(over, node.child)
    about = f"the rows{whose}" if keeps_rows else ""
    held = Held(kind="window_rows", keys=keys, values=columns, about=about)
    given = multiset_input(builder, rows, weight or ONE, head, held)

    results, out_head = (
        stored_rows(builder, "_top", over.columns),
        multiset_header(prefix, over.columns),
    )
    about = f"the {'results' if over.most is None else 'top rows'}{whose}"
    held = Held(kind="window_results", keys=keys, values=over.columns, about=about, part="_results")
    stored = stored_rows(builder, "_rows", columns)
    top = None
    if over.most is not None:
        places = [prefix, header(keys, NEVER)[1], _place_in_order(over), stored.columns[-1]]
        top = Top(
            most=max(0, over.most),
            function=op_of(over.items[0].value) if over.items else "row_number",
            as_input=builder.statement(selected(results, [*head, *columns, results.columns[-1]])),
            places=builder.statement(selected(stored, places)),
        )
    evaluate = selected(_evaluated(over, stored), [*out_head, *over.columns, ONE])
    operator = ChangingWindow(
        evaluate=builder.statement(evaluate),
        top=top,
        keeps_rows=keeps_rows,
        only_marks=isinstance(operation, Deduplicate) and operation.mark is not None,
    )
    # Nothing feeds the results but the operator.
    return built(
        node, builder, operator, given, multiset_input(builder, results, ONE, out_head, held)
    )


def _as_top(node: Deduplicate) -> Over:
    return Over(
        children=node.children, items=(), partition=node.keys, order=(), closing=None, most=1
    )


def _evaluated(over: Over, rows: Node) -> Node:
    if over.most is None or not over.items:
        return over.over(rows)
    is_top = call(dt.BOOLEAN, f"$0 <= {over.most}", over.items[0].column, safe=True)
    return where(replace(over, children=(rows,)), [is_top])


def _place_in_order(over: Over) -> Expr:
    slots = [f"${n}" for n in range(len(over.order))]
    return call(dt.BINARY, sort_key(slots, over.order), *(each.value for each in over.order))
