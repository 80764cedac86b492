"""Merging small data files."""

from collections.abc import Sequence
from contextlib import closing

from tailrace.connectors.compaction import SMALL_BYTES, Candidate, due_groups
from tailrace.connectors.iceberg import schema
from tailrace.connectors.iceberg.layout import WriteLayout
from tailrace.connectors.iceberg.manifests import Content, Entry
from tailrace.connectors.iceberg.metadata import Metadata, now_ms
from tailrace.connectors.iceberg.reader import ROW_ID, ROW_SEQUENCE, FileReader, projection
from tailrace.connectors.iceberg.scan import Scan
from tailrace.connectors.iceberg.snapshots import Change, commit_snapshot
from tailrace.connectors.iceberg.table import IcebergTable, naming
from tailrace.connectors.iceberg.writer import FILE_BYTES, MERGEABLE, FileWriter, entries_of


def candidate(metadata: Metadata, entry: Entry) -> Candidate[Entry]:
    """Without its snapshot, a file's sequence number still gives its place in time."""
    snapshot = metadata.snapshots.get(entry.snapshot_id)
    written_ms = snapshot["timestamp-ms"] if snapshot else entry.sequence or 0
    return Candidate(entry, (entry.spec_id, entry.partition), entry.size, written_ms)


def rewrite(table: IcebergTable, groups: Sequence[Sequence[Entry]]) -> list[Entry] | None:
    """Replaces each group by as few files as hold its live rows, which it returns. None if another
    writer has changed one of the files meanwhile."""
    start, old = table.metadata, [entry for group in groups for entry in group]
    lineage = [ROW_ID, ROW_SEQUENCE] if start.format_version > 2 else []
    struct = start.schema() | {"fields": [*start.schema()["fields"], *lineage]}
    with naming(table.address):
        layout, fields = WriteLayout.of(start, struct), schema.spark_fields(struct)
        layout.require_fit(fields)
    scan = _with_deletes(table, start, old)
    reader, added = FileReader(table.io, projection(start, struct), fields), []
    for group in groups:
        writer = FileWriter(table.io, lambda: layout, file_bytes=2 * FILE_BYTES)
        for rows in reader.read(list(map(scan.task, group))):
            writer.write(rows)
        added += entries_of(writer.finish())
    is_lost = False

    def change_for(base: Metadata) -> Change | None:
        nonlocal is_lost
        now = _with_deletes(table, base, old)
        is_lost = base.uuid != start.uuid or now.versions() != scan.versions()
        return None if is_lost else Change(added=added, removed=now.entries, keeps_rows=True)

    commit_snapshot(table, change_for)
    if is_lost:
        table.io.delete(entry.path for entry in added)
    return None if is_lost else added


def _with_deletes(table: IcebergTable, base: Metadata, wanted: Sequence[Entry]) -> Scan:
    """Those of the files that are live, with the deletes that apply to them."""
    oldest, paths = min(e.sequence or 0 for e in wanted), {entry.path for entry in wanted}
    manifests = [m for m in table.manifests.of(base.head) if m["sequence_number"] >= oldest]
    live = table.manifests.live(base, manifests)
    return Scan(table, base, [e for e in live if e.content != Content.DATA or e.path in paths])


class SmallFiles:
    """Keeps only the candidates in each manifest, however many files the table has."""

    def __init__(self, table: IcebergTable) -> None:
        self._table = IcebergTable(table.address)
        self._table.metadata, self._table.manifests = table.metadata, table.manifests
        self._by_manifest: dict[str, list[Entry]] = {}

    def compact(self) -> None:
        with closing(self._table) as table:
            base, known = table.refresh(), self._by_manifest
            self._by_manifest = {}
            for manifest in table.manifests.of(base.head)[::-1]:
                if (path := manifest["manifest_path"]) not in known:
                    live = table.manifests.live(base, [manifest])
                    known[path] = [e for e in live if e.size < SMALL_BYTES and _is_ours(e)]
                self._by_manifest[path] = known[path]
            entries = (entry for each in self._by_manifest.values() for entry in each)
            if groups := due_groups((candidate(base, entry) for entry in entries), now_ms()):
                rewrite(table, groups)


def _is_ours(entry: Entry) -> bool:
    return entry.path.endswith(MERGEABLE)
