"""Aggregates, by plain keys and by session."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import Kind, OperatorState
from tailrace.expressions.tree import (
    AggregateCall,
    Column,
    call,
    depends_on_order,
    field_of,
    literal,
    make_struct,
)
from tailrace.operators.aggregate import Aggregation
from tailrace.operators.numpy_merge import fold_for
from tailrace.operators.sessions import Sessions
from tailrace.planner.logical.nodes import Aggregate, NamedExpr, Node, extend, kept, project
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    LateRowFilter,
    aggregate_column,
    header,
    header_columns,
    micros,
    selected,
    shown,
    state_column,
    unnamed,
)
from tailrace.planner.physical.stateful.panes import by_window_start

_OF_ONE_ROW = {"count": "$0 IS NOT NULL", "count_if": "coalesce($0, false)"}
_OF_ONE_ROW |= dict.fromkeys(["sum", "min", "max"], "$0")


def aggregation(node: Aggregate, builder: Builder) -> BuiltOperator:
    keys, head = [key.column for key in node.keys], header_columns()
    closing = next(iter(node.event_time_keys), None) if builder.mode != "complete" else None
    time = micros(closing) if closing else NEVER
    counting, late, last = node, None, []
    if closing:
        rows = NamedExpr.named(_row_count(node), "rows")
        counting = replace(node, values=(*node.values, rows))
        late = LateRowFilter(micros(node.keys[keys.index(closing)].value), node.counted)
        last = [LateRowFilter(time).column(rows.column)]
    values = [*header(keys, time), *node.columns, *last]
    stored = builder.scan("_state", head + node.columns)
    state_input = builder.state_input(
        selected(by_window_start(counting), values),
        child=node.child,
        late=late,
        rekey=selected(stored, [*header(keys, head[2]), *node.columns]),
        state=_state("aggregate", node, closing),
        about=f"a group for each {shown(keys)}" if keys else "one group",
        allows_ttl=bool(keys),
    )
    if keys and all(each.op in _OF_ONE_ROW for each in node.calls):
        state_input = replace(
            state_input, feed_of_few=builder.statement(selected(_ungrouped(counting), values))
        )
    folds = tuple(filter(None, (fold_for(each.merge_op, each.type) for each in node.calls)))
    operator = Aggregation(
        folds=folds if len(folds) == len(node.calls) else None,
        mode=builder.mode,
        merge=builder.statement(merging(stored, [*head, *keys], node)),
        without_input=None if keys else state_input.feed,
    )
    # Spark runs a batch whenever the watermark moves, but only these cases give it output.
    wakes = builder.mode != "complete" and (closing is not None or not keys)
    output = builder.scan("", node.columns)
    return BuiltOperator(operator=operator, state_inputs=(state_input,), output=output, wakes=wakes)


def sessions(node: Aggregate, builder: Builder) -> BuiltOperator:
    [span] = [key for key in node.keys if key.value == node.session]
    others, is_final = [key for key in node.keys if key is not span], builder.mode == "append"
    keys, values = tuple(key.column for key in others), tuple(item.column for item in node.values)
    head, bounds, [number] = header_columns(), unnamed(dt.BIGINT, dt.BIGINT), unnamed(dt.BIGINT)
    used = {id_ for item in node.values for id_ in item.value.columns()}
    inputs = [column for column in node.child.columns if column.id in used]

    start, end = (micros(field_of(span.value, n)) for n in (0, 1))
    late = LateRowFilter(end) if span.column.event_time else None
    keyed = extend(node.child, *others)
    stored = builder.scan("_state", head + bounds + keys + values)
    state_input = builder.state_input(
        selected(keyed, [*header(keys, NEVER), start, end, *keys, *inputs], late),
        child=node.child,
        late=late,
        rekey=selected(stored, [*header(keys, head[2]), *stored.columns[len(head) :]]),
        state=_state("sessions", node, span.column if is_final else None),
        about=f"the sessions of each {shown(keys)}",
    )
    rows = builder.scan("_rows", [number, *inputs])
    operator = Sessions(
        key_count=len(keys),
        is_final=is_final,
        keeps_order=any(map(depends_on_order, node.calls)),
        partial=builder.statement(
            Aggregate(children=(rows,), keys=kept([number]), values=node.values)
        ),
        merge=builder.statement(
            merging(builder.scan("_values", [number, *values]), [number], node)
        ),
    )
    times = [call(span.column.type.fields[0].type, "make_timestamp($0)", each) for each in bounds]
    window = NamedExpr(span.column, make_struct(["start", "end"], times))
    output = project(extend(builder.scan("", bounds + keys + values), window), kept(node.columns))
    return BuiltOperator(
        operator=operator, state_inputs=(state_input,), output=output, wakes=is_final
    )


def _row_count(node: Aggregate) -> AggregateCall:
    return AggregateCall(
        type=dt.BIGINT,
        name="rows",
        op="count_if",
        args=(node.counted or literal(True),),
        partial="count(nullif($0, false))",
        merge="sum($0)",
    )


def _ungrouped(node: Aggregate) -> Node:
    """The aggregate's partial values with one group for each row."""
    values = (
        NamedExpr(item.column, call(value.type, _OF_ONE_ROW[value.op], *value.args))
        for item, value in zip(node.values, node.calls, strict=True)
    )
    return project(node.child, [*node.keys, *values])


def merging(rows: Node, keys: Sequence[Column], node: Aggregate) -> Node:
    """Merges rows of partial values into one row for each key."""
    values = (
        NamedExpr.named(replace(value, args=(item.column,), partial=value.merge), "")
        for item, value in zip(node.values, node.calls, strict=True)
    )
    return Aggregate(children=(rows,), keys=kept(keys), values=tuple(values))


def _state(kind: Kind, node: Aggregate, closing: Column | None) -> OperatorState:
    return OperatorState(
        kind=kind,
        keys=tuple(
            state_column(key, "event time" if key is closing else "") for key, _ in node.keys
        ),
        values=tuple(map(aggregate_column, node.calls)),
        expires=closing is not None,
    )
