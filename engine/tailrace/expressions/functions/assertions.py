"""Functions that fail a query on purpose, or describe its values."""

from tailrace import datatypes as dt
from tailrace.expressions.functions.logic import if_else
from tailrace.expressions.functions.registry import apply, function, simple
from tailrace.expressions.tree import Expr, literal

simple(
    "raise_error",
    [dt.STRING],
    dt.VOID,
    "error('[USER_RAISED_EXCEPTION] ' || coalesce($0, 'null'))",
    shown="raise_error(USER_RAISED_EXCEPTION, map(errorMessage, {}))",
)


def _complaint(test: str) -> str:
    return f"'{test}' is not true!"


@function(
    "assert_true",
    shown=lambda test, text=None: (
        f"assert_true({test}, {_complaint(test) if text is None else text})"
    ),
)
def assert_true(test: Expr, message: Expr | None = None) -> Expr:
    message = message or literal(_complaint(test.spelling.shown))
    return if_else(test, literal(None), apply("raise_error", message))


@function("typeof")
def type_of(value: Expr) -> Expr:
    return literal(str(value.type))
