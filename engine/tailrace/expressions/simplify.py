"""Undoing structs that are made only to be taken apart, which DuckDB would build for each row."""

import re

from tailrace.expressions.tree import Call, Expr, literal

_MADE = re.compile(r"struct_pack\((f(\d+) := \$\2(, )?)+\)")
_FIELD = re.compile(r"struct_extract\(\$0, 'f(\d+)'\)")
_NOT_NULL, _UNLESS_NULL = "$0 IS NOT NULL", "CASE WHEN $0 IS NOT NULL THEN $1 END"


def simplified(value: Expr) -> Expr:
    """Only its outermost call. As in Spark, a field that is not used is not evaluated."""
    if not isinstance(value, Call):
        return value
    field = _FIELD.fullmatch(value.template)
    if not (field or value.template in (_NOT_NULL, _UNLESS_NULL)):
        return value
    struct = simplified(value.args[0])
    if not (isinstance(struct, Call) and _MADE.fullmatch(struct.template)):
        return value
    if value.template == _NOT_NULL:
        return literal(True)
    result = struct.args[int(field[1])] if field else value.args[1]
    return simplified(result) if result.type == value.type else value
