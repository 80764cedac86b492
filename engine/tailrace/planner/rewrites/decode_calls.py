"""Taking calls such as `from_json` out of expressions, so that a record is decoded once.

Filters have by now copied the calls that they depend on. The lowest copy becomes a node, and the
others read its column.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from tailrace.expressions.decoding import DecodeCall, Decoder
from tailrace.expressions.simplify import simplified
from tailrace.expressions.tree import (
    AggregateCall,
    Call,
    Column,
    Expr,
    GetField,
    Subquery,
    field_of,
    op_of,
)
from tailrace.planner.logical import nodes
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.nodes import Filter, NamedExpr, Node, Project, kept, project, where
from tailrace.planner.logical.python import EvalPython
from tailrace.planner.physical.lowering import parameters
from tailrace.planner.rewrites.column_pruning import prune
from tailrace.planner.rewrites.field_pruning import with_unused_fields_pruned
from tailrace.planner.rewrites.pushdown import MAY_FILTER
from tailrace.planner.rewrites.source_filters import string_choices

_MOST_SUBSTITUTED_NODES = 5000
_CONDITIONAL = re.compile(r"(?i)\b(CASE|coalesce|AND|OR|if|lambda)\b")
_TRY = re.compile(r"(?i)\bTRY\(")
_SLOT = re.compile(r"\$(\d+)")
_ROW_BY_ROW = Project | Filter | nodes.Explode | nodes.Watermark | nodes.AddPosition | EvalPython


def with_decode_nodes(plan: Node) -> Node:
    calls = [call for node in plan.tree() for call in _calls(node.expressions())]
    if not calls:
        return plan
    widest: dict[Hashable, Decoder] = {}
    for decoder in dict.fromkeys(call.decoder for call in calls):
        if decoder.family is not None and not decoder.may_fail:
            known = widest.get(decoder.family)
            widest[decoder.family] = known.merged(decoder) if known else decoder
    plan = _Extraction(widest).visit(_with_filters_lowered(plan))
    return with_unused_fields_pruned(prune(plan))


def _calls(values: Sequence[Expr]) -> list[DecodeCall]:
    return [part for value in values for part in value.walk() if isinstance(part, DecodeCall)]


def _with_filters_lowered(node: Node, conditions: Sequence[Expr] = ()) -> Node:
    """DuckDB would move these filters below the calls, but it cannot move them below a node."""
    if isinstance(node, Filter):
        return _with_filters_lowered(node.child, [*node.conditions, *conditions])
    above, children = list(conditions), []
    for side, child in enumerate(node.children):
        may_pass = above and _decodes_at_or_below(node) and _may_filter(node, side)
        moved = [(each, _below(node, each, side)) for each in above if may_pass]
        if moved and (not isinstance(node, nodes.Union) or side == len(node.children) - 1):
            above = [each for each, lowered in moved if not lowered]
        children.append(_with_filters_lowered(child, [each for _, each in moved if each]))
    return where(node.over(*children), above)


def _decodes_at_or_below(node: Node) -> bool:
    if not isinstance(node, Project | Filter | nodes.Explode | nodes.Join | nodes.Union):
        return False
    return bool(_calls(node.expressions())) or any(map(_decodes_at_or_below, node.children))


def _may_filter(node: Node, side: int) -> bool:
    if not isinstance(node, nodes.Join) or node.kind == "inner":
        return True
    return side in MAY_FILTER[node.kind][0]


def _below(node: Node, value: Expr, side: int = 0) -> Expr | None:
    """The value in terms of the columns of one of the node's children, if it can be put so."""
    own = node.children[side].columns
    if isinstance(node, nodes.Union):
        return value.substitute({c.id: each for c, each in zip(node.output, own, strict=True)})
    if not isinstance(node, Project):
        return value if value.columns() <= {column.id for column in own} else None
    items = {column.id: each for column, each in node.items}
    used = [items.get(part.id, part) for part in value.walk() if isinstance(part, Column)]
    if sum(each.size for each in used) > _MOST_SUBSTITUTED_NODES:
        return None
    if any(isinstance(part, Subquery) for each in (value, *used) for part in each.walk()):
        return None
    return value.substitute(items)


class _Extraction:
    def __init__(self, widest: dict[Hashable, Decoder]) -> None:
        self._widest = widest

    def visit(self, node: Node, is_limited: bool = False) -> Node:
        """Under a static LIMIT, calls stay in the statement, which stops after a few rows."""
        columns = node.columns
        inner = is_limited and isinstance(node, Project | nodes.Explode)
        inner |= isinstance(node, nodes.Limit) and not node.streaming
        # A stream's static side has steps only if it is computed once, not for each batch.
        node = node.over(
            *(
                c if node.streaming and not c.streaming and parameters(c) else self.visit(c, inner)
                for c in node.children
            )
        )
        is_row_wise = isinstance(node, Project | Filter | nodes.Explode | nodes.Aggregate)
        if not is_row_wise or isinstance(node.child, nodes.LateRowOutput):
            return node
        if not _calls(node.expressions()):
            return node
        node = _reusing(node.rewritten(self._widened))
        while not is_limited and (changed := _with_one_more(node)):
            node = changed
        return node if node.columns == columns else project(node, kept(columns))

    def _widened(self, part: Expr) -> Expr | None:
        """A call that reads one path becomes a field of the call that reads all paths."""
        if not (isinstance(part, GetField) and isinstance(call := part.args[0], DecodeCall)):
            return None
        if call.decoder.may_fail or not (widest := self._widest.get(call.decoder.family)):
            return None
        whole = call.using(widest, call.args[0].rewrite(self._widened))
        index = whole.type.fields.index(call.type.fields[part.index])
        return replace(field_of(whole, index), spelling=part.spelling, escapes=part.escapes)


