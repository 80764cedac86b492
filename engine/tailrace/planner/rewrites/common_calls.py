"""Making a costly call once for each row, however many expressions have it.

Filters have by now copied the calls that they depend on. The lowest copy becomes a column, and the
others read it. A call such as `from_json` gets a node of its own, and any other a projection.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from tailrace.expressions.cost import calls_of, is_costly, is_costly_call
from tailrace.expressions.decoding import DecodeCall, Decoder, Wanted
from tailrace.expressions.tree import Call, Column, Expr, GetField, Subquery, field_of, op_of
from tailrace.planner.logical import nodes
from tailrace.planner.logical.decoding import Decode
from tailrace.planner.logical.nodes import Filter, NamedExpr, Node, Project, kept, project, where
from tailrace.planner.logical.python import EvalPython, PythonCall
from tailrace.planner.physical.lowering import parameters
from tailrace.planner.rewrites.column_pruning import prune
from tailrace.planner.rewrites.field_pruning import with_unused_fields_pruned
from tailrace.planner.rewrites.filter_lowering import value_below, with_filters_lowered
from tailrace.planner.rewrites.shared_decodes import with_shared_decodes
from tailrace.planner.rewrites.source_filters import string_choices

_MOST_FOLLOWED_NODES = 100
"""A call grows as it is followed down through the projections that compute its arguments."""
_ROW_BY_ROW = Project | Filter | nodes.Explode | nodes.Watermark | nodes.AddPosition | EvalPython
_WITH_CALLS = Project | Filter | nodes.Explode | nodes.Aggregate | EvalPython
_HELD_AS_ARROW = nodes.Scan | nodes.Watermark | EvalPython


def with_calls_made_once(plan: Node) -> Node:
    calls_python_twice = sum(isinstance(node, EvalPython) for node in plan.tree()) > 1
    if not (calls_python_twice or any(map(is_costly, _values_in(plan)))):
        return plan
    extraction = _Extraction(_values_in(lowered := with_filters_lowered(plan)))
    if not (calls_python_twice or extraction.has_work):
        return plan
    return with_unused_fields_pruned(with_shared_decodes(prune(extraction.visit(lowered))))


def _values_in(plan: Node) -> list[Expr]:
    return [value for node in plan.tree() for value in node.expressions()]


class _Extraction:
    def __init__(self, values: Sequence[Expr]) -> None:
        decoders = [p.decoder for value in values for p in value.walk() if type(p) is DecodeCall]
        self._widest: dict[Hashable, Decoder] = {}
        for decoder in filter(_can_merge, dict.fromkeys(decoders)):
            known = self._widest.get(decoder.family)
            self._widest[decoder.family] = known.merged(decoder) if known else decoder
        self._uses = Counter(map(self._widest_of, decoders))
        self._repeated = _repeated_calls(values)
        self.has_work = bool(decoders or self._repeated)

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
        if not isinstance(node, _WITH_CALLS) or isinstance(node.child, nodes.LateRowOutput):
            return node
        if any(self._is_shared(part) for value in node.expressions() for part in value.walk()):
            node = self._reusing(node.rewritten(self._widened))
            while not is_limited and (changed := self._with_one_more(node)):
                node = changed
        if isinstance(node, EvalPython):
            node = _reusing_python(node)
        return node if node.columns == columns else project(node, kept(columns))

    def _widest_of(self, decoder: Decoder) -> Decoder:
        return self._widest[decoder.family] if _can_merge(decoder) else decoder

    def _widened(self, part: Expr) -> Expr | None:
        """A call that reads one path becomes a field of the call that reads all paths."""
        if isinstance(part, DecodeCall):  # A filter may have put a cast into it.
            return part.using(part.decoder, part.args[0].rewrite(self._widened))
        if not (isinstance(part, GetField) and isinstance(call := part.args[0], DecodeCall)):
            return None
        whole = call.using(self._widest_of(call.decoder), call.args[0].rewrite(self._widened))
        if whole.type == call.type:
            return replace(part, args=(whole,))
        index = whole.type.fields.index(call.type.fields[part.index])
        return replace(field_of(whole, index), spelling=part.spelling, escapes=part.escapes)

    def _is_shared(self, part: Expr) -> bool:
        if isinstance(part, DecodeCall):
            return True
        return part.spelling.origin in self._repeated and _may_be_a_column(part)

    def _with_one_more(self, node: Node) -> Node | None:
        """The node with one of its calls made below it, or None if all must stay."""
        for place, value in enumerate(node.expressions()):
            for call, is_certain in calls_of(value):
                if not self._moves_out(call, is_certain, node.child):
                    continue
                rows, conditions, wanted = node.child, node.expressions(), Wanted()
                if isinstance(node, Filter) and _is_worth_filtering_first(conditions[:place], call):
                    rows = where(rows, conditions[:place])
                    node = replace(node, conditions=node.conditions[place:])
                if isinstance(node, Filter) and isinstance(call, DecodeCall):
                    wanted = _wanted(call, node.conditions)
                rows, column = _with_call(rows, call, wanted)
                return _replaced(node.over(rows), call, column)
        return None

    def _moves_out(self, call: Call, is_certain: bool, rows: Node) -> bool:
        if not (self._is_shared(call) and call.columns()):
            return False
        if any(isinstance(part, Subquery) for part in call.walk()):
            return False
        if not isinstance(call, DecodeCall):
            return is_certain
        is_repeated = self._uses[call.decoder] > 1
        if not is_certain:  # Making a call that cannot fail too often only costs time.
            return is_repeated and not call.may_fail()
        return is_repeated or _is_worth_a_step(call, rows)

    def _reusing(self, node: Node) -> Node:
        """The node, reading the results of the calls that are made below it."""
        parts = [part for value in node.expressions() for part in value.walk()]
        for call in dict.fromkeys(filter(self._is_shared, parts)):
            if found := _made(call, node.child):
                return self._reusing(_replaced(node.over(found[0]), call, found[1]))
        return node


def _reusing_python(node: EvalPython) -> Node:
    """The node, less the calls of the user's Python that a filter below it has made."""
    for item in node.calls:
        if item.value.columns() and (found := _made(item.value, node.child)):
            rows, column = found
            carried = tuple(dict.fromkeys([*node.carried, column]))
            if calls := tuple(other for other in node.calls if other is not item):
                rows = _reusing_python(
                    replace(node, children=(rows,), carried=carried, calls=calls)
                )
            return project(
                rows, [NamedExpr(c, column if c == item.column else c) for c in node.columns]
            )
    return node


