"""Reads a Delta table's past again, up to another checkpoint's position."""

from tailrace.checkpoint.records import Json, Position
from tailrace.connectors.delta.cursor import Cursor, Place
from tailrace.connectors.delta.pieces import missing_file
from tailrace.connectors.delta.replay import VersionExpired
from tailrace.connectors.delta.source import DeltaSource
from tailrace.connectors.protocols.sources import Replay, SourceContext
from tailrace.errors import HistoryGone


class DeltaReplay(DeltaSource):
    def __init__(self, context: SourceContext, replay: Replay) -> None:
        super().__init__(context)
        self._first, self._until = replay.start, Place.of(replay.end.value)

    def starting_position(self) -> Position:
        return Position(value=self._first)

    def open(self, position: Position, epoch: int) -> None:
        try:
            super().open(position, epoch)
            self._require_history(position.value)
        except VersionExpired:
            raise HistoryGone(
                f"version {self._place.version} has expired from the log of {self._start.folder}"
            ) from None

    def _require_history(self, position: Json) -> None:
        def lost(warning: str) -> None:
            raise HistoryGone(f"versions that it read have expired from the log of {folder}")

        folder, cursor = self._start.folder, Cursor(self._start, self._rules, lost, self._until)
        cursor.start_at(self._place, position["schema_version"])
        cursor.fill()
        while pieces := [cursor.pop().piece for _ in range(len(cursor.waiting))]:
            if missing := missing_file(folder, pieces):
                raise HistoryGone(f"{folder} no longer has its file {missing}")
            cursor.fill()
        if cursor.obstacle:
            raise cursor.obstacle
