"""Reading a Delta table as a static one: whole at first, and then only what was appended."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.log import DeltaLog
from tailrace.errors import QueryError

_USUAL_COMPRESSION, _VALUE_BYTES = 4, 16


@dataclass(frozen=True)
class Snapshot:
    version: int
    commit: bytes
    """Distinguishes this version from the same one of a table that was deleted and recreated."""
    has_plain_files: bool
    """Whether files name their columns as the table does."""


def size_of(log: DeltaLog, columns: int) -> int:
    """The estimated size in memory of that many columns. The log must be loaded."""
    table = log.open(log.version)
    files = pa.table(table.get_add_actions(flatten=True))
    stored, rows = (pc.sum(files[name]).as_py() or 0 for name in ("size_bytes", "num_records"))
    share = max(1, columns) / len(table.schema().fields)
    return int(max(stored * share * _USUAL_COMPRESSION, rows * max(1, columns) * _VALUE_BYTES))


def read_version(
    log: DeltaLog, schema: pa.Schema, version: int | None = None
) -> tuple[Snapshot, Iterator[pa.Table]]:
    """Reads the given columns of a version, by default the newest."""
    table = log.open(version)
    present = [field.name for field in table.schema().fields]
    if lost := next((name for name in schema.names if name not in present), None):
        raise QueryError(f"{log.store.url} has lost the column {lost}. Start the query again.")

    def rows() -> Iterator[pa.Table]:
        try:
            for batch in pa.RecordBatchReader.from_stream(table.scan(schema.names or present[:1])):
                yield _as(schema, pa.Table.from_batches([batch]))
        except (DeltaError, pa.ArrowException, OSError) as error:
            raise log.unreadable(error) from None

    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    return Snapshot(table.version(), log.commit(table.version()), mapping == "none"), rows()


def appended(
    log: DeltaLog, schema: pa.Schema, since: Snapshot
) -> tuple[Snapshot, list[pa.Table]] | None:
    """The newest version and its new rows, unless the table has changed in another way."""
    if not since.commit or log.commit(since.version) != since.commit:
        return None
    adds: list[Json] = []
    while commit := log.commit(since.version + 1):
        since = replace(since, version=since.version + 1, commit=commit)
        actions = [json.loads(line) for line in commit.splitlines() if line]
        if _changes(actions, "remove") or any({"metaData", "protocol"} & {*a} for a in actions):
            return None
        adds += _changes(actions, "add")
    if adds and not (since.has_plain_files and all(map(_is_plain, adds))):
        return None
    try:
        return since, [_rows_of(log, add, schema) for add in adds]
    # Fall back to deltalake, which reads more kinds of file.
    except (pa.ArrowException, KeyError, FileNotFoundError):
        return None


def _changes(actions: Iterable[Json], kind: str) -> list[Json]:
    """The actions that change rows. Those of a compaction do not."""
    return [each[kind] for each in actions if kind in each and each[kind].get("dataChange", True)]


def _is_plain(add: Json) -> bool:
    return not (add.get("deletionVector") or ":" in add["path"] or add["path"].startswith("/"))


def _rows_of(log: DeltaLog, add: Json, schema: pa.Schema) -> pa.Table:
    data, folders = pa.BufferReader(log.store.get(unquote(add["path"]))), add["partitionValues"]
    stored = [name for name in schema.names if name not in folders]
    rows = pq.ParquetFile(data, coerce_int96_timestamp_unit="us").read(stored, use_threads=False)
    for name in folders.keys() & schema.names:
        rows = rows.append_column(
            name, pa.repeat(pa.scalar(folders[name] or None, "utf8"), len(rows))
        )
    return _as(schema, rows)


def _as(schema: pa.Schema, rows: pa.Table) -> pa.Table:
    rows = rows.select(schema.names)
    # Casting to no columns would lose the row count.
    return rows.cast(schema) if schema.names else rows
