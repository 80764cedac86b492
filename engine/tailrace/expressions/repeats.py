"""Finds an argument that one call would compute several times, such as a text that is tested for
unusual characters before it is used."""

import re
from dataclasses import replace

from tailrace.expressions.tree import (
    AggregateCall,
    Call,
    Column,
    Expr,
    GetField,
    Lambda,
    Subquery,
    Variable,
    WindowCall,
)

_SLOT = re.compile(r"\$(\d+)")
_ENCLOSES = re.compile(r"(?i)lambda|TRY\(")


def repeated_first(call: Call) -> Expr | None:
    """The argument that the template evaluates first, if it is costly and is needed again. DuckDB
    shares no work between the branches of a CASE."""
    slots = _SLOT.findall(call.template)
    if not slots or _ENCLOSES.search(_SLOT.split(call.template, 1)[0]):
        return None
    if not (first := call.args[(place := int(slots[0]))]).args or isinstance(first, Lambda):
        return None
    is_held = any(_holds(other, first) for n, other in enumerate(call.args) if n != place)
    if not is_held and slots.count(slots[0]) == 1:
        return None
    if is_held and _may_rebind(call, first):
        return None
    parts = list(first.walk())
    is_costly = any(map(_builds_a_value, parts))
    if not is_costly or not any(isinstance(part, Column | Variable) for part in parts):
        return None
    if any(isinstance(part, AggregateCall | WindowCall | Subquery) for part in call.walk()):
        return None  # None of these may be in a lambda.
    return first


def _holds(value: Expr, part: Expr) -> bool:
    if value.size <= part.size:
        return value.size == part.size and value == part
    return not _may_rebind(value, part) and any(_holds(arg, part) for arg in value.args)


def replaced(value: Expr, part: Expr, by: Expr) -> Expr:
    if not _holds(value, part):
        return value
    if value.size == part.size:
        return by
    return replace(value, args=tuple(replaced(arg, part, by) for arg in value.args))


def _may_rebind(value: Expr, part: Expr) -> bool:
    """Whether the part's variables may mean something else inside the value."""
    binds = isinstance(value, Lambda) or (isinstance(value, Call) and "lambda" in value.template)
    return binds and _has_free_variable(part, ())


def _has_free_variable(value: Expr, bound: tuple[str, ...]) -> bool:
    if isinstance(value, Variable):
        return value.name not in bound
    bound += value.parameters if isinstance(value, Lambda) else ()
    return any(_has_free_variable(arg, bound) for arg in value.args)


def _builds_a_value(part: Expr) -> bool:
    if not isinstance(part, Call) or isinstance(part, GetField | Variable):
        return False
    return bool(part.kernel) or part.type.kind in ("string", "binary", "array", "map")
