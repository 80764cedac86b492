"""Removing what no retained batch needs.

A file is deleted only after the batch in its name has committed, and no retained commit uses it. No
later owner can need such a file, so a paused driver may safely resume its cleanup.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from tailrace.checkpoint import blobs
from tailrace.checkpoint.log import (
    COMMITS,
    OFFSETS,
    OWNERS,
    REVISIONS,
    SEALS,
    CheckpointLog,
    listings,
)
from tailrace.checkpoint.records import Commit
from tailrace.errors import QueryError
from tailrace.storage import FileStatus, Store

RETAINED_BATCHES = 5
REBUILDS = "rebuilds"


class CleanupFailed(QueryError):
    """The store failed to delete unneeded files. That wastes space, but does no other harm."""


def clean_checkpoint(log: CheckpointLog, retained: Sequence[Commit]) -> None:
    """Deletes all but the retained commits, the files that they use, and later batches' files."""
    folders = (OWNERS, REVISIONS, blobs.FOLDER, OFFSETS, SEALS, COMMITS)
    owners, revisions, files, *records = listings(log.store, *folders)
    log.require_owner()
    live = {blob.key for commit in retained for blob in commit.blobs()}
    # Recovery checks the last commit against the one before.
    oldest = min(retained[0].batch, retained[-1].batch - 1)
    adopted = retained[-1].handover_id
    rebuilt = log.store.entries(f"{REBUILDS}/{adopted}") if adopted else []
    discard(
        log.store,
        [
            *(entry.key for entry in rebuilt if entry.key not in live),
            *_through(chain(*records), oldest - 1),
            *_through(owners + revisions, log.epoch - 1),
            *_through(files, retained[-1].batch, live),
        ],
    )


def discard(store: Store, keys: Iterable[str]) -> None:
    try:
        store.delete(keys)
    except QueryError as error:
        raise CleanupFailed(str(error)) from None


def delete_through(store: Store, folder: str, last: int, keep: Collection[str] = ()) -> None:
    """Delete the folder's files whose names start with a number up to `last`."""
    discard(store, _through(store.entries(folder), last, keep))


def _through(entries: Iterable[FileStatus], last: int, keep: Collection[str] = ()) -> list[str]:
    return [
        entry.key
        for entry in entries
        if (number := blobs.leading_number(entry.key)) is not None
        and number <= last
        and entry.key not in keep
    ]
