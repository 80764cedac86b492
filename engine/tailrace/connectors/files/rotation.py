"""Distinguishes a log's rotated or compressed copy from a new file.

Equal content is not enough. The copy must be named after the log, and the log must no longer hold
that content.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tailrace.connectors.files import compression, content
from tailrace.connectors.files.marks import Mark, Marks, is_named_as_log
from tailrace.connectors.files.views import DecompressedView
from tailrace.storage import FileStatus, Store

TRUNCATION_WAIT_S = 60.0
"""How long after a log was copied it may still be truncated."""
_STAMP = re.compile(r"(?<=[^/])[._-](?=(?:old|\d[\d._T:-]*?)(\.[A-Za-z]\w*)?\Z)")


class RetryLater(Exception):
    """The file cannot be classified yet. The next listing tries again."""


class LogFile(NamedTuple):
    key: str
    is_sure: bool
    """Whether the name must be a rotation, like app.log.1. A name like data-1.json may be a
    series."""


class FileText(NamedTuple):
    """A file's text, whether or not it is compressed."""

    store: Store
    key: str
    length: int


def logs_named_by(key: str) -> Iterator[LogFile]:
    """The logs that a file of this name may have been rotated from."""
    name = compression.plain_name(key)
    for stamp in _STAMP.finditer(name, name.rfind("/") + 1):
        log = name[: stamp.start()] + (stamp[1] or "")
        yield LogFile(log, not stamp[1])
        if "/" in log and not stamp[1]:  # As with logrotate's olddir.
            yield LogFile(re.sub(r"[^/]*/(?=[^/]*\Z)", "", log), True)


def text_of(store: Store, entry: FileStatus) -> FileText | None:
    """The file's text, or None for a partly written compressed file."""
    if not compression.is_compressed(entry.key):
        return FileText(store, entry.key, entry.size)
    view = DecompressedView(store, entry.key)
    length = view.length()
    return None if length is None else FileText(view, compression.plain_name(entry.key), length)


def locate(store: Store, mark: Mark) -> str | None:
    """Where a planned file's content is now."""
    if content.has_prefix(store, mark.key, mark):
        return mark.key
    if not mark.identity:
        return None
    folder = mark.key.rpartition("/")[0]
    names = {mark.key, mark.origin, *(log.key for log in logs_named_by(mark.key))}
    for entry in store.entries(enter=lambda key: "/_" not in f"/{key}" or folder.startswith(key)):
        named_after = {
            compression.plain_name(entry.key),
            *(log.key for log in logs_named_by(entry.key)),
        }
        is_related = entry.identity == mark.identity or names & named_after
        if is_related and content.has_prefix(store, entry.key, mark):
            return entry.key
    return None


class Rotation:
    def __init__(self, store: Store, marks: Marks, since_s: float) -> None:
        self._store, self._marks, self._since_s = store, marks, since_s

    def log_of(self, key: str) -> LogFile | None:
        """The known log that this file is named after, if any."""
        plain = compression.plain_name(key)
        logs = [*logs_named_by(key), *([LogFile(plain, True)] if plain != key else [])]
        return next((g for g in logs if self._marks.at(g.key) or self._store.stat(g.key)), None)

    def may_matter(self, entry: FileStatus, log: LogFile) -> bool:
        """False for a file that was rotated before the query first saw the log."""
        times = [mark.modified_s for mark in self._marks_of(log, entry)]
        return entry.modified_s >= min([self._since_s, *times]) - 1  # Compression may round a time.

    def is_missed(self, entry: FileStatus, log: LogFile) -> bool:
        """Whether an unread file was written and rotated between two listings."""
        if entry.modified_s < self._since_s or compression.plain_name(entry.key) == log.key:
            return False
        rotated, current = self._marks.rotated_from(log.key), self._marks.at(log.key)
        if not log.is_sure:
            return any(log in logs_named_by(mark.key) for mark in rotated)
        return bool(rotated) or not (current and self.is_at(log.key, current))

    def twin_of(self, entry: FileStatus, copy: FileText, log: LogFile, age_s: float) -> str | None:
        """The file that this one is a copy of, if that still starts with all of it."""
        checksum = content.checksum(copy.store, copy.key, copy.length)
        whole = Mark("", copy.length, checksum, "", "", "")
        if copy.key != entry.key and content.has_prefix(self._store, copy.key, whole):
            read = self._marks.at(copy.key)
            if not (read and read.offset >= copy.length and self.is_at(copy.key, read)):
                raise RetryLater
            return copy.key
        if not content.has_prefix(self._store, log.key, whole):
            return None
        if age_s < TRUNCATION_WAIT_S and (log.is_sure or self._is_live(log.key)):
            raise RetryLater
        return log.key

    def continued(self, entry: FileStatus, copy: FileText, log: LogFile) -> Mark | None:
        """The mark of the content that has moved from its log into this copy."""
        first = content.first_lines(*copy)
        for mark in sorted(self._marks_of(log, entry), key=lambda mark: -mark.offset):
            if mark.offset <= copy.length:
                fits = first.startswith(mark.first_lines) and content.has_prefix(
                    copy.store, copy.key, mark
                )
            else:  # Some lines were read between the copy and the truncation.
                fits = (
                    bool(first)
                    and mark.first_lines.startswith(first)
                    and entry.modified_s <= mark.modified_s
                )
            holder = self._marks.key_of(mark)
            if fits and (holder == entry.key or not self.is_at(holder, mark)):
                return mark
        return None

    def is_at(self, key: str, mark: Mark) -> bool:
        with suppress(FileNotFoundError):
            return self._store.birth(key) == mark.birth and content.has_prefix(
                self._store, key, mark
            )
        return False

    def _marks_of(self, log: LogFile, entry: FileStatus) -> list[Mark]:
        """The marks that the entry may continue. Only compression copies a rotated file."""
        is_compressed, plain = (
            compression.is_compressed(entry.key),
            compression.plain_name(entry.key),
        )
        has_log = log.is_sure or self._is_live(log.key) or self._store.stat(log.key)
        keys = ([log.key] if has_log else []) + ([plain] if is_compressed else [])
        current = [m for m in map(self._marks.at, keys) if m and not self._marks.has_moved(m)]
        rotated = self._marks.rotated_from(log.key) if has_log else []
        return [
            mark
            for mark in current + rotated
            if not compression.is_compressed(mark.key) and (is_compressed or mark.key == log.key)
        ]

    def _is_live(self, key: str) -> bool:
        mark = self._marks.at(key)
        return is_named_as_log(key) or bool(mark and mark.has_grown)
