"""Committing a snapshot."""

import secrets
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import history
from tailrace.connectors.iceberg.manifests import Content, Entry, Status, live_count
from tailrace.connectors.iceberg.metadata import MAIN, Metadata, now_ms
from tailrace.connectors.iceberg.scan import scope
from tailrace.connectors.iceberg.table import IcebergTable

_MERGED_AT_ONCE = 16
"""So many manifests of a like size become one, so a file's entry is rewritten only a few times."""
_LARGE_MANIFEST = 512
_TOTALS = {
    "data-files": "deleted",
    "records": "deleted",
    **dict.fromkeys(
        ("files-size", "delete-files", "position-deletes", "equality-deletes"), "removed"
    ),
}
"""With the word for what a snapshot takes away from each."""


@dataclass(frozen=True, kw_only=True)
class Change:
    added: Sequence[Entry] = ()
    removed: Sequence[Entry] = ()
    """Data files that are live in the base."""
    keeps_rows: bool = False
    """Whether the rows only move to other files, so that streams pass over the snapshot."""
    drops_deletes: bool = False
    """Whether all delete files go too, as they can when all data files do."""
    merges_manifests: bool = False
    """Whether to merge the small manifests, however few they are."""
    summary: Mapping[str, str] = field(default_factory=dict)
    updates: Callable[[int], Sequence[Json]] = lambda snapshot_id: ()
    """More updates for the same commit."""

    @property
    def operation(self) -> str:
        if self.keeps_rows or not self.removed:
            return "replace" if self.keeps_rows else "append"
        return "overwrite" if self.added else "delete"


def commit_snapshot(table: IcebergTable, change_for: Callable[[Metadata], Change | None]) -> None:
    """`change_for` is asked again whenever another writer comes first."""
    written: list[str] = []
    expired: list[Json] = []

    def updates_for(base: Metadata) -> list[Json]:
        if written and any(each["manifest-list"] == written[0] for each in base.snapshots.values()):
            return []  # A proxy has sent the commit twice.
        table.io.delete(written)  # Those of an attempt that has lost.
        written.clear()
        expired.clear()
        if (change := change_for(base)) is None:
            return []
        snapshot = _written_snapshot(table, base, change, written)
        own = snapshot["snapshot-id"]
        updates = [{"action": "add-snapshot", "snapshot": snapshot}, moving_main(base, own)]
        expired.extend(history.expire(table, base))
        if ids := [each["snapshot-id"] for each in expired]:
            updates.append({"action": "remove-snapshots", "snapshot-ids": ids})
        return [*updates, *change.updates(own)]

    table.commit(updates_for)
    history.tidy(table, expired)


def moving_main(base: Metadata, snapshot_id: int) -> Json:
    ref = base.content["refs"].get(MAIN, {}) | {"type": "branch", "snapshot-id": snapshot_id}
    return {"action": "set-snapshot-ref", "ref-name": MAIN, **ref}


def data_files(table: IcebergTable, base: Metadata) -> list[Entry]:
    manifests = table.manifests.of(base.head)
    return table.manifests.live(base, [m for m in manifests if m["content"] == Content.DATA])


def _written_snapshot(
    table: IcebergTable, base: Metadata, change: Change, written: list[str]
) -> Json:
    own, parent = secrets.randbits(63) or 1, base.head
    change = replace(change, removed=[*change.removed, *_needless_deletes(table, base, change)])
    snapshot: Json = {
        "snapshot-id": own,
        "timestamp-ms": max(now_ms(), parent["timestamp-ms"] + 1 if parent else 0),
        "summary": _summary(base, change),
        "manifest-list": f"{base.folder('metadata')}/snap-{own}-1-{uuid.uuid4()}.avro",
        "schema-id": base.content["current-schema-id"],
    }
    if parent:
        snapshot["parent-snapshot-id"] = parent["snapshot-id"]
    if base.format_version > 1:
        snapshot["sequence-number"] = base.content["last-sequence-number"] + 1
    added = defaultdict(list)
    for entry in change.added:
        added[entry.spec_id].append(entry._replace(snapshot_id=own))
    rewritten, kept = _regrouped(table, base, change, own)
    new = [table.manifests.write(base, each, snapshot) for each in (*added.values(), *rewritten)]
    manifests = [*new, *kept]
    if base.format_version > 2:
        manifests = _with_row_ids(manifests, snapshot, base.content["next-row-id"])
    table.manifests.write_list(base, manifests, snapshot)
    written += [snapshot["manifest-list"], *(manifest["manifest_path"] for manifest in new)]
    return snapshot


