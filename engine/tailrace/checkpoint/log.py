"""The create-only logs of a checkpoint, and the ownership that keeps two drivers apart."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.checkpoint import blobs
from tailrace.checkpoint.records import Commit, Metadata, Offsets, R, damaged, decode, encode
from tailrace.errors import Fenced, QueryError, Refused
from tailrace.storage import Entry, Store
from tailrace.storage.together import map_together, together

METADATA, SAVEPOINT = "metadata", "savepoint"
OWNERS, OFFSETS, COMMITS, SEALS = "owners", "offsets", "commits", "seals"


class Overtaken(Exception):
    """An earlier owner wrote this record before it noticed us. Read the log again."""


@dataclass(frozen=True)
class History:
    commit: Commit
    sealed: bool
    """Whether the commit's output is known to have been published."""
    pending: Offsets | None


def numbered(folder: str, number: int) -> str:
    return f"{folder}/{number:010}"


def newest_in(entries: Iterable[Entry]) -> int:
    return max(numbers_of(entries), default=0)


def numbers_of(entries: Iterable[Entry]) -> list[int]:
    names = (entry.key.rpartition("/")[2] for entry in entries)
    return sorted(int(name) for name in names if name.isdecimal())


def numbers_in(store: Store, folder: str) -> list[int]:
    return numbers_of(store.entries(folder))


def listings(store: Store, *folders: str) -> list[list[Entry]]:
    return map_together(store.entries, folders, is_remote=store.is_remote)


def has_begun(store: Store) -> bool:
    return any(listings(store, OFFSETS, COMMITS, SEALS, blobs.FOLDER))


def read_beginning(store: Store) -> tuple[Metadata | None, bool]:
    """The metadata, or None for a new checkpoint, and whether a batch or a restore has begun.
    Safe to call while another driver runs."""
    metadata, begun, is_savepoint = together(
        lambda: _read_if_there(store, METADATA, Metadata),
        lambda: has_begun(store),
        lambda: store.stat(SAVEPOINT),
        is_remote=store.is_remote,
    )
    if is_savepoint:
        raise Refused(
            f"{store.url} is a savepoint, which no query may write to. Name it in "
            "spec.checkpoint.fromSavepoint, and set a new spec.checkpoint.location."
        )
    if begun and not metadata:
        metadata = read_record(store, METADATA, Metadata)
    return metadata, begun or bool(metadata and metadata.origin)


def read_metadata(store: Store) -> Metadata | None:
    return read_beginning(store)[0]


def read_history(store: Store, metadata: Metadata) -> History:
    # A seal or later offsets prove a commit. It is read after all three listings, so a driver on
    # its way out never looks like a loss.
    sealed, planned, committed = map(newest_in, listings(store, SEALS, OFFSETS, COMMITS))
    last = max(committed, sealed, planned - 1, metadata.origin.batch if metadata.origin else 0)
    commit, pending = together(
        lambda: read_record(store, numbered(COMMITS, last), Commit) if last else metadata.start,
        lambda: read_record(store, numbered(OFFSETS, planned), Offsets) if planned > last else None,
        is_remote=store.is_remote,
    )
    return History(commit, sealed == last, pending)


def read_record(store: Store, key: str, kind: type[R]) -> R:
    if (record := _read_if_there(store, key, kind)) is None:
        raise damaged(f"{store.url}/{key}", "is missing")
    return record


def _read_if_there(store: Store, key: str, kind: type[R]) -> R | None:
    try:
        return decode(store.get(key), kind, f"{store.url}/{key}")
    except FileNotFoundError:
        return None


def require_owner(store: Store, epoch: int, owners: list[Entry] | None = None) -> None:
    """`owners` is their listing, if one has just been made."""
    newest = newest_in(store.entries(OWNERS) if owners is None else owners)
    if newest < epoch:
        raise damaged(f"{store.url}/{numbered(OWNERS, epoch)}", "is missing")
    if newest > epoch:
        raise Fenced(
            f"This driver was fenced: another one has taken over the checkpoint at {store.url}, "
            "and goes on from the last commit. If the two are different queries, give each its "
            "own spec.checkpoint.location."
        )


class Log:
    """The right to write a checkpoint, which lasts until a newer driver takes it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.epoch = newest_in(store.entries(OWNERS)) + 1
        while not self._claim():
            self.epoch += 1

    def require_fencing(self) -> None:
        """Before the first record is written."""
        if self._claim():
            self.require_owner()  # A newer owner may have cleaned our key away just now.
            raise QueryError(
                f"The store at {self.store.url} overwrites a key when asked only to create it, so "
                "it cannot keep two drivers apart. Use a store with conditional writes, such as "
                "S3 or a current MinIO."
            )

    def require_owner(self) -> None:
        require_owner(self.store, self.epoch)

    def begin(self, metadata: Metadata, *, replacing: bool) -> None:
        if replacing:
            self.require_owner()
            self.store.delete([METADATA])
        self._create(METADATA, encode(metadata))

    def plan(self, offsets: Offsets, *, is_pure: bool = False) -> None:
        """If the batch shows nothing before its commit, the commit's check of the owner will do."""
        self._create(numbered(OFFSETS, offsets.batch), encode(offsets), may_be_stale=is_pure)

    def withdraw(self, offsets: Offsets) -> None:
        """Forget a batch that cannot succeed, so that the next run plans it afresh."""
        self.require_owner()
        self.store.delete([numbered(OFFSETS, offsets.batch)])

    def commit(self, commit: Commit) -> None:
        self._create(numbered(COMMITS, commit.batch), encode(commit))

    def seal(self, batch: int) -> None:
        """Note that a batch is published. Without this, losing the newest commit would look like
        a crash before it, and the replay would publish its rows again."""
        self.store.put(numbered(SEALS, batch), b"")

    def _claim(self) -> bool:
        return self.store.create(numbered(OWNERS, self.epoch), uuid.uuid4().bytes)

    def _create(self, key: str, data: bytes, *, may_be_stale: bool = False) -> None:
        if (created := self.store.create(key, data)) and may_be_stale:
            return
        # Checked afterwards: a long-paused driver can create a key that cleanup has removed.
        self.require_owner()
        if not created:
            raise Overtaken(key)
