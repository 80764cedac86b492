"""Which of a table's small files to merge, and a thread that does so beside the batches."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from tailrace.errors import QueryError

T = TypeVar("T")

SMALL_BYTES = 8 << 20
_TINY_BYTES = 256 << 10
_GROUP_BYTES = 64 << 20
_CROWDED, _CROWDED_WHEN_QUIET = 32, 4
_QUIET_MS = 600_000
_MOST_FILES = 2000
_LOOK_EVERY = 8
_REST_FACTOR = 3
_MOST_TABLES = 64


class Candidate(NamedTuple, Generic[T]):
    file: T
    partition: Hashable
    size_bytes: int
    written_ms: int


def packed(files: Iterable[Candidate[T]], most_bytes: int) -> Iterator[list[Candidate[T]]]:
    """Groups within each partition, oldest first, so that rows stay in order of time."""
    for members in _by(files, lambda each: each.partition):
        group, size = list[Candidate[T]](), 0
        for each in sorted(members, key=lambda each: each.written_ms):
            if group and size + each.size_bytes > most_bytes:
                yield group
                group, size = [], 0
            group.append(each)
            size += each.size_bytes
        yield group


def due_groups(files: Iterable[Candidate[T]], now_ms: int) -> list[list[T]]:
    """The groups to merge now, each into one file. They are a bounded amount of work.

    Files are merged with others of about their size, so a row is rewritten only a few times. A
    partition that is no longer written is finished off.
    """
    crowds: list[Sequence[Candidate[T]]] = []
    for members in _by((f for f in files if f.size_bytes < SMALL_BYTES), lambda f: f.partition):
        if all(each.written_ms < now_ms - _QUIET_MS for each in members):
            crowds += [members] * (len(members) >= _CROWDED_WHEN_QUIET)
        else:
            tiers = _by(members, lambda each: each.size_bytes < _TINY_BYTES)
            crowds += [tier for tier in tiers if len(tier) >= _CROWDED]
    groups, count, size = [], 0, 0
    for crowd in sorted(crowds, key=len, reverse=True):
        for group in packed(crowd, _GROUP_BYTES):
            if (
                len(group := group[:_MOST_FILES]) > 1
                and count < _MOST_FILES
                and size < _GROUP_BYTES
            ):
                groups.append([each.file for each in group])
                count, size = count + len(group), size + sum(each.size_bytes for each in group)
    return groups


def _by(files: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found = defaultdict(list)
    for each in files:
        found[key(each)].append(each)
    return list(found.values())


class BackgroundCompaction:
    """Calls `compact` after every few commits. It rests for longer than it works."""

    def __init__(self, table: str, compact: Callable[[], object], *, starts_at_once: bool) -> None:
        """With `starts_at_once`, a run that commits only one batch compacts too."""
        self._table, self._compact = table, compact
        self._commits = _LOOK_EVERY if starts_at_once else 0
        self._thread: threading.Thread | None = None
        self._rests_until = 0.0
        self._problem = ""

    def after_commit(self) -> None:
        self._commits += 1
        if self._commits >= _LOOK_EVERY and time.monotonic() >= self._rests_until:
            self._commits, self._rests_until = 0, float("inf")
            self._thread = threading.Thread(target=self._run, name="tailrace-compaction")
            self._thread.start()

    def wait(self) -> None:
        if self._thread and self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        """A failure loses nothing, since the small files stay in the table."""
        began = time.monotonic()
        try:
            self._compact()
        except QueryError as error:
            if error.public != self._problem:
                self._problem = error.public
                logging.getLogger(__name__).warning(
                    "Cannot compact %s: %s", self._table, self._problem
                )
        finally:
            self._rests_until = time.monotonic() + (time.monotonic() - began) * _REST_FACTOR


_running: dict[str, BackgroundCompaction] = {}
"""By table, since each write in `foreachBatch` has a sink of its own."""


def after_commit(
    table: str, make_compact: Callable[[], Callable[[], object]], *, is_stream: bool
) -> None:
    """Returns at once."""
    if not (background := _running.get(table)):
        background = BackgroundCompaction(table, make_compact(), starts_at_once=is_stream)
        background = _running.setdefault(table, background)
        for name in list(_running)[:-_MOST_TABLES]:
            _running.pop(name, None)
    background.after_commit()


def finish(table: str) -> None:
    """For a stream that ends. It waits for the work in hand."""
    if background := _running.pop(table, None):
        background.wait()
