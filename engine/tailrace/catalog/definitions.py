"""What a table is made of, and the changes that ALTER TABLE makes to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import as_ddl
from tailrace.lexer import quoted

Path = tuple[str, ...]
"""A column's name, and then those of the struct fields that lead to a nested one."""


@dataclass(frozen=True)
class ColumnDefinition:
    name: str
    type: Type
    nullable: bool = True
    comment: str | None = None
    generated: str | None = None
    """The SQL after GENERATED ALWAYS AS."""

    @property
    def sql(self) -> str:
        return "".join(
            [
                as_ddl([Field(self.name, self.type)]),
                "" if self.nullable else " NOT NULL",
                f" GENERATED ALWAYS AS ({self.generated})" if self.generated else "",
                f" COMMENT {quoted(self.comment)}" if self.comment else "",
            ]
        )


@dataclass(frozen=True)
class PartitionField:
    column: str
    transform: str = "identity"
    """Or `year`, `month`, `day`, `hour`, `bucket` or `truncate`."""
    argument: int | None = None
    """The number of buckets, or the width."""

    def __str__(self) -> str:
        if self.transform == "identity":
            return self.column
        if self.argument is None:
            return f"{self.transform}s({self.column})"
        return f"{self.transform}({self.argument}, {self.column})"


@dataclass(frozen=True, kw_only=True)
class TableDefinition:
    format: str
    """In lower case."""
    location: str | None = None
    """As `Storage.resolve` gives it. For a new table, None lets the catalog choose."""
    columns: tuple[ColumnDefinition, ...] = ()
    partitioning: tuple[PartitionField, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    comment: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    """Spark's options for the files of a plain table, such as `header`."""

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(Field(column.name, column.type) for column in self.columns)

    @property
    def partition_columns(self) -> list[str]:
        return [each.column for each in self.partitioning if each.transform == "identity"]


@dataclass(frozen=True)
class AddColumn:
    column: ColumnDefinition
    parent: Path = ()
    """The struct that gets it."""


@dataclass(frozen=True)
class MoveColumn:
    path: Path
    after: str | None
    """None for FIRST."""


@dataclass(frozen=True)
class RenameColumn:
    path: Path
    name: str


@dataclass(frozen=True)
class DropColumn:
    path: Path


@dataclass(frozen=True)
class AlterColumn:
    """What is None stays as it is."""

    path: Path
    type: Type | None = None
    nullable: bool | None = None
    comment: str | None = None


@dataclass(frozen=True)
class SetProperties:
    properties: Mapping[str, str | None]
    """None removes one. The key `comment` is the table's comment."""


@dataclass(frozen=True)
class SetConstraint:
    name: str
    condition: str | None
    """SQL that the table's rows have been checked against. None drops the constraint."""


@dataclass(frozen=True)
class SetPartitionField:
    field: PartitionField
    is_dropped: bool = False


Change = (
    AddColumn
    | MoveColumn
    | RenameColumn
    | DropColumn
    | AlterColumn
    | SetProperties
    | SetConstraint
    | SetPartitionField
)
