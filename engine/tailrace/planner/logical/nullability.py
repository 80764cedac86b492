"""Which of a plan's columns can be null, as Spark would declare it."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.expressions.functions import FUNCTIONS
from tailrace.expressions.nullability import CONSTRUCTS, NOT_NULL, Call, Nullability, always, either
from tailrace.expressions.tree import Column, Expr, GetField, Literal, op_of
from tailrace.planner.logical import nodes

_OPTIONAL_SIDES = {"left": [1], "right": [0], "full": [0, 1]}


def nullability_of(plan: nodes.Node) -> Nullability:
    """The nullability of a row, whose parts are the plan's columns."""
    known = _Columns()
    known.learn(plan)
    return Nullability(False, tuple(map(known.of, plan.columns)))


class _Columns:
    def __init__(self) -> None:
        self._by_id: dict[int, Nullability] = {}

    def learn(self, node: nodes.Node) -> None:
        for child in node.children:
            self.learn(child)
        items: Sequence[nodes.NamedExpr] = ()
        match node:
            case nodes.Scan():
                self._by_id |= {c.id: c.declared or Nullability() for c in node.columns}
            case nodes.Range():
                self._by_id[node.column.id] = NOT_NULL
            case nodes.Project() | nodes.Over():
                items = node.items
            case nodes.Aggregate():
                items = node.keys + node.values
            case nodes.Explode():
                self._by_id[node.element.id] = self.of(node.array).part(0)
            case nodes.Join():
                for side in _OPTIONAL_SIDES.get(node.kind, []):
                    self._by_id |= {c.id: self.of(c).or_null() for c in node.children[side].columns}
            case nodes.Union():
                for n, column in enumerate(node.output):
                    given = [self.of(child.columns[n]) for child in node.children]
                    self._by_id[column.id] = replace(either(given), metadata=given[0].metadata)
        self._by_id |= {column.id: self.of(value) for column, value in items}

    def of(self, value: Expr) -> Nullability:
        if name := value.spelling.function:
            rule = FUNCTIONS[name].nullable if name in FUNCTIONS else CONSTRUCTS.get(name, always)
            args = value.spelling.args
            return rule(Call(value.type, args, list(map(self.of, args))))
        if isinstance(value, Literal):
            return Nullability(value.value is None, () if value.type == dt.VOID else None)
        if isinstance(value, Column):
            return self._by_id.get(value.id, Nullability())
        if isinstance(value, GetField):
            struct = self.of(value.args[0])
            return struct.part(value.index).or_null(struct.nullable)
        if op_of(value) == "struct":
            return Nullability(False, tuple(map(self.of, value.args)))
        return Nullability()
