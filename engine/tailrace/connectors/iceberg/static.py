"""Reading a table as a static one, now or as it once was."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.file_limits import may_compare
from tailrace.connectors.iceberg import history, schema
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.connectors.iceberg.reader import FileReader, projection
from tailrace.connectors.iceberg.scan import FileTask, Scan
from tailrace.connectors.iceberg.source import instant_ms
from tailrace.connectors.iceberg.table import IcebergTable, naming
from tailrace.connectors.mutable.skipping import is_bounded
from tailrace.connectors.protocols.tables import (
    TableVersion,
    prefers_whole_read,
    require_table_size,
)
from tailrace.connectors.row_buffer import gathered
from tailrace.datatypes import Field
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import Refused, excerpt
from tailrace.formats.decoding import Request
from tailrace.spec import inputs
from tailrace.spec.connectors import iceberg
from tailrace.storage import Storage

_FILE_COST_BYTES = 64 << 10


@dataclass(frozen=True)
class _Version(TableVersion):
    snapshot_id: int | None
    projected: Json
    table: IcebergTable = field(compare=False)
    """Kept, so that a refresh of a table that has not changed costs one look."""


@dataclass(frozen=True)
class _Split:
    io: FileIO
    projected: Json = field(hash=False)
    tasks: Sequence[FileTask] = field(hash=False)
    fields: tuple[Field, ...]
    size_bytes: int

    def read(self) -> Iterator[pa.Table]:
        return gathered(FileReader(self.io, self.projected, self.fields).read(self.tasks))


def _open(spec: inputs.Input, storage: Storage) -> IcebergTable:
    return IcebergTable(Address(spec.options_as(iceberg.IcebergOptions), spec.name, storage))


def find_schema(spec: inputs.Input, storage: Storage) -> str:
    with closing(_open(spec, storage)) as table:
        struct = table.for_reading().schema()
        if isinstance(spec.options, iceberg.IcebergTable):
            struct = chosen(table, spec.options)[1]
    with naming(table.address):
        return as_ddl(schema.spark_fields(struct))


def chosen(table: IcebergTable, options: iceberg.IcebergTable) -> tuple[Json | None, Json]:
    """A snapshot and its schema. As in Spark, a branch has the table's current schema."""
    metadata, version = table.metadata, options.version_as_of
    if options.timestamp_as_of:
        snapshot = as_of(table, options.timestamp_as_of)
    elif version is None or version == "main":
        return metadata.head, metadata.schema()
    elif (ref := metadata.content["refs"].get(version, {})).get("type") == "branch":
        return metadata.snapshots[ref["snapshot-id"]], metadata.schema()
    else:
        snapshot = _by_id(table, str(ref.get("snapshot-id", version)))
    known = {each["schema-id"] for each in metadata.content["schemas"]}
    return snapshot, metadata.schema(
        snapshot.get("schema-id") if snapshot.get("schema-id") in known else None
    )


def as_of(table: IcebergTable, instant: str) -> Json:
    metadata, at_ms = table.metadata, instant_ms(instant)
    log = [entry for entry in metadata.content["snapshot-log"] if entry["timestamp-ms"] <= at_ms]
    if log:
        return _by_id(table, str(log[-1]["snapshot-id"]))
    older = history.lineage(table, metadata, metadata.head_id)
    if found := next((each for each in older if each["timestamp-ms"] <= at_ms), None):
        return found
    raise Refused(f"Cannot find a snapshot older than {instant} in the {table.address}.")


def _by_id(table: IcebergTable, text: str) -> Json:
    metadata = table.metadata
    for snapshots in (
        metadata.snapshots.values(),
        history.lineage(table, metadata, metadata.head_id),
    ):
        if found := next((each for each in snapshots if str(each["snapshot-id"]) == text), None):
            return found
    raise Refused(
        f"Cannot find a snapshot, branch or tag {excerpt(text)} in the {table.address}. It may "
        "have expired."
    )


def _since(table: IcebergTable, snapshot: Json | None, start: int | None) -> list[Json] | None:
    """The snapshots after `start` up to this one, oldest first. None if that is no ancestor."""
    found: list[Json] = []
    if snapshot is None or snapshot["snapshot-id"] == start:
        return found if snapshot or start is None else None
    for each in history.lineage(table, table.metadata, snapshot["snapshot-id"]):
        found.append(each)
        if each.get("parent-snapshot-id") == start:
            return found[::-1]
    return None


