"""Tracks how far each file has been read, in a form that keeps commits small for any number."""

import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, compress, count, islice
from operator import is_not
from typing import Any, NamedTuple

from tailrace.checkpoint.blobs import read_blob, write_blob
from tailrace.checkpoint.records import Json, Position
from tailrace.connectors.files.compression import ENDINGS
from tailrace.storage import FileStatus, Store

_RECENT_MARKS = 100
_MAX_SEGMENTS = 30
_MAX_GENERATIONS = 100
_SAMPLED_AT_START = 1000


class Mark(NamedTuple):
    """A file's high-water mark: how far it was read, and what identifies it.

    Checkpoints hold it as an array, so a new field goes last and needs a default.
    """

    key: str
    offset: int
    checksum: int
    identity: str
    """The inode, on a local disk."""
    birth: str
    """The inode's generation number, which tells a reused inode from the original."""
    version: str
    """The file's version if it was read to its end, and otherwise empty."""
    generation: str = ""
    """An id for the content. It is kept through renames, copies and compression."""
    origin: str = ""
    """The log that the content was rotated from."""
    size: int = 0
    modified_s: float = 0
    first_lines: str = ""
    has_grown: bool = False
    is_decompressed: bool = False
    """The file is compressed, but `offset` and `checksum` are of the text in it."""
    is_former: bool = False
    """The name now has other content, but this content may still turn up in a copy."""
    sample: str | None = None
    """A serialised `ContentSample` of the records that were read."""
    decoded_size: int = 0
    """An estimate for the whole file, if it is compressed or Parquet."""
    boundary: int = 0
    """An offset at which a record starts. The last one before `offset` may have been unfinished."""


class FileRange(NamedTuple):
    start: int
    mark: Mark
    """Where the range ends."""
    logged: tuple[int, int] | None = None
    """Where its bytes are in the batch's log, and the length of the file's head before them."""

    @classmethod
    def load(cls, stored: Sequence[Any]) -> "FileRange":
        return cls(stored[0], Mark(*stored[1]), *stored[2:])

    @property
    def length(self) -> int:
        return self.mark.offset - self.start


class _Listing:
    """A listing with indexes, which are built only when needed."""

    def __init__(self, entries: list[FileStatus]) -> None:
        self.entries = entries

    @cached_property
    def identities(self) -> dict[str, str]:
        return {entry.key: entry.identity for entry in self.entries}

    @cached_property
    def versions(self) -> dict[str, str]:
        return {entry.key: entry.version for entry in self.entries}

    @cached_property
    def keys(self) -> dict[str, str]:
        return {e.identity: e.key for e in self.entries if e.identity and not is_backup(e.key)}


def is_backup(key: str) -> bool:
    """Whether this is an editor's backup name. The edited file continues under the original
    name."""
    return key.endswith(("~", ".bak", ".orig"))


def is_named_as_log(key: str) -> bool:
    return key.endswith((".log", ".out"))


