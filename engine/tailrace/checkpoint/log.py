"""The create-only logs of a checkpoint, and the ownership that keeps two drivers apart."""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress

from tailrace.checkpoint.records import (
    Commit,
    Metadata,
    Offsets,
    R,
    Stamp,
    corrupt_record,
    decode,
    encode,
    is_current,
)
from tailrace.errors import Fenced, QueryError
from tailrace.storage import FileStatus, Store
from tailrace.storage.concurrency import map_concurrently, run_concurrently

METADATA, SAVEPOINT = "metadata", "savepoint"
OWNERS, OFFSETS, COMMITS, SEALS = "owners", "offsets", "commits", "seals"
REVISIONS = "revisions"
_WITHDRAWN = b"withdrawn"
_REMOTE_CHECK_LASTS_S = 2.0
"""How long an ownership check stays valid. An idle driver checks each second, so a batch seldom
waits for one."""


class WriteConflict(Exception):
    """The previous owner wrote this record before it saw that it was fenced. Read the log again."""


def numbered(folder: str, number: int) -> str:
    return f"{folder}/{number:010}"


def newest_in(entries: Iterable[FileStatus]) -> int:
    return max(numbers_of(entries), default=0)


def numbers_of(entries: Iterable[FileStatus]) -> list[int]:
    names = (entry.key.rpartition("/")[2] for entry in entries)
    return sorted(int(name) for name in names if name.isdecimal())


def numbers_in(store: Store, folder: str) -> list[int]:
    return numbers_of(store.entries(folder))


def planned_batches(offsets: Iterable[FileStatus]) -> list[int]:
    """The batches in a listing of offsets, except those that were withdrawn."""
    return numbers_of(entry for entry in offsets if entry.size != len(_WITHDRAWN))


def listings(store: Store, *folders: str) -> list[list[FileStatus]]:
    return map_concurrently(store.entries, folders, is_remote=store.is_remote)


def is_own(record: Offsets | Commit, query_id: str) -> bool:
    """Whether this query wrote the record. Another query's offsets can be ignored, because that
    query was fenced before it could commit."""
    return record.stamp is None or record.stamp.query_id == query_id


def nonce_of(commit: Commit) -> str | None:
    return commit.stamp.nonce if commit.stamp else None


def key_of(record: Offsets | Commit) -> str:
    return numbered(COMMITS if isinstance(record, Commit) else OFFSETS, record.batch)


def read_record(store: Store, key: str, kind: type[R]) -> R:
    if (record := read_if_there(store, key, kind)) is None:
        raise corrupt_record(f"{store.url}/{key}", "is missing")
    return record


def read_if_there(store: Store, key: str, kind: type[R]) -> R | None:
    try:
        return decode(store.get(key), kind, f"{store.url}/{key}")
    except FileNotFoundError:
        return None


def require_owner(store: Store, epoch: int, owners: list[FileStatus] | None = None) -> None:
    """Raises Fenced unless `epoch` is the newest. Pass `owners` to reuse a fresh listing."""
    newest = newest_in(store.entries(OWNERS) if owners is None else owners)
    if newest < epoch:
        raise _replaced(store)
    if newest > epoch:
        raise Fenced(
            f"This driver was fenced: another one has taken over the checkpoint at {store.url}, "
            "and goes on from the last commit. If the two are different queries, give each its "
            "own spec.checkpoint.location."
        )


def _replaced(store: Store) -> Fenced:
    return Fenced(
        f"This driver was fenced: the checkpoint at {store.url} was removed, or replaced by a "
        "copy or a new one, while the query ran. Stop a query before you change its checkpoint."
    )


