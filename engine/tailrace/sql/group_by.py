"""GROUP BY: the aggregate that a SELECT needs, and its expressions in terms of that aggregate."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import (
    AggregateCall,
    Column,
    Expr,
    Literal,
    Spelling,
    call,
    each,
    entries_of,
    fields_of,
    has_aggregate,
    literal,
    make_struct,
    map_of_entries,
    unless_null,
)
from tailrace.planner.logical.nodes import Aggregate, Explode, NamedExpr, Node
from tailrace.planner.logical.session_windows import SessionWindow, with_sessions_merged
from tailrace.planner.logical.windows import Window
from tailrace.planner.rewrites.distinct import with_distinct_marks
from tailrace.sql.equivalence import is_equivalent
from tailrace.sql.grouping_sets import grouping_sets

_LEVEL_BITS = 62


class Grouping:
    def __init__(self) -> None:
        self.keys: list[Expr] = []
        self._sets: list[frozenset[int]] = [frozenset()]
        self._has_subtotals = self._is_grand_total = False
        self._level = Column(type=dt.BIGINT, name="", spelling=Spelling("grouping_id()"))
        self._key_items: list[NamedExpr] = []
        self._values: list[NamedExpr] = []

    def add(self, group: exp.Group, resolve: Callable[[exp.Expr], Expr], child: Node) -> None:
        def index_of(node: exp.Expr) -> int:
            key = resolve(node)
            return self.add_key(key) if (index := self.index(key)) is None else index

        if (sets := grouping_sets(group, index_of)) is None:
            for element in group.expressions:
                self.add_key(resolve(element))
        elif sets == [frozenset()] and not self.keys and not child.streaming:
            self._is_grand_total = True  # It gives one row even if there is no input.
        else:
            self._sets, self._has_subtotals = sets, True
            if len(self.keys) + (max(Counter(sets).values()) - 1).bit_length() > _LEVEL_BITS:
                raise QueryError(f"grouping sets may have up to {_LEVEL_BITS} keys. Remove some.")

    def index(self, value: Expr) -> int | None:
        """The index of the key that is equivalent to the value."""
        if value in self.keys:
            return self.keys.index(value)
        return next((n for n, key in enumerate(self.keys) if is_equivalent(key, value)), None)

    def add_key(self, key: Expr) -> int:
        if has_aggregate(key):
            raise QueryError("an aggregate cannot be used in GROUP BY.")
        if key.type.contains(*dt.OPAQUE):
            raise QueryError(f"grouping by {key.type}, {key.spelling.shown}, is not supported.")
        if key not in self.keys:
            self.keys.append(key)
        return self.keys.index(key)

    def level(self, keys: Sequence[Expr]) -> Expr:
        """`grouping_id`: a bit for each key, set where the row is a total over that key."""
        if self._is_grand_total and not keys:
            return literal(0, dt.BIGINT).spelled(self._level.spelling)
        if not self._has_subtotals or (keys and not self._are_all(keys)):
            raise QueryError(
                "grouping_id needs ROLLUP, CUBE or GROUPING SETS, and all their keys or none."
            )
        level: Expr = self._level
        if len(set(self._sets)) < len(self._sets):
            level = call(dt.BIGINT, f"$0 & {(1 << len(self.keys)) - 1}", level, safe=True)
        return level.spelled(Spelling.of("grouping_id", keys))

    def _are_all(self, keys: Sequence[Expr]) -> bool:
        return list(map(self.index, keys)) == list(range(len(self.keys)))

    def is_total(self, keys: Sequence[Expr]) -> Expr:
        if not self._has_subtotals or len(keys) != 1 or (index := self.index(keys[0])) is None:
            raise QueryError("grouping takes one key of a ROLLUP, CUBE or GROUPING SETS.")
        bit = call(
            dt.TINYINT,
            f"($0 >> {len(self.keys) - 1 - index}) & 1",
            self._level,
            safe=True,
        )
        return bit.spelled(Spelling.of("grouping", keys))

    def regroup(self, value: Expr, child: Node) -> Expr:
        """The value as an expression over the aggregate's output."""
        ungrouped = {column.id for column in child.columns}
        self._key_items = self._key_items or self._make_keys()

        def rule(part: Expr) -> Expr | None:
            index = len(self.keys) if part == self._level else self.index(part)
            if index is not None and (self._has_subtotals or not isinstance(part, Literal)):
                return self._key_items[index].column
            if isinstance(part, AggregateCall):
                return self._value_column(part)
            if isinstance(part, Column) and part.id in ungrouped:
                raise QueryError(
                    f"{part.name} is neither grouped nor aggregated. Add it to GROUP BY, or use "
                    f"an aggregate such as any_value({part.name})."
                )
            return None

        result, masked = value.rewrite(rule), {key.column.id for key in self._key_items[:-1]}
        # It is null in the rows of totals.
        is_masked = self._has_subtotals and result.columns() & masked
        return result.spelled(value.spelling.calling("") if is_masked else value.spelling)

    def over(self, child: Node, window: Window | SessionWindow | None, place: str) -> Node:
        window = window if window and window.column in self.keys else None
        counted = window.is_last_of_row() if isinstance(window, Window) else None
        session = window.column if isinstance(window, SessionWindow) else None
        if session and self._has_subtotals:
            raise QueryError("session_window is not supported with ROLLUP, CUBE or GROUPING SETS.")
        if self._has_subtotals:
            levels = self._levels()
            array = apply("array", *(literal(level, dt.BIGINT) for level in levels))
            child = Explode(children=(child,), array=array, element=self._level)
            finest = apply("=", self._level, literal(min(levels), dt.BIGINT))
            counted = apply("and", counted, finest) if counted else finest
        keys, values = tuple(self._key_items or self._make_keys()), tuple(self._values)
        node = Aggregate(
            children=(child,),
            keys=keys,
            values=values,
            counted=counted,
            session=session,
            place=place,
        )
        return with_distinct_marks(node if child.streaming else with_sessions_merged(node))

    def _levels(self) -> list[int]:
        """Each set's `grouping_id`. Higher bits keep the copies of a repeated set apart."""
        levels, count, copies = [], len(self.keys), Counter[frozenset[int]]()
        for kept in self._sets:
            totals = sum(1 << count - 1 - n for n in range(count) if n not in kept)
            levels.append(copies[kept] << count | totals)
            copies[kept] += 1
        return levels

    def _make_keys(self) -> list[NamedExpr]:
        items = []
        for key in self.keys:
            value = _with_sorted_maps(key)
            if key.type.is_float:  # Minus zero groups with zero, and is shown as zero.
                value = call(key.type, "CASE WHEN $0 = 0 THEN 0 ELSE $0 END", key)
            if self._has_subtotals:
                total = self.is_total([key])
                masked = call(key.type, "CASE WHEN $0 = 0 THEN $1 END", total, value, lazy=True)
                value = replace(masked, event_time=key.is_event_time)
            spelling = key.spelling.calling("") if self._has_subtotals else key.spelling
            items.append(NamedExpr.named(value.spelled(spelling), key.spelling.shown))
        if self._has_subtotals:
            sets = sorted(map(sorted, self._sets))
            term = Term("grouping_sets", value=str(sets), text=f"grouping sets {sets}")
            items.append(NamedExpr.named(self._level.spelled(Spelling(term=term)), ""))
        return items

    def _value_column(self, value: AggregateCall) -> Column:
        if any(map(has_aggregate, value.args)):
            raise QueryError("an aggregate cannot hold another. Use a subquery.")
        for item in self._values:
            if item.value == value:
                return item.column
        self._values.append(NamedExpr.named(value, value.spelling.shown))
        return self._values[-1].column


def _with_sorted_maps(value: Expr) -> Expr:
    """Maps with the same entries are one group, whatever their order."""
    if not value.type.contains("map"):
        return value
    if value.type.kind == "array":
        return each(value, _with_sorted_maps)
    if value.type.kind == "map":
        entries = each(entries_of(value), _with_sorted_maps)
        return map_of_entries(call(entries.type, "list_sort($0)", entries, safe=True))
    members = list(map(_with_sorted_maps, fields_of(value)))
    return unless_null(value, make_struct([field.name for field in value.type.fields], members))
