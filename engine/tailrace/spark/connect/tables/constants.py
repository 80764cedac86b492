"""Expressions of a statement that stand for a reader's option."""

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.constants import folded
from tailrace.expressions.tree import Expr


def option_text(name: str, value: Expr) -> str:
    if (text := folded(cast(value, dt.STRING))) is None:
        raise QueryError(f"{name} needs a constant that is not null.")
    return str(text)