class Marks:
    """All of a source's marks. The newest are in the commit, and older ones in segment files."""

    def __init__(self, checkpoint: Store, position: Position) -> None:
        self._checkpoint, self._listing = checkpoint, _Listing([])
        self._vanished: dict[str, list[Mark]] | None = None
        self.unwatched_logs: set[str] = set()
        """Logs that changed while the query was down, and have not been read since."""
        self._forget_all()
        self.forgotten_before: int | None = position.value.get("forgottenBefore")
        """If vanished files' marks have been dropped: at most how many marks came before those."""
        self._segments = list(position.blobs)
        for segment in self._segments:
            for mark in json.loads(read_blob(checkpoint, segment)):
                self._index(Mark(*mark))
        self._recent.clear()
        for mark in position.value["marks"]:
            self._index(Mark(*mark))
        # The newest files are looked at once more if their marks have no sample.
        for mark in islice(reversed(self._by_key.values()), _SAMPLED_AT_START):
            if mark.sample is None and mark.checksum >= 0:
                self._versions[mark.key] = ""

    def _forget_all(self) -> None:
        self._all: dict[tuple[str, str], Mark] = {}
        self._recent: dict[tuple[str, str], Mark] = {}
        self._by_key: dict[str, Mark] = {}
        self._versions: dict[str, str] = {}
        self._compared: list[FileStatus] = []
        self._unread: dict[str, int] = {}  # By their places in that listing.
        self._by_identity: dict[str, Mark] = {}
        self._rotated: dict[str, dict[str, Mark]] = {}

    def add(self, mark: Mark) -> None:
        self.unwatched_logs.discard(mark.key)
        old = self._by_key.get(mark.key)
        if old and old.identity and old.generation != mark.generation and not self.has_moved(old):
            self._index(old._replace(origin=old.origin or old.key, is_former=True))
        self._index(mark)

    def _index(self, mark: Mark) -> None:
        slot = mark.key, f"~{mark.generation}" if mark.is_former else mark.identity
        for marks in (self._all, self._recent):
            marks.pop(slot, None)  # Reinserted, so that the newest is last.
            marks[slot] = mark
        if mark.origin:
            generations = self._rotated.setdefault(mark.origin, {})
            generations.pop(mark.generation, None)
            generations[mark.generation] = mark
            if len(generations) > _MAX_GENERATIONS:
                del generations[next(iter(generations))]
        if not mark.is_former:
            if mark.key not in self._unread:
                self._compared = []
            self._by_key[mark.key], self._versions[mark.key] = mark, mark.version
            if mark.identity:
                self._by_identity[mark.identity] = mark

    def skip(self, entry: FileStatus) -> None:
        """Skips the file until it changes again, or the query restarts."""
        self._versions[entry.key] = entry.version

    @property
    def identities(self) -> Container[str]:
        return self._by_identity

    def in_order(self) -> list[Mark]:
        return list(self._all.values())

    def at(self, key: str) -> Mark | None:
        return self._by_key.get(key)

    def in_folder(self, folder: str) -> Iterator[Mark]:
        """The marks of the folder's files that still exist."""
        present = self._by_key.keys() & self._listing.versions.keys()
        return (self._by_key[key] for key in present if key.rpartition("/")[0] == folder)

    def rotated_from(self, key: str) -> list[Mark]:
        return list(self._rotated.get(key, {}).values())

    def has_moved(self, mark: Mark) -> bool:
        """Whether its content has since been found under another name."""
        newest = self._rotated.get(mark.origin or mark.key, {}).get(mark.generation)
        return newest is not None and newest.key != mark.key and not is_backup(newest.key)

    def key_of(self, mark: Mark) -> str:
        """Where the last listing had its file."""
        return self._listing.keys.get(mark.identity, mark.key)

    def note(self, listing: list[FileStatus], *, after_gap: bool) -> None:
        self._listing, self._vanished = _Listing(listing), None
        if after_gap:
            self.unwatched_logs |= {
                key
                for key, mark in self._by_key.items()
                if is_named_as_log(key) and self._listing.versions.get(key) != mark.version
            }

    def changed(self, listing: list[FileStatus]) -> list[FileStatus]:
        """The files that may have unread bytes. The listing's unchanged start is skipped."""
        differing = compress(count(), map(is_not, self._compared, listing))
        same = next(differing, min(len(self._compared), len(listing)))
        places = chain((n for n in self._unread.values() if n < same), range(same, len(listing)))
        version, self._compared = self._versions.get, listing
        self._unread = {
            e.key: n for n in places if (e := listing[n]).size and version(e.key) != e.version
        }
        return [listing[n] for n in self._unread.values()]

    def beyond(self, entry: FileStatus) -> int:
        """Roughly how many of the file's bytes are unread, without opening it."""
        mark = self._by_key.get(entry.key)
        continued = mark and mark.identity == entry.identity and mark.offset <= entry.size
        return entry.size - mark.offset if mark and continued else entry.size

    def candidates(
        self, entry: FileStatus, birth: str, is_at: Callable[[str, Mark], bool]
    ) -> list[Mark]:
        """Marks that may belong to this file, likeliest first. The caller checks the content."""
        named, renamed = self._named(entry, is_at), self._renamed(entry, birth)
        found = [mark for mark in (named, renamed) if mark]
        # A file may be renamed back. But a newly saved file often reuses an inode that this name
        # had before, and only the inode's generation tells the two cases apart.
        earlier = self._all.get((entry.key, entry.identity))
        is_back = earlier and earlier.birth == birth and (birth or not named)
        if earlier and is_back and earlier is not named and not self.has_moved(earlier):
            found.append(earlier)
        sure = renamed if renamed and (birth or renamed.version == entry.version) else None
        return sorted(found, key=lambda mark: (mark is not sure, -mark.offset))

    def vanished_like(self, entry: FileStatus, first_lines: Callable[[], str]) -> list[Mark]:
        """Marks of vanished files that this one may be a rename of, for stores without inodes.

        A match has the same version, the same name but for an ending such as .tmp, or the same
        first lines.
        """
        if self._vanished is None:
            vanished = defaultdict(list)
            for key in self._by_key.keys() - self._listing.versions.keys():
                mark = self._by_key[key]
                for sign in (mark.version, key.rpartition(".")[0], f"/{mark.first_lines}"):
                    vanished[sign].append(mark)
            # Assigned only once complete, because several threads read it.
            self._vanished = vanished
        found = [m for sign in (entry.version, entry.key) for m in self._vanished.get(sign, ())]
        if self._vanished and not found:
            signs = accumulate(first_lines().split(), "{} {}".format)
            alike = (mark for sign in signs for mark in self._vanished.get(f"/{sign}", ()))
            found = [mark for mark in alike if mark.offset < entry.size]
        return [mark for mark in found if not self.has_moved(mark)]

    def _named(self, entry: FileStatus, is_at: Callable[[str, Mark], bool]) -> Mark | None:
        """The name's newest mark, unless its file lives on under another, as a rotated log does."""
        mark = self._by_key.get(entry.key)
        if mark is None or self.has_moved(mark):
            return None
        now_at = entry.key if mark.identity == entry.identity else self.key_of(mark)
        return mark if now_at == entry.key or not is_at(now_at, mark) else None

    def _renamed(self, entry: FileStatus, birth: str) -> Mark | None:
        mark = self._by_identity.get(entry.identity)
        if mark is None or mark.key == entry.key or mark.birth != birth or self.has_moved(mark):
            return None
        if self._listing.identities.get(mark.key) == entry.identity:
            # The other name still exists, so this is a hard link and counts as a new file.
            return None
        if birth or mark.version == entry.version:
            return mark
        # Disks reuse inodes. So it counts as the same file only if it has grown, and its content
        # has not continued under the old name.
        newest = self._by_key[mark.key]
        has_stayed = newest is not mark and newest.generation == mark.generation
        return mark if mark.offset < entry.size and not has_stayed else None

    def position(self, batch: int, notes: Json) -> Position:
        if len(self._recent) >= _RECENT_MARKS:
            if len(self._segments) >= _MAX_SEGMENTS and self._listing.entries:
                kept: list[Mark] = []
                for mark in self._all.values():
                    if self._is_of_use(mark):
                        kept.append(mark)
                    else:
                        self.forgotten_before = max(len(kept), self.forgotten_before or 0)
                self._forget_all()
                self._segments = []
                for mark in kept:
                    self._index(mark)
            data = json.dumps(list(self._recent.values())).encode()
            self._segments.append(write_blob(self._checkpoint, batch, "files", data))
            self._recent = {}
        if self.forgotten_before is not None:
            notes = notes | {"forgottenBefore": self.forgotten_before}
        return Position(value=notes | {"marks": list(self._recent.values())}, blobs=self._segments)

    def _is_of_use(self, mark: Mark) -> bool:
        listed = self._listing.identities
        if mark.origin in listed and self._rotated[mark.origin].get(mark.generation) is mark:
            return True
        return not mark.is_former and (
            listed.get(mark.key) == mark.identity
            or (
                self._by_key[mark.key] is mark
                and (mark.key in listed or any(mark.key + e in listed for e in ENDINGS))
            )
            or (mark.identity in self._listing.keys and self._by_identity[mark.identity] is mark)
        )
