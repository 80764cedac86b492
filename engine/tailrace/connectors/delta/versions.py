"""Finding a version by its number or by the time of its commit."""

from bisect import bisect_left, bisect_right
from datetime import UTC, datetime, timedelta
from functools import cached_property

from tailrace.connectors.delta import settings
from tailrace.connectors.delta.actions import commit_info
from tailrace.connectors.delta.folder import Commit, TableFolder, commit_key
from tailrace.connectors.delta.listing import Listing
from tailrace.connectors.delta.snapshot import Snapshot, at_version
from tailrace.errors import Refused

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def instant_ms(instant: str) -> int:
    return (datetime.fromisoformat(instant) - _EPOCH) // timedelta(milliseconds=1)


def committed_ms(folder: TableFolder, commit: Commit) -> int:
    """The time inside the commit if the table keeps one there, and otherwise its file's."""
    if inside := commit_info(commit.actions).get("inCommitTimestamp"):
        return int(inside)
    file = folder.store.stat(commit_key(commit.version))
    return _ms(file.modified_s) if file else 0


class Timeline:
    """The versions that the log still has, up to a snapshot."""

    def __init__(self, newest: Snapshot) -> None:
        self._settings, self._folder = newest.settings, newest.folder
        self._listing = Listing.of(self._folder)
        self.newest = newest.version
        first = newest.version + 1
        while first - 1 in self._listing.commits:
            first -= 1
        self.versions = range(first, newest.version + 1)
        self.readable = range(min(self._listing.oldest_whole, newest.version), newest.version + 1)
        """Those whose rows can be read."""

    def time_ms(self, version: int) -> int:
        own = self._settings
        since = int(own.get("delta.inCommitTimestampEnablementVersion", 0))
        is_inside = settings.is_on(own, "delta.enableInCommitTimestamps") and version >= since
        if is_inside and (commit := self._folder.commit(version)):
            return committed_ms(self._folder, commit)
        return self._file_times[version]

    @cached_property
    def _file_times(self) -> dict[int, int]:
        """As in Spark, each is made later than the one before."""
        times, last = {}, -1
        for version in self.versions:
            last = times[version] = max(last + 1, _ms(self._listing.commits[version].modified_s))
        return times

    def newest_at(self, time_ms: int) -> int:
        """The last version that was committed by then, or the one before the first."""
        return self.versions.start + bisect_right(self.versions, time_ms, key=self.time_ms) - 1

    def first_from(self, time_ms: int) -> int:
        found = self.versions.start + bisect_left(self.versions, time_ms, key=self.time_ms)
        if found > self.newest:
            raise self._too_late(time_ms)
        return found

    def as_of(self, time_ms: int) -> Snapshot:
        version = self.newest_at(time_ms)
        if version < (first := max(self.readable.start, self.versions.start)):
            raise Refused(
                f"[DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION] {_shown(time_ms)} is before the "
                f"first version that {self._folder} still has. Use "
                f"{_shown(self.time_ms(first))} or later."
            )
        if time_ms > self.time_ms(self.newest):
            raise self._too_late(time_ms)
        return at_version(self._folder, version)

    def require(self, version: int, among: range) -> None:
        if version not in among:
            raise Refused(
                f"[DELTA_VERSION_NOT_FOUND] There is no version {version} of {self._folder}. Its "
                f"versions are {among.start} to {among.stop - 1}."
            )

    def _too_late(self, time_ms: int) -> Refused:
        last = _shown(self.time_ms(self.newest)) if self.versions else "an earlier time"
        return Refused(
            f"[DELTA_TIMESTAMP_GREATER_THAN_COMMIT] {_shown(time_ms)} is after the newest version "
            f"of {self._folder}. Use {last} or earlier."
        )


def travel(newest: Snapshot, version: int | None, time_ms: int | None) -> Snapshot:
    """The snapshot with that number or of that time. With neither, the newest."""
    if time_ms is not None:
        return Timeline(newest).as_of(time_ms)
    if version is None or version == newest.version:
        return newest
    (timeline := Timeline(newest)).require(version, timeline.readable)
    return at_version(newest.folder, version)


def _ms(seconds: float) -> int:
    return round(seconds * 1_000_000) // 1000


def _shown(time_ms: int) -> str:
    time = _EPOCH + timedelta(milliseconds=time_ms)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
