"""The pieces that a read is planned in: one for each file, as JSON that a checkpoint can hold.

A piece has the parts of an action that locate its rows. One of the change data feed also has
`version`, `time_ms` and, unless its file says so for each row, `change`. If it stands for the
difference between two deletion vectors, `before` is the one to subtract. `span` limits a piece
to part of its file.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import settings
from tailrace.connectors.delta.actions import commit_info, data_changes, of_kind
from tailrace.connectors.delta.deletion_vectors import path_of
from tailrace.connectors.delta.folder import Commit, TableFolder
from tailrace.connectors.delta.scan import FileScan
from tailrace.connectors.delta.versions import committed_ms
from tailrace.connectors.row_buffer import gathered
from tailrace.datatypes import Field
from tailrace.errors import Refused
from tailrace.storage.concurrency import map_concurrently

CHANGE_TYPE, VERSION, TIME = CHANGE_COLUMNS = (
    Field("_change_type", dt.STRING),
    Field("_commit_version", dt.BIGINT),
    Field("_commit_timestamp", dt.TIMESTAMP),
)
USUAL_COMPRESSION = 4
_MERGE_METRICS = ("numTargetRowsInserted", "numTargetRowsUpdated", "numTargetRowsDeleted")


def piece_of(file: Json) -> Json:
    kept = ("path", "partitionValues", "deletionVector")
    return {name: file[name] for name in kept if file.get(name)} | {"size": file.get("size") or 0}


def oldest_first(adds: Sequence[Json]) -> list[Json]:
    return sorted(adds, key=lambda add: (add.get("modificationTime") or 0, add["path"]))


def missing_file(folder: TableFolder, files: Sequence[Json]) -> str | None:
    """The path of one of the files, or of their deletion vectors, that has gone."""

    def if_missing(path: str) -> str | None:
        store, key = folder.locate(path)
        return None if store.stat(key) else path

    vectors = (file.get(name) for file in files for name in ("deletionVector", "before"))
    paths = {*(file["path"] for file in files), *filter(None, map(path_of, filter(None, vectors)))}
    found = map_concurrently(if_missing, paths, is_remote=folder.store.is_remote)
    return min(filter(None, found), default=None)


def require_change_feed(folder: TableFolder, metadata: Json, version: int) -> None:
    if not settings.is_on(metadata.get("configuration") or {}, "delta.enableChangeDataFeed"):
        raise Refused(
            f"[DELTA_MISSING_CHANGE_DATA] Changes were not recorded for version {version} of "
            f"{folder}. Set its property delta.enableChangeDataFeed to true, and start from a "
            "version that has it."
        )


def change_pieces(folder: TableFolder, commit: Commit, time_ms: int | None = None) -> list[Json]:
    """A version's change data feed. A writer stores it only if adds and removes do not tell it."""
    pieces = list(map(piece_of, of_kind("cdc", commit.actions))) or _implied_changes(commit)
    if pieces and time_ms is None:
        time_ms = committed_ms(folder, commit)
    return [piece | {"version": commit.version, "time_ms": time_ms} for piece in pieces]


def _implied_changes(commit: Commit) -> list[Json]:
    about = commit_info(commit.actions)
    metrics = about.get("operationMetrics") or {}
    if about.get("operation") == "MERGE" and all(
        str(metrics.get(name)) == "0" for name in _MERGE_METRICS
    ):
        return []  # It may have rewritten files, but it changed no row.
    added, removed = (
        {each["path"]: piece_of(each) for each in data_changes(kind, commit.actions)}
        for kind in ("add", "remove")
    )
    pieces = [piece | {"change": "delete"} for path, piece in removed.items() if path not in added]
    for path, new in added.items():
        if not (old := removed.get(path)):
            pieces.append(new | {"change": "insert"})
            continue
        for change, more, fewer in (("delete", new, old), ("insert", old, new)):
            if vector := more.get("deletionVector"):
                vectors = {"deletionVector": vector, "before": fewer.get("deletionVector")}
                pieces.append({**new, **vectors, "change": change})
    return pieces


def read_pieces(scan: FileScan, pieces: Sequence[Json]) -> Iterator[pa.Table]:
    """Their rows in order, a few megabytes at a time however small the files are."""
    if any("version" in piece for piece in pieces):  # Only files of changes have this column.
        field = {"name": CHANGE_TYPE.name, "type": "string", "metadata": {}}
        scan = replace(scan, struct=scan.struct | {"fields": [*scan.struct["fields"], field]})
    fetched = zip(pieces, scan.contents(pieces), strict=True)
    return gathered(rows for piece, content in fetched for rows in _rows_of(scan, piece, content))


def _rows_of(scan: FileScan, piece: Json, content: bytes | None) -> Iterator[pa.Table]:
    constants, only = {}, None
    if "version" in piece:
        constants[VERSION.name] = pa.scalar(piece["version"], VERSION.type.arrow())
        constants[TIME.name] = pa.scalar(piece["time_ms"] * 1000, TIME.type.arrow())
    if "change" in piece:
        constants[CHANGE_TYPE.name] = pa.scalar(piece["change"])
    if "before" in piece:
        now, before = (scan.deleted_rows(piece[name]) for name in ("deletionVector", "before"))
        only = np.setdiff1d(now, before, assume_unique=True)
    names = {name.lower(): value for name, value in constants.items()}
    wanted = {f.name: names[f.name.lower()] for f in scan.request.fields if f.name.lower() in names}
    return scan.read(piece, piece.get("span"), only=only, constants=wanted, content=content)
