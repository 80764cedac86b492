"""The value of an expression that uses no row, for arguments that must be known at the start."""

from functools import cache
from typing import Any

import duckdb

from tailrace.expressions.to_sql import SqlWriter
from tailrace.expressions.tree import Call, Expr, Lambda, Literal, Variable

_SETTINGS: dict[str, Any] = {"threads": 1, "memory_limit": "64MB", "temp_directory": ""}
_SETTINGS |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def is_constant(value: Expr) -> bool:
    """`folded` cannot call kernels, so rules avoid them in constant values where they can."""
    return all(isinstance(p, Literal | Call) and not isinstance(p, Variable) for p in value.walk())


def folded(value: Expr) -> Any:
    """The text, number or truth value, or None if it cannot be worked out yet."""
    if isinstance(value, Literal):
        return value.value
    is_plain = value.type.is_integer or value.type.kind in ("string", "boolean", "double")
    if not is_plain or not all(isinstance(part, Literal | Call | Lambda) for part in value.walk()):
        return None
    statement = f"SELECT {SqlWriter().expr(value)}"
    with _database().cursor() as connection:
        try:
            return connection.execute(statement).fetchall()[0][0]
        except duckdb.Error:  # It fails, or needs a lambda's parameter, the clock or Python.
            return None


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Cached, since opening a database takes far longer than any statement here."""
    connection = duckdb.connect(config=_SETTINGS)
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")
    return connection
