"""Applying delete files: by position, by deletion vector, and by equality."""

import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.scan import (
    DELETED_PATH_ID,
    DELETED_POSITION_ID,
    DeleteFile,
    FileTask,
)
from tailrace.errors import QueryError, requires_extra

ReadColumns = Callable[[DeleteFile, Sequence[Json]], list[pa.ChunkedArray]]
_POSITION_FIELDS = [
    {"id": DELETED_PATH_ID, "name": "file_path", "type": "string"},
    {"id": DELETED_POSITION_ID, "name": "pos", "type": "long"},
]
_VECTOR_MAGIC = bytes.fromhex("d1d33964")
_CACHED_BYTES = 64 << 20


class Deletes:
    """A delete file often applies to many data files in turn, so the latest are kept."""

    def __init__(self, io: FileIO, read: ReadColumns) -> None:
        self._io, self._read = io, read
        self._cache: dict[str, list[pa.ChunkedArray]] = {}

    def positions(self, task: FileTask) -> np.ndarray:
        """The rows of the file that are deleted by position, in ascending order."""
        own = {delete.path for delete in task.deletes}
        if sum(c.nbytes for columns in self._cache.values() for c in columns) > _CACHED_BYTES:
            self._cache = {path: columns for path, columns in self._cache.items() if path in own}
        found = [np.empty(0, np.int64)]
        for delete in task.deletes:
            if delete.vector:
                found.append(self._vector(delete.path, *delete.vector))
            elif not delete.key:
                paths, positions = self._columns(delete, _POSITION_FIELDS)
                found.append(positions.filter(pc.equal(paths, task.path)).to_numpy())
        return np.sort(np.concatenate(found))

    def live(
        self,
        task: FileTask,
        positions: np.ndarray,
        first: int,
        rows: int,
        columns: Mapping[int, pa.ChunkedArray],
    ) -> np.ndarray:
        """Which of these rows are left. `columns` has their keys, by field id."""
        is_live = np.ones(rows, bool)
        low, high = np.searchsorted(positions, [first, first + rows])
        is_live[positions[low:high] - first] = False
        by_key: dict[tuple[int, ...], list[list[pa.ChunkedArray]]] = {}
        for delete in filter(lambda each: each.key, task.deletes):
            ids = tuple(field["id"] for field in delete.key)
            by_key.setdefault(ids, []).append(self._columns(delete, delete.key))
        for ids, files in by_key.items():
            deleted = [
                pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)
                for parts in zip(*files, strict=True)
            ]
            is_live &= ~_is_among([columns[number] for number in ids], deleted)
        return is_live

    def _columns(self, delete: DeleteFile, fields: Sequence[Json]) -> list[pa.ChunkedArray]:
        if delete.path not in self._cache:
            self._cache[delete.path] = self._read(delete, fields)
        return self._cache[delete.path]

    def _vector(self, path: str, offset: int, length: int) -> np.ndarray:
        with requires_extra("iceberg"):
            from pyroaring import BitMap64

        store, key = self._io.locate(path)
        try:
            blob = store.get_range(key, offset, offset + length)
        except FileNotFoundError:
            raise self._io.missing(path) from None
        if blob[4:8] != _VECTOR_MAGIC or zlib.crc32(blob[4:-4]).to_bytes(4) != blob[-4:]:
            raise QueryError(f"A deletion vector in {path} is damaged. Restore it.", detail="")
        return np.asarray(BitMap64.deserialize(blob[8:-4]).to_array(), np.int64)


def _is_among(keys: Sequence[pa.ChunkedArray], deleted: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """Null equals null. Each column in turn refines a number for the key, or -1 for no match."""
    own, theirs = np.zeros(len(keys[0]), np.int64), np.zeros(len(deleted[0]), np.int64)
    for column, values in zip(keys, deleted, strict=True):
        # The rows at hand are hashed, since there may be far more deletes.
        distinct = pc.unique(column)
        own = own * len(distinct) + pc.index_in(column, distinct).to_numpy()
        found = pc.index_in(values, distinct).fill_null(-1).to_numpy()
        theirs = np.where((theirs < 0) | (found < 0), -1, theirs * len(distinct) + found)
        known = pc.unique(own)
        own, theirs = (
            np.asarray(pc.index_in(each, known).fill_null(-1), np.int64) for each in (own, theirs)
        )
    return np.isin(own, theirs)