def _operations(snapshots: Sequence[Json]) -> list[str]:
    return [each.get("summary", {}).get("operation", "") for each in snapshots]


def _appended(table: IcebergTable, metadata: Metadata, snapshots: Sequence[Json]) -> list[FileTask]:
    appends = (s for s, op in zip(snapshots, _operations(snapshots), strict=True) if op == "append")
    return [task for each in appends for task in Scan.appended(table, metadata, each).tasks()]


def _wanted(scan: Scan, struct: Json, request: Request) -> list[FileTask]:
    """Without the files that the query's conditions rule out."""
    for column, op, constants in request.limits:
        field = schema.child_named(struct, column.name) if is_bounded(column.type) else None
        if field and schema.spark_type(field) == column.type and (found := scan.bounds(field)):
            scan.entries = list(compress(scan.entries, may_compare(found, op, constants)))
    return scan.tasks()


def _tasks(table: IcebergTable, options: iceberg.IcebergTable, request: Request) -> list[FileTask]:
    snapshot, struct = chosen(table, options)
    if (start := options.start_snapshot_id) is None:
        return _wanted(Scan.whole(table, table.metadata, snapshot), struct, request)
    if (snapshots := _since(table, snapshot, start)) is None:
        raise Refused(f"The snapshot {start} is no ancestor of the last one to read.")
    return _appended(table, table.metadata, snapshots)


def split_table(
    spec: inputs.Table, storage: Storage, request: Request, target_bytes: int
) -> list[_Split]:
    options = spec.options_as(iceberg.IcebergTable)
    with closing(_open(spec, storage)) as table:
        metadata = table.for_reading()
        struct, tasks = chosen(table, options)[1], _tasks(table, options, request)
    columns, projected = max(1, len(request.fields)), projection(metadata, struct)
    groups: list[list[FileTask]] = [[]]
    sizes, cost = [0], 0
    for task in tasks:
        size = task.memory_bytes(columns / len(struct["fields"]), columns)
        count = min(task.size, max(1, round(size / target_bytes)))
        for n in range(count):
            if cost and cost + size // count > target_bytes:
                groups, sizes, cost = [*groups, []], [*sizes, 0], 0
            part = task.between(n * task.size // count, (n + 1) * task.size // count)
            groups[-1].append(part)
            sizes[-1] += size // count
            cost += size // count + _FILE_COST_BYTES
    if prefers_whole_read(spec, sum(sizes)):
        return []
    pairs = zip(groups, sizes, strict=True)
    return [_Split(table.io, projected, group, request.fields, size) for group, size in pairs]


def read_table(
    spec: inputs.Table, storage: Storage, request: Request, known: TableVersion | None
) -> TableVersion:
    """A refresh reads only what was appended, if nothing else has happened."""
    options, old = (
        spec.options_as(iceberg.IcebergTable),
        known if isinstance(known, _Version) else None,
    )
    table = old.table if old else _open(spec, storage)
    was, metadata = old and table.metadata.uuid, table.for_reading()
    snapshot, struct = chosen(table, options)
    projected, parts = projection(metadata, struct), [request.empty()]
    is_alike = old and (was, old.projected) == (metadata.uuid, projected)
    since = _since(table, snapshot, old.snapshot_id) if old and is_alike else None
    if old and since is not None and {*_operations(since)} <= {"append", "replace"}:
        tasks, parts = _appended(table, metadata, since), [old.rows]
    else:
        tasks = _tasks(table, options, request)
    size = parts[0].nbytes
    for rows in gathered(FileReader(table.io, projected, request.fields).read(tasks)):
        parts.append(rows)
        require_table_size(size := size + rows.nbytes)
    if not spec.refresh_interval:
        table.close()
    own = snapshot["snapshot-id"] if snapshot else None
    rows = pa.concat_tables(parts) if parts[1:] else parts[0]
    return _Version(rows, f"snapshot {own}, schema {struct['schema-id']}", own, projected, table)
