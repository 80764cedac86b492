"""The columns of a log checkpoint, and reading them."""

import json
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.actions import of_kind
from tailrace.connectors.delta.folder import LOG, Commit, TableFolder
from tailrace.connectors.delta.listing import Checkpoint
from tailrace.errors import QueryError
from tailrace.storage.file_reader import StoredFile


class UnreadableCheckpoint(QueryError):
    pass


def _struct(**fields: pa.DataType) -> pa.DataType:
    return pa.struct(fields)


_TEXT, _INT, _LONG, _FLAG = pa.string(), pa.int32(), pa.int64(), pa.bool_()
_MAP, _NAMES = pa.map_(_TEXT, _TEXT), pa.list_(_TEXT)
_OF_ANY_FILE = {
    "path": _TEXT,
    "partitionValues": _MAP,
    "size": _LONG,
    "dataChange": _FLAG,
    "deletionVector": _struct(
        storageType=_TEXT, pathOrInlineDv=_TEXT, offset=_INT, sizeInBytes=_INT, cardinality=_LONG
    ),
    "baseRowId": _LONG,
    "defaultRowCommitVersion": _LONG,
}
TYPES = {
    "protocol": _struct(
        minReaderVersion=_INT, minWriterVersion=_INT, readerFeatures=_NAMES, writerFeatures=_NAMES
    ),
    "metaData": _struct(
        id=_TEXT,
        name=_TEXT,
        description=_TEXT,
        format=_struct(provider=_TEXT, options=_MAP),
        schemaString=_TEXT,
        partitionColumns=_NAMES,
        configuration=_MAP,
        createdTime=_LONG,
    ),
    "txn": _struct(appId=_TEXT, version=_LONG, lastUpdated=_LONG),
    "domainMetadata": _struct(domain=_TEXT, configuration=_TEXT, removed=_FLAG),
    "add": _struct(
        **_OF_ANY_FILE, modificationTime=_LONG, stats=_TEXT, tags=_MAP, clusteringProvider=_TEXT
    ),
    "remove": _struct(**_OF_ANY_FILE, deletionTimestamp=_LONG, extendedFileMetadata=_FLAG),
    "sidecar": _struct(path=_TEXT, sizeInBytes=_LONG),
    "checkpointMetadata": _struct(version=_LONG),
}


def as_column(kind: str, actions: Sequence[Json]) -> pa.Array:
    return pa.array(actions, TYPES[kind])


def as_dicts(column: pa.Array) -> list[Json]:
    """As a commit's JSON would have them."""
    found: list[Json] = [{} for _ in range(len(column))]
    for name, values in zip(column.type.names, column.flatten(), strict=True):
        if values.null_count < len(values):
            rows = compress(found, np.asarray(values.is_valid()).tolist())
            for row, value in zip(rows, _python(values.drop_null()), strict=True):
                row[name] = value
    return found


def _python(values: pa.Array) -> list[Any]:
    """Many times quicker than `to_pylist` for structs and maps. None of the values is null."""
    if pa.types.is_struct(values.type):
        return as_dicts(values)
    if not pa.types.is_map(values.type):
        return list(values.to_pylist())
    pairs = list(zip(values.keys.to_pylist(), values.items.to_pylist(), strict=True))
    return [dict(pairs[start:end]) for start, end in pairwise(values.offsets.to_pylist())]


def read_checkpoint(
    folder: TableFolder, checkpoint: Checkpoint, kinds: Sequence[str]
) -> dict[str, pa.Array]:
    """The actions of each of those kinds."""
    found: dict[str, list[pa.Array]] = {kind: [as_column(kind, [])] for kind in [*kinds, "sidecar"]}
    files = [(part.key, part.size) for part in checkpoint.parts]
    for key, size in files:
        try:
            for kind, column in _columns_in(folder, key, size, list(found)):
                found[kind].append(column)
                if kind == "sidecar" and {"add", "remove"} & {*kinds}:  # They hold nothing else.
                    files += map(_sidecar, column.to_pylist())
        except (OSError, ValueError, pa.ArrowException):
            raise UnreadableCheckpoint(
                f"{folder.url}/{key} is missing or damaged. Restore it."
            ) from None
    return {kind: pa.concat_arrays(found[kind]) for kind in kinds}


def _sidecar(action: Json) -> tuple[str, int]:
    return f"{LOG}/_sidecars/{action['path'].rpartition('/')[2]}", action["sizeInBytes"]


def _columns_in(
    folder: TableFolder, key: str, size: int, kinds: list[str]
) -> Iterator[tuple[str, pa.Array]]:
    if key.endswith(".json"):
        actions = Commit.parse(0, folder.store.get(key)).actions
        yield from ((kind, as_column(kind, of_kind(kind, actions))) for kind in kinds)
        return
    file = pq.ParquetFile(StoredFile(folder.store, key, size), coerce_int96_timestamp_unit="us")
    present = [kind for kind in kinds if kind in file.schema_arrow.names]
    rows = file.read(present, use_threads=False)
    for kind in present:
        for chunk in rows[kind].chunks:
            if chunk.null_count < len(chunk):
                yield kind, _fitted(chunk.drop_null(), TYPES[kind])


def _fitted(stored: pa.Array, wanted: pa.DataType) -> pa.Array:
    if not pa.types.is_struct(wanted):
        return stored.cast(wanted)
    given = dict(zip(stored.type.names, stored.flatten(), strict=True))
    if "stats_parsed" in given and ("stats" not in given or given["stats"].null_count):
        texts = [each and json.dumps(_plain(each)) for each in given["stats_parsed"].to_pylist()]
        parsed = pa.array(texts, _TEXT)
        given["stats"] = pc.coalesce(given.get("stats", parsed), parsed)
    parts = [
        _fitted(given[f.name], f.type) if f.name in given else pa.nulls(len(stored), f.type)
        for f in wanted
    ]
    return pa.StructArray.from_arrays(parts, type=wanted, mask=stored.is_null())


def _plain(statistics: dict[str, Any]) -> Json:
    """Those that JSON holds as they are. Without the others, fewer files are skipped."""
    return {
        name: _plain(value) if isinstance(value, dict) else value
        for name, value in statistics.items()
        if isinstance(value, dict | int | str)
    }
