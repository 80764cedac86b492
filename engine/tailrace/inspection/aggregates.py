"""The results of aggregates, from the mergeable values that the state holds.

A call such as `avg(v)` is planned again. If it needs only values that are stored, then its
expression over those values is its result.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.dataflow.state_schema import StateColumn
from tailrace.datatypes.terms import LITERAL, Term
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import (
    AggregateCall,
    Column,
    Expr,
    Spelling,
    call,
    has_aggregate,
    literal,
)
from tailrace.sql.aggregate_modifiers import filtered

_NUMBER = re.compile(r"[0-9]{1,9}|'?[0-9]+\.[0-9]+'?")  # A decimal literal is quoted.


def column_of(stored: StateColumn) -> Column | None:
    """Its spelling shows the query's alias, if it has one."""
    if stored.type is None:
        return None
    spelling = Spelling(stored.name, stored.term)
    return Column(type=_named(stored.type), name=stored.term.text, spelling=spelling)


def _named(kind: dt.Type) -> dt.Type:
    """Adds field names to the engine's own structs, which have none."""
    fields = (
        dt.Field(field.name or f"col{n}", _named(field.type))
        for n, field in enumerate(kind.fields, 1)
    )
    return replace(kind, fields=tuple(fields))


def results_of(values: Sequence[Column], calls: Sequence[StateColumn]) -> list[Expr]:
    """The columns to show. A nested value is shown only if no result is computed from it."""
    planned: dict[str, Expr] = {}
    for each in calls:
        if each.term.text not in planned and (result := _planned(each, values)):
            planned[each.term.text] = result
    results: list[Expr] = []
    for value in values:
        own = [result for result in planned.values() if value.id in result.columns()]
        if not value.type.is_nested:
            results += [value, *own]
        elif value.name.startswith("count(DISTINCT "):  # A session keeps the values themselves.
            results.append(call(dt.BIGINT, "len($0)", value).spelled(value.spelling))
        else:
            results += own or [value]
    by_text: dict[str, Expr] = {}
    # An average keeps a sum of doubles. If the query has the same sum, show the query's.
    for result in results:
        if result.spelling.origin not in by_text or result.type != dt.DOUBLE:
            by_text[result.spelling.origin] = result
    return list(by_text.values())


def _planned(wanted: StateColumn, values: Sequence[Column]) -> Expr | None:
    stored = {(value.name, value.type): value for value in values}

    def from_state(part: Expr) -> Expr | None:
        if not isinstance(part, AggregateCall):
            return None
        return stored.get((part.spelling.origin, _named(part.type)), part)

    args = [arg for each in wanted.arguments if (arg := _constant(each.term) or column_of(each))]
    if len(args) == len(wanted.arguments):
        with suppress(QueryError):
            result = apply(wanted.function, *args)
            if wanted.filter and (test := column_of(wanted.filter)):
                result = filtered(result, test)
            if has_aggregate(result) and not has_aggregate(over := result.rewrite(from_state)):
                return over.spelled(Spelling(wanted.name, result.spelling.term))
    return None


def _constant(term: Term) -> Expr | None:
    if term.op == "array" and all(items := list(map(_constant, term.args))):
        return apply("array", *filter(None, items))
    if term.op == LITERAL and term.value in ("true", "false"):
        return literal(term.value == "true")
    if term.op == LITERAL and _NUMBER.fullmatch(text := term.value):
        number = literal(float(text.strip("'")) if "." in text else int(text))
        return number.spelled(Spelling.of_literal(text))
    return None
