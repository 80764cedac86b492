"""Reading bounds between two times, such as b.ts <= a.ts + INTERVAL 1 HOUR, from a condition."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.datatypes.zone import session_zone
from tailrace.expressions.tree import Column, Expr, Literal
from tailrace.planner.logical.join_terms import TimeBound
from tailrace.sql.operators import flatten_operands
from tailrace.sql.resolver import Resolver

_CLOCK_CHANGE_US = 25 * 3_600_000_000


class _Shifted(NamedTuple):
    time: Column
    by_us: int = 0
    slack_us: int = 0


def conditions(node: exp.Expr, clause: str, resolver: Resolver) -> list[Expr]:
    """The clause's conditions, and a `TimeBound` for each that bounds one time by another."""
    found = resolver.conditions(node, clause)
    for low, high, is_strict in _comparisons(node):
        earlier, later = _shifted(low, resolver), _shifted(high, resolver)
        if earlier and later and earlier.time != later.time:
            bound = TimeBound(
                type=dt.BOOLEAN,
                template="true",
                args=(earlier.time, later.time),
                safe=True,
                gap_us=earlier.by_us - later.by_us,
                is_strict=is_strict,
                slack_us=earlier.slack_us + later.slack_us,
            )
            found.append(bound)
    return found


def _comparisons(node: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Expr, bool]]:
    match node:
        case exp.Paren():
            yield from _comparisons(node.this)
        case exp.And():
            for part in flatten_operands(node):
                yield from _comparisons(part)
        case exp.LT() | exp.LTE():
            yield node.this, node.expression, isinstance(node, exp.LT)
        case exp.GT() | exp.GTE():
            yield node.expression, node.this, isinstance(node, exp.GT)
        case exp.Between():
            yield node.args["low"], node.this, False
            yield node.this, node.args["high"], False


def _shifted(node: exp.Expr, resolver: Resolver) -> _Shifted | None:
    match node:
        case exp.Paren():
            return _shifted(node.this, resolver)
        case exp.Column():
            time = resolver(node)
            if isinstance(time, Column) and time.type == dt.TIMESTAMP:
                return _Shifted(time)
        case exp.Cast() if inner := _shifted(node.this, resolver):
            if resolver(node).type in (dt.BIGINT, dt.DOUBLE):
                return inner._replace(slack_us=inner.slack_us + dt.SECOND_US)
        case exp.Add() | exp.Sub():
            rest, span = node.this, node.expression
            if isinstance(node, exp.Add) and not rest.find(exp.Column):
                rest, span = span, rest
            inner = None if span.find(exp.Column, exp.Query) else _shifted(rest, resolver)
            if inner and (span_us := _micros(resolver(span))) is not None:
                is_local = span_us != span_us % dt.DAY_US and session_zone() != "UTC"
                slack_us = _CLOCK_CHANGE_US if is_local else 0
                by_us = inner.by_us + (span_us if isinstance(node, exp.Add) else -span_us)
                return _Shifted(inner.time, by_us, inner.slack_us + slack_us)
    return None


def _micros(span: Expr) -> int | None:
    """The length of a literal interval, or of a literal number of seconds."""
    if not isinstance(span, Literal) or span.value is None:
        return None
    if span.type.kind == dt.DAY_TIME:
        return int(span.value)
    return int(span.value) * dt.SECOND_US if span.type.is_integer else None
