"""Which columns tell a result's rows apart, as far as the plan shows."""

from itertools import islice, product

from tailrace.expressions.tree import Column, Expr, GetField, op_of
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import KeyedRows, MarkJoin, VersionsAt
from tailrace.planner.logical.join_terms import JoinTerms
from tailrace.planner.logical.nodes import Node
from tailrace.planner.logical.python import EvalPython

Key = frozenset[int]
"""The ids of some columns. No two rows have the same values in them all."""
_MOST_KEYS = 32
_KEEPS_ROWS = (
    nodes.Filter
    | nodes.Sort
    | nodes.Limit
    | nodes.Watermark
    | nodes.Observe
    | nodes.AddPosition
    | nodes.LateRowOutput
    | nodes.SharedSubplan
    | EvalPython
    | MarkJoin
    | VersionsAt
)


def unique_keys(node: Node) -> list[Key]:
    """The shortest first."""
    own = _ids(node.columns)
    found = dict.fromkeys(key for key in _keys(node) if key <= own)
    return sorted(found, key=len)[:_MOST_KEYS]


def _keys(node: Node) -> list[Key]:
    if isinstance(node, _KEEPS_ROWS):
        return unique_keys(node.child)
    match node:
        case KeyedRows():
            return [_ids(node.keys)]
        case nodes.OneRow():
            return [frozenset()]
        case nodes.Project():
            return _renamed(unique_keys(node.child), node.items)
        case nodes.Aggregate():  # A key of its input among the grouping keys is enough.
            whole = _ids(tuple(key.column for key in node.keys))
            return [whole, *(_renamed(unique_keys(node.child), node.keys) if node.keys else [])]
        case nodes.Deduplicate():
            # Within a watermark, a key may come again.
            is_key = not (node.mark or node.within)
            return [*unique_keys(node.child), *[_ids(node.keys)] * is_key]
        case nodes.Over():
            return [*unique_keys(node.child), *_of_numbers(node)]
        case nodes.Join():
            return _of_join(node)
    return []


def _renamed(keys: list[Key], items: tuple[nodes.NamedExpr, ...]) -> list[Key]:
    names: dict[int, list[int]] = {}
    for column, value in items:
        if source := _source_of(value):
            names.setdefault(source.id, []).append(column.id)
    choices = (product(*(names.get(id_, []) for id_ in key)) for key in keys)
    return [frozenset(ids) for each in choices for ids in islice(each, _MOST_KEYS)]


def _source_of(value: Expr) -> Column | None:
    """The column whose different values give different values here."""
    if isinstance(value, GetField) and value.args[0].spelling.term.op == "window":
        value = value.args[0]
    return value if isinstance(value, Column) else None


def _of_numbers(node: nodes.Over) -> list[Key]:
    partition = tuple(key for key in node.partition if isinstance(key, Column))
    if len(partition) < len(node.partition):
        return []
    numbers = [column for column, value in node.items if op_of(value) == "row_number"]
    if numbers and node.most == 1:  # The filter that keeps only the first is just above.
        return [_ids(partition)]
    return [_ids((*partition, number)) for number in numbers]


def _of_join(node: nodes.Join) -> list[Key]:
    keys = list(map(unique_keys, node.children))
    if node.kind in ("semi", "anti"):
        return keys[0]
    if node.kind == "full":  # Two unmatched rows may both have nulls in a key.
        return []
    pairs = [key.sides for key in JoinTerms(node).keys]
    found = [left | right for left in keys[0] for right in keys[1]]
    for side in {"inner": (0, 1), "left": (0,), "right": (1,)}[node.kind]:
        compared = _ids(tuple(p[1 - side] for p in pairs if isinstance(p[1 - side], Column)))
        if any(key <= compared for key in keys[1 - side]):
            found = keys[side] + found
    for a, b in pairs if node.kind == "inner" else ():
        if isinstance(a, Column) and isinstance(b, Column):
            for old, new in ((a.id, b.id), (b.id, a.id)):
                found += [key - {old} | {new} for key in found[:_MOST_KEYS] if old in key]
    return found


def _ids(columns: tuple[Expr, ...]) -> Key:
    return frozenset(id_ for column in columns for id_ in column.columns())
