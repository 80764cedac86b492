"""VACUUM: deleting the files that no recent version needs."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.delta import deletion_vectors, replay, settings
from tailrace.connectors.delta.actions import now_ms
from tailrace.connectors.delta.folder import LOG, TableFolder
from tailrace.connectors.delta.layout import naming
from tailrace.connectors.delta.protocol_versions import require_writable
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.transaction import Transaction, commit
from tailrace.errors import Refused
from tailrace.storage import FileStatus

_HOUR_MS = 3_600_000
# A partition's column may begin with an underscore, which otherwise hides a folder.
_DATA_FILE = re.compile(
    r"(?:(?:[^._/][^/]*|_change_data|_[^/=]*=[^/]*)/)*[^._/][^/]*\.(?:parquet|bin|draft)"
)
_OF_ANOTHER_TABLE = re.compile(r"(.+/)(?:_delta_log|_tailrace|_spark_metadata)/")
_WITHOUT_FILES = {
    *("rowTracking", "materializePartitionColumns"),
    *("variantShredding", "variantShredding-preview", "collations", "collations-preview"),
}
"""Features that we cannot write rows for, but that keep no files of their own."""


def vacuum(
    snapshot: Snapshot, retain_hours: float | None, *, dry_run: bool, is_checked: bool
) -> list[str]:
    """The keys of the files that it has deleted, or would."""
    with naming(snapshot.folder):
        features = {*(snapshot.protocol.get("writerFeatures") or ())} - _WITHOUT_FILES
        require_writable(snapshot.protocol["minWriterVersion"], features)
    own_ms = settings.file_retention_ms(snapshot.settings)
    retain_ms = own_ms if retain_hours is None else int(retain_hours * _HOUR_MS)
    if retain_ms < 0:
        raise Refused("VACUUM cannot retain less than 0 hours.")
    if is_checked and retain_ms < own_ms:
        raise Refused(
            f"[DELTA_VACUUM_RETENTION_PERIOD_TOO_SHORT] The table keeps files for "
            f"{own_ms / _HOUR_MS:g} hours. With less, VACUUM may delete files that a reader or a "
            "writer is still using. If none is, set "
            "spark.databricks.delta.retentionDurationCheck.enabled to false."
        )
    unused = _unused(snapshot, now_ms() - retain_ms)
    keys = sorted(file.key for file in unused)
    if not dry_run:
        given = {"retentionCheckEnabled": is_checked, "defaultRetentionMillis": own_ms}
        if retain_hours is not None:
            given["specifiedRetentionMillis"] = retain_ms
        parameters = {name: json.dumps(value) for name, value in given.items()}
        planned = {"numFilesToDelete": len(keys), "sizeOfDataToDelete": sum(f.size for f in unused)}
        commit(snapshot.updated(), Transaction("VACUUM START", parameters, [], planned))
        snapshot.store.delete(keys)
        done = Transaction(
            "VACUUM END", {"status": "COMPLETED"}, [], {"numDeletedFiles": len(keys)}
        )
        commit(snapshot.updated(), done)
    return keys


def _unused(snapshot: Snapshot, oldest_ms: int) -> list[FileStatus]:
    folder = snapshot.folder
    old = [file for file in _data_files(folder) if file.modified_s * 1000 < oldest_ms]
    # After the listing, so that a file that was committed meanwhile counts as used.
    adds, removes = replay.file_actions(folder, snapshot.updated().version, "add", "remove")
    recent = removes.filter(pc.greater_equal(removes.field("deletionTimestamp"), oldest_ms))
    used = {*_keys(folder, adds), *_keys(folder, recent)}
    return [file for file in old if not {file.key, file.key.rpartition("/")[2]} & used]


def _data_files(folder: TableFolder) -> list[FileStatus]:
    """Spark takes any file that is not hidden. That would include another table in this one's
    folder, or a query's checkpoint."""

    def enter(key: str) -> bool:
        is_link = not folder.store.is_remote and Path(folder.url, key).is_symlink()
        return key != LOG and not is_link

    listed = folder.store.entries("", enter)
    others = tuple({found[1] for file in listed if (found := _OF_ANOTHER_TABLE.match(file.key))})
    return [f for f in listed if _DATA_FILE.fullmatch(f.key) and not f.key.startswith(others)]


def _keys(folder: TableFolder, files: pa.Array) -> Iterator[str]:
    """An absolute path gives just its file's name. It may be this folder, spelled another way."""
    vectors = map(deletion_vectors.path_of, files.field("deletionVector").drop_null().to_pylist())
    for path in (*files.field("path").to_pylist(), *filter(None, vectors)):
        yield folder.locate(path)[1]
