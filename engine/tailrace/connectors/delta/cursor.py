"""Following a table's log from a stream's position."""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.listing import Listing
from tailrace.connectors.delta.replay import VersionExpired
from tailrace.connectors.delta.snapshot import Snapshot, at_version, existing
from tailrace.connectors.delta.stream_rules import StreamRules
from tailrace.connectors.protocols.sources import Warn
from tailrace.errors import QueryError, Refused, Unavailable

_MOST_WAITING = 10_000


class Place(NamedTuple):
    """Before one of a version's pieces."""

    version: int
    piece: int = 0
    in_snapshot: bool = False
    """Whether the pieces are all the version's files, and not just its changes."""

    @classmethod
    def of(cls, position: Json) -> "Place":
        return cls(*(position[name] for name in cls._fields))


class Entry(NamedTuple):
    place: Place
    piece: Json
    is_last: bool
    """Of its version."""
    may_begin_batch: bool
    """A stream of changes keeps the two halves of an update in one batch."""

    @property
    def after(self) -> Place:
        version, piece, in_snapshot = self.place
        return Place(version + 1) if self.is_last else Place(version, piece + 1, in_snapshot)


class Cursor:
    """Reads each commit once. So a batch costs the same however long the log is."""

    def __init__(
        self, newest: Snapshot, rules: StreamRules, warn_of_loss: Warn | None, until: Place
    ) -> None:
        """Without `warn_of_loss`, a version that has expired stops the stream."""
        self._until = until
        self._start, self._folder = newest, newest.folder
        self._rules, self._warn_of_loss = rules, warn_of_loss
        self.waiting: deque[Entry] = deque()
        self.waiting_bytes = 0
        self.next_version = 0
        """The first whose commit has not been read."""
        self.obstacle: QueryError | None = None
        """Why the stream cannot go past `next_version`."""
        self.newest, self._head = newest.version, newest.head
        """The newest version that is known to exist."""

    def start_at(self, place: Place, schema_version: int) -> None:
        """So far, the stream has had the schema of `schema_version`."""
        self.skip_to(place)
        with suppress(VersionExpired):
            self._rules.check_metadata(self._snapshot(schema_version).metadata, schema_version)
        if place.in_snapshot:
            self._add(place, self._rules.snapshot_pieces(self._snapshot(place.version)))

    def skip_to(self, place: Place) -> None:
        self._first = place
        while self.waiting and self.waiting[0].place < place:
            self.pop()
        if self.next_version < (version := place.version + place.in_snapshot):
            self.next_version, self.obstacle = version, None

    def look(self) -> None:
        """Finds new commits."""
        is_intact = bool(self._head) and self._folder.head(self.newest) == self._head
        if is_intact and self.next_version > self.newest and self._has_room():
            self._read(self.next_version)
        if not (is_intact and self.next_version > self.newest and self._has_room()):
            newest = existing(self._folder)
            require_same_table(newest, self._start.metadata["id"], self.newest)
            self.newest, self._head = newest.version, newest.head
            self.fill()

    def fill(self) -> None:
        """Reads on among the commits that are known to exist, if there is room."""
        while self.next_version <= self.newest and self._has_room():
            self._read(range(self.next_version, self.newest + 1))
            if self.next_version <= self.newest and self._has_room():
                self._pass_expired()

    def pop(self) -> Entry:
        entry = self.waiting.popleft()
        self.waiting_bytes -= entry.piece["size"]
        return entry

    def _has_room(self) -> bool:
        is_stopped = self.obstacle or Place(self.next_version) >= self._until
        return len(self.waiting) < _MOST_WAITING and not is_stopped

    def _read(self, versions: range | int) -> None:
        for commit in self._folder.commits(versions):
            if commit.version > self.newest:
                self.newest, self._head = commit.version, commit.head
            try:
                self._add(Place(commit.version), self._rules.commit_pieces(commit))
                self.next_version = commit.version + 1
            except Unavailable:
                raise
            except QueryError as error:
                self.obstacle = error
            if not self._has_room():
                return

    def _add(self, start: Place, pieces: list[Json]) -> None:
        is_divisible = all(map(_stands_alone, pieces))
        for n, piece in enumerate(pieces):
            place = start._replace(piece=n)
            if self._first <= place < self._until and not self._rules.is_excluded(piece):
                self.waiting.append(
                    Entry(place, piece, n == len(pieces) - 1, is_divisible or not n)
                )
                self.waiting_bytes += piece["size"]

    def _snapshot(self, version: int) -> Snapshot:
        return self._start if version == self._start.version else at_version(self._folder, version)

    def _pass_expired(self) -> None:
        missing = self.next_version
        later = (version for version in Listing.of(self._folder).commits if version > missing)
        first = min(later, default=self.newest + 1)
        problem = f"Versions {missing} to {first - 1} of {self._folder} have expired from its log"
        if self._warn_of_loss:
            self._warn_of_loss(f"{problem}. Their rows are skipped.")
            self.next_version = first
        else:
            self.obstacle = Refused(
                f"[DELTA_MISSING_FILES_UNEXPECTED_VERSION] {problem} before they were read. To go "
                "on without their rows, set failOnDataLoss to false. Or start with a new "
                "checkpoint, which reads the table as it is now."
            )


def _stands_alone(piece: Json) -> bool:
    return "version" not in piece or (piece.get("change") == "insert" and "deletes" not in piece)


def require_same_table(newest: Snapshot, table_id: str, version: int) -> None:
    """`version` is one that the stream has seen."""
    if newest.metadata["id"] != table_id:
        problem = "is another table than the one that was read: it was deleted and made again"
    elif newest.version < version:
        problem = f"is at version {newest.version}, but had version {version}: it is an older copy"
    else:
        return
    raise Refused(
        f"[DIFFERENT_DELTA_TABLE_READ_BY_STREAMING_SOURCE] The Delta table at {newest.folder.url} "
        f"{problem}. Restore the table, or start with a new checkpoint."
    )
