"""The values of `:name` and `?` in a query."""

from collections.abc import Mapping
from functools import partial

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.expressions.tree import Expr, Literal
from tailrace.sql.resolver import RULE
from tailrace.sql.syntax import SqlText


def with_parameters(text: SqlText, values: Mapping[str, Expr]) -> exp.Expr:
    """The parsed query. A `?` is known by its number, from 0."""
    strings = (
        (key, value.value)
        for key, value in values.items()
        if isinstance(value, Literal) and value.type == dt.STRING and value.value is not None
    )
    tree = text.query(dict(strings))
    for marker in tree.find_all(exp.Placeholder):
        if value := values.get(marker.name if marker.this else marker.meta["position"]):
            marker.meta[RULE] = partial(lambda value, _: value, value)
    return tree
