"""Undoing structs that are made only to be taken apart, which DuckDB would build for each row."""

from tailrace.expressions.tree import Expr, GetField, literal, op_of


def simplified(value: Expr) -> Expr:
    """Simplifies only the outermost call. As in Spark, an unused field is not evaluated."""
    if not (isinstance(value, GetField) or op_of(value) in ("isnotnull", "unless_null")):
        return value
    if op_of(struct := simplified(value.args[0])) != "struct":
        return value
    if op_of(value) == "isnotnull":
        return literal(True)
    result = struct.args[value.index] if isinstance(value, GetField) else value.args[1]
    return simplified(result) if result.type == value.type else value
