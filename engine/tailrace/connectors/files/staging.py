"""Output files that appear whole, once, and only after their batch has committed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

import pyarrow as pa

from tailrace.checkpoint.blobs import unique_name
from tailrace.checkpoint.cleanup import delete_through
from tailrace.checkpoint.records import StagedFile
from tailrace.connectors.files import partitions
from tailrace.connectors.row_buffer import RowBuffer, partitioned
from tailrace.errors import QueryError, Refused
from tailrace.spec.paths import is_remote
from tailrace.storage import Storage, Store
from tailrace.storage.concurrency import map_concurrently

T = TypeVar("T")
_FILE_BYTES = 64 << 20
_NAME = re.compile(r"part-([0-9]{10,})-[0-9]+-[0-9]+-([0-9a-f]{32})")


def folder_of(query_id: str) -> str:
    return f"_staging/{query_id}"


def owner_and_batch(key: str) -> tuple[str, int] | None:
    """The query's id and the batch that a sink's file is named for."""
    name = _NAME.match(key.rpartition("/")[2])
    return (name[2], int(name[1])) if name else None


class StagingWriter:
    """Writes one executor's rows for one batch under names that no reader's glob matches."""

    def __init__(
        self,
        store: Store,
        encode: Callable[[pa.Table], bytes],
        *,
        extension: str,
        query_id: str,
        batch: int,
        executor: int,
        folder_columns: int = 0,
    ) -> None:
        """The last `folder_columns` of each table are text, and say which folder a row goes to."""
        self._extension, self._folder_columns = extension, folder_columns
        self._store, self._encode = store, encode
        self._query_id, self._batch = query_id, batch
        self._name = f"part-{batch:010}-{executor:03}-%04d-{query_id}"
        self._buffer = RowBuffer(_FILE_BYTES, self._stage_files)
        self._staged: list[StagedFile] = []

    def write(self, table: pa.Table) -> None:
        step = max(1, len(table) * _FILE_BYTES // max(1, table.nbytes))
        for start in range(0, len(table), step):  # A file is encoded in memory, so it stays small.
            self._buffer.add(table.slice(start, step))

    def finish(self) -> list[StagedFile]:
        self._buffer.flush()
        return self._staged

    def _stage_files(self, table: pa.Table) -> None:
        width = table.num_columns - self._folder_columns
        for rows in partitioned(table, table.columns[width:]):
            values = {
                rows.field(n).name: rows[n][0].as_py() for n in range(width, rows.num_columns)
            }
            folder, omitted = partitions.folder_for(values)
            name = self._name % len(self._staged) + (partitions.NOTED if omitted else "")
            key = f"{folder}{name}.{self._extension}"
            if note := partitions.values_file_of(key):
                self._stage(note, json.dumps(omitted).encode())
            self._stage(key, self._encode(rows.select(range(width))))

    def _stage(self, key: str, data: bytes) -> None:
        staged_key = f"{folder_of(self._query_id)}/{unique_name(self._batch)}.staged"
        self._store.put(staged_key, data)
        self._staged.append(StagedFile(url=self._store.url, staged_key=staged_key, key=key))


def unshared_folder_error(url: str) -> QueryError:
    return QueryError(
        f"{url} is not the same folder for the driver and every executor, or was emptied. On a "
        "cluster, use s3:// or a disk that all nodes mount."
    )


def lost_files(staged: Iterable[StagedFile], storage: Storage) -> Iterator[StagedFile]:
    """Files that are neither staged nor published. Publishing would skip them silently."""

    def if_lost(store: Store, file: StagedFile) -> StagedFile | None:
        return None if store.stat(file.staged_key) or store.stat(file.key) else file

    return filter(None, _map_files(if_lost, staged, storage))


def require_no_overwrite(staged: Iterable[StagedFile], storage: Storage) -> None:
    """Refuses to overwrite a file. On a remote store, the sink's markers do that more cheaply."""

    def check(store: Store, file: StagedFile) -> None:
        if store.stat(file.key):
            raise Refused(
                f"{file.url}/{file.key} is there already, and would be overwritten. Another query "
                "or a newer copy of the checkpoint wrote it. Remove it, or write to another folder."
            )

    _map_files(
        check, (f for f in staged if not (is_remote(f.url) and _NAME.search(f.key))), storage
    )


def publish(staged: Iterable[StagedFile], storage: Storage) -> None:
    """On a remote store, several files move at a time."""
    for _, files in groupby(sorted(staged, key=_publishing_order), key=_publishing_order):
        _map_files(lambda store, file: store.move(file.staged_key, file.key), files, storage)


def _publishing_order(file: StagedFile) -> int:
    """A reader needs a file's note before the file, and `_SUCCESS` says that all are there."""
    name = file.key.rpartition("/")[2]
    return 2 if name == "_SUCCESS" else 0 if name.startswith("_") else 1


def _map_files(
    action: Callable[[Store, StagedFile], T], staged: Iterable[StagedFile], storage: Storage
) -> list[T]:
    files = list(staged)
    stores = {url: storage.open(url) for url in {file.url for file in files}}
    return map_concurrently(
        lambda file: action(stores[file.url], file), files, is_remote=any(map(is_remote, stores))
    )


def discard_staged(store: Store, query_id: str, published_batch: int) -> None:
    """Removes the staged files of failed attempts. Those of later batches may still be
    committed."""
    delete_through(store, folder_of(query_id), published_batch)
