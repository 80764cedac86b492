"""Expiring old snapshots, so that the metadata file, which each commit writes whole, stays small.

Expired snapshots move to a *segment* in `metadata/expired/`, and their files stay for the table's
retention. So a stream or time travel in Tailrace still finds them. A segment is named after its
newest snapshot, which is the parent of the oldest one after it.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice, takewhile

from pydantic_core import from_json, to_json

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.file_io import MissingFile
from tailrace.connectors.iceberg.manifests import Status
from tailrace.connectors.iceberg.metadata import MAIN, Metadata, now_ms
from tailrace.connectors.iceberg.table import IcebergTable
from tailrace.errors import QueryError
from tailrace.storage import Store

BASE_FILE = "tailrace.base"
"""In the summary of each snapshot that Tailrace writes: the metadata file that it followed."""
KEPT_SNAPSHOTS, SEGMENT_SNAPSHOTS = 1000, 100
_AGE, _COUNT = "max-snapshot-age-ms", "min-snapshots-to-keep"
_RETENTION_MS = 5 * 86_400_000
_PURGE_EVERY_S = 3600.0
_purged_at: dict[str, float] = {}


def is_ours(snapshot: Json) -> bool:
    return BASE_FILE in snapshot.get("summary", ())


def lineage(table: IcebergTable, metadata: Metadata, snapshot_id: int | None) -> Iterator[Json]:
    """A snapshot and its ancestors, those in segments included."""
    found = metadata.ancestors(snapshot_id)
    while True:
        for snapshot in found:
            yield snapshot
            snapshot_id = snapshot.get("parent-snapshot-id")
        if snapshot_id is None or not (segment := _read(table, metadata, f"{snapshot_id}.json")):
            return
        found = iter(segment)


def expire(table: IcebergTable, base: Metadata) -> list[Json]:
    """The snapshots that the next commit should remove. It has put them in a segment."""
    age_ms = _setting(base, _AGE)
    fewest = SEGMENT_SNAPSHOTS + (KEPT_SNAPSHOTS if age_ms is None else 0)
    if len(base.content["snapshots"]) < fewest or not may_delete(base):
        return []
    if age_ms is not None:
        old = older_than(base, now_ms() - age_ms)
    else:  # Other writers' snapshots last at least as long as our newest.
        chain = list(base.ancestors(base.head_id))
        ours = [n for n, snapshot in enumerate(chain) if is_ours(snapshot)][KEPT_SNAPSHOTS:]
        old = chain[max(ours[0], _setting(base, _COUNT) or 1) :] if ours else []
    if len(going := unheld(base, old)) < SEGMENT_SNAPSHOTS:
        return []
    segment = old[old.index(going[0]) :]
    _segments(table, base).put(f"{going[0]['snapshot-id']}.json", to_json(segment))
    return going


def older_than(base: Metadata, before_ms: int, fewest: int | None = None) -> list[Json]:
    """The ancestors from before then, newest first, apart from the fewest that must stay."""
    chain = list(base.ancestors(base.head_id))
    newer = sum(1 for _ in takewhile(lambda each: each["timestamp-ms"] >= before_ms, chain))
    return chain[max(1, newer, fewest or _setting(base, _COUNT) or 1) :]


def unheld(metadata: Metadata, snapshots: Sequence[Json]) -> list[Json]:
    """Those that no tag or other branch needs."""
    held: set[int] = set()
    for name, ref in metadata.content["refs"].items():
        held.add(ref["snapshot-id"])
        if ref["type"] == "branch" and name != MAIN:
            held |= {each["snapshot-id"] for each in metadata.ancestors(ref["snapshot-id"])}
    return [snapshot for snapshot in snapshots if snapshot["snapshot-id"] not in held]


def tidy(table: IcebergTable, expired: Sequence[Json]) -> None:
    """After each commit, with the snapshots that it removed. A failure only leaves files behind."""
    metadata, old = table.metadata, list(expired)
    # Where snapshots are kept for long, their metadata files would need quadratic space.
    if len(metadata.content["snapshots"]) % SEGMENT_SNAPSHOTS == 0:
        chain = filter(is_ours, metadata.ancestors(metadata.head_id))
        old += islice(chain, KEPT_SNAPSHOTS, KEPT_SNAPSHOTS + 3 * SEGMENT_SNAPSHOTS)
    if old and _is_on(metadata, "write.metadata.delete-after-commit.enabled"):
        folder, log = metadata.file.rpartition("/")[0], metadata.content["metadata-log"]
        listed = {entry["metadata-file"].rpartition("/")[2] for entry in log}
        names = {each["summary"][BASE_FILE] for each in old if is_ours(each)} - listed
        with suppress(QueryError):
            files = [f"{folder}/{name}" for name in names if _is_metadata(name)]
            table.io.delete(table.client.superseded(files))
    if expired and time.time() - _purged_at.get(metadata.uuid, 0) > _PURGE_EVERY_S:
        _purged_at[metadata.uuid] = time.time()
        threading.Thread(None, _try_purge, "tailrace-iceberg", [table.address], daemon=True).start()


def purge(table: IcebergTable, before_s: float) -> dict[str, int]:
    """Deletes the segments written before then, and the files that only they need."""
    store, metadata = _segments(table, table.metadata), table.metadata
    entries = sorted(store.entries(), key=lambda entry: entry.modified_s)
    entries = [entry for entry in entries if entry.key.endswith(".json")]
    if not (ripe := [entry.key for entry in entries if entry.modified_s < before_s]):
        return {}
    oldest_kept = [s for e in entries[len(ripe) :][:1] for s in _read(table, metadata, e.key)[-1:]]
    metadata = table.refresh()  # After the listing, so no segment is newer than this.
    gone = [each for key in ripe for each in _read(table, metadata, key)]
    counts = delete_files_of(table, gone, oldest_kept)
    store.delete(ripe)
    return counts


def delete_files_of(
    table: IcebergTable, gone: Sequence[Json], archived: Sequence[Json] = ()
) -> dict[str, int]:
    """Deletes what only those former ancestors needed. It can be repeated if it is cut short.

    Of later ancestors, only the oldest can hold such a file without a later one holding it too.
    """
    metadata, manifests = table.metadata, table.manifests
    chain = list(metadata.ancestors(metadata.head_id))
    between = {snapshot["snapshot-id"] for snapshot in chain[1:-1]}
    kept = [*archived, *(s for n, s in metadata.snapshots.items() if n not in between)]
    kept_manifests = {m["manifest_path"]: m for each in kept for m in manifests.of(each)}
    lists: list[str] = []
    listed: set[str] = set()
    files: dict[str, int] = {}
    for snapshot in (each for each in gone if each["snapshot-id"] not in metadata.snapshots):
        with suppress(MissingFile):
            listed |= {manifest["manifest_path"] for manifest in manifests.of(snapshot)}
            lists.append(snapshot["manifest-list"])
            deleted = manifests.changed_by(metadata, snapshot, Status.DELETED)
            files |= {entry.path: entry.content for entry in deleted}
    expired = {snapshot["snapshot-id"] for snapshot in gone}
    for child in (each for each in kept if each.get("parent-snapshot-id") in expired):
        deleted = manifests.changed_by(metadata, child, Status.DELETED)
        files |= {entry.path: entry.content for entry in deleted}
    for entry in manifests.live(metadata, list(kept_manifests.values())) if files else ():
        files.pop(entry.path, None)
    files = {path: content for path, content in files.items() if metadata.owns(path)}
    for paths in (files, listed := listed - kept_manifests.keys(), lists):
        table.io.delete(paths)
    kinds = ("data_files", "position_delete_files", "equality_delete_files")
    counts = {kind: list(files.values()).count(n) for n, kind in enumerate(kinds)}
    return counts | {"manifest_files": len(listed), "manifest_lists": len(lists)}


def retention_ms(metadata: Metadata) -> int:
    return _setting(metadata, _AGE) or _RETENTION_MS


def _try_purge(address: Address) -> None:
    with suppress(QueryError), closing(IcebergTable(address)) as table:
        # Reads that are under way get an hour, however short the retention is.
        purge(table, time.time() - max(retention_ms(table.refresh()) / 1000, _PURGE_EVERY_S))


def may_delete(metadata: Metadata) -> bool:
    return _is_on(metadata, "gc.enabled")


def _is_on(metadata: Metadata, name: str) -> bool:
    return metadata.properties.get(name, "true").lower() == "true"


def _setting(metadata: Metadata, name: str) -> int | None:
    own: int | None = metadata.content["refs"].get(MAIN, {}).get(name)
    if own is None and f"history.expire.{name}" in metadata.properties:
        return metadata.number(f"history.expire.{name}", 0)
    return own


def _is_metadata(name: str) -> bool:
    return "/" not in name and name.endswith(".metadata.json")


def _segments(table: IcebergTable, metadata: Metadata) -> Store:
    return table.io.folder(f"{metadata.folder('metadata')}/expired")


def _read(table: IcebergTable, metadata: Metadata, key: str) -> list[Json]:
    with suppress(FileNotFoundError):
        return list(from_json(_segments(table, metadata).get(key)))
    return []