class CheckpointLog:
    """The owner's write access to a checkpoint.

    It lasts until a newer driver takes over, or until the checkpoint is removed or replaced.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.epoch = newest_in(store.entries(OWNERS)) + 1
        while not self._claim(token := uuid.uuid4().bytes):
            self.epoch += 1
        self._token = token
        self._claim_version: str | None = None
        self._newest_key: str | None = None
        """The newest record known to be in the log. If it vanishes, a backup has been restored."""
        self._checked_at = time.monotonic()
        self._query_id = ""
        self._follows: str | None = None

    def require_fencing(self) -> None:
        """Checks that the store has conditional writes. Call this before writing any record."""
        if self._claim(uuid.uuid4().bytes):
            # A newer owner's cleanup may have deleted our key.
            require_owner(self.store, self.epoch)
            raise QueryError(
                f"The store at {self.store.url} overwrites a key when asked only to create it, so "
                "it cannot keep two drivers apart. Use a store with conditional writes, such as "
                "S3 or a current MinIO."
            )

    def require_owner(self) -> None:
        store, key, began = self.store, self._newest_key, time.monotonic()
        has_newest, owners = run_concurrently(
            lambda: not key or store.stat(key),
            lambda: store.entries(OWNERS),
            is_remote=store.is_remote,
        )
        require_owner(store, self.epoch, owners)
        if not (has_newest and self._has_claim(owners)):
            require_owner(store, self.epoch)  # A newer owner may have cleaned up just now.
            raise _replaced(store)
        self._checked_at = began

    def require_recent_owner(self) -> None:
        """Call this before a write or a side effect. Exactly-once relies on the check after each
        record. This check only stops a long-fenced driver from leaving files in another's
        checkpoint."""
        if not self.store.is_remote or time.monotonic() - self._checked_at > _REMOTE_CHECK_LASTS_S:
            self.require_owner()

    def describe(self, metadata: Metadata) -> None:
        """Writes this owner's revision of the metadata, before any other record.

        Readers use the newest owner's revision, so a late write by a replaced driver does no harm.
        """
        self._query_id, data = metadata.query_id, encode(metadata)
        self.require_recent_owner()
        try:
            if not is_current(self.store.get(METADATA)):
                self.store.put(METADATA, data)  # This locks out earlier releases.
        except FileNotFoundError:
            if self.store.create(METADATA, data):
                self._newest_key = METADATA
        self._put(numbered(REVISIONS, self.epoch), data)

    def resume(self, last: Commit) -> None:
        """Makes the next records follow this commit."""
        self._follows = nonce_of(last)
        self._newest_key = key_of(last) if last.batch else None

    def plan(self, offsets: Offsets) -> None:
        key, data = key_of(offsets), encode(offsets.model_copy(update={"stamp": self._stamp()}))
        try:
            self._create(key, data)
        except WriteConflict:
            is_planned = planned_batches(filter(None, [self.store.stat(key)]))
            if is_planned and is_own(read_record(self.store, key, Offsets), self._query_id):
                raise
            self._put(key, data)

    def withdraw(self, offsets: Offsets) -> None:
        """Forget a batch that cannot succeed, so that the next run plans it afresh. It is
        overwritten, since a store may refuse to delete."""
        self.require_owner()
        self.store.put(key_of(offsets), _WITHDRAWN)

    def commit(self, commit: Commit) -> None:
        commit = commit.model_copy(update={"stamp": self._stamp()})
        self._create(key_of(commit), encode(commit))
        self.resume(commit)

    def seal(self, batch: int) -> None:
        """Note that a batch is published. Without this, losing the newest commit would look like
        a crash before it, and the replay would publish its rows again."""
        self.require_recent_owner()
        self.store.put(numbered(SEALS, batch), b"")

    def _claim(self, token: bytes) -> bool:
        return self.store.create(numbered(OWNERS, self.epoch), token)

    def _has_claim(self, owners: list[FileStatus]) -> bool:
        """Epochs restart in a recreated checkpoint, so the owner file's token is compared too."""
        key = numbered(OWNERS, self.epoch)
        version = next(entry.version for entry in owners if entry.key == key)
        with suppress(FileNotFoundError):
            if version != self._claim_version and self.store.get(key) == self._token:
                self._claim_version = version
        return version == self._claim_version

    def _stamp(self) -> Stamp:
        return Stamp(query_id=self._query_id, nonce=uuid.uuid4().hex, follows=self._follows)

    def _put(self, key: str, data: bytes) -> None:
        self.store.put(key, data)
        self.require_owner()

    def _create(self, key: str, data: bytes) -> None:
        created = self.store.create(key, data)
        # A long-paused driver can create a key that cleanup has removed.
        self.require_owner()
        if not created:
            raise WriteConflict(key)
        self._newest_key = key
