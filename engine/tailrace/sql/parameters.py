"""The values of `:name` and `?` in a query."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.expressions.tree import Expr, Literal
from tailrace.sql.parser.tokens import Tokens
from tailrace.sql.resolver import RULE
from tailrace.sql.syntax import SqlText, trees_in

_Parsed = TypeVar("_Parsed")


def with_parameters(
    text: SqlText, values: Mapping[str, Expr], rule: Callable[[Tokens], _Parsed]
) -> _Parsed:
    """The parsed text. A `?` is known by its number, from 0."""
    strings = (
        (key, value.value)
        for key, value in values.items()
        if isinstance(value, Literal) and value.type == dt.STRING and value.value is not None
    )
    parsed = text.parsed(rule, dict(strings))
    for marker in (each for tree in trees_in(parsed) for each in tree.find_all(exp.Placeholder)):
        if value := values.get(marker.name if marker.this else marker.meta["position"]):
            marker.meta[RULE] = partial(lambda value, _: value, value)
    return parsed
