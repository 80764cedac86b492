"""The table that a sink writes to, and one connection to its server."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from tailrace.checkpoint.records import Part
from tailrace.connectors.columns import find_name
from tailrace.connectors.keyed.keys import key_of
from tailrace.connectors.outbox import read_outbox
from tailrace.connectors.protocols.sinks import Destination, SinkContext
from tailrace.connectors.relational.catalog import Table
from tailrace.connectors.relational.column_types import declared_types, sized_strings
from tailrace.connectors.relational.markers import Markers
from tailrace.datatypes import Field, Type
from tailrace.datatypes.zone import zone_named
from tailrace.errors import Refused, suggest
from tailrace.spec.connectors.relational import DatabaseSink
from tailrace.storage import Store

T = TypeVar("T", bound=Table[Any])
ADVICE = "No rows are lost. Change the table or the query, and run again."


class Target(ABC, Generic[T]):
    """Each server has a subclass. Making one does not connect."""

    product: ClassVar[str]
    if_not_durable: ClassVar[str]
    """What such a table is, and what to use instead."""
    name: str
    """The table as the options name it, quoted."""

    def __init__(self, destination: Destination, is_stream: bool) -> None:
        self.options = options = destination.spec.options_as(DatabaseSink)
        self.fields, self.is_stream = destination.columns, is_stream
        self.zone = zone_named(options.time_zone if options.convert else "UTC")
        self.place = f"the {self.product} table {options.table}"
        self.key = list(dict.fromkeys(key_of(destination, options.key, self.place)))
        self.deletes = destination.output_mode in ("complete", "changes")

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            with self.errors():
                self.open()
                yield
        finally:
            self.close()

    def new_columns(self) -> dict[str, str]:
        """The SQL type of each column of a new table."""
        given = self.options.column_types
        declared, sized = declared_types(given), sized_strings(given)
        names = [field.name.lower() for field in self.fields]
        if unknown := next((name for name in declared if name not in names), None):
            problem = f"The column types name {unknown}, which the result lacks."
            raise Refused(problem + suggest(unknown, names))
        return {
            field.name: sized.get(name)
            or self._spelling(field.name, declared.get(name, field).type)
            for name, field in zip(names, self.fields, strict=True)
        }

    def require_compatible(self, table: T) -> None:
        """Refuses a table that would lose rows, or change values without `convert`."""
        if self.is_stream and not table.is_durable:
            raise self._refusal(table, f"is {self.if_not_durable}")
        names = self._columns_of(table, (field.name for field in self.fields))
        given = dict(zip(names, self.fields, strict=True))
        for name, column in table.columns.items():
            if (field := given.get(name)) is None:
                if column.needs_value and self.is_stream:
                    advice = "Select one, or give the column a default."
                    raise self._refusal(table, f"needs a value for {name}. {advice}")
            elif column.is_generated:
                advice = "Leave it out of the query."
                raise self._refusal(table, f"generates its column {name}. {advice}")
            elif not self._takes(column.type, field.type, self.options.convert):
                raise self._misfit(table, name, field)
        if (
            self.key
            and frozenset(key := self._columns_of(table, self.key)) not in table.unique_keys
        ):
            raise self._refusal(
                table,
                "has no unique index on exactly the sink's key. Correct the key, or run: ALTER "
                f"TABLE {table.sql} ADD UNIQUE ({', '.join(map(self.quoted, key))})",
            )

    def load(self, table: T, checkpoint: Store, parts: Sequence[Part]) -> None:
        """Deletes come first, since a new row may need a unique value that an old one has."""
        key = self._columns_of(table, self.key)
        if deletes := [part for part in parts if "deletes" in part.value]:
            self._delete(table, key, read_outbox(checkpoint, deletes))
        parts = [part for part in parts if "columns" in part.value]
        columns = self._columns_of(table, parts[0].value["columns"])
        for part in () if self.options.convert else parts:
            self._require_widths(table, columns, part.value["widths"])
        if any(part.blobs for part in parts):
            self._insert(table, columns, key, read_outbox(checkpoint, parts))

    def kinds_in(self, table: T) -> dict[str, Type]:
        """The query's types, by the table's names for the columns."""
        return {find_name(f.name, table.columns) or "": f.type for f in self.fields}

    def _columns_of(self, table: T, names: Iterable[str]) -> list[str]:
        """The column names as the table spells them."""
        found = []
        for name in names:
            if (column := find_name(name, table.columns)) is None:
                advice = f"Add it, or leave it out of the query.{suggest(name, table.columns)}"
                raise self._refusal(table, f"has no column {name}. {advice}")
            found.append(column)
        return found

    def _require_widths(self, table: T, columns: Sequence[str], widths: Sequence[int]) -> None:
        """Refuses values that the server would silently round or trim."""
        for name, width in zip(columns, widths, strict=True):
            kind = table.columns[name].type
            if kind.width is not None and width > kind.width:
                unit = "fraction digits" if "time" in kind.spelling else "characters"
                raise self._refusal(
                    table,
                    f"has {name} as {kind.spelling}, but a value has {width} {unit}. Widen the "
                    "column, or shorten the value in the query, and run again.",
                )

    def _misfit(self, table: T, name: str, field: Field) -> Refused:
        column, kind = table.columns[name].type, field.type
        lossy = self._takes(column, kind, converts=True)
        is_naive = kind.kind == "timestamp" and self._takes(column, Type("timestamp_ntz"), False)
        return self._refusal(
            table,
            f"has {name} as {column.spelling}, which cannot "
            + (f"keep every {kind} as it is. " if lossy else f"take a value of type {kind}. ")
            + f"Cast it in the query{' to TIMESTAMP_NTZ' if is_naive else ''}, or make the column "
            + f"{self._spelling(field.name, kind)}."
            + (" To let the server convert the values, set convert to true." if lossy else ""),
        )

    def _refusal(self, table: T, problem: str) -> Refused:
        return Refused(f"The {self.product} table {table.schema}.{table.name} {problem}")

    @staticmethod
    @abstractmethod
    def quoted(*names: str) -> str: ...

    @abstractmethod
    def require_storable(self) -> None:
        """Refuses names and types that no table of this server could have."""

    @abstractmethod
    def _spelling(self, name: str, kind: Type) -> str:
        """The type of a new column."""

    @abstractmethod
    def _takes(self, column: Any, kind: Type, converts: bool) -> bool: ...

    @abstractmethod
    def encoded(self, rows: pa.Table, fields: Sequence[Field]) -> pa.Table:
        """The rows as the outbox keeps them."""

    @abstractmethod
    def errors(self) -> AbstractContextManager[None]:
        """Translates the client's errors."""

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Rolls back what is not committed."""

    @abstractmethod
    def find(self) -> T | None: ...

    @abstractmethod
    def created(self) -> T:
        """Creates the table if it is missing. No transaction may be open."""

    @abstractmethod
    def require_rights(self, table: T | None) -> None:
        """Those that a stream needs."""

    @abstractmethod
    def markers(self, table: T, context: SinkContext, *, create: bool) -> Markers | None:
        """None if their table is missing, and is not to be created."""

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def lock(self, number: int, *, wait: bool) -> bool:
        """Takes a lock until the transaction ends. Returns whether it has."""

    @abstractmethod
    def end_holder(self, number: int) -> None:
        """Ends the session that has the lock. Another user's is left to time out."""

    @abstractmethod
    def locked_table(self) -> T:
        """Describes the table, and locks it against changes until the transaction ends."""

    @abstractmethod
    def truncate(self, table: T, *, cascade: bool) -> None:
        """As part of the transaction."""

    @abstractmethod
    def replace(self, old: T, load: Callable[[T], None]) -> None:
        """Puts a new table in its place. If `load` fails, the old one stays."""

    @abstractmethod
    def clear(self, table: T) -> None:
        """Deletes all rows. TRUNCATE would block readers, or show them an empty table."""

    @abstractmethod
    def _insert(
        self, table: T, columns: Sequence[str], key: Sequence[str], rows: Iterable[pa.Table]
    ) -> None:
        """With a key, the last row for each replaces the table's."""

    @abstractmethod
    def _delete(self, table: T, key: Sequence[str], rows: Iterable[pa.Table]) -> None: ...