def _with_one_more(node: Node) -> Node | None:
    """The node with one of its calls made below it, or None if all must stay."""
    for place, value in enumerate(node.expressions()):
        for call in _certain_calls(value, may_fail=True):
            rows, conditions = node.child, node.expressions()
            if isinstance(node, Filter) and _is_worth_a_statement(conditions[:place], call):
                rows = where(rows, conditions[:place])
                node = replace(node, conditions=node.conditions[place:])
            wanted = _wanted(call, node.conditions) if isinstance(node, Filter) else {}
            return _reusing(node.over(_decoding(rows, call, wanted)))
    return None


def _is_worth_a_statement(earlier: Sequence[Expr], call: DecodeCall) -> bool:
    """Whether to filter first. A null record costs nothing to decode."""
    tested = (each.args[0] if op_of(each) == "isnotnull" else None for each in earlier)
    if call.decoder.may_fail:
        return any(value != call.args[0] for value in tested)
    return any(value is None for value in tested)


def _wanted(call: DecodeCall, conditions: Sequence[Expr]) -> dict[str, tuple[str, ...]]:
    column = Column.holding(call, "")
    replaced = [each.rewrite(lambda part: column if part == call else None) for each in conditions]
    names = [field.name for field in call.type.fields]
    return {
        names[value.index]: texts
        for value, texts in string_choices(replaced).items()
        if isinstance(value, GetField) and value.args[0] == column
        if names.count(names[value.index]) == 1 and not call.decoder.may_fail
    }


def _certain_calls(value: Expr, *, may_fail: bool) -> Iterator[DecodeCall]:
    """The calls that are made for every row, innermost first."""
    if not isinstance(value := simplified(value), Call | AggregateCall):
        return
    template = value.template if isinstance(value, Call) else value.partial
    first = _SLOT.search(template)
    for n, arg in enumerate(value.args[: 1 if isinstance(value, Call) and value.lazy else None]):
        # Making a call that cannot fail too often only costs time.
        is_sure = not _CONDITIONAL.search(template) or (first and int(first[1]) == n)
        is_sure = is_sure and not _TRY.search(template)
        yield from _certain_calls(arg, may_fail=may_fail and bool(is_sure))
    if isinstance(value, DecodeCall) and value.columns():
        has_subquery = any(isinstance(part, Subquery) for part in value.walk())
        if (may_fail or not value.may_fail()) and not has_subquery:
            yield value


def _decoding(rows: Node, call: DecodeCall, wanted: dict[str, tuple[str, ...]]) -> Node:
    """It goes below projections that only rename the records or cast them to text."""
    lowered = _call_below(rows, call) if isinstance(rows, Project) else None
    if isinstance(rows, Project) and lowered and isinstance(lowered.args[0], Column):
        return rows.over(_decoding(rows.child, lowered, wanted))
    calls = (NamedExpr.named(call, ""),)
    return Decode(children=(rows,), carried=rows.columns, calls=calls, wanted=(*wanted.items(),))


def _call_below(node: Node, call: DecodeCall) -> DecodeCall | None:
    records = _below(node, call.args[0])
    return records and call.using(call.decoder, records)


def _reusing(node: Node) -> Node:
    """The node, reading the results of the calls that are made below it."""
    for call in dict.fromkeys(_calls(node.expressions())):
        if found := _made(call, node.child):
            return _reusing(_replaced(node.over(found[0]), call, found[1]))
    return node


def _replaced(node: Node, call: DecodeCall, column: Column) -> Node:
    return node.rewritten(lambda part: column.spelled(part.spelling) if part == call else None)


def _made(call: DecodeCall, node: Node) -> tuple[Node, Column] | None:
    """If the call is made at or below the node: the node, passing the result on, and its column."""
    if isinstance(node, Decode) and node.call == call:
        return node, node.columns[-1]
    if not isinstance(node, _ROW_BY_ROW) or not (lowered := _call_below(node, call)):
        return None
    if not (found := _made(lowered, node.child)):
        return None
    node, column = node.over(found[0]), found[1]
    if isinstance(node, Project) and column not in node.columns:
        node = replace(node, items=node.items + kept([column]))
    if isinstance(node, EvalPython) and column not in node.columns:
        node = replace(node, carried=(*node.carried, column))
    return node, column
