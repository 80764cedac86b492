"""Analyses the conditions of a join of two streams: its keys, and how long rows can match."""

from dataclasses import dataclass
from typing import NamedTuple

from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Call, Column, Expr, op_of
from tailrace.planner.logical.nodes import Join


@dataclass(frozen=True, kw_only=True)
class TimeBound(Call):
    """Records that the second argument is at least `gap_us` after the first. It is always true,
    since the condition that it was derived from does the filtering."""

    gap_us: int
    is_strict: bool
    slack_us: int
    """How much smaller the gap may be, because of daylight saving or rounding to seconds."""


class Key(NamedTuple):
    sides: tuple[Expr, Expr]
    matches_null: bool


class MatchDeadline(NamedTuple):
    """A row can match until the watermark is `lag_ms` past its `time`."""

    time: Expr
    lag_ms: int


class JoinTerms:
    def __init__(self, node: Join) -> None:
        self._node = node
        self._ids = [{column.id for column in child.columns} for child in node.children]
        self.keys = [key for each in node.conditions if (key := self.key_of(each))]
        self.bounds = [
            each
            for each in node.conditions
            if isinstance(each, TimeBound)
            and all(isinstance(arg, Column) for arg in each.args)
            and {self.side_of(arg) for arg in each.args} == {0, 1}
        ]

    def side_of(self, value: Expr) -> int | None:
        """The side that supplies all of the value's columns, if one does."""
        used = value.columns()
        return next((side for side, own in enumerate(self._ids) if used and used <= own), None)

    def own_conditions(self, side: int) -> list[Expr]:
        stated = (each for each in self._node.conditions if not _is_implied(each))
        return [each for each in stated if each.columns() <= self._ids[side]]

    def closing(self, side: int) -> MatchDeadline | None:
        """When the other side's watermark rules out any further match. These are Spark's rules."""
        for key in self.keys:
            times = list(map(_compared_whole, key.sides))
            if any(isinstance(time, Column) and time.event_time for time in times):
                return (
                    MatchDeadline(times[side], 0)
                    if isinstance(times[side], Column) or times[side].type.is_timestamp
                    else None
                )
        bounds = [
            b for b in self.bounds if self.side_of(b.args[1]) == side and b.args[0].is_event_time
        ]
        if not bounds:
            return None
        time = max((bound.args[1] for bound in bounds), key=lambda column: column.is_event_time)
        lags = ((0 if b.is_strict else 1) - b.gap_us // 1000 for b in bounds if b.args[1] == time)
        return MatchDeadline(time, max(lags))

    def key_of(self, condition: Expr) -> Key | None:
        if op_of(condition) not in ("=", "<=>"):
            return None
        a, b = condition.args
        if {self.side_of(a), self.side_of(b)} != {0, 1}:
            return None
        return Key((b, a) if self.side_of(a) else (a, b), op_of(condition) == "<=>")


def _compared_whole(value: Expr) -> Expr:
    """Unwraps the sort key by which a whole window is compared. Other values are unchanged."""
    column = next(part for part in value.walk() if isinstance(part, Column))
    is_window = column.type.kind == "struct" and not column.type.contains("map")
    return column if is_window and apply("=", column, column).args[0] == value else value


def _is_implied(condition: Expr) -> bool:
    return not condition.spelling.shown and op_of(condition) == "isnotnull"
