"""The Iceberg sink. Each batch is one snapshot, which records the batch's number."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial

import pyarrow as pa

from tailrace.catalog.definitions import ColumnDefinition, TableDefinition
from tailrace.checkpoint.records import Marker, Part, decode, encode
from tailrace.connectors import compaction
from tailrace.connectors.files.staging import unshared_folder_error
from tailrace.connectors.iceberg import evolution, markers, transforms
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.compaction import SmallFiles
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.layout import WriteLayout
from tailrace.connectors.iceberg.manifests import Entry
from tailrace.connectors.iceberg.metadata import Metadata, first_content
from tailrace.connectors.iceberg.mutable import MutableIcebergTable, require_mutable
from tailrace.connectors.iceberg.snapshots import Change, commit_snapshot, data_files
from tailrace.connectors.iceberg.table import IcebergTable, creation_request, naming
from tailrace.connectors.iceberg.writer import FileWriter, entries_of, rejecting_rows
from tailrace.connectors.mutable.upserts import UpsertWriter, require_key, upsert
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkContext, Writer
from tailrace.errors import QueryError, Refused, Unavailable
from tailrace.spec.connectors import iceberg
from tailrace.storage.concurrency import map_concurrently

_FRESH_S = 600.0
"""For so long after `prepare`, a batch's files are taken to be safe from remove_orphan_files."""


def _options(destination: Destination) -> iceberg.IcebergSink:
    return destination.spec.options_as(iceberg.IcebergSink)


def _address(destination: Destination) -> Address:
    return Address(_options(destination), destination.spec.label, destination.storage)


def _key(destination: Destination) -> Sequence[str]:
    """Empty unless rows replace those with their key."""
    is_complete = destination.output_mode == "complete"
    return () if is_complete else destination.key or _options(destination).key


def _new_table(destination: Destination) -> TableDefinition:
    options = _options(destination)
    return TableDefinition(
        format="iceberg",
        columns=tuple(ColumnDefinition(column.name, column.type) for column in destination.columns),
        partitioning=tuple(map(transforms.parse_field, options.partition_by)),
        properties=options.table_properties,
    )


def _layout(destination: Destination, metadata: Metadata) -> WriteLayout:
    """With the schema that the table must have. It refuses a table that the rows do not fit."""
    options, columns = _options(destination), destination.columns
    with naming(_address(destination)):
        struct = evolution.merged(metadata, columns) if options.merge_schema else None
        layout = WriteLayout.of(metadata, struct)
        layout.require_fit(columns)
        if _key(destination):
            require_mutable(metadata)
        wanted = transforms.new_spec(
            [*map(transforms.parse_field, options.partition_by)], layout.struct
        )
        ours, theirs = (
            [(f["source-id"], f["transform"]) for f in s] for s in (wanted, layout.spec)
        )
        if ours and ours != theirs:
            names = ", ".join(field["name"] for field in layout.spec)
            raise Refused(f"is partitioned by ({names}), unlike partitionBy. Remove partitionBy.")
    return layout


def _checked(table: IcebergTable, destination: Destination) -> bool:
    """Whether the table exists. If not, it checks the one that would be made."""
    require_key(_key(destination), destination.columns)
    if exists := table.load():
        _layout(destination, table.metadata)
        return exists
    with naming(table.address):
        request = creation_request(_new_table(destination))
    _layout(destination, Metadata(first_content(request | {"location": ""}), ""))
    return exists


def check_table(destination: Destination) -> None:
    with closing(IcebergTable(_address(destination))) as table:
        _checked(table, destination)


def place_of(destination: Destination) -> str:
    return f"the {_address(destination)}"


def table_exists(destination: Destination) -> bool:
    with closing(IcebergTable(_address(destination))) as table:
        return table.load()


def _long_name(table: IcebergTable) -> str:
    return f"the {table.address} ({table.metadata.uuid})"


class IcebergSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        self._context, self._options = context, _options(context)
        self._io, self._key = FileIO(_address(context)), _key(context)
        self._note = f"sinks/{context.spec.label}/layout"
        self._prepared: tuple[int, float] | None = None
        self._version: list[object] = []

    @cached_property
    def _table(self) -> IcebergTable:
        """Only the driver opens it."""
        return IcebergTable(self._io.address)

    def check_markers(self) -> None:
        if self._table.load():
            self._require_known(self._table.metadata)

    def recover(self) -> None:
        """Saves the table's layout in the checkpoint, for the executors."""
        table, context, self._prepared = self._table, self._context, None
        if not _checked(table, context):
            self._require_known(None)
            if not table.create(creation_request(_new_table(context))):
                table.refresh()
        self._require_known(table.metadata)
        table.commit(lambda base: evolution.schema_updates(base, _layout(context, base).struct))
        layout = _layout(context, table.metadata)
        context.checkpoint.put(self._note, encode(layout))
        self._version = layout.version

    def writer(self, batch: int, task: int) -> Writer:
        checkpoint = self._context.checkpoint

        def read_layout() -> WriteLayout:
            return decode(checkpoint.get(self._note), WriteLayout, f"{checkpoint.url}/{self._note}")

        def fit(rows: pa.Table) -> pa.Table:
            with rejecting_rows(self._io):
                (layout := read_layout()).stored(rows)
                return layout.fitted(rows)

        if self._key:
            return UpsertWriter(checkpoint, batch, fit)
        is_complete = self._context.output_mode == "complete"
        return FileWriter(self._io, read_layout, reports_nothing=is_complete)

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        now = self._table.refresh()
        self._require_known(now)
        if [now.uuid, now.content["current-schema-id"], now.spec_id] != self._version:
            raise Unavailable(f"The {self._io.address} was altered during batch {batch}.")
        if not self._io.is_remote(folder := now.folder("data")) and self._missing_file(parts):
            raise unshared_folder_error(folder)
        self._prepared = batch, time.monotonic()

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        table, prepared, self._prepared = self._table, self._prepared, None
        is_fresh = prepared and prepared[0] == batch and time.monotonic() - prepared[1] < _FRESH_S
        if self._key:
            upsert(partial(self._opened, batch), self._key, self._context.checkpoint, parts)
        elif is_fresh or not self._has(batch, table.refresh()):
            if not is_fresh and (path := self._missing_file(parts)):
                raise QueryError(
                    f"Batch {batch} is committed, but its file {path} is missing, which "
                    "remove_orphan_files may have taken. Restore it.",
                    detail="",
                )
            commit_snapshot(table, partial(self._change, batch, parts, entries_of(parts)))
        if self._options.compact:
            compaction.after_commit(
                _long_name(table),
                lambda: SmallFiles(table).compact,
                is_stream=self._context.is_stream,
            )

    def close(self) -> None:
        if "_table" in vars(self):
            if self._context.is_stream and self._version:
                compaction.finish(_long_name(self._table))
            self._table.close()

    def _has(self, batch: int, metadata: Metadata) -> bool:
        self._require_known(metadata)
        return markers.has_batch(metadata, self._context.query_id, batch)

    def _change(
        self, batch: int, parts: Sequence[Part], added: Sequence[Entry], base: Metadata
    ) -> Change | None:
        if self._has(batch, base):
            return None
        if any(part.value["layout"][0] != base.uuid for part in parts):
            raise Refused(
                f"Batch {batch} is committed, but its files are for another {self._io.address}, "
                "which has since been dropped. Start over with a new checkpoint."
            )
        change = replace(self._template(batch), added=added)
        if self._context.output_mode != "complete":
            return change
        removed, is_whole = data_files(self._table, base), not self._options.overwrite_partitions
        if not is_whole:
            filled = {(entry.spec_id, entry.partition) for entry in added}
            is_whole = any(not partition for _, partition in filled)
            removed = [e for e in removed if is_whole or (e.spec_id, e.partition) in filled]
        return replace(change, removed=removed, drops_deletes=is_whole)

    def _template(self, batch: int) -> Change:
        context = self._context
        marker = context.guard.marker(batch) if context.guard else None
        summary = markers.summary_of(marker or Marker(query_id=context.query_id, batch=batch))
        change = Change(summary=self._options.snapshot_properties | summary)
        return replace(change, updates=partial(markers.recording, marker)) if marker else change

    def _opened(self, batch: int) -> MutableIcebergTable | None:
        if self._has(batch, self._table.refresh()):
            return None
        return MutableIcebergTable(self._table, self._template(batch), partial(self._has, batch))

    def _missing_file(self, parts: Sequence[Part]) -> str | None:
        paths = [file["path"] for part in parts for file in part.value.get("files", ())]
        is_remote = bool(paths) and self._io.is_remote(paths[0])
        found = map_concurrently(self._io.stat, paths, is_remote=is_remote)
        return next((path for path, stat in zip(paths, found, strict=True) if not stat), None)

    def _require_known(self, metadata: Metadata | None) -> None:
        if not (guard := self._context.guard):
            return None
        if metadata is None:
            return guard.check([])
        related = (m for m in markers.writers(metadata) if guard.is_own(m) or guard.is_related(m))
        found = filter(None, (markers.newest(metadata, each.query_id) for each in related))
        total = (metadata.head or {}).get("summary", {}).get("total-records")
        return guard.check(list(found), lambda *_: total != "0")
