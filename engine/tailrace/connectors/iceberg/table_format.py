"""Iceberg tables as the catalog and the statements see them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tailrace.catalog.definitions import Change, ColumnDefinition, TableDefinition
from tailrace.catalog.tables import Role, Table, TableExists
from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import evolution, markers, schema, snapshots, transforms
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.connectors.iceberg.metadata_tables import METADATA_TABLES
from tailrace.connectors.iceberg.table import IcebergTable, creation_request, naming
from tailrace.spec.connectors.iceberg import IcebergOptions
from tailrace.storage import Storage


class NamedIcebergTable(Table):
    format = "iceberg"

    def __init__(self, table: IcebergTable, spark_name: str = "") -> None:
        """The table must be loaded. Without `spark_name`, it goes by its path."""
        self.table, self._spark_name = table, spark_name
        self.location = table.address.storage.resolve(table.metadata.location)

    def describe(self) -> TableDefinition:
        metadata = self.table.refresh()
        with naming(self.table.address):
            columns = tuple(
                ColumnDefinition(f["name"], schema.spark_type(f), not f["required"], f.get("doc"))
                for f in metadata.schema()["fields"]
            )
        properties = {k: v for k, v in metadata.properties.items() if not markers.is_marker(k)}
        return TableDefinition(
            format=self.format,
            location=self.location,
            columns=columns,
            partitioning=tuple(
                transforms.described(field, schema.dotted(metadata.paths[field["source-id"]]))
                for field in metadata.spec()
                if field["transform"] != "void"
            ),
            comment=properties.pop("comment", None),
            properties=properties
            | {
                "current-snapshot-id": str(metadata.head_id or "none"),
                "format": f"iceberg/{properties.get('write.format.default', 'parquet')}",
                "format-version": str(metadata.format_version),
            },
        )

    def spark_options(self) -> Mapping[str, str]:
        return {"path": self._spark_name or self.table.address.options.path or ""}

    def manifest_fields(self, role: Role) -> dict[str, Any]:
        options = self.table.address.options
        return {self.format: options.model_dump(by_alias=True, exclude_defaults=True)}

    def alter(self, changes: Sequence[Change]) -> None:
        def updates_for(base: Metadata) -> list[Json]:
            with naming(self.table.address):
                return evolution.altered(base, changes)

        self.table.refresh()
        self.table.commit(updates_for)

    def metadata_table(self, name: str) -> pa.Table | None:
        if (rows_of := METADATA_TABLES.get(name.lower())) is None:
            return None
        self.table.refresh()
        return rows_of(self.table)


def create(table: IcebergTable, definition: TableDefinition, *, replaces: bool) -> None:
    properties = {k: v for k, v in definition.properties.items() if k not in evolution.DERIVED}
    definition = replace(definition, properties=properties)
    with naming(table.address):
        request = creation_request(definition)
    if not (replaces and table.load()) and table.create(request):
        return
    if not replaces:
        raise TableExists(".".join(table.address.name) or f"at {definition.location}")

    def change_for(base: Metadata) -> snapshots.Change:
        with naming(table.address):
            updates = evolution.replaced(base, request["schema"], definition)
        return snapshots.Change(
            removed=snapshots.data_files(table, base),
            drops_deletes=True,
            updates=lambda snapshot_id: updates,
        )

    table.refresh()
    snapshots.commit_snapshot(table, change_for)


class _HadoopTables:
    def open(self, location: str, storage: Storage) -> Table | None:
        table = _at(location, storage)
        return NamedIcebergTable(table) if table.load() else None

    def create(self, definition: TableDefinition, storage: Storage, *, replace: bool) -> Table:
        create(table := _at(definition.location or "", storage), definition, replaces=replace)
        return NamedIcebergTable(table)


def _at(location: str, storage: Storage) -> IcebergTable:
    return IcebergTable(Address(IcebergOptions(path=location), "iceberg", storage))


FORMAT = _HadoopTables()
