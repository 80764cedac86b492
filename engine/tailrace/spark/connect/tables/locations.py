"""Where a new table goes, and what it takes from the files that are there already."""

from dataclasses import replace

from tailrace.catalog.catalogs import missing_namespace
from tailrace.catalog.definitions import (
    ColumnDefinition,
    PartitionField,
    TableDefinition,
)
from tailrace.catalog.embedded import EmbeddedCatalog
from tailrace.catalog.names import NamedTable, TableName
from tailrace.catalog.plain import PLAIN_FORMATS, PlainTable
from tailrace.catalog.tables import TABLE_FORMATS, Table, table_format
from tailrace.connectors.files.listing import FileSet
from tailrace.connectors.files.schema import folder_columns
from tailrace.errors import QueryError
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.relations.named_tables import read_table
from tailrace.spark.connect.session import ClientSession
from tailrace.spec.connectors.files import Files
from tailrace.spec.paths import is_remote, plain_path


def location_of(session: ClientSession, name: TableName, path: str) -> str:
    """As in Spark, a relative location starts at the folder of the table's database."""
    if not path.strip():
        raise QueryError("[INVALID_EMPTY_LOCATION] the location is empty. Give a folder.")
    resolved = session.storage_at(path).resolve(path)
    is_relative = not is_remote(resolved) and not plain_path(path).startswith(("/", "~"))
    if is_relative and isinstance(name, NamedTable) and isinstance(name.catalog, EmbeddedCatalog):
        if (properties := name.catalog.namespace_properties(name.namespace)) is None:
            raise missing_namespace(name.namespace)
        return location_of(session, name, f"{properties['location']}/{plain_path(path)}")
    return resolved


def has_files(session: ClientSession, location: str | None) -> bool:
    return bool(location) and any(
        entry.size for entry in session.storage_at(location or "").open(location or "").entries()
    )


def adopted(
    session: ClientSession, name: TableName, wanted: TableDefinition, is_replaced: bool = False
) -> Table | None:
    """Gives the name to a Delta or Iceberg table that is at the location already."""
    if not (isinstance(name, NamedTable) and isinstance(name.catalog, EmbeddedCatalog)):
        return None
    if wanted.format not in TABLE_FORMATS:
        return None
    location = wanted.location or (is_replaced and name.catalog.place(name.namespace, name.name))
    if not location or not (
        table := table_format(wanted.format).open(location, session.storage_at(location))
    ):
        return None
    if not wanted.location:
        name.catalog.require_free(location, wanted.format)
    if not is_replaced:
        _require_same(table.describe(), wanted)
    name.catalog.add_name(
        name.namespace, name.name, wanted.format, location, is_managed=not wanted.location
    )
    return table


def _require_same(there: TableDefinition, wanted: TableDefinition) -> None:
    def columns(table: TableDefinition) -> str:
        return ", ".join(sorted(f"{c.name} {c.type}".lower() for c in table.columns))

    def partitioning(table: TableDefinition) -> str:
        return ", ".join(map(str, table.partitioning)).lower()

    def properties(table: TableDefinition) -> str:
        return ", ".join(f"{key}={table.properties.get(key)}" for key in wanted.properties)

    for part in (columns, partitioning, properties):
        if part(wanted) and part(wanted).lower() != part(there).lower():
            raise QueryError(
                f"the table at {there.location} has the {part.__name__} ({part(there)}), not "
                f"({part(wanted)}). Leave them out, or use CREATE OR REPLACE to start it afresh."
            )


def with_inferred_columns(planner: ConnectPlanner, table: TableDefinition) -> TableDefinition:
    if not (table.location and table.format in PLAIN_FORMATS):
        where = f", and there is no {table.format} table at {table.location}" * bool(table.location)
        raise QueryError(f"[UNABLE_TO_INFER_SCHEMA] the table has no columns{where}. List them.")
    found = read_table(planner, PlainTable(table)).shown()
    columns = tuple(ColumnDefinition(column.name, column.type) for column in found)
    folders = _partition_names(planner.session, table.location)
    return replace(table, columns=columns, partitioning=tuple(map(PartitionField, folders)))


def _partition_names(session: ClientSession, location: str) -> list[str]:
    files = FileSet(Files(path=location), session.storage_at(location))
    return [field.name for field in folder_columns(files.entries(), is_stream=False)]


def reserved(name: TableName, table: TableDefinition) -> bool:
    """A Delta table with no columns is only a name, until the first write brings them."""
    if table.format != "delta" or table.properties or table.partitioning:
        return False
    if isinstance(name, NamedTable) and isinstance(catalog := name.catalog, EmbeddedCatalog):
        if not (location := table.location):
            catalog.require_free(location := catalog.place(name.namespace, name.name), "delta")
        catalog.add_name(
            name.namespace, name.name, "delta", location, is_managed=not table.location
        )
        return True
    return False
