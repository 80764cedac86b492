"""Filters by which a table format can pass over whole files."""

from collections.abc import Iterator
from typing import Any

from tailrace.expressions.constants import folded
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Call, Expr, Literal, op_of
from tailrace.planner.logical.nodes import Filter, Node, Scan

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "="}
_AS_NUMBER = {"date": "unix_date", "timestamp": "unix_micros"}


def pushed_limits(plan: Node, table: str) -> list[tuple[int, str, tuple[Any, ...]]]:
    """Comparisons that each wanted row meets: a column's index, an operator and some constants."""
    scans = [node for node in plan.walk() if isinstance(node, Scan) and node.table == table]
    filters = [n for n in plan.walk() if isinstance(n, Filter) and scans and n.child is scans[0]]
    if len(scans) != 1 or not filters:
        return []
    positions: dict[Expr, int] = {column: n for n, column in scans[0].fields.items()}
    found = []
    for value, op, constants in (c for each in filters[0].conditions for c in _comparisons(each)):
        if (position := positions.get(_unwidened(value))) is not None:
            values = tuple(
                _constant(each) if each.type == value.type else None for each in constants
            )
            if values and None not in values:
                found.append((position, op, values))
    return found


def _comparisons(condition: Expr) -> Iterator[tuple[Expr, str, tuple[Expr, ...]]]:
    match op_of(condition), condition.args:
        case "and", parts:
            for part in parts:
                yield from _comparisons(part)
        case "in", (value, *options):
            yield value, "=", tuple(options)
        case op, (left, right) if op in _MIRRORED:
            yield left, op, (right,)
            yield right, _MIRRORED[op], (left,)


def _unwidened(value: Expr) -> Expr:
    is_cast = isinstance(value, Call) and value.template == "$0" and value.safe
    is_widened = is_cast and value.type.is_integer and value.args[0].type.is_integer
    return value.args[0] if is_widened else value


def _constant(value: Expr) -> Any:
    if not isinstance(value, Literal) and (function := _AS_NUMBER.get(value.type.kind)):
        value = apply(function, value)
    return folded(value)
