"""Filters that a decoder can apply itself, to spare decoding the rest of a record."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.expressions.tree import Expr, Literal, op_of
from tailrace.planner.logical.nodes import Filter, Node, Scan


def pushed_string_filters(plan: Node, table: str) -> dict[int, tuple[str, ...]]:
    """For each column's index, the strings that the filter accepts in that column."""
    scans = [node for node in plan.walk() if isinstance(node, Scan) and node.table == table]
    filters = [n for n in plan.walk() if isinstance(n, Filter) and n.child is scans[0]]
    if len(scans) > 1 or not filters:
        return {}
    positions: dict[Expr, int] = {column: n for n, column in scans[0].fields.items()}
    found = string_choices(filters[0].conditions).items()
    return {positions[value]: texts for value, texts in found if value in positions}


def string_choices(conditions: Sequence[Expr]) -> dict[Expr, tuple[str, ...]]:
    """Values that the conditions compare with strings, each with those of which it must be one."""
    choices = {}
    for condition in conditions:
        if found := _choice(condition):
            choices[found[0]] = found[1]
        if condition.may_fail():  # It must still be evaluated for rows that later ones remove.
            break
    return choices


def _choice(condition: Expr) -> tuple[Expr, tuple[str, ...]] | None:
    args = condition.args
    if op_of(condition) not in ("=", "in") or any(arg.type != dt.STRING for arg in args):
        return None
    if op_of(condition) == "=" and isinstance(args[0], Literal):
        args = args[::-1]
    texts = tuple(each.value for each in args[1:] if isinstance(each, Literal) and each.value)
    return (args[0], texts) if len(texts) == len(args) - 1 else None
