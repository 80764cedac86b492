"""Reads a checkpoint's metadata, its last commit and any pending batch. Nothing here writes."""

from dataclasses import dataclass

from tailrace.checkpoint import blobs
from tailrace.checkpoint.log import (
    COMMITS,
    METADATA,
    OFFSETS,
    REVISIONS,
    SAVEPOINT,
    SEALS,
    is_own,
    key_of,
    listings,
    newest_in,
    nonce_of,
    numbered,
    planned_batches,
    read_if_there,
    read_record,
)
from tailrace.checkpoint.records import (
    Commit,
    CorruptRecord,
    Handover,
    Metadata,
    Offsets,
    corrupt_record,
)
from tailrace.errors import Refused
from tailrace.storage import Store
from tailrace.storage.concurrency import run_concurrently


@dataclass(frozen=True)
class History:
    commit: Commit
    sealed: bool
    """Whether the commit's output is known to have been published."""
    pending: Offsets | None


def has_started(store: Store) -> bool:
    offsets, *others = listings(store, OFFSETS, COMMITS, SEALS, blobs.FOLDER)
    return bool(planned_batches(offsets)) or any(others)


def read_start(store: Store) -> tuple[Metadata | None, bool]:
    """The metadata, or None for a new checkpoint, and whether a batch or a restore has begun.
    Safe to call while another driver runs."""
    metadata, started, is_savepoint = run_concurrently(
        lambda: _newest_metadata(store),
        lambda: has_started(store),
        lambda: store.stat(SAVEPOINT),
        is_remote=store.is_remote,
    )
    if is_savepoint:
        raise Refused(
            f"{store.url} is a savepoint, which no query may write to. Name it in "
            "spec.checkpoint.fromSavepoint, and set a new spec.checkpoint.location."
        )
    if started and not metadata:
        metadata = current_metadata(store)
    return metadata, started or bool(metadata and metadata.origin)


def read_metadata(store: Store) -> Metadata | None:
    return read_start(store)[0]


def current_metadata(store: Store) -> Metadata:
    if (metadata := _newest_metadata(store)) is None:
        raise corrupt_record(f"{store.url}/{METADATA}", "is missing")
    return metadata


def _newest_metadata(store: Store) -> Metadata | None:
    first, epoch = read_if_there(store, METADATA, Metadata), 0
    while first and (newest := newest_in(store.entries(REVISIONS))) > epoch:
        epoch = newest  # A newer owner may clean it away before it is read.
        if revised := read_if_there(store, numbered(REVISIONS, epoch), Metadata):
            return revised
    return read_record(store, numbered(REVISIONS, epoch), Metadata) if epoch else first


def read_history(store: Store, metadata: Metadata) -> History:
    """A running driver may delete a file between two reads, so a fault counts only if it
    repeats."""
    faults = set()
    while True:
        try:
            return _history(store, metadata)
        except CorruptRecord as error:
            if error.fault in faults:
                raise
            faults.add(error.fault)


def _history(store: Store, metadata: Metadata) -> History:
    # A seal, or the next batch's offsets, proves that a commit exists. It is read after all three
    # listings, so that a commit made during the listings is not taken for a lost one.
    seals, offsets, commits = listings(store, SEALS, OFFSETS, COMMITS)
    sealed, committed = newest_in(seals), newest_in(commits)
    later = (batch for batch in reversed(planned_batches(offsets)) if batch > committed)
    found = (read_record(store, numbered(OFFSETS, batch), Offsets) for batch in later)
    pending = next((each for each in found if is_own(each, metadata.query_id)), None)
    origin = metadata.origin.batch if metadata.origin else 0
    proven = max(sealed, pending.batch - 1 if pending else 0, origin)
    last = max(committed, proven)
    commit = read_record(store, numbered(COMMITS, last), Commit) if last else metadata.start
    if not is_own(commit, metadata.query_id):
        raise _foreign(store, commit, "belongs to another query")
    if pending:
        _require_follows(store, pending, commit)
    elif last > proven and commit.stamp and commit.stamp.follows:
        _require_follows(store, commit, read_if_there(store, numbered(COMMITS, last - 1), Commit))
    if handover := metadata.handover:
        commit = handover.applied(commit)
        if pending and (last, commit.handover_id) == (
            handover.commit.batch,
            handover.commit.handover_id,
        ):
            pending = _for_new_query(pending, handover)
    return History(commit, sealed == last, pending)


def _for_new_query(pending: Offsets, handover: Handover) -> Offsets:
    """The old query may have logged it, with sources and watermarks that the new one lacks."""
    commit = handover.commit
    inputs = {name: part for name, part in pending.inputs.items() if name in handover.kept_sources}
    return pending.model_copy(
        update={
            "inputs": inputs,
            "watermark_ms": max(pending.watermark_ms, commit.watermark_ms),
            "late_before_ms": commit.watermark_ms,
            "event_times": commit.event_times | pending.event_times,
        }
    )


def _require_follows(store: Store, record: Offsets | Commit, before: Commit | None) -> None:
    if record.stamp and not (before and record.stamp.follows == nonce_of(before)):
        raise _foreign(
            store, record, f"does not follow from this checkpoint's batch {record.batch - 1}"
        )


def _foreign(store: Store, record: Offsets | Commit, problem: str) -> CorruptRecord:
    return corrupt_record(
        f"{store.url}/{key_of(record)}",
        problem,
        "A run that had lost the checkpoint wrote it, or it was copied here. Stop any other query "
        f"that uses this location, and delete {numbered(OFFSETS, record.batch)} and "
        f"{numbered(COMMITS, record.batch)} from it.",
    )
