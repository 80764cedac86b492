"""Session windows. Each row starts as a session of its own, and sessions that touch merge."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.functions.time_arithmetic import any_timestamp
from tailrace.expressions.tree import (
    Column,
    Expr,
    Literal,
    Spelling,
    WindowCall,
    call,
    field_of,
    in_python,
    literal,
    make_struct,
    not_null,
)
from tailrace.expressions.unix_time import micros_since_epoch
from tailrace.planner.logical.nodes import NamedExpr, Node, Over, SortOrder, extend, where
from tailrace.planner.logical.windows import span_type
from tailrace.spec.durations import duration_us


@dataclass(frozen=True)
class SessionWindow:
    time: Expr
    gap_us: Expr
    column: Column = field(compare=False)

    def over(self, child: Node) -> Node:
        """As in Spark, a row without a time, or without a gap above zero, is left out."""
        tests = [not_null(self.time)]
        if not (isinstance(self.gap_us, Literal) and self.gap_us.value > 0):
            end = self._end()  # Using the time keeps this filter above the watermark.
            tests.append(call(dt.BOOLEAN, "$0 > $1", end, self.time, safe=True))
        span = make_struct(["start", "end"], [self.time, self._end()])
        return extend(where(child, tests), NamedExpr(self.column, span))

    def merged(self, child: Node, keys: Sequence[Expr]) -> tuple[Node, Expr]:
        """For static rows: a plan, and each row's merged session among rows with the same keys."""
        start, end = (field_of(self.column, n) for n in range(2))

        def added(kind: dt.Type, template: str, by: Sequence[Expr], *args: Expr) -> Column:
            nonlocal child
            item = NamedExpr.named(WindowCall(type=kind, template=template, args=args), "")
            order = (SortOrder(start, False, True),)
            child = Over(
                children=(child,), items=(item,), partition=(*by,), order=order, closing=None
            )
            return item.column

        earlier = "max($1) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        opens = added(
            start.type, f"CASE WHEN $0 <= {earlier} THEN NULL ELSE $0 END", keys, start, end
        )
        first = added(start.type, "max($0) OVER w", keys, opens)
        whole = "max($0) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        last = added(end.type, whole, [*keys, first], end)
        return child, make_struct(["start", "end"], [first, last])

    def _end(self) -> Expr:
        return call(
            self.time.type, "make_timestamp($0 + $1)", micros_since_epoch(self.time), self.gap_us
        )


def session_window(*args: Expr) -> SessionWindow:
    if len(args) != 2:
        raise QueryError("session_window takes a time and a gap, such as '5 minutes'.")
    time, gap = args
    gap_us = _micros(gap)
    gap_term = (
        Term.literal(f"{gap_us.value / 1e6:g}s")
        if isinstance(gap_us, Literal)
        else gap.spelling.term
    )
    text = f"session_window({time.spelling.origin}, {gap_term.text})"
    term = Term.of("session_window", [time.spelling.term, gap_term], text)
    column = Column(
        type=span_type(any_timestamp(time)),
        name="session_window",
        spelling=Spelling("session_window", term),
        event_time=time.is_event_time,
    )
    return SessionWindow(any_timestamp(time), gap_us, column)


def _micros(gap: Expr) -> Expr:
    if gap.type != dt.STRING and gap.type.kind != dt.DAY_TIME:
        raise QueryError(f"a session's gap must be text such as '5 minutes', not {gap.type}.")
    if not (isinstance(gap, Literal) and gap.value is not None):
        is_text = gap.type == dt.STRING
        return in_python(dt.BIGINT, _parsed, gap) if is_text else call(dt.BIGINT, "$0", gap)
    try:
        return literal(duration_us(gap.value) if gap.type == dt.STRING else gap.value, dt.BIGINT)
    except ValueError as error:
        raise QueryError(str(error)) from None


def _parsed(gaps: pa.Array) -> pa.Array:
    encoded = gaps.dictionary_encode()
    spans = pa.array(map(_duration, encoded.dictionary.to_pylist()), pa.int64())
    return spans.take(encoded.indices)


def _duration(text: str) -> int | None:
    with suppress(ValueError):
        return duration_us(text)
    if "month" in text.lower() or "year" in text.lower():
        raise QueryError("[INVALID_GAP] a session's gap cannot be in months or years. Use days.")
    return None
