"""Joins of two streams."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import OperatorState, Options, StateColumn
from tailrace.dataflow.steps import StateInput
from tailrace.errors import QueryError
from tailrace.expressions.functions import logic
from tailrace.expressions.tree import Column, Expr, literal, unless_null
from tailrace.operators.base import Statement
from tailrace.operators.join import FAR_US, StreamJoin
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import Join, kept, project, where
from tailrace.planner.physical.stateful.builder import (
    NEVER,
    Builder,
    BuiltOperator,
    LateRowFilter,
    event_time_of,
    header_columns,
    keyless_header,
    micros,
    selected,
    shown,
    state_column,
    state_columns,
    unnamed,
)

SIDES = ("left", "right")


def stream_join(node: Join, builder: Builder) -> BuiltOperator:
    terms = JoinTerms(node)
    if not terms.keys:
        raise QueryError(
            f"{node.place}: a join of two streams needs an equality between a column of each, "
            "such as a.id = b.id. Add one to ON."
        )
    clocks, band_us = _band(terms)
    state_inputs, empty = zip(
        *(_side(node, side, terms, clocks[side], builder) for side in (0, 1)), strict=True
    )
    shared = [each for each in node.conditions if terms.side_of(each) is None]
    test, tested = pair_test(node, terms, shared, builder)
    operator = StreamJoin(
        keeps_unmatched=(node.kind in ("left", "full"), node.kind in ("right", "full")),
        is_semi=node.kind == "semi",
        band_us=band_us,
        test=test,
        tested=tested,
        empty=(empty[0], empty[1]),
    )
    lags = [closing.lag_ms for side in (0, 1) if (closing := terms.closing(side))]
    return BuiltOperator(
        operator=operator,
        state_inputs=state_inputs,
        output=builder.scan("", node.columns),
        wakes=bool(lags),
        holds_back_ms=max([0, *lags]),
    )


def pair_test(
    node: Join, terms: JoinTerms, conditions: Sequence[Expr], builder: Builder
) -> tuple[Statement, tuple[list[int], list[int]]]:
    """A statement that gives the numbers of the pairs that match, and the columns that it takes."""
    # The keys are tested first, so that a hash collision cannot raise an error in another
    # condition.
    conditions = sorted(conditions, key=lambda each: terms.key_of(each) is None)
    used, [number] = {id_ for each in conditions for id_ in each.columns()}, unnamed(dt.BIGINT)
    columns = [child.columns for child in node.children]
    tested = [[n for n, column in enumerate(own) if column.id in used] for own in columns]
    pairs = builder.scan("_pairs", [*(columns[s][n] for s in (0, 1) for n in tested[s]), number])
    test = builder.statement(project(where(pairs, conditions), kept([number])))
    return test, (tested[0], tested[1])


def _band(terms: JoinTerms) -> tuple[list[Expr], tuple[int, int]]:
    """Each side's time, and the bounds on how far the right one may be after the left."""
    if not terms.bounds:
        return [literal(0, dt.BIGINT)] * 2, (0, 0)
    times = sorted(terms.bounds[0].args, key=lambda time: terms.side_of(time) or 0)
    least, most = -FAR_US, FAR_US
    for bound in terms.bounds:
        gap_us = max(-FAR_US, min(bound.gap_us - bound.slack_us, FAR_US))
        if list(bound.args) == times:
            least = max(least, gap_us)
        elif list(bound.args) == times[::-1]:
            most = min(most, -gap_us)
    return list(map(micros, times)), (least, most)


def _side(
    node: Join, side: int, terms: JoinTerms, clock: Expr, builder: Builder
) -> tuple[StateInput, Statement]:
    child, closing, name = node.children[side], terms.closing(side), SIDES[side]
    keys = [key.sides[side] for key in terms.keys]
    time = micros(closing.time, closing.lag_ms * 1000) if closing else NEVER
    for key in terms.keys:
        clock = clock if key.matches_null else unless_null(key.sides[side], clock)
    matched: Expr = literal(False)
    for condition in reversed(terms.own_conditions(side)):
        matched = logic.if_else(condition, matched, literal(None))
    event_time = event_time_of(child, node)
    late = LateRowFilter(micros(event_time)) if event_time else None
    own = [*header_columns(), *unnamed(dt.BIGINT, dt.BOOLEAN)]
    stored = builder.scan(f"_{name}", [*own, *child.columns])
    # Rows that came from Spark have no times yet. Without a bound, the time is the TTL's.
    rekeyed = [keyless_header(keys, time)[0], own[1], time if closing else own[2]]
    options: Options = {"join": node.kind.upper()}
    conditions = _compared(clock)
    if closing:
        options["retention_ms"] = closing.lag_ms
        conditions.insert(0, state_column(closing.time, "event time"))
    state_input = builder.state_input(
        selected(child, [*keyless_header(keys, time), clock, matched, *child.columns], late),
        child=child,
        late=late,
        rekey=selected(stored, [*rekeyed, clock, *stored.columns[4:]]),
        state=OperatorState(
            kind="join_right" if side else "join_left",
            keys=state_columns(keys),
            values=state_columns(child.columns),
            conditions=tuple(conditions),
            options=options,
            expires=closing is not None,
        ),
        about=f"its rows by {shown(keys)}",
        part=f"_{name}",
    )
    return state_input, builder.statement(stored)


def _compared(clock: Expr) -> list[StateColumn]:
    """The columns that each row's stored time is computed from. The state schema records them."""
    columns = {part.spelling.origin: part for part in clock.walk() if isinstance(part, Column)}
    return [state_column(columns[text], "compared") for text in sorted(columns)]
