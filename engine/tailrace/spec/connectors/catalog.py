"""A table of the embedded catalog, by its name."""

from typing import Annotated

from pydantic import Field

from tailrace.spec import cel
from tailrace.spec.connectors.options import (
    ConnectorOptions,
    Declaration,
    Role,
    SinkOptions,
    SourceOptions,
)
from tailrace.spec.fields import Location, matching


class CatalogTable(ConnectorOptions):
    crd_fields = {"warehouse": cel.PATH}
    crd_rules = cel.location("warehouse")

    table: Annotated[str, matching(r"(\w{1,128}\.){0,2}\w{1,128}", "must be DATABASE.TABLE.")]
    """The table's name, such as `shop.orders`. Without a database, it is in `default`."""
    warehouse: Location
    """The catalog's folder, which a PySpark job knows as `spark.sql.warehouse.dir`."""
    options: dict[str, str] = {}
    """Fields for the connector of the table's format, such as `startingVersion` for `delta`."""

    def location(self) -> str:
        return self.warehouse


class CatalogInput(CatalogTable, SourceOptions):
    is_table_format = True

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return True


class CatalogSink(CatalogTable, SinkOptions):
    takes_changes = True

    partition_by: list[str] = []
    """Columns to partition a new table by."""
    key: list[str] = Field(default=[], max_length=32)
    """Columns that identify a row of a Delta or Iceberg table. A row with a key that the table has
    replaces the old one."""

    def target(self) -> str:
        return f"{self.warehouse}/{self.table}"


CONNECTORS = [
    Declaration(
        name="catalog",
        source=Role(CatalogInput, "Read a named table's rows, and then those that are added."),
        table=Role(CatalogInput, "A named table."),
        sink=Role(CatalogSink, "Write to a named table. A missing one is made as a Delta table."),
    )
]
