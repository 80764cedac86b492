"""A Delta table's folder: its commits, and the files that they name."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from tailrace.connectors.delta.actions import Actions
from tailrace.errors import QueryError, Refused
from tailrace.spec.paths import is_remote
from tailrace.storage import Storage, Store
from tailrace.storage.concurrency import map_concurrently

LOG = "_delta_log"
_HEAD_BYTES = 4096
_MOST_AT_ONCE = 64
_ABSOLUTE = re.compile(r"/|[a-z][a-z0-9]*:/")


def commit_key(version: int) -> str:
    return f"{LOG}/{version:020}.json"


class Commit(NamedTuple):
    version: int
    actions: Actions
    head: bytes
    """Its first bytes, which tell it from that version of a table that was made again."""

    @classmethod
    def parse(cls, version: int, data: bytes) -> Self:
        lines = b",".join(line for line in data.splitlines() if line.strip())
        actions = json.loads(b"[%b]" % lines)
        if not actions or not all(isinstance(action, dict) for action in actions):
            raise ValueError
        return cls(version, actions, data[:_HEAD_BYTES])


@dataclass(frozen=True)
class TableFolder:
    """It can be pickled."""

    url: str
    storage: Storage = field(compare=False, repr=False)

    @classmethod
    def at(cls, path: str, storage: Storage) -> Self:
        return cls(storage.resolve(path), storage)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.storage)

    def __str__(self) -> str:
        return f"the Delta table at {self.url}"

    @cached_property
    def store(self) -> Store:
        return self.storage.open(self.url)

    def commit(self, version: int) -> Commit | None:
        try:
            data = self.store.get(commit_key(version))
        except FileNotFoundError:
            return None
        try:
            return Commit.parse(version, data)
        except ValueError:
            raise QueryError(
                f"{self.url}/{commit_key(version)} is {'damaged' if data else 'empty'}. Restore it."
            ) from None

    def commits(self, versions: range | int) -> Iterator[Commit]:
        """Those of a range, or from a version on. It ends before the first that is missing."""
        coming, most = iter(count(versions) if isinstance(versions, int) else versions), 1
        while some := [version for _, version in zip(range(most), coming, strict=False)]:
            for commit in map_concurrently(self.commit, some, is_remote=self.store.is_remote):
                if not commit:
                    return
                yield commit
            if self.store.is_remote:  # Most reads end at the first or second.
                most = min(2 * most, _MOST_AT_ONCE)

    def head(self, version: int) -> bytes:
        """As `Commit.head`. It is empty if the commit is missing."""
        try:
            return self.store.get_range(commit_key(version), 0, _HEAD_BYTES)
        except FileNotFoundError:
            return b""

    def locate(self, path: str) -> tuple[Store, str]:
        """The store and key of a path in the log. Those of a shallow clone are absolute."""
        if not _ABSOLUTE.match(path):
            return self.store, unquote(path)
        url = self.storage.resolve(unquote(path))
        if url.startswith(f"{self.url}/"):
            return self.store, url.removeprefix(f"{self.url}/")
        if url.partition("/")[0] != self.url.partition("/")[0]:
            place = "another kind of storage" if is_remote(url) else "this machine's disk"
            raise Refused(
                f"The Delta table at {self.url} names a file on {place}, {url}. Copy the table's "
                "rows to a table of its own."
            )
        parent, _, name = url.rpartition("/")
        return self.storage.open(parent or "/"), name
