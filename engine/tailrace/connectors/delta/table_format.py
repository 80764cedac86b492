"""A Delta table, as the catalog and the statements see it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tailrace.catalog.definitions import Change, ColumnDefinition, PartitionField, TableDefinition
from tailrace.catalog.tables import Table
from tailrace.connectors.delta import creation, reports
from tailrace.connectors.delta.columns import columns_of
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.optimize import optimize
from tailrace.connectors.delta.restore import restore
from tailrace.connectors.delta.snapshot import existing, latest
from tailrace.connectors.delta.vacuum import vacuum
from tailrace.connectors.delta.versions import Timeline, travel
from tailrace.connectors.mutable.rewriting import despite_conflicts
from tailrace.storage import Storage


class DeltaTable(Table):
    format = "delta"

    def __init__(self, folder: TableFolder) -> None:
        self._folder, self.location = folder, folder.url

    def describe(self) -> TableDefinition:
        snapshot, columns = existing(self._folder), []
        for column, field in zip(columns_of(snapshot), snapshot.struct["fields"], strict=True):
            notes = field.get("metadata") or {}
            comment, generated = notes.get("comment"), notes.get("delta.generationExpression")
            columns.append(
                ColumnDefinition(column.name, column.type, field["nullable"], comment, generated)
            )
        return TableDefinition(
            format=self.format,
            location=self.location,
            columns=tuple(columns),
            partitioning=tuple(map(PartitionField, snapshot.partition_by)),
            properties=snapshot.settings,
            comment=snapshot.metadata.get("description"),
        )

    def alter(self, changes: Sequence[Change]) -> None:
        creation.alter(existing(self._folder), changes)

    def history(self, limit: int | None) -> pa.Table:
        return reports.history(existing(self._folder), limit)

    def detail(self) -> pa.Table:
        return reports.detail(existing(self._folder))

    def optimize(
        self, partitions: Sequence[Mapping[str, Any]] | None, zorder_by: Sequence[str]
    ) -> pa.Table:
        done = despite_conflicts(lambda: optimize(existing(self._folder), partitions, zorder_by))
        return reports.optimized(self.location, done)

    def vacuum(self, retain_hours: float | None, *, dry_run: bool, is_checked: bool) -> pa.Table:
        keys = vacuum(existing(self._folder), retain_hours, dry_run=dry_run, is_checked=is_checked)
        return reports.paths([f"{self.location}/{k}" for k in keys] if dry_run else [self.location])

    def restore(self, *, version: int | None, timestamp_us: int | None) -> pa.Table:
        newest = existing(self._folder)
        if timestamp_us is not None:  # Unlike a read, it takes a time after the newest version.
            last_ms = Timeline(newest).time_ms(newest.version)
            old = travel(newest, None, min(timestamp_us // 1000, last_ms))
        else:
            old = travel(newest, version, None)
        return reports.restored(despite_conflicts(lambda: restore(existing(self._folder), old)))


class DeltaFormat:
    def open(self, location: str, storage: Storage) -> Table | None:
        folder = TableFolder.at(location, storage)
        return DeltaTable(folder) if latest(folder) else None

    def create(self, definition: TableDefinition, storage: Storage, *, replace: bool) -> Table:
        return DeltaTable(creation.create(definition, storage, replace=replace).folder)


FORMAT = DeltaFormat()
