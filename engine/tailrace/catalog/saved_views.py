"""A view that outlasts its session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.catalog.definitions import ColumnDefinition, TableDefinition
from tailrace.catalog.tables import Role, Table

VIEW = "view"


@dataclass(kw_only=True)
class SavedView(Table):
    name: str
    sql: str
    columns: tuple[ColumnDefinition, ...]
    selected: Sequence[str]
    """The query's own names for those columns. A `*` may stand for more of them later."""
    tables: Mapping[str, Sequence[str]]
    """The whole name of each table, by the name that the query has for it."""
    comment: str | None

    def __post_init__(self) -> None:
        self.format, self.location = VIEW, self.name

    def describe(self) -> TableDefinition:
        return TableDefinition(format=VIEW, columns=self.columns, comment=self.comment)

    def manifest_fields(self, role: Role) -> dict[str, Any]:
        self.refuse("use in a manifest")
