"""A static table's origin: a table or query on a server."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.columns import find_name
from tailrace.datatypes import Field, Type
from tailrace.errors import QueryError, suggest
from tailrace.spec.connectors.relational import DatabaseTable
from tailrace.spec.inputs import Table
from tailrace.storage import Storage

BLOCK_BYTES = 8 << 20
ADVICE = "Correct it, and run again."


class ChangeStamp(NamedTuple):
    transactions: str
    """Changes when any transaction on the server commits."""
    rows: str
    """Changes when the table's rows or columns do."""


class Block(NamedTuple):
    sent: bytes | bytearray
    """The rows as the server sent them."""
    columns: Sequence[pa.Array]
    """The bytes of a BINARY, and the text of any other value."""


class Origin(ABC):
    """It is open in a read-only transaction. Each server has a subclass."""

    fields: list[Field]

    def __init__(self, options: DatabaseTable, table: str | None) -> None:
        """`table` is quoted."""
        self.options, self.table = options, table
        self.query = (options.query or f"SELECT * FROM {table}").rstrip("; \t\r\n")
        self.relation = f"{table} q" if table else f"({self.query}\n) q"
        self.naive = dt.TIMESTAMP_NTZ if options.prefer_timestamp_ntz else dt.TIMESTAMP
        """The type of a time without a zone."""

    def place_of(self, wanted: str) -> int:
        names = [field.name for field in self.fields]
        if (name := find_name(wanted, names)) is None:
            raise QueryError(f"it has no column {wanted}.{suggest(wanted, names)}")
        return names.index(name)

    def column(self, place: int) -> str:
        return f"q.{self.quoted(self.fields[place].name)}"

    def selection(self, fields: Sequence[Field], condition: str = "") -> str:
        places = (self.place_of(field.name) for field in fields)
        items = ", ".join(map(self._value, places, (field.type for field in fields))) or "1"
        return f"SELECT {items} FROM {self.relation}{condition and f' WHERE {condition}'}"

    def stamp(self, last: ChangeStamp | None) -> ChangeStamp | None:
        """None if only reading can reveal a change."""
        return None

    @staticmethod
    @abstractmethod
    def quoted(*names: str) -> str: ...

    @abstractmethod
    def is_among(self, place: int, values: Sequence[int | str]) -> str:
        """A condition that the column has one of the values, which an index can serve."""

    @abstractmethod
    def size_bytes(self, fields: Sequence[Field]) -> int:
        """The server's estimate."""

    @abstractmethod
    def blocks(self, fields: Sequence[Field], condition: str) -> Generator[Block, None, None]:
        """The rows of the selection, a few megabytes at a time."""

    @abstractmethod
    def _value(self, place: int, wanted: Type) -> str:
        """SQL for a column, in a form from which `values.typed` reads the wanted type."""


Opener = Callable[[Table, Storage], AbstractContextManager[Origin]]
