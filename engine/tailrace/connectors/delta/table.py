"""A Delta table as a static one: a version, or a range of the change data feed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import pieces
from tailrace.connectors.delta.actions import data_changes, of_kind, stored_rows
from tailrace.connectors.delta.inputs import chosen_snapshot, require_columns
from tailrace.connectors.delta.replay import VersionExpired, commits_between
from tailrace.connectors.delta.scan import FileScan
from tailrace.connectors.delta.schema_changes import schema_changes
from tailrace.connectors.delta.skipping import bounds
from tailrace.connectors.delta.snapshot import Snapshot, at_version
from tailrace.connectors.delta.versions import Timeline, instant_ms
from tailrace.connectors.file_limits import may_compare
from tailrace.connectors.mutable.skipping import is_bounded
from tailrace.connectors.protocols.tables import (
    TableVersion,
    prefers_whole_read,
    require_table_size,
)
from tailrace.datatypes.zone import in_zone
from tailrace.errors import Refused
from tailrace.formats.decoding import Request
from tailrace.spec.connectors.delta_inputs import DeltaTable
from tailrace.spec.inputs import Table
from tailrace.storage import Storage

_VALUE_BYTES = 16


@dataclass(frozen=True)
class _Version(TableVersion):
    snapshot: Snapshot


@dataclass(frozen=True)
class _Split:
    scan: FileScan = field(compare=False)
    pieces: list[Json]
    size_bytes: int

    def read(self) -> Iterator[pa.Table]:
        return pieces.read_pieces(self.scan, self.pieces)


def split_table(spec: Table, storage: Storage, request: Request, target_bytes: int) -> list[_Split]:
    options = spec.options_as(DeltaTable)
    snapshot = _snapshot(options, storage, request)
    sized = [(p, _decoded_size(p, snapshot, request)) for p in _files(snapshot, options, request)]
    if prefers_whole_read(spec, sum(size for _, size in sized)):
        return []
    scan, splits, held, held_bytes = FileScan.of(snapshot, request), [], list[Json](), 0
    for file, size in sized:
        piece, count = (
            file if "version" in file else pieces.piece_of(file),
            1 + size // target_bytes,
        )
        for n in range(count):
            span = [piece["size"] * at // count for at in (n, n + 1)]
            held.append(piece | {"span": span} if count > 1 else piece)
            if (held_bytes := held_bytes + size // count) > target_bytes // 2:
                splits.append(_Split(scan, held, held_bytes))
                held, held_bytes = [], 0
    return [*splits, _Split(scan, held, held_bytes)] if held else splits


def read_table(
    spec: Table, storage: Storage, request: Request, known: TableVersion | None
) -> TableVersion:
    options = spec.options_as(DeltaTable)
    is_fixed = options.version_as_of is not None or options.timestamp_as_of
    if isinstance(known, _Version) and is_fixed:
        return known
    snapshot, parts, files = _snapshot(options, storage, request), [request.empty()], None
    if isinstance(known, _Version):
        files = _appended(known.snapshot, snapshot, options)
        parts = parts if files is None else [known.rows]
    files = _files(snapshot, options, request) if files is None else files
    size = parts[0].nbytes
    for rows in pieces.read_pieces(FileScan.of(snapshot, request), files):
        parts.append(rows)
        require_table_size(size := size + rows.nbytes)
    rows = pa.concat_tables(parts) if parts[1:] else parts[0]
    return _Version(rows, f"version {snapshot.version}", snapshot)


def _snapshot(options: DeltaTable, storage: Storage, request: Request) -> Snapshot:
    snapshot = chosen_snapshot(options, storage)
    require_columns(snapshot, options, request.fields)
    return snapshot


def _files(snapshot: Snapshot, options: DeltaTable, request: Request) -> list[Json]:
    if options.read_change_feed:
        return list(_changes(snapshot, options))
    files = snapshot.files
    with in_zone(request.zone):
        for column, op, constants in request.limits:
            if is_bounded(column.type) and (found := bounds(snapshot, files, column)):
                files = list(compress(files, may_compare(found, op, constants)))
    return pieces.oldest_first(files)


def _decoded_size(file: Json, snapshot: Snapshot, request: Request) -> int:
    columns = max(1, len(request.fields))
    stored = file["size"] * columns // max(columns, len(snapshot.struct["fields"]))
    counted = (stored_rows(file) or 0) * columns * _VALUE_BYTES
    return int(max(stored * pieces.USUAL_COMPRESSION, counted))


def _appended(old: Snapshot, new: Snapshot, options: DeltaTable) -> list[Json] | None:
    """The files with the new rows, unless the table has changed in another way."""
    if (old.version, old.head) == (new.version, new.head):
        return []
    if options.read_change_feed or old.metadata != new.metadata or not old.is_intact():
        return None
    adds = []
    for commit in commits_between(new.folder, old.version, new.version):
        if data_changes("remove", commit.actions):
            return None
        adds += data_changes("add", commit.actions)
    return adds


def _changes(newest: Snapshot, options: DeltaTable) -> Iterator[Json]:
    """They are read with the newest schema, which each version's must fit."""
    folder, timeline = newest.folder, Timeline(newest)
    first, last = _range(timeline, options)
    with suppress(VersionExpired):
        _require_same_columns(newest, at_version(folder, first).metadata, first)
    for commit in commits_between(folder, first - 1, last):
        for metadata in of_kind("metaData", commit.actions):
            _require_same_columns(newest, metadata, commit.version)
        yield from pieces.change_pieces(folder, commit, timeline.time_ms(commit.version))


def _range(timeline: Timeline, options: DeltaTable) -> tuple[int, int]:
    first, last, newest = options.starting_version or 0, options.ending_version, timeline.newest
    if options.starting_timestamp:
        first = timeline.first_from(instant_ms(options.starting_timestamp))
    if options.ending_timestamp:
        last = timeline.newest_at(instant_ms(options.ending_timestamp))
    timeline.require(first, timeline.versions)
    if last is not None and last < first:
        raise Refused(
            f"[DELTA_INVALID_CDC_RANGE] The changes would start at version {first} and end at "
            f"version {last}. Give an end that is no earlier than the start."
        )
    return first, newest if last is None else min(last, newest)


def _require_same_columns(newest: Snapshot, metadata: Json, version: int) -> None:
    pieces.require_change_feed(newest.folder, metadata, version)
    for change in schema_changes(metadata, newest.metadata):
        if change.kind not in ("add", "widen"):
            raise Refused(
                f"[DELTA_CHANGE_DATA_FEED_INCOMPATIBLE_SCHEMA_CHANGE] After version {version} of "
                f"{newest.folder}, {change.description}. Start from a later version."
            )
