"""What a server's catalog says of a sink's table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


class ColumnType(Protocol):
    @property
    def spelling(self) -> str: ...

    @property
    def width(self) -> int | None:
        """The most characters of a string, or fraction digits of a timestamp, if it has a limit."""


T = TypeVar("T", bound=ColumnType)


@dataclass(frozen=True)
class Column(Generic[T]):
    type: T
    is_generated: bool
    needs_value: bool
    is_computed: bool = False
    """Whether it is generated from other columns, as opposed to numbered."""


@dataclass(frozen=True, kw_only=True)
class Table(Generic[T]):
    schema: str
    name: str
    sql: str
    """Both names, quoted."""
    is_durable: bool
    """Whether its rows commit along with the markers, and survive a crash."""
    columns: Mapping[str, Column[T]]
    unique_keys: Mapping[frozenset[str], bool]
    """The unique keys, and for each whether it treats nulls as equal."""
