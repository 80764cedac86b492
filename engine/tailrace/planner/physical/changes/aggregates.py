"""Aggregates that give changes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tailrace.dataflow.steps import StateInput
from tailrace.expressions.functions import logic
from tailrace.expressions.tree import AggregateCall, Column, Expr, literal, not_null
from tailrace.operators.changes.aggregate import ChangingGroups, GrowingGroups, Recomputed
from tailrace.operators.numpy_merge import fold_for
from tailrace.planner.logical.changes import Incremental
from tailrace.planner.logical.nodes import Aggregate, NamedExpr, kept, project, where
from tailrace.planner.physical.changes.multisets import (
    ONE,
    Held,
    multiset_header,
    multiset_input,
    prefix_of,
    stored_rows,
)
from tailrace.planner.physical.changes.sums import StateValues
from tailrace.planner.physical.stateful import aggregates
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    header,
    header_columns,
    selected,
    shown,
)
from tailrace.state.rows import HEADER


def aggregation(node: Incremental, operation: Aggregate, builder: Builder) -> BuiltOperator:
    operation, [weight] = operation.over(node.child), node.weights
    if weight is None:
        made = aggregates.aggregation(operation, builder)
        operator, output = GrowingGroups(**vars(made.operator)), builder.scan("", node.columns)
        return replace(made, operator=operator, output=output, wakes=False)
    values, keys = StateValues(weight), [key.column for key in operation.keys]
    results = [
        NamedExpr(item.column, values.result(value))
        for item, value in zip(operation.values, operation.calls, strict=True)
    ]
    summed = replace(operation, values=(*values.sums, values.rows()))
    sums = [item.column for item in summed.values]
    columns = [*keys, *(item.column for item in values.recomputed), *sums]
    head = [prefix_of(keys), *header(keys, NEVER)[1:]]
    stored = builder.scan("_state", [*header_columns(), *columns])
    about = f"a group for each {shown(keys)}" if keys else "one group"
    held = Held(kind="changing_aggregate", keys=keys, values=columns[len(keys) :], about=about)
    inputs = [
        held.state_input(
            builder, selected(summed, [*head, *keys, *sums]), selected(stored, [*head, *columns])
        )
    ]
    recomputed = None
    if values.recomputed:
        others = replace(operation, values=tuple(values.recomputed))
        recomputed, arguments = _recomputed(others, weight, head, builder)
        inputs.append(arguments)
    partials = builder.scan("_sums", [*(own := header_columns()), *keys, *sums])
    folds = tuple(filter(None, (fold_for("sum", column.type) for column in sums)))
    changing = ChangingGroups(
        folds=folds if len(folds) == len(sums) else None,
        mode=builder.mode,
        merge=builder.statement(aggregates.merging(partials, [*own, *keys], summed)),
        without_input=None if keys else inputs[0].feed,
        recomputed=recomputed,
    )
    groups = builder.scan("", [*columns, node.weight])
    return BuiltOperator(
        operator=changing,
        state_inputs=tuple(inputs),
        output=project(groups, [*kept(keys), *results, *kept([node.weight])]),
        wakes=False,
    )


def _recomputed(
    node: Aggregate, weight: Column, head: Sequence[Expr], builder: Builder
) -> tuple[Recomputed, StateInput]:
    keys = [key.column for key in node.keys]
    args = {arg: NamedExpr.named(arg, "") for each in node.calls for arg in each.args}
    columns = [item.column for item in args.values()]
    rows = project(node.child, [*node.keys, *args.values(), *kept([weight])])
    held = Held(
        kind="aggregate_arguments",
        keys=keys,
        values=[*keys, *columns],
        about=f"the values of {shown(list(args))}, for when some are taken back",
        part="_arguments",
    )
    tests: list[Expr] = list(map(not_null, columns))
    state_input = multiset_input(
        builder,
        where(rows, [reduce(logic.either, tests)]),
        weight,
        multiset_header(head[0], [*keys, *columns]),
        held,
    )
    calls = tuple(
        NamedExpr(item.column, replace(value, args=tuple(args[arg].column for arg in value.args)))
        for item, value in zip(node.values, node.calls, strict=True)
    )
    stored = stored_rows(builder, "_arguments", [*keys, *columns])
    partial = Aggregate(children=(stored,), keys=kept(keys), values=calls)
    groups = builder.scan("_groups", [*(own := header_columns()), *keys])
    values = builder.scan("_values", [*own, *node.columns])
    nulls = [literal(None, column.type) for column in columns]
    first = len(HEADER) + len(keys)
    counted = {arg for each in node.calls if not _extreme(each) for arg in each.args}
    recomputed = Recomputed(
        key_count=len(keys),
        partial=builder.statement(selected(partial, [*head, *node.columns])),
        merge=builder.statement(aggregates.merging(values, [*own, *keys], node)),
        empty=builder.statement(selected(groups, [*groups.columns, *nulls, ONE])),
        extremes=tuple(map(_extreme, node.calls)),
        counted=tuple(n for n, arg in enumerate(args, first) if arg in counted),
    )
    return recomputed, state_input


def _extreme(value: AggregateCall) -> str:
    return value.op if value.op in ("min", "max") and not value.type.is_nested else ""
