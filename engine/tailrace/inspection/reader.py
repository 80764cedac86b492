"""Reading a checkpoint while its query commits and cleans up. Nothing here writes.

A file that the newest commit uses is never deleted. So a missing file is damage only if the newest
commit, read again, still uses it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tailrace.checkpoint.blobs import map_blobs, read_blob
from tailrace.checkpoint.history import History, current_metadata, read_history
from tailrace.checkpoint.log import SAVEPOINT, numbered, read_record
from tailrace.checkpoint.records import (
    Blob,
    Commit,
    CorruptRecord,
    Metadata,
    Savepoint,
    corrupt_record,
)
from tailrace.checkpoint.restore import BLOCKS
from tailrace.connectors.pushed.blocks import BlockLog
from tailrace.errors import QueryError
from tailrace.spec.sinks import DeadLetters
from tailrace.storage import Storage, Store
from tailrace.storage.concurrency import map_concurrently

T = TypeVar("T")

_MOST_LOOKS = 100


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint or a savepoint. A savepoint reads as a checkpoint with one commit."""

    storage: Storage
    url: str
    dead_letters: DeadLetters | None = None

    @cached_property
    def store(self) -> Store:
        return self.storage.open(self.url)

    @cached_property
    def savepoint(self) -> Savepoint | None:
        return read_record(self.store, SAVEPOINT, Savepoint) if self.store.stat(SAVEPOINT) else None

    @cached_property
    def metadata(self) -> Metadata:
        saved = self.savepoint
        return saved.metadata if saved else current_metadata(self.store)

    def history(self) -> History:
        if self.savepoint:
            return History(self.savepoint.commit, sealed=True, pending=None)
        return read_history(self.store, self.metadata)

    def read_newest(
        self,
        wanted: Callable[[History], Iterable[Blob]],
        take: Callable[[Blob, bytes], None] = lambda blob, data: None,
    ) -> tuple[History, list[CorruptRecord]]:
        """Passes the wanted files of one commit to `take`, and returns that commit's history and
        its damaged files. If the query commits meanwhile, `take` also gets files of earlier
        commits."""
        outcomes: dict[Blob, CorruptRecord | None] = {}

        @_catching
        def read(blob: Blob) -> None:
            take(blob, read_blob(self.store, blob))

        history = self.history()
        for _ in range(_MOST_LOOKS):
            blobs = set(wanted(history))
            # Small files are merged away soonest, so read them first.
            new = sorted(blobs - outcomes.keys(), key=lambda blob: blob.size)
            found = map_blobs(read, new, is_remote=self.store.is_remote)
            outcomes.update(zip(new, found, strict=True))
            bad = {blob: fault for blob in blobs if (fault := outcomes[blob])}
            if not bad or bad.keys() <= set(wanted(newer := self.history())):
                return history, list(bad.values())
            history = newer
        raise QueryError(
            f"The query at {self.url} replaces its files faster than they can be read from here. "
            "Run this nearer to the store, or stop the query first."
        )

    def read_blocks(self, take: Callable[[str], None] = lambda key: None) -> "ReceiverBlocks":
        """Call this before reading the commit, so that the commit covers any deleted block."""
        numbers = self.block_numbers()
        spans = {name: range(min(each), max(each) + 1) for name, each in numbers.items()}
        places = [(name, number) for name, span in spans.items() for number in span]

        def read(place: tuple[str, int]) -> None:
            BlockLog(self.store, place[0]).read(place[1])
            take(_block_key(*place))

        found = map_concurrently(_catching(read), places, is_remote=self.store.is_remote)
        keys = (_block_key(*place) for place in places)
        return ReceiverBlocks(self.url, spans, dict(zip(keys, found, strict=True)))

    def block_numbers(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for *_, source, name in (entry.key.split("/") for entry in self.store.entries(BLOCKS)):
            if name.isdecimal():
                numbers.setdefault(source, []).append(int(name))
        return numbers


@dataclass(frozen=True)
class ReceiverBlocks:
    url: str
    spans: Mapping[str, range]
    outcomes: Mapping[str, CorruptRecord | None]

    def unread(self, commit: Commit) -> dict[str, CorruptRecord | None]:
        keys = (
            _block_key(name.lower(), number)
            for name, position in commit.positions.items()
            if (span := self.spans.get(name.lower()))
            for number in range(position.value["next"], span.stop)
        )
        return {
            k: self.outcomes.get(k, corrupt_record(f"{self.url}/{k}", "is missing")) for k in keys
        }


def _block_key(source: str, number: int) -> str:
    return numbered(f"{BLOCKS}/{source}", number)


def _catching(action: Callable[[T], None]) -> Callable[[T], CorruptRecord | None]:
    def attempt(item: T) -> CorruptRecord | None:
        try:
            action(item)
        except CorruptRecord as error:
            return error
        return None

    return attempt