def _needless_deletes(table: IcebergTable, base: Metadata, change: Change) -> list[Entry]:
    """Format 3 requires that a deletion vector goes with its data file."""
    gone = {entry.path for entry in change.removed}
    listed = table.manifests.of(base.head) if gone or change.drops_deletes else ()
    deletes = table.manifests.live(base, [m for m in listed if m["content"] != Content.DATA])
    return [entry for entry in deletes if change.drops_deletes or scope(entry) in gone]


def _regrouped(
    table: IcebergTable, base: Metadata, change: Change, own: int
) -> tuple[list[list[Entry]], list[Json]]:
    """The entries for each manifest that is written anew, and the manifests that stay."""
    manifests = [m for m in table.manifests.of(base.head) if live_count(m)]
    removed = {entry.identity for entry in change.removed}
    oldest = min((entry.sequence or 0 for entry in change.removed), default=None)
    suspects = [m for m in manifests if oldest is not None and m["sequence_number"] >= oldest]
    touched = {
        manifest["manifest_path"]
        for manifest, entries in zip(
            suspects, table.manifests.all_entries(base, suspects), strict=True
        )
        if any(entry.identity in removed for entry in entries)
    }
    tiers = defaultdict(list)
    for manifest in manifests:
        count, is_touched = live_count(manifest), manifest["manifest_path"] in touched
        tier = -1 if is_touched else (count.bit_length() - 1) // 4 * (not change.merges_manifests)
        name = manifest["manifest_path"] if count >= _LARGE_MANIFEST else ""
        tiers[tier, manifest["content"], manifest["partition_spec_id"], name].append(manifest)
    fewest = 2 if change.merges_manifests else _MERGED_AT_ONCE
    groups = [group for key, group in tiers.items() if key[0] < 0 or len(group) >= fewest]
    taken = {manifest["manifest_path"] for group in groups for manifest in group}

    def carried(entry: Entry) -> Entry:
        if entry.identity in removed:
            return entry._replace(status=Status.DELETED, snapshot_id=own)
        return entry._replace(status=Status.EXISTING)

    rewritten = [list(map(carried, table.manifests.live(base, group[::-1]))) for group in groups]
    kept = [manifest for manifest in manifests if manifest["manifest_path"] not in taken]
    return list(filter(None, rewritten)), kept


def _with_row_ids(manifests: Sequence[Json], snapshot: Json, first: int) -> list[Json]:
    """Format 3 gives each row an id, which a file inherits through its manifest."""
    numbered, free = [], first
    for manifest in manifests:
        if manifest["content"] == Content.DATA and manifest.get("first_row_id") is None:
            manifest = manifest | {"first_row_id": free}
            free += manifest["added_rows_count"] + manifest["existing_rows_count"]
        numbered.append(manifest)
    snapshot |= {"first-row-id": first, "added-rows": free - first}
    return numbered


def _tally(entries: Sequence[Entry]) -> Counter[str]:
    counts = Counter[str]()
    for entry in entries:
        rows = ("records", "position-deletes", "equality-deletes")[entry.content]
        files = "data-files" if entry.content == Content.DATA else "delete-files"
        counts.update({files: 1, rows: entry.rows, "files-size": entry.size})
    return counts


def _summary(base: Metadata, change: Change) -> dict[str, str]:
    added, removed = _tally(change.added), _tally(change.removed)
    counts = {f"added-{name}": count for name, count in added.items()}
    counts |= {f"{_TOTALS[name]}-{name}": count for name, count in removed.items()}
    for name in _TOTALS:
        before = base.head.get("summary", {}).get(f"total-{name}", "") if base.head else "0"
        if before.isdigit():
            counts[f"total-{name}"] = int(before) + added[name] - removed[name]
    return {
        **change.summary,
        "operation": change.operation,
        **{name: str(count) for name, count in counts.items()},
        "engine-name": "tailrace",
        history.BASE_FILE: base.file.rpartition("/")[2],
    }
