"""The nodes of the output mode `changes`, in which rows may be taken back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tailrace.datatypes.changes import CHANGE_COLUMNS
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical.nodes import Join, Node


@dataclass(frozen=True, kw_only=True, eq=False)
class KeyedRows(Node):
    """A stream as a table: each row replaces the one before it with the same keys."""

    keys: tuple[Column, ...]
    deleted: Expr
    """True for a row that removes its key."""
    truncated: Column | None = None
    """True for a row that removes every row before it."""
    unchanged: Column | None = None
    """The names of the columns that keep the values of the key's previous row."""

    def _columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.child.columns if column.name not in CHANGE_COLUMNS)

    def expressions(self) -> Sequence[Expr]:
        return (*self.keys, self.deleted, *filter(None, [self.truncated, self.unchanged]))


@dataclass(frozen=True, kw_only=True, eq=False)
class VersionsAt(Node):
    """Each event of the first child, with the last version in the second that has its keys and is
    no later than it. If there is none, those columns are null."""

    keys: tuple[tuple[Expr, ...], tuple[Expr, ...]]
    times: tuple[Column, Column]

    def _columns(self) -> tuple[Column, ...]:
        return self.children[0].columns + self.children[1].columns

    def expressions(self) -> Sequence[Expr]:
        return (*self.keys[0], *self.keys[1], *self.times)


@dataclass(frozen=True, kw_only=True, eq=False)
class MarkJoin(Join):
    """Each left row once, with a column that says whether it has a match. Its kind is `left`."""

    mark: Column

    def _columns(self) -> tuple[Column, ...]:
        return (*self.child.columns, self.mark)


@dataclass(frozen=True, kw_only=True, eq=False)
class Incremental(Node):
    """Gives the changes to an operation's result, from those to its inputs.

    Its last column is a weight: the number of copies that a row adds, or removes if it is negative.
    """

    operation: Node
    """Over the children without their weights. A static one is a table that may change."""
    weights: tuple[Column | None, ...]
    """Each child's last column, or None if the child only adds rows."""
    weight: Column

    @cached_property
    def streaming(self) -> bool:
        return True

    def _columns(self) -> tuple[Column, ...]:
        return (*self.operation.columns, self.weight)


@dataclass(frozen=True, kw_only=True, eq=False)
class Unrepeatable(Node):
    """Its columns other than `inputs` may come out differently when a row is taken back."""

    inputs: tuple[Column, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class ResultChanges(Node):
    """Each batch's changes to the result, with those that cancel left out."""

    keys: tuple[Column, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class ResultUpserts(ResultChanges):
    """One row for each key that changed, with a last column in place of the weight."""

    deleted: Column
    repeated_key: str | None
    """The error for a key with several rows, unless the plan rules that out."""

    def _columns(self) -> tuple[Column, ...]:
        return (*self.child.columns[:-1], self.deleted)


@dataclass(frozen=True, kw_only=True, eq=False)
class WholeResult(Node):
    """All of the result in each batch, without weights."""

    def _columns(self) -> tuple[Column, ...]:
        return self.child.columns[:-1]
