"""Reads again what another checkpoint's position says was read, in the same order."""

from collections import deque

from tailrace.checkpoint.records import Json, Position
from tailrace.connectors.files import rotation
from tailrace.connectors.files.marks import FileRange, Mark, Marks
from tailrace.connectors.files.source import FilesSource
from tailrace.connectors.files.splits import SMALLEST_SHARE_BYTES
from tailrace.connectors.protocols.sources import Lag, Replay, SourceContext
from tailrace.errors import HistoryGone


def waypoint_of(position: Position) -> Json | None:
    """Marks are kept in the order of their reading, so the newest stands for all before it."""
    return {"after": position.value["marks"][-1]} if position.value["marks"] else None


class FilesReplay(FilesSource):
    def __init__(self, context: SourceContext, replay: Replay) -> None:
        super().__init__(context)
        self._cleaner = None
        marks, after = Marks(replay.checkpoint, replay.end), replay.start.get("after")
        every = marks.in_order()
        anchor = Mark(*after) if after else None
        skipped = every.index(anchor) + 1 if anchor and anchor in every else 0
        if marks.forgotten_before is not None and skipped <= marks.forgotten_before:
            raise HistoryGone(f"files that were read from {self._store.url} have been removed")
        self._wanted = _furthest(every[skipped:])

    def open(self, position: Position, epoch: int) -> None:
        super().open(position, epoch)
        done = _furthest(self._marks.in_order())
        versions = {entry.key: entry.version for entry in self._files.listing()}
        self._ready = deque()
        for name, mark in self._wanted.items():
            if (start := done[name].offset if name in done else 0) < mark.offset:
                is_same = mark.version and versions.get(mark.key) == mark.version
                if not is_same and rotation.locate(self._store, mark) is None:
                    raise HistoryGone(f"{self._store.url}/{mark.key} has been removed or changed")
                self._ready.append(FileRange(start, mark))

    def awaits_writer(self) -> bool:
        return False

    def poll(self) -> None:
        pass

    def lag(self) -> Lag:
        size = self.backlog()
        return Lag(size, size // SMALLEST_SHARE_BYTES + 1)

    def _is_still_there(self, each: FileRange) -> bool:
        return True  # If not, the reader finds where it went.

    def _take(self, budget: int) -> FileRange:
        taken = self._splitter.head(whole := self._ready.popleft(), self._budget)
        if taken != whole:
            self._ready.appendleft(whole._replace(start=taken.mark.offset))
        return taken


def _furthest(marks: list[Mark]) -> dict[str, Mark]:
    """One mark for each content, though it may have been renamed or copied."""
    found: dict[str, Mark] = {}
    for mark in marks:
        known = found.get(name := mark.generation or mark.key)
        if known is None or mark.offset >= known.offset:
            found[name] = mark
    return found
