"""An Iceberg table under MERGE, UPDATE, DELETE and upserts. They copy on write, whatever the
table's `write.merge.mode`, which gives readers the same rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import evolution, schema
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.layout import WriteLayout
from tailrace.connectors.iceberg.manifests import Status
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.connectors.iceberg.reader import FileReader, projection
from tailrace.connectors.iceberg.scan import FileTask, Scan
from tailrace.connectors.iceberg.snapshots import Change, commit_snapshot
from tailrace.connectors.iceberg.table import IcebergTable, naming, pinned
from tailrace.connectors.iceberg.writer import FileWriter, entries_of
from tailrace.connectors.mutable.protocol import Bounds, Conflict, MutableTable, Rewrite, RowWriter
from tailrace.datatypes import Field
from tailrace.errors import Refused


@dataclass(frozen=True)
class _DataFile:
    io: FileIO
    projected: Json
    task: FileTask

    @property
    def size_bytes(self) -> int:
        return self.task.size

    @property
    def row_count(self) -> int:
        return self.task.rows

    def read(self, fields: Sequence[Field]) -> Iterator[pa.Table]:
        return FileReader(self.io, self.projected, fields).read([self.task])


class _Files:
    def __init__(self, io: FileIO, scan: Scan) -> None:
        self._io, self.scan, self._struct = io, scan, scan.metadata.schema()
        self._projected = projection(scan.metadata, self._struct)

    def __len__(self) -> int:
        return len(self.scan.entries)

    def __getitem__(self, index: int) -> _DataFile:
        return _DataFile(self._io, self._projected, self.scan.task(self.scan.entries[index]))

    def bounds(self, column: Field) -> Bounds | None:
        field = schema.child_named(self._struct, column.name)
        return self.scan.bounds(field) if field else None


def require_mutable(metadata: Metadata) -> None:
    """Its refusal needs `naming`."""
    if metadata.format_version > 2:
        raise Refused(
            "has format-version 3, whose row lineage Tailrace cannot keep when it changes rows. "
            "Append to it, or use a table with format-version 2."
        )
    WriteLayout.of(metadata).require_fit(schema.spark_fields(metadata.schema()))


class MutableIcebergTable(MutableTable):
    def __init__(
        self,
        table: IcebergTable,
        template: Change | None = None,
        has_write: Callable[[Metadata], bool] = lambda metadata: False,
    ) -> None:
        """The table must be freshly loaded. `template` has a stream's marker, and `has_write` looks
        for that."""
        self._table, self._base, self._has_write = table, table.metadata, has_write
        self._template, self._struct = template, self._base.schema()
        with naming(table.address):
            require_mutable(self._base)
        self.name, self.fields = f"the {table.address}", schema.spark_fields(self._struct)
        self._files = _Files(table.io, Scan.whole(table, self._base, self._base.head))

    def files(self) -> _Files:
        return self._files

    def pinned(self) -> AbstractContextManager[None]:
        return pinned(self._base)

    def writers(self, fields: Sequence[Field]) -> Callable[[], RowWriter]:
        with naming(self._table.address):
            self._struct = evolution.merged(self._base, fields)
            layout = WriteLayout.of(self._base, self._struct)
        return partial(FileWriter, self._table.io, layout.model_copy)

    def commit(self, rewrite: Rewrite) -> None:
        added, gone = entries_of(rewrite.parts), _paths(rewrite.removed)
        if not (added or gone or self._template):
            return
        template = self._template or Change()
        evolving = evolution.schema_updates(self._base, self._struct)

        def change_for(base: Metadata) -> Change:
            scan = self._files.scan if base is self._base else self._rebased(base, rewrite)
            return replace(
                template,
                added=added,
                removed=[entry for entry in scan.entries if entry.path in gone],
                updates=lambda snapshot_id: [*evolving, *template.updates(snapshot_id)],
            )

        commit_snapshot(self._table, change_for)

    def _rebased(self, base: Metadata, rewrite: Rewrite) -> Scan:
        """Raises Conflict unless the change can go on top of the other writers' commits."""
        old, table = self._base, self._table
        conflict = Conflict(f"Another writer has changed {self.name} meanwhile.", detail="")
        kept = ("table-uuid", "current-schema-id", "last-column-id")
        if any(base.content.get(name) != old.content.get(name) for name in kept):
            raise conflict
        since = []
        for snapshot in base.ancestors(base.head_id):
            if snapshot["snapshot-id"] == old.head_id:
                break
            since.append(snapshot)
        if (since[-1].get("parent-snapshot-id") if since else base.head_id) != old.head_id:
            raise conflict
        scan, read = Scan.whole(table, base, base.head), _paths(rewrite.read)
        if self._has_write(base) or scan.versions(read) != self._files.scan.versions(read):
            raise conflict
        # Iceberg's default isolation is serializable, under which a plain append counts too.
        changed = (s for s in since if s.get("summary", {}).get("operation") != "replace")
        new = [e for s in changed for e in table.manifests.changed_by(base, s, Status.ADDED)]
        level = base.properties.get(f"write.{rewrite.operation.lower()}.isolation-level")
        files = _Files(table.io, Scan(table, base, new))
        if level != "snapshot" and len(files) and np.any(rewrite.may_match(files)):
            raise conflict
        return scan


def _paths(files: Sequence[object]) -> set[str]:
    return {file.task.path for file in files if isinstance(file, _DataFile)}
