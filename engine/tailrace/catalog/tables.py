"""What the catalog and the statements ask of a table format."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, Literal, NoReturn, Protocol

import pyarrow as pa

from tailrace.catalog.definitions import Change, TableDefinition
from tailrace.errors import Refused, requires_extra
from tailrace.storage import Storage

TABLE_FORMATS = ("delta", "iceberg")
"""Those whose tables keep their own definition. Each has `FORMAT` in its `table_format` module."""
Role = Literal["source", "table", "sink"]


class Table(Protocol):
    """A table that exists. Each call sees its newest version. Subclass it to get the refusals.

    The Arrow tables that it returns are shown as they are, so they have Spark's columns.
    """

    format: str
    location: str

    def describe(self) -> TableDefinition: ...

    def spark_options(self) -> Mapping[str, str]:
        """With these, `read.format(self.format)` and the three like it reach this table. Time
        travel adds `versionAsOf`, or `timestampAsOf` as text in the session's time zone."""
        return {"path": self.location}

    def manifest_fields(self, role: Role) -> dict[str, Any]:
        """The fields of a manifest's entry that reach this table."""
        return {self.format: {"path": self.location}}

    def alter(self, changes: Sequence[Change]) -> None:
        """Makes all the changes in one commit, or refuses them all."""
        self.refuse("ALTER TABLE")

    def history(self, limit: int | None) -> pa.Table:
        self.refuse("DESCRIBE HISTORY")

    def detail(self) -> pa.Table:
        self.refuse("DESCRIBE DETAIL")

    def optimize(
        self, partitions: Sequence[Mapping[str, Any]] | None, zorder_by: Sequence[str]
    ) -> pa.Table:
        """`partitions` has the values of the partitions that WHERE chose. None means all."""
        self.refuse("OPTIMIZE")

    def vacuum(self, retain_hours: float | None, *, dry_run: bool, is_checked: bool) -> pa.Table:
        """With `is_checked`, it refuses to keep less than the table's own retention."""
        self.refuse("VACUUM")

    def restore(self, *, version: int | None, timestamp_us: int | None) -> pa.Table:
        self.refuse("RESTORE")

    def metadata_table(self, name: str) -> pa.Table | None:
        """The rows of `TABLE.name`, such as Iceberg's `snapshots`."""
        return None

    def refuse(self, what: str) -> NoReturn:
        raise Refused(f"{what} is not supported for a table of the kind {self.format}.")


class TableFormat(Protocol):
    def open(self, location: str, storage: Storage) -> Table | None:
        """None if no table of this format is there."""

    def create(self, definition: TableDefinition, storage: Storage, *, replace: bool) -> Table:
        """Makes an empty table at the definition's location, or raises TableExists. With
        `replace`, a table that is there gets a version with this definition and no rows."""


class TableExists(Refused):
    """Another writer made the table first."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"[TABLE_OR_VIEW_ALREADY_EXISTS] the table {name} exists already. Choose another name, "
            "drop or replace the table, or add IF NOT EXISTS."
        )


def table_format(name: str) -> TableFormat:
    with requires_extra(name):
        found: TableFormat = import_module(f"tailrace.connectors.{name}.table_format").FORMAT
    return found
