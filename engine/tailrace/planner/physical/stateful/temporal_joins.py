"""Joins of events with the versions of a table."""

from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import OperatorState
from tailrace.expressions.tree import call, literal
from tailrace.operators.temporal_join import OWN_COLUMNS, TemporalJoin
from tailrace.planner.logical.changes import VersionsAt
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    LateRowFilter,
    header,
    header_columns,
    micros,
    selected,
    shown,
    state_columns,
    unnamed,
)


def temporal_join(node: VersionsAt, builder: Builder) -> BuiltOperator:
    state_inputs = []
    for is_table, child in enumerate(node.children):
        keys, time = node.keys[is_table], micros(node.times[is_table])
        if not is_table:  # An event with no time matches nothing, and need not wait.
            time = call(dt.BIGINT, "coalesce($0, $late + 1)", time)
        place, key, _ = header(keys, NEVER)
        last = [literal(0, dt.BIGINT)] * is_table
        own = [*header_columns(), *unnamed(dt.BINARY, dt.BIGINT)]
        part = "_versions" if is_table else "_events"
        stored = builder.scan(part, [*own, *child.columns, *unnamed(dt.BIGINT)[:is_table]])
        late = None if is_table else LateRowFilter(time)
        values = [place, literal(b"", dt.BINARY), time, key, time, *child.columns, *last]
        state_input = builder.state_input(
            selected(child, values, late),
            child=child,
            late=late,
            rekey=selected(stored, [place, *own[1:3], key, *stored.columns[OWN_COLUMNS - 1 :]]),
            state=OperatorState(
                kind="versions" if is_table else "waiting_events",
                keys=state_columns(keys),
                values=state_columns(child.columns),
                conditions=state_columns([node.times[is_table]]),
                expires=not is_table,
            ),
            about=f"the recent versions of each {shown(keys)}" if is_table else "each event",
            part=part,
            allows_ttl=False,
        )
        state_inputs.append(replace(state_input, is_erasable=bool(is_table)))
    return BuiltOperator(
        operator=TemporalJoin(no_versions=builder.statement(stored)),
        state_inputs=tuple(state_inputs),
        output=builder.scan("", node.columns),
    )
