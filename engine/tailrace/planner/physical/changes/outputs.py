"""The last stage before a sink."""

from tailrace.operators.changes import outputs
from tailrace.planner.logical.changes import ResultChanges, ResultUpserts, WholeResult
from tailrace.planner.physical.changes.multisets import (
    Held,
    built,
    multiset_header,
    multiset_input,
    prefix_of,
    stored_rows,
)
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    header,
    selected,
    shown,
)


def result_changes(node: ResultChanges, builder: Builder) -> BuiltOperator:
    *columns, weight = node.child.columns
    place, key, _ = header(node.keys, NEVER)
    head = [place, header(columns, NEVER)[1], NEVER]
    held = Held(kind="result", keys=(), values=(), about="")
    if not isinstance(node, ResultUpserts):
        state_input = held.state_input(
            builder, selected(node.child, [*head, *columns, weight]), None
        )
        return built(node, builder, outputs.NetChanges(), state_input)
    rekey = None
    if node.repeated_key:
        about = f"each {shown(node.keys)}, to check that it has one row"
        held = Held(kind="result", keys=node.keys, values=(), about=about)
        stored = stored_rows(builder, "", node.keys)
        rekey = selected(stored, [place, key, *stored.columns[2:]])
    feed = selected(node.child, [*head, key, *columns, weight])
    operator = outputs.Upserts(
        key_places=tuple(map(columns.index, node.keys)), repeated_key=node.repeated_key
    )
    return built(node, builder, operator, held.state_input(builder, feed, rekey))


def whole_result(node: WholeResult, builder: Builder) -> BuiltOperator:
    held = Held(kind="result", keys=(), values=node.columns, about="all its rows")
    head = multiset_header(prefix_of(node.columns), node.columns)
    state_input = multiset_input(builder, node.child, node.child.columns[-1], head, held)
    return built(node, builder, outputs.WholeResult(), state_input)
