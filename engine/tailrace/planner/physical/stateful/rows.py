"""Operators that pass on rows of one stream: deduplication, LIMIT and window functions."""

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import OperatorState, StateColumn
from tailrace.expressions.tree import call, literal
from tailrace.operators.deduplicate import Deduplication
from tailrace.operators.limit import StreamingLimit
from tailrace.operators.top_n import Ranking
from tailrace.planner.logical.nodes import Deduplicate, Limit, Over, kept, project, where
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    LateRowFilter,
    event_time_of,
    header,
    header_columns,
    keyless_header,
    micros,
    selected,
    shown,
    state_column,
    state_columns,
    unnamed,
)


def deduplication(node: Deduplicate, builder: Builder) -> BuiltOperator:
    keys, head, time = node.keys, header_columns(), NEVER
    columns = (*keys, *(column for column in node.child.columns if column not in keys))
    # For DISTINCT, the aggregate above drops the late rows, and in complete mode nothing expires.
    event_time = None if node.mark else event_time_of(node.child, node)
    closing = next((key for key in keys if key.event_time), None)
    if node.within:
        delay_us = node.within.delay_us
        time = call(dt.BIGINT, f"coalesce($0, {delay_us})", micros(node.within.time, delay_us))
    elif closing and not (node.mark and builder.mode == "complete"):
        time = micros(closing)
    late = LateRowFilter(micros(event_time)) if event_time else None
    state_input = builder.state_input(
        selected(node.child, [*header(keys, time), *columns], late),
        child=node.child,
        late=late,
        rekey=selected(builder.scan("_state", head + keys), [*header(keys, head[2]), *keys]),
        state=OperatorState(
            kind="distinct_values" if node.mark else "deduplication",
            keys=state_columns(keys),
            options={"within_watermark": True} if node.within else {},
            expires=time is not NEVER,
        ),
        about=f"each {shown(keys)} that has been seen",
        # If a TTL removed a distinct value before its group, the value would count twice.
        allows_ttl=not node.mark,
    )
    output = builder.scan("", [*columns, *filter(None, [node.mark])])
    return BuiltOperator(
        operator=Deduplication(key_count=len(keys), only_marks=node.mark is not None),
        state_inputs=(state_input,),
        output=project(output, kept(node.columns)),
        wakes=node.mark is None,
    )


def streaming_limit(node: Limit, builder: Builder) -> BuiltOperator:
    columns = node.columns or unnamed(dt.INT)
    state_input = builder.state_input(
        selected(node.child, [*header([], NEVER), *(node.columns or [literal(0)])]),
        child=node.child,
        late=None,
        rekey=None,
        state=OperatorState(kind="row_limit"),
        about="one count of rows",
    )
    output = project(builder.scan("", columns), kept(node.columns))
    return BuiltOperator(
        operator=StreamingLimit(count=node.count),
        state_inputs=(state_input,),
        output=output,
        wakes=False,
    )


def ranking(node: Over, builder: Builder) -> BuiltOperator:
    closing = node.closing
    assert closing is not None
    head, columns, late = header_columns(), node.child.columns, LateRowFilter(closing)
    stored = builder.scan("_state", head + columns)
    ranked, shortlist, conditions = node.over(stored), None, []
    if node.most is not None:
        is_top = call(dt.BOOLEAN, f"$0 <= {node.most}", node.items[0].column, safe=True)
        shortlist = builder.statement(selected(where(ranked, [is_top]), stored.columns))
        conditions = [StateColumn(term=node.items[0].value.spelling.term, type=None, role="rank")]
        for key in node.order:
            direction = "descending" if key.descending else "ascending"
            nulls = "first" if key.nulls_first else "last"
            conditions.append(state_column(key.value, f"{direction}, nulls {nulls}"))
    state_input = builder.state_input(
        selected(node.child, [*keyless_header(node.partition, closing), *columns], late),
        child=node.child,
        late=late,
        rekey=selected(stored, [header(node.partition, NEVER)[0], *stored.columns[1:]]),
        state=OperatorState(
            kind="ranking",
            keys=state_columns(node.partition),
            values=state_columns(columns),
            conditions=tuple(conditions),
            options={} if node.most is None else {"top": node.most},
            expires=True,
        ),
        about=f"the {'top rows' if shortlist else 'rows'} of each {shown(node.partition)}",
    )
    evaluate = builder.statement(project(ranked, kept(node.columns)))
    operator = Ranking(evaluate=evaluate, shortlist=shortlist)
    return BuiltOperator(
        operator=operator, state_inputs=(state_input,), output=builder.scan("", node.columns)
    )
