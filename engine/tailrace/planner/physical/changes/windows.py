"""Window functions, top-N and deduplication over rows that change."""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.expressions.tree import Expr, call, literal, op_of
from tailrace.operators.changes.growing_top import GrowingTop
from tailrace.operators.changes.window import ChangingWindow, Top
from tailrace.planner.logical.changes import Incremental
from tailrace.planner.logical.nodes import Deduplicate, Node, Over, where
from tailrace.planner.physical.changes.multisets import (
    ONE,
    Held,
    built,
    multiset_header,
    multiset_input,
    numbered_again,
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
    scan_of,
    selected,
    shown,
    unnamed,
)


def window(node: Incremental, operation: Over | Deduplicate, builder: Builder) -> BuiltOperator:
    over = operation if isinstance(operation, Over) else _as_top(operation)
    [weight], columns, keys = node.weights, over.child.columns, over.partition
    whose = f" of each {shown(keys)}" if keys else ""
    if weight is None and over.most is not None:
        return _growing_top(node, over, f"the top rows{whose}", builder)
    head = multiset_header(prefix := prefix_of(keys), columns)
    held = Held(kind="window_rows", keys=keys, values=columns, about=f"the rows{whose}")
    given = multiset_input(builder, node.child, weight or ONE, head, held)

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
        only_marks=isinstance(operation, Deduplicate) and operation.mark is not None,
    )
    # Nothing feeds the results but the operator.
    return built(
        node, builder, operator, given, multiset_input(builder, results, ONE, out_head, held)
    )


def _growing_top(node: Incremental, over: Over, about: str, builder: Builder) -> BuiltOperator:
    columns, prefix = over.child.columns, prefix_of(over.partition)
    stored = stored_rows(builder, "", columns)
    state_input = Held(
        kind="top_rows", keys=over.partition, values=columns, about=about
    ).state_input(
        builder,
        selected(node.child, [*unkeyed_header(prefix), *columns, literal(None, dt.BIGINT)]),
        numbered_again(stored, prefix),
    )
    used = {id_ for value in over.expressions() for id_ in value.columns()}
    ranked = {n: column for n, column in enumerate(stored.columns) if column.id in used}
    [number] = unnamed(dt.BIGINT)
    narrow = scan_of(f"{builder.name}_ranked", [*ranked.values(), number], stream=False)
    ranks = selected(_evaluated(over, narrow), [number, over.items[0].column])
    operator = GrowingTop(ranks=builder.statement(ranks), ranked=tuple(ranked))
    return built(node, builder, operator, state_input)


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
