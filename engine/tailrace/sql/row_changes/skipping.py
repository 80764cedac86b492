"""Conditions on a table's rows, as conditions on the bounds of its files."""

from collections.abc import Collection, Sequence
from functools import reduce

from tailrace.connectors.mutable.skipping import is_bounded
from tailrace.expressions.functions import apply, logic
from tailrace.expressions.tree import (
    Call,
    Column,
    Expr,
    GetField,
    Lambda,
    Literal,
    Subquery,
    Variable,
    literal,
    op_of,
)

_PLAIN = (Call, GetField, Lambda, Literal, Variable)
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "<=>": "<=>"}


def bounded_column(value: Expr) -> Column | None:
    """The column that the value is, perhaps as a wider number, if files have bounds for it."""
    if isinstance(value, Call) and value.template == "$0" and value.safe:
        is_widened = value.type.is_numeric and value.args[0].type.is_numeric
        return bounded_column(value.args[0]) if is_widened and is_bounded(value.type) else None
    return value if type(value) is Column and is_bounded(value.type) else None


def is_same_throughout(condition: Expr, partition: Collection[Column]) -> bool:
    """Whether all the rows of a file meet it or none do, as it uses only partition columns."""
    return all(
        part in partition if isinstance(part, Column) else type(part) in _PLAIN
        for part in condition.walk()
    )


class BoundsFilter:
    """`conditions` hold for each file that may have a row which meets the given ones."""

    def __init__(self, conditions: Sequence[Expr], partition: Collection[Column]) -> None:
        self._partition = partition
        self.bounds: dict[Column, tuple[Column, Column]] = {}
        """The columns for the lower and the upper bound of each of the table's that is tested."""
        self.conditions = [test for each in conditions if (test := self._possible(each))]

    def _possible(self, condition: Expr) -> Expr | None:
        """None if any file may meet it."""
        if is_same_throughout(condition, self._partition):
            used = (part for part in condition.walk() if isinstance(part, Column))
            return condition.substitute({each.id: self._bounds_of(each)[0] for each in used})
        match op_of(condition), condition.args:
            case "and", parts:
                tests = list(filter(None, map(self._possible, parts)))
                return reduce(logic.both, tests) if tests else None
            case "or", parts:
                return _any(list(map(self._possible, parts)))
            case "in", (value, *options) if options:
                return self._within(value, options)
            case op, (left, right) if op in _MIRRORED:
                return self._compared(op, left, right) or self._compared(_MIRRORED[op], right, left)
        return None

    def _within(self, value: Expr, options: Sequence[Expr]) -> Expr | None:
        tests = [self._compared("=", value, option) for option in options]
        while len(tests) > 1:  # A balanced tree, since the list may be long.
            tests = [_any(tests[n : n + 2]) for n in range(0, len(tests), 2)]
        return tests[0]

    def _compared(self, op: str, value: Expr, constant: Expr) -> Expr | None:
        column = bounded_column(value)
        if not column or any(isinstance(part, Column | Subquery) for part in constant.walk()):
            return None
        lower, upper = (value.substitute({column.id: bound}) for bound in self._bounds_of(column))
        if op in ("=", "<=>"):
            test = logic.both(apply("<=", lower, constant), apply(">=", upper, constant))
        else:
            test = apply(op, lower if "<" in op else upper, constant)
        return logic.coalesce(test, literal(True))

    def _bounds_of(self, column: Column) -> tuple[Column, Column]:
        fresh = Column.holding(column, "lower"), Column.holding(column, "upper")
        return self.bounds.setdefault(column, fresh)


def _any(tests: Sequence[Expr | None]) -> Expr | None:
    return reduce(logic.either, filter(None, tests)) if all(tests) else None
