"""Whether two expressions differ only in the order of operands that commute."""

from collections.abc import Iterator
from dataclasses import replace

from tailrace.expressions.tree import Call, Expr

_COMMUTING = {"+", "*", "and", "or", "&", "|", "^", "greatest", "least"}
_MIRRORED = {"=": "=", "<=>": "<=>", "<": ">", ">": "<", "<=": ">=", ">=": "<="}


def is_equivalent(a: Expr, b: Expr) -> bool:
    if a.type != b.type or not (isinstance(a, Call) and isinstance(b, Call)):
        return a == b
    function, other = a.spelling.function, b.spelling.function
    if function == other and function in _COMMUTING:
        return _pair_off(list(_operands(a, a)), list(_operands(b, b)))
    is_mirrored = other == _MIRRORED.get(function) and len(a.spelling.args) == 2
    if is_mirrored and all(map(is_equivalent, a.spelling.args, reversed(b.spelling.args))):
        return True
    is_alike = a.size == b.size and len(a.args) == len(b.args) and a.template == b.template
    return (
        is_alike
        and replace(a, args=()) == replace(b, args=())
        and all(map(is_equivalent, a.args, b.args))
    )


def _operands(value: Expr, whole: Expr) -> Iterator[Expr]:
    if value.spelling.function == whole.spelling.function and value.type == whole.type:
        for operand in value.spelling.args:
            yield from _operands(operand, whole)
    else:
        yield value


def _pair_off(these: list[Expr], those: list[Expr]) -> bool:
    if len(these) != len(those):
        return False
    for this in these:
        if (n := next((n for n, t in enumerate(those) if is_equivalent(this, t)), None)) is None:
            return False
        del those[n]
    return True
