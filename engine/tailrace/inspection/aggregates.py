"""Aggregates' results, from the mergeable values that the state holds for them.

A call such as `avg(t.v)` is planned afresh. If it asks only for values that are stored, then its
expression over those is its result.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, product

from tailrace import datatypes as dt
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
from tailrace.inspection.spellings import stored_column

_USUAL = {
    "sum": ["avg({0})"],
    "first": ["first({0})"],
    "last": ["last({0})"],
    "first_not_null": ["first({0}, true)"],
    "last_not_null": ["last({0}, true)"],
    "min_by": ["min({0})", "min_by({all})"],
    "max_by": ["max({0})", "max_by({all})"],
    "hyperloglog": ["approx_count_distinct({0})"],
    "moments": ["variance({0})", "stddev({0})"],
    "higher_moments": ["skewness({0})", "kurtosis({0})"],
    "quantile_summary": ["percentile_approx({0}, 0.5, {1})"],
    "histogram": ["histogram_numeric({all})"],
    "tally": ["mode({0})"],
    "frequent_items": ["approx_top_k({0}, 5, {1})"],
}
"""What to make of a value, where the checkpoint does not say what the query did."""
_MOST_ARGUMENTS = 3
_NUMBER = r"(?:[0-9]{1,9}|'?[0-9]+\.[0-9]+'?)"  # A decimal is spelled in quotes.


def results_of(values: Sequence[Column], recorded: Sequence[Column]) -> list[Expr]:
    """`recorded` are the query's expressions. A value that gives no result is shown as it is."""
    firsts = {args[0] for value in values if (args := _parts(value.name)[1])}
    calls = (each.name for each in recorded if firsts.intersection(_parts(each.name)[1][:1]))
    known = [result for text in calls if (result := _planned(text, values, recorded))]
    results: list[Expr] = []
    for value in values:
        own = [result for result in known if value.id in result.columns()]
        if not value.type.is_nested:
            results += [value, *(own if recorded else _usual(value, values))]
        elif value.name.startswith("count(DISTINCT "):  # A session keeps the values themselves.
            results.append(call(dt.BIGINT, "len($0)", value).spelled(value.spelling))
        else:
            results += own or _usual(value, values) or [value]
    by_origin: dict[str, Expr] = {}
    # An average keeps a sum of doubles, which gives way to the query's own sum.
    for result in results:
        if result.spelling.origin not in by_origin or result.type != dt.DOUBLE:
            by_origin[result.spelling.origin] = result
    return list(by_origin.values())


def _usual(value: Column, values: Sequence[Column]) -> list[Expr]:
    name, args = _parts(value.name)
    texts = (form.format(*args, "", "", all=", ".join(args)) for form in _USUAL.get(name, ()))
    found = (_planned(text, values) for text in texts)
    return [result for result in found if result and value.id in result.columns()]


def _planned(text: str, values: Sequence[Column], recorded: Sequence[Column] = ()) -> Expr | None:
    """For an argument whose type was not recorded, those in the stored values are tried."""
    name, args = _parts(text)
    if not 0 < len(args) <= _MOST_ARGUMENTS:
        return None
    stored = {(value.name, value.type): value for value in values}
    related = (value.type for value in values if args[0] in _parts(value.name)[1])
    kinds = dict.fromkeys([dt.DOUBLE, *(kind for each in related for kind in _within(each))])
    choices = [
        [constant]
        if (constant := _constant(arg))
        else [c for c in recorded if c.name == arg] or [stored_column(arg, kind) for kind in kinds]
        for arg in args
    ]

    def held(part: Expr) -> Expr | None:
        if not isinstance(part, AggregateCall):
            return None
        return stored.get((part.spelling.origin, part.type), part)

    for given in product(*choices):
        with suppress(QueryError):
            result = apply(name, *given)
            if has_aggregate(result) and not has_aggregate(over := result.rewrite(held)):
                return over.spelled(result.spelling)
    return None


def _within(kind: dt.Type) -> Iterator[dt.Type]:
    if kind.kind == "decimal" and kind.precision > 10:
        yield dt.decimal(kind.precision - 10, kind.scale)  # What a sum of this type adds up.
    yield kind
    for field in kind.fields:
        yield from _within(field.type)


def _constant(text: str) -> Expr | None:
    if text in ("true", "false"):
        return literal(text == "true")
    if re.fullmatch(_NUMBER, text):
        number = literal(float(text.strip("'")) if "." in text else int(text))
        return number.spelled(Spelling.of_literal(text))
    if re.fullmatch(rf"array\({_NUMBER}(, {_NUMBER})*\)", text):
        return apply("array", *filter(None, map(_constant, _parts(text)[1])))
    return None


def _parts(text: str) -> tuple[str, list[str]]:
    """A call's function and arguments. Anything else has neither."""
    if not (found := re.fullmatch(r"(\w+)\((.+)\)", text, re.DOTALL)):
        return "", []
    pieces, args = found[2].split(", "), [""]
    depths = accumulate(piece.count("(") - piece.count(")") for piece in pieces)
    for piece, depth in zip(pieces, depths, strict=True):
        args[-1] += piece + ", " * bool(depth)
        args += [""] * (not depth)
    return found[1], args[:-1]
