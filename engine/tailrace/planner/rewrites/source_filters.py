"""Filters that a decoder can apply itself, to spare decoding the rest of a record."""

from tailrace import datatypes as dt
from tailrace.expressions.tree import Column, Expr, Literal, op_of
from tailrace.planner.logical.nodes import Filter, Node, Scan


def pushed_string_filters(plan: Node, table: str) -> dict[int, tuple[str, ...]]:
    """For each column's index, the strings that the filter accepts in that column."""
    scans = [node for node in plan.walk() if isinstance(node, Scan) and node.table == table]
    filters = [n for n in plan.walk() if isinstance(n, Filter) and n.child is scans[0]]
    if len(scans) > 1 or not filters:
        return {}
    positions, wanted = {column.id: n for n, column in scans[0].fields.items()}, {}
    for condition in filters[0].conditions:
        if found := _choice(condition):
            wanted[positions[found[0].id]] = found[1]
        # It must still be evaluated for rows that later conditions remove.
        elif condition.may_fail():
            break
    return wanted


def _choice(condition: Expr) -> tuple[Column, tuple[str, ...]] | None:
    args = condition.args
    if op_of(condition) not in ("=", "in") or any(arg.type != dt.STRING for arg in args):
        return None
    if op_of(condition) == "=" and isinstance(args[0], Literal):
        args = args[::-1]
    texts = tuple(each.value for each in args[1:] if isinstance(each, Literal) and each.value)
    return (args[0], texts) if isinstance(args[0], Column) and len(texts) == len(args) - 1 else None
