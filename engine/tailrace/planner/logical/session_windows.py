"""Session windows. Each row starts as a session of its own, and sessions that touch merge."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply, time_intervals
from tailrace.expressions.functions.time_arithmetic import any_timestamp
from tailrace.expressions.time_zones import session_offset
from tailrace.expressions.tree import (
    Column,
    Expr,
    Literal,
    Spelling,
    WindowCall,
    call,
    evaluating_once,
    field_of,
    in_python,
    literal,
    make_struct,
    not_null,
)
from tailrace.expressions.unix_time import micros_since_epoch
from tailrace.planner.logical.nodes import (
    Aggregate,
    NamedExpr,
    Node,
    Over,
    SortOrder,
    extend,
    where,
)
from tailrace.planner.logical.windows import span_type
from tailrace.spec.durations import calendar_parts, in_words


@dataclass(frozen=True)
class SessionWindow:
    time: Expr
    gap: Expr
    """Microseconds, or an interval whose months and days are added on the calendar."""
    column: Column = field(compare=False)

    def over(self, child: Node) -> Node:
        """As in Spark, a row without a time, or without a gap above zero, is left out."""
        tests = [not_null(self.time)]
        if not (isinstance(self.gap, Literal) and self.gap.value > 0):
            end = self._end()  # Using the time keeps this filter above the watermark.
            tests.append(call(dt.BOOLEAN, "$0 > $1", end, self.time, safe=True))
        span = make_struct(["start", "end"], [self.time, self._end()])
        return extend(where(child, tests), NamedExpr(self.column, span))

    def _end(self) -> Expr:
        def after(micros: Expr) -> Expr:
            start = micros_since_epoch(self.time)
            return call(self.time.type, "make_timestamp($0 + $1)", start, micros)

        def on_the_calendar(span: Expr) -> Expr:
            months, days, micros = time_intervals.calendar_parts(span)
            template = "CASE WHEN $0 = 0 AND $1 = 0 THEN $2 ELSE $3 END"  # The first is quicker.
            ends = after(micros), apply("+", self.time, span)
            return call(self.time.type, template, months, days, *ends, lazy=True)

        is_micros = self.gap.type == dt.BIGINT
        return after(self.gap) if is_micros else evaluating_once(on_the_calendar, self.gap)


def with_sessions_merged(node: Aggregate) -> Aggregate:
    """Finds the sessions with window functions, so that they are a key like any other."""
    if not node.session:
        return node
    others = [key.value for key in node.keys if key.value != node.session]
    rows, span = _merged(node.session, node.child, others)
    keys = (key._replace(value=span) if key.value == node.session else key for key in node.keys)
    return replace(node, children=(rows,), keys=tuple(keys), session=None)


def _merged(session: Column, child: Node, keys: Sequence[Expr]) -> tuple[Node, Expr]:
    """A plan, and each row's merged session among rows with the same keys."""
    start, end = (field_of(session, n) for n in range(2))

    def added(kind: dt.Type, template: str, by: Sequence[Expr], *args: Expr) -> Column:
        nonlocal child
        item = NamedExpr.named(WindowCall(type=kind, template=template, args=args), "")
        order = (SortOrder(start, False, True),)
        child = Over(children=(child,), items=(item,), partition=(*by,), order=order, closing=None)
        return item.column

    earlier = "max($1) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    opens = added(start.type, f"CASE WHEN $0 <= {earlier} THEN NULL ELSE $0 END", keys, start, end)
    first = added(start.type, "max($0) OVER w", keys, opens)
    whole = "max($0) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
    last = added(end.type, whole, [*keys, first], end)
    return child, make_struct(["start", "end"], [first, last])


def session_window(*args: Expr) -> SessionWindow:
    if len(args) != 2:
        raise QueryError("session_window takes a time and a gap, such as '5 minutes'.")
    time, gap = args
    span, gap_term = _span(gap), _term(gap)
    text = f"session_window({time.spelling.origin}, {gap_term.text})"
    term = Term.of("session_window", [time.spelling.term, gap_term], text)
    column = Column(
        type=span_type(any_timestamp(time)),
        name="session_window",
        spelling=Spelling("session_window", term),
        event_time=time.is_event_time,
    )
    return SessionWindow(any_timestamp(time), span, column)


def _span(gap: Expr) -> Expr:
    if gap.type not in (dt.STRING, dt.CALENDAR_INTERVAL) and gap.type.kind != dt.DAY_TIME:
        raise QueryError(f"a session's gap must be text such as '5 minutes', not {gap.type}.")
    if gap.type == dt.CALENDAR_INTERVAL:
        return gap
    if not (isinstance(gap, Literal) and gap.value is not None):
        is_text = gap.type == dt.STRING
        return (
            in_python(dt.CALENDAR_INTERVAL, _parsed, gap) if is_text else call(dt.BIGINT, "$0", gap)
        )
    if gap.type != dt.STRING:
        return literal(gap.value, dt.BIGINT)
    months, days, micros = _parts(gap.value)
    if not months and (not days or session_offset() is not None):
        return literal(days * dt.DAY_US + micros, dt.BIGINT)
    parts = map(literal, (months, days, micros), (dt.INT, dt.INT, dt.BIGINT))
    return call(dt.CALENDAR_INTERVAL, "struct_pack(f0 := $0, f1 := $1, f2 := $2)", *parts)


def _term(gap: Expr) -> Term:
    if not (isinstance(gap, Literal) and gap.value is not None):
        return gap.spelling.term
    months, days, micros = _parts(gap.value) if gap.type == dt.STRING else (0, 0, gap.value)
    seconds = f"{(days * dt.DAY_US + micros) / 1e6:g}s"
    return Term.literal(f"{months} months {seconds}" if months else seconds)


def _parts(text: str) -> tuple[int, int, int]:
    try:
        return calendar_parts(in_words(text))
    except ValueError as error:
        raise QueryError(str(error)) from None


def _parsed(gaps: pa.Array) -> pa.Array:
    def parts(text: str) -> tuple[int, int, int] | None:
        with suppress(ValueError):
            return calendar_parts(text)
        return None

    encoded = gaps.dictionary_encode()
    spans = pa.array(map(parts, encoded.dictionary.to_pylist()), dt.CALENDAR_INTERVAL.internal())
    return spans.take(encoded.indices)
