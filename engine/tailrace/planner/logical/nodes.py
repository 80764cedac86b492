"""The relational operators of the logical plan."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal as OneOf
from typing import NamedTuple

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.tree import AggregateCall, Column, Expr, Position, op_of
from tailrace.planner.logical.base import NamedExpr as NamedExpr
from tailrace.planner.logical.base import Node as Node
from tailrace.planner.logical.base import SortOrder as SortOrder
from tailrace.planner.logical.base import kept as kept
from tailrace.spec import inputs

JoinKind = OneOf["inner", "left", "right", "full", "semi", "anti"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan(Node):
    table: str
    stream: bool
    fields: dict[int, Column] = field(default_factory=dict)
    """The columns that are read, by their index in the table."""
    is_ordered: bool = False
    """Whether static rows are a stream's batch, whose order must be kept as the stream's is."""

    @cached_property
    def streaming(self) -> bool:
        return self.stream

    def _columns(self) -> tuple[Column, ...]:
        return tuple(self.fields.values())


@dataclass(frozen=True, kw_only=True, eq=False)
class OneRow(Node):
    def _columns(self) -> tuple[Column, ...]:
        return ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Range(Node):
    values: range
    column: Column
    partitions: int

    def _columns(self) -> tuple[Column, ...]:
        return (self.column,)


@dataclass(frozen=True, kw_only=True, eq=False)
class AddPosition(Node):
    """Adds each row's `Position`. A filter must not move below it, or the positions would
    change."""

    position: Position
    partition: Column | None = None

    def _columns(self) -> tuple[Column, ...]:
        return (*self.child.columns, self.position)

    def expressions(self) -> Sequence[Expr]:
        return [self.partition] if self.partition else []


@dataclass(frozen=True, kw_only=True, eq=False)
class AddTaskOrdinal(AddPosition):
    """Positions that only keep the rows' order, so there may be gaps between those of two tasks."""

    start: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class AddOrdinal(Node):
    """Numbers a stream's rows as they come. Every scan of one table gets the same numbers."""

    ordinal: Column

    def _columns(self) -> tuple[Column, ...]:
        return (*self.child.columns, self.ordinal)


@dataclass(frozen=True, kw_only=True, eq=False)
class RestoreOrder(Node):
    """Stably sorts the rows that an executor has computed from its current input."""

    keys: tuple[Column, ...]
    waits: bool
    """Whether it waits for the batch's end, as Python may hold back a union's rows until then."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedSubplan(Node):
    """Subplans with the same key are computed once, and share the result."""

    key: Hashable


@dataclass(frozen=True, kw_only=True, eq=False)
class Project(Node):
    items: tuple[NamedExpr, ...]

    def _columns(self) -> tuple[Column, ...]:
        return tuple(item.column for item in self.items)

    def expressions(self) -> Sequence[Expr]:
        return [item.value for item in self.items]


@dataclass(frozen=True, kw_only=True, eq=False)
class Filter(Node):
    conditions: tuple[Expr, ...]
    """All must hold. Each is evaluated only for rows that pass those before it."""

    def expressions(self) -> Sequence[Expr]:
        return self.conditions


@dataclass(frozen=True, kw_only=True, eq=False)
class Explode(Node):
    """Repeats each row for each element of an array."""

    array: Expr
    element: Column

    def _columns(self) -> tuple[Column, ...]:
        return (*self.child.columns, self.element)

    def expressions(self) -> Sequence[Expr]:
        return [self.array]


@dataclass(frozen=True, kw_only=True, eq=False)
class Join(Node):
    kind: JoinKind
    conditions: tuple[Expr, ...]
    set_operation: str = ""
    """EXCEPT or INTERSECT, if it stands for one."""

    def _columns(self) -> tuple[Column, ...]:
        left, right = self.children
        return left.columns if self.kind in ("semi", "anti") else left.columns + right.columns

    @property
    def joins_streams(self) -> bool:
        return all(child.streaming for child in self.children)

    def expressions(self) -> Sequence[Expr]:
        return self.conditions


@dataclass(frozen=True, kw_only=True, eq=False)
class Union(Node):
    """The children's columns match the output's by position and type."""

    output: tuple[Column, ...]

    def _columns(self) -> tuple[Column, ...]:
        return self.output


@dataclass(frozen=True, kw_only=True, eq=False)
class Aggregate(Node):
    keys: tuple[NamedExpr, ...]
    values: tuple[NamedExpr, ...]
    counted: Expr | None = None
    """If an input row was expanded, true for the last copy to become late, so that it counts
    once."""
    session: Column | None = None
    """The key that is a session window. Groups whose windows touch are merged."""

    def _columns(self) -> tuple[Column, ...]:
        return tuple(item.column for item in self.keys + self.values)

    def expressions(self) -> Sequence[Expr]:
        values = [item.value for item in self.keys + self.values]
        return [*values, self.counted] if self.counted else values

    @property
    def calls(self) -> list[AggregateCall]:
        return [item.value for item in self.values if isinstance(item.value, AggregateCall)]

    @property
    def event_time_keys(self) -> list[Column]:
        return [key.column for key in self.keys if key.column.event_time]


@dataclass(frozen=True, kw_only=True, eq=False)
class Watermark(Node):
    """The point at which event times are observed."""

    name: str
    """Its name in the checkpoint. In a manifest, that is the source's name."""
    settings: inputs.Watermark
    time: Column

    def expressions(self) -> Sequence[Expr]:
        return [self.time]


