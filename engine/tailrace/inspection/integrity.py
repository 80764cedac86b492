"""Checks every record, and every file that a restart or a savepoint needs, by its checksum."""

from collections.abc import Iterator
from contextlib import suppress

from tailrace.checkpoint.history import History
from tailrace.checkpoint.log import (
    COMMITS,
    OFFSETS,
    SAVEPOINT,
    numbered,
    numbers_of,
    planned_batches,
)
from tailrace.checkpoint.records import Blob, Commit, CorruptRecord, Offsets, Record, decode
from tailrace.inspection.reader import Checkpoint
from tailrace.inspection.savepoints import list_savepoints


def find_bad_files(checkpoint: Checkpoint) -> list[str]:
    faults = {*_records(checkpoint, OFFSETS, Offsets), *_records(checkpoint, COMMITS, Commit)}
    faults.update(_files(checkpoint))
    for each in list_savepoints(checkpoint):
        saved = Checkpoint(checkpoint.storage, each["path"])
        found = _files(saved)
        if saved.store.stat(SAVEPOINT):  # Otherwise it is being created or deleted.
            faults.update(found)
    return sorted(faults)


def _records(checkpoint: Checkpoint, folder: str, kind: type[Record]) -> Iterator[str]:
    store = checkpoint.store
    numbers = (planned_batches if kind is Offsets else numbers_of)(store.entries(folder))
    for key in (numbered(folder, number) for number in numbers):
        try:
            with suppress(FileNotFoundError):
                decode(store.get(key), kind, f"{store.url}/{key}")
        except CorruptRecord as error:
            yield error.fault


def _files(checkpoint: Checkpoint) -> list[str]:
    try:
        saved, blocks = checkpoint.savepoint, checkpoint.read_blocks()
        history, faults = checkpoint.read_newest(lambda h: saved.blobs() if saved else _needed(h))
    except CorruptRecord as error:
        return [error.fault]
    return [each.fault for each in (*faults, *blocks.unread(history.commit).values()) if each]


def _needed(history: History) -> Iterator[Blob]:
    """A pending batch keeps what it took from Kinesis, and from files that may still grow."""
    yield from history.commit.blobs()
    for part in history.pending.inputs.values() if history.pending else ():
        match part.ranges:
            case {"files": _, "log": dict(log)}:
                yield Blob(**log)
            case {"blocks": list(blocks), "records": _}:
                yield from (Blob(**block) for block in blocks)
