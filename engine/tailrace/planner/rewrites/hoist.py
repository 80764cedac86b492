"""Computing parts of a node's expressions below it, where DuckDB allows what it does not there."""

import re
from collections.abc import Iterable, Iterator

from tailrace.expressions.tree import (
    AggregateCall,
    Call,
    Column,
    Expr,
    Lambda,
    Literal,
    Subquery,
    WindowCall,
)
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import Item, Node, extend

_ENCLOSES = re.compile(r"\b(lambda|TRY\()", re.IGNORECASE)


def with_values_below(node: Node, values: Iterable[Expr]) -> Node:
    """Each is computed over the first child that has its columns. The node may pass them on."""
    waiting = [each for each in dict.fromkeys(values) if not isinstance(each, Column | Literal)]
    if not waiting:
        return node
    columns: dict[Expr, Expr] = {}
    children = []
    for child in node.children:
        foreign = {c.id for other in node.children if other is not child for c in other.columns}
        own = (each for each in waiting if each not in columns and not each.columns() & foreign)
        items = [Item.named(each, "") for each in own]
        columns |= {value: column.spelled(value.spelling) for column, value in items}
        children.append(extend(child, *items) if items else child)
    return node.over(*children).rewritten(columns.get)


def misplaced(node: Node) -> list[Expr]:
    """DuckDB takes no subquery in a lambda or under TRY, and no window key that may fail."""
    values = node.expressions() if any(node.subqueries()) else ()
    found = [each for value in values for each in _enclosed(value, within=False)]
    if isinstance(node, nodes.Over):
        calls = (e for item in node.items for e in item.value.walk() if isinstance(e, WindowCall))
        found += [*node.partition, *(each.value for each in node.order)]
        found += [arg for each in calls for arg in each.args if arg.columns()]
    return found


def _enclosed(value: Expr, *, within: bool) -> Iterator[Expr]:
    if within and isinstance(value, Subquery):
        yield value
    else:
        template = value.template if isinstance(value, Call | WindowCall) else ""
        template = value.partial if isinstance(value, AggregateCall) else template
        within |= isinstance(value, Lambda) or bool(_ENCLOSES.search(template))
        for arg in value.args:
            yield from _enclosed(arg, within=within)