def _can_merge(decoder: Decoder) -> bool:
    return decoder.family is not None and not decoder.may_fail


def _may_be_a_column(value: Expr) -> bool:
    """Operators look into event times, and a struct's unused fields are never computed."""
    return is_costly_call(value) and not value.is_event_time and op_of(value) != "struct"


def _repeated_calls(values: Sequence[Expr]) -> set[str]:
    """The texts of costly calls that occur twice, other than as parts of one that does."""
    seen, repeated, waiting = set(), set(), list(values)
    while waiting:
        if _may_be_a_column(part := waiting.pop()):
            if (text := part.spelling.origin) in seen:
                repeated.add(text)
                continue
            seen.add(text)
        waiting += part.args
    return repeated


def _is_worth_filtering_first(earlier: Sequence[Expr], call: Call) -> bool:
    """A filter before a decode takes a statement, and a null record costs nothing to decode."""
    if not isinstance(call, DecodeCall):
        return True
    tested = (each.args[0] if op_of(each) == "isnotnull" else None for each in earlier)
    if call.may_fail():
        return any(value != call.args[0] or not isinstance(value, Column) for value in tested)
    return any(value is None for value in tested)


def _is_worth_a_step(call: DecodeCall, rows: Node) -> bool:
    if not call.decoder.is_light:
        return True
    if isinstance(rows, Project):
        lowered = _call_below(rows, call)
        return isinstance(lowered, DecodeCall) and _is_worth_a_step(lowered, rows.child)
    return isinstance(rows, _HELD_AS_ARROW) and isinstance(call.args[0], Column)


def _wanted(call: DecodeCall, conditions: Sequence[Expr]) -> Wanted:
    column = Column.holding(call, "")
    replaced = [each.rewrite(lambda part: column if part == call else None) for each in conditions]
    names = [field.name for field in call.type.fields]
    return tuple(
        (names[value.index], texts)
        for value, texts in string_choices(replaced).items()
        if isinstance(value, GetField) and value.args[0] == column
        if names.count(names[value.index]) == 1 and not call.decoder.may_fail
    )


def _with_call(rows: Node, call: Expr, wanted: Wanted) -> tuple[Node, Column]:
    """The rows with a column for the call."""
    item = NamedExpr.named(call, "")
    lowered = _call_below(rows, call) if isinstance(rows, Project) else None
    if isinstance(call, DecodeCall) and _is_worth_a_step(call, rows):
        # It goes below projections that only rename the records or cast them to text.
        if isinstance(rows, Project) and lowered and isinstance(lowered.args[0], Column):
            below, column = _with_call(rows.child, lowered, wanted)
            return project(below, rows.items + kept([column])), column
        node = Decode(children=(rows,), carried=rows.columns, calls=(item,), wanted=wanted)
        return node, item.column
    if isinstance(rows, Project) and lowered == call:  # It needs nothing that is computed there.
        return project(rows.child, (*rows.items, item)), item.column
    return nodes.extend(rows, item), item.column


def _call_below(node: Node, call: Expr) -> Expr | None:
    lowered = value_below(node, call)
    return lowered.using(lowered.decoder, *lowered.args) if type(lowered) is DecodeCall else lowered


def _replaced(node: Node, call: Expr, column: Column) -> Node:
    return node.rewritten(lambda part: column.spelled(part.spelling) if part == call else None)


def _made(call: Expr, node: Node) -> tuple[Node, Column] | None:
    """If the call is made at or below the node: the node, passing the result on, and its column."""
    for column, value in node.calls if isinstance(node, EvalPython) else ():
        if value == call:
            return node, column
    if isinstance(node, nodes.Explode) and isinstance(call, PythonCall):
        return None  # Users count on a call for each element, to make ids for example.
    if not isinstance(node, _ROW_BY_ROW) or not (lowered := _call_below(node, call)):
        return None
    if lowered.size > max(call.size, _MOST_FOLLOWED_NODES):
        return None
    for column, value in node.items if isinstance(node, Project) else ():
        if value == lowered:
            return node, column
    if not (found := _made(lowered, node.child)):
        return None
    node, column = node.over(found[0]), found[1]
    if isinstance(node, Project) and column not in node.columns:
        node = replace(node, items=node.items + kept([column]))
    if isinstance(node, EvalPython) and column not in node.columns:
        node = replace(node, carried=(*node.carried, column))
    return node, column