class WithinWatermark(NamedTuple):
    time: Column
    delay_us: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Deduplicate(Node):
    """The first row with each value of the keys."""

    keys: tuple[Column, ...]
    within: WithinWatermark | None = None
    """A key is forgotten when the watermark is this far past its first row."""
    mark: Column | None = None
    """If given, duplicates are kept, and this column marks each key's first row."""
    ignores_order: bool = False
    """Over static rows: whether they may go on in any order."""

    def _columns(self) -> tuple[Column, ...]:
        return (*self.child.columns, self.mark) if self.mark else self.child.columns

    def expressions(self) -> Sequence[Expr]:
        return (*self.keys, self.within.time) if self.within else self.keys


@dataclass(frozen=True, kw_only=True, eq=False)
class LateRowOutput(Node):
    """Passes rows through. The stateful operator above it writes late rows out as the text
    `row`."""

    row: Expr

    def expressions(self) -> Sequence[Expr]:
        return [self.row]


@dataclass(frozen=True, kw_only=True, eq=False)
class Observe(Node):
    """Passes rows on. Each batch reports these aggregates of them."""

    name: str
    values: tuple[NamedExpr, ...]

    def expressions(self) -> Sequence[Expr]:
        return [item.value for item in self.values]


@dataclass(frozen=True, kw_only=True, eq=False)
class Sort(Node):
    order: tuple[SortOrder, ...]
    is_global: bool = True
    """If not, it is enough to sort each partition."""

    def expressions(self) -> Sequence[Expr]:
        return [each.value for each in self.order]


@dataclass(frozen=True, kw_only=True, eq=False)
class Repartition(Sort):
    """Static rows with the same keys come to one task. With no keys, all rows do."""

    order: tuple[SortOrder, ...] = ()
    keys: tuple[Expr, ...] = ()

    def expressions(self) -> Sequence[Expr]:
        return self.keys


@dataclass(frozen=True, kw_only=True, eq=False)
class Over(Node):
    """Adds a column for each window function. Their templates call the window `w`."""

    items: tuple[NamedExpr, ...]
    partition: tuple[Expr, ...]
    order: tuple[SortOrder, ...]
    closing: Expr | None
    """The watermark, in microseconds, at which a row's partition is complete."""
    most: int | None = None
    """For a top-N query, whose only item is a rank: the highest rank that is kept."""

    @property
    def keeps_first_rows(self) -> bool:
        """Whether static rows are numbered only to keep the first of each partition."""
        is_numbered = all(op_of(item.value) == "row_number" for item in self.items)
        return self.most == 1 and is_numbered and not self.streaming

    def _columns(self) -> tuple[Column, ...]:
        return self.child.columns + tuple(item.column for item in self.items)

    def expressions(self) -> Sequence[Expr]:
        return [*self.partition, *(i.value for i in self.items), *(o.value for o in self.order)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Limit(Node):
    count: int
    skipped: int = 0


def as_key(value: Expr) -> Expr:
    if value.type.contains("map"):
        raise QueryError(f"{value.spelling.shown} holds a map, which cannot be a key.")
    if value.type.contains(*dt.OPAQUE):
        raise QueryError(f"{value.spelling.shown} is {value.type}, which cannot be a key.")
    return value


def project(child: Node, items: Sequence[NamedExpr]) -> Project:
    return Project(children=(child,), items=tuple(items))


def with_offset(child: Node, count: int) -> Node:
    return Limit(children=(child,), count=2**61, skipped=count)


def extend(child: Node, *items: NamedExpr) -> Project:
    return project(child, kept(child.columns) + items)


def where(child: Node, conditions: Sequence[Expr]) -> Node:
    return Filter(children=(child,), conditions=tuple(conditions)) if conditions else child
