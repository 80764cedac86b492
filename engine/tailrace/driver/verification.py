"""Checking, when a run starts, that the files of the last commit are intact."""

from bisect import bisect
from collections.abc import Collection
from functools import partial
from itertools import chain

from tailrace.checkpoint.blobs import map_blobs, read_blob
from tailrace.checkpoint.records import Blob, Commit
from tailrace.dataflow.messages import Pool
from tailrace.state.rows import HashRange
from tailrace.storage import Storage, Store

SMALL_STATE_BYTES = 1 << 20
"""The driver checks this much itself, so that recovery need not wait for executors."""


def verify_on_driver(store: Store, commit: Commit) -> bool:
    """Checks every file but those of a large state. Returns whether that was all."""
    state = {run.blob for run in chain(*commit.state)}
    is_small = sum(blob.size for blob in state) <= SMALL_STATE_BYTES
    _verify(store, [blob for blob in commit.blobs() if is_small or blob not in state])
    return is_small


def verify_on_executors(pool: Pool, storage: Storage, checkpoint: str, commit: Commit) -> None:
    """Each state file is checked once, by an executor that owns some of its keys."""
    starts = [HashRange.share(executor, pool.size).low for executor in range(pool.size)]
    owners = {run.blob: bisect(starts, run.low_hash) - 1 for run in chain(*commit.state)}
    shares: list[list[Blob]] = [[] for _ in starts]
    for blob, executor in owners.items():
        shares[executor].append(blob)
    pool.call([partial(_open_and_verify, storage, checkpoint, s) if s else None for s in shares])


def _open_and_verify(storage: Storage, checkpoint: str, blobs: Collection[Blob]) -> None:
    _verify(storage.open(checkpoint), blobs)


def _verify(store: Store, blobs: Collection[Blob]) -> None:
    map_blobs(lambda blob: len(read_blob(store, blob)), blobs, is_remote=store.is_remote)
