"""The columns that names in a query can refer to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical.nodes import Node, kept, project


class Visibility(Enum):
    SHOWN = auto()
    MERGED = auto()
    """The other side's copy of a USING column. `*` leaves it out, but `table.*` does not."""
    BY_NAME = auto()


@dataclass(frozen=True)
class ScopeColumn:
    column: Column
    table: str = ""
    visibility: Visibility = Visibility.SHOWN
    source: int | None = None
    """The id of the column that it is a copy of. Copies of one column are not ambiguous."""

    @property
    def identity(self) -> tuple[str, int]:
        return self.table, self.column.id if self.source is None else self.source


@dataclass(frozen=True)
class Relation:
    node: Node
    entries: tuple[ScopeColumn, ...]

    @classmethod
    def of(cls, node: Node, table: str = "") -> "Relation":
        return cls(node, tuple(ScopeColumn(column, table) for column in node.columns))

    def called(self, table: str) -> "Relation":
        return Relation(self.node, tuple(replace(entry, table=table) for entry in self.entries))

    def passed_on(self, node: Node, sources: Sequence[Expr | None]) -> "Relation":
        """A relation over the node. A copy of one of this relation's columns keeps its table
        name."""
        own = {entry.column.id: entry for entry in self.entries}
        entries = []
        for column, source in zip(node.columns, sources, strict=True):
            if entry := isinstance(source, Column) and own.get(source.id):
                entries.append(ScopeColumn(column, entry.table, source=entry.identity[1]))
            else:
                entries.append(ScopeColumn(column))
        return Relation(node, tuple(entries))

    def copies(self, column: Column) -> list[Column]:
        """The column, and all other copies of the same column."""
        own = {entry.identity for entry in self.entries if entry.column == column}
        return [entry.column for entry in self.entries if entry.identity in own]

    def visible(self) -> Node:
        """The node with just the shown columns, in their order."""
        columns = tuple(self.shown())
        return self.node if columns == self.node.columns else project(self.node, kept(columns))

    def shown(self) -> list[Column]:
        return [entry.column for entry in self.entries if entry.visibility is Visibility.SHOWN]

    def of_table(self, table: str) -> list[Column]:
        return [
            entry.column
            for entry in self.entries
            if entry.table.lower() == table.lower() and entry.visibility is not Visibility.BY_NAME
        ]

    def find(self, parts: Sequence[str]) -> tuple[Column, int] | None:
        """The column that a dotted name starts with, and how many of its parts that took."""
        # A database and a catalog may come before the table.
        for taken in (n for n in (2, 1, 3, 4) if n <= len(parts)):
            found = [
                entry
                for entry in self.entries
                if entry.column.name.lower() == parts[taken - 1].lower()
                and (taken == 1 or entry.table.lower() == parts[taken - 2].lower())
            ]
            found = [entry for entry in found if entry.visibility is Visibility.SHOWN] or found
            if len({entry.identity for entry in found}) > 1:
                options = " or ".join(f"{e.table}.{e.column.name}".lstrip(".") for e in found)
                raise QueryError(
                    f"the name {parts[taken - 1]} is ambiguous: it could be {options}. Qualify or "
                    "rename one."
                )
            if found:
                return found[0].column, taken
        return None
