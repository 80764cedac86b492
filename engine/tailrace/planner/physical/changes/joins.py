"""Joins whose sides change."""

from tailrace import datatypes as dt
from tailrace.dataflow.steps import StateInput
from tailrace.expressions.functions import logic
from tailrace.expressions.tree import literal
from tailrace.operators.base import Statement
from tailrace.operators.changes.join import ChangingJoin, Kind
from tailrace.planner.logical.changes import Incremental, MarkJoin
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import Join
from tailrace.planner.physical.changes.multisets import (
    ONE,
    Held,
    built,
    multiset_header,
    numbered_again,
    prefix_of,
    stored_rows,
    unkeyed_header,
)
from tailrace.planner.physical.stateful.builder import (
    Builder,
    BuiltOperator,
    selected,
    shown,
    unnamed,
)
from tailrace.planner.physical.stateful.joins import SIDES, pair_test


def join(node: Incremental, operation: Join, builder: Builder) -> BuiltOperator:
    terms = JoinTerms(operation)
    kind: Kind = "mark" if isinstance(operation, MarkJoin) else operation.kind
    # Where only a right row's presence matters, its copies are counted rather than kept.
    only_grows = not node.weights[0], not node.weights[1] and kind not in ("semi", "anti", "mark")
    state_inputs, empty = zip(
        *(_side(node, terms, side, kind, only_grows[side], builder) for side in (0, 1)), strict=True
    )
    test, tested = pair_test(operation, terms, operation.conditions, builder)
    operator = ChangingJoin(
        kind=kind, only_grows=only_grows, test=test, tested=tested, empty=(empty[0], empty[1])
    )
    return built(node, builder, operator, *state_inputs)


def _side(
    node: Incremental, terms: JoinTerms, side: int, kind: str, only_grows: bool, builder: Builder
) -> tuple[StateInput, Statement]:
    columns, keys = node.operation.children[side].columns, [k.sides[side] for k in terms.keys]
    prefix = prefix_of(keys)
    for key in terms.keys:  # A null key matches nothing, so the sides keep theirs apart.
        if not key.matches_null:
            apart = prefix_of([literal(SIDES[side])])
            prefix = logic.if_else(logic.is_null(key.sides[side]), apart, prefix)
    stored = stored_rows(builder, part := f"_{SIDES[side]}", [*columns, *unnamed(dt.BIGINT)])
    head = multiset_header(prefix, columns)
    rekey = selected(stored, [*head, *stored.columns[len(head) :]])
    if only_grows:
        head, rekey = unkeyed_header(prefix), numbered_again(stored, prefix)
    held = Held(
        kind="changing_join_right" if side else "changing_join_left",
        keys=keys,
        values=columns,
        about=f"its rows by {shown(keys)}" if keys else "its rows, and compares every pair",
        part=part,
        options={"join": kind.upper()},
    )
    values = [*head, *columns, literal(0, dt.BIGINT), node.weights[side] or ONE]
    feed = selected(node.children[side], values)
    return held.state_input(builder, feed, rekey), builder.statement(stored)
