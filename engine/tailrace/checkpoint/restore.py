"""Starting a checkpoint from a savepoint.

The metadata is written first, and ties the location to the savepoint. The files follow, and last
the commit. So a crash half way is resumed, and never mistaken for an empty start.
"""

import uuid
from contextlib import suppress
from dataclasses import dataclass

from tailrace.checkpoint.blobs import map_blobs, read_blob
from tailrace.checkpoint.history import read_beginning, read_history
from tailrace.checkpoint.log import (
    COMMITS,
    OFFSETS,
    SAVEPOINT,
    SEALS,
    Log,
    Overtaken,
    listings,
    newest_in,
    read_record,
)
from tailrace.checkpoint.records import Blob, Metadata, Origin, Savepoint, damaged
from tailrace.errors import Refused
from tailrace.storage import Storage, Store

SAVEPOINTS, BLOCKS = "savepoints", "blocks"


@dataclass(frozen=True)
class Past:
    """What a query that starts at a location would go on from."""

    url: str
    """Of the savepoint, if there is one, and otherwise of the location."""
    metadata: Metadata | None
    has_begun: bool
    savepoint: Savepoint | None = None
    """Only while it has yet to be restored."""
    last_batch: int = 0

    @property
    def binding(self) -> Metadata | None:
        """What the query must fit."""
        if self.savepoint:
            return self.savepoint.metadata.as_of(self.savepoint.commit)
        return self.metadata if self.has_begun else None


def read_past(storage: Storage, location: str, savepoint_path: str | None) -> Past:
    """Writes nothing. Once a savepoint is restored, it need not be there any more."""
    store = storage.open(location)
    metadata, begun = read_beginning(store)
    origin = metadata.origin if metadata else None
    if origin and max(map(newest_in, listings(store, COMMITS, OFFSETS, SEALS))) < origin.batch:
        source = storage.open(savepoint_path) if savepoint_path else None
        if source and _origin(source, savepoint := _whole(source), origin.savepoint) == origin:
            return Past(source.url, metadata, begun, savepoint)
        raise Refused(
            f"{store.url} is half restored from the savepoint {origin.savepoint}. Start from that "
            "savepoint again, or use a new location."
        )
    if not savepoint_path or (origin and _name(origin.savepoint) == _name(savepoint_path)):
        if metadata and begun:
            last = read_history(store, metadata).commit
            return Past(store.url, metadata.as_of(last), begun, last_batch=last.batch)
        return Past(store.url, metadata, begun)
    source = storage.open(savepoint_path)
    if begun or store.entries(BLOCKS):
        raise Refused(
            f"{store.url} is already in use, so it cannot start from the savepoint {source.url}. "
            "Nothing was written. Use a new location, or leave the savepoint out to go on from "
            "where this one is."
        )
    return Past(source.url, metadata, begun, _whole(source))


def restore(log: Log, storage: Storage, savepoint_path: str) -> Metadata | None:
    """The query gets a new id, so that its files and markers never pass for the original's."""
    source = storage.open(savepoint_path)
    while savepoint := (past := read_past(storage, log.store.url, savepoint_path)).savepoint:
        with suppress(Overtaken):
            own = {"query_id": uuid.uuid4().hex, "origin": _origin(source, savepoint)}
            fresh = savepoint.metadata.model_copy(update={**own, "identities": []})
            log.describe(past.metadata if past.metadata and past.has_begun else fresh)
            _copy(savepoint, source, log.store)
            log.commit(savepoint.commit)
    return past.metadata


def _whole(source: Store) -> Savepoint:
    if not source.stat(SAVEPOINT):
        raise Refused(
            f"There is no savepoint at {source.url}. Give a folder that `tailrace savepoint list` "
            f"shows, such as CHECKPOINT/{SAVEPOINTS}/NAME."
        )
    savepoint = read_record(source, SAVEPOINT, Savepoint)
    if lost := lacking(source, savepoint):
        raise damaged(f"{source.url}/{lost[0].key}", "is missing or truncated")
    return savepoint


def lacking(store: Store, savepoint: Savepoint) -> list[Blob]:
    sizes = {entry.key: entry.size for entry in store.entries()}
    return [blob for blob in savepoint.blobs() if sizes.get(blob.key) != blob.size]


def _copy(savepoint: Savepoint, source: Store, target: Store) -> None:
    map_blobs(
        lambda blob: target.put(blob.key, read_blob(source, blob)),
        lacking(target, savepoint),
        is_remote=source.is_remote or target.is_remote,
    )


def _origin(source: Store, savepoint: Savepoint, url: str | None = None) -> Origin:
    query_id, batch = savepoint.metadata.query_id, savepoint.commit.batch
    return Origin(savepoint=url or source.url, query_id=query_id, batch=batch)


def _name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
