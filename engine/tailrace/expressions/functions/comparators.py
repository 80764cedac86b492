"""Recognises a comparator that only compares one key of its two elements, as most do."""

import operator
from dataclasses import dataclass
from typing import Any

from tailrace.expressions.constants import folded
from tailrace.expressions.tree import Expr, literal, op_of

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISONS |= dict.fromkeys(("=", "<=>"), operator.eq)


@dataclass(frozen=True)
class SortKey:
    key: Expr
    """Of the first element."""
    is_descending: bool


def sort_key(order: Expr, one: Expr, other: Expr) -> SortKey | None:
    """What to sort by instead, in an array where no key is null."""
    compared = (arg for part in order.walk() if op_of(part) in _COMPARISONS for arg in part.args)
    key = next((arg for arg in compared if one in arg.walk()), None)
    if key is None or key.type.is_nested or other in key.walk():
        return None
    keys = key, key.rewrite(lambda part: other if part == one else None)
    below, equal, above = (_outcome(order, keys, ranks) for ranks in ((0, 1), (0, 0), (1, 0)))
    if None in (below, equal, above) or equal < 0 or (below < 0) == (above < 0):
        return None
    return SortKey(key, is_descending=above < 0)


def _outcome(order: Expr, keys: tuple[Expr, Expr], ranks: tuple[int, int]) -> Any:
    """The comparator's result for keys that compare as the ranks do, if nothing else matters."""

    def decided(part: Expr) -> Expr | None:
        if not all(arg in keys for arg in part.args):
            return None
        if compare := _COMPARISONS.get(op := op_of(part)):
            return literal(compare(*(ranks[keys.index(arg)] for arg in part.args)))
        return literal(op == "isnotnull") if op in ("isnull", "isnotnull") else None

    return folded(order.rewrite(decided))
