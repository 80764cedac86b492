"""Reads a table's snapshots again, up to the position of another checkpoint."""

from collections.abc import Iterator
from itertools import dropwhile

from tailrace.checkpoint.records import Json, Position
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.connectors.iceberg.scan import FileTask
from tailrace.connectors.iceberg.source import IcebergSource, Offset, Piece
from tailrace.connectors.protocols.sources import Replay, SourceContext
from tailrace.errors import HistoryGone, QueryError, Unavailable


class IcebergReplay(IcebergSource):
    def __init__(self, context: SourceContext, replay: Replay) -> None:
        super().__init__(context)
        self._start, self._end = map(Offset.model_validate, (replay.start, replay.end.value))
        if self._start.snapshot is None and self._end.origin:
            first = dict(zip(("snapshot", "is_whole"), self._end.origin, strict=True), files=0)
            self._start = self._end.model_copy(update=first)

    def starting_position(self) -> Position:
        return Position(value=self._start.model_dump(mode="json"))

    def open(self, position: Position, epoch: int) -> None:
        super().open(position, epoch)
        try:
            self.poll()
        except Unavailable:
            raise
        except QueryError:
            raise HistoryGone(f"the {self._table.address} no longer has those snapshots") from None

    def _head_of(self, metadata: Metadata) -> int | None:
        return self._end.snapshot

    def _lineage(self, metadata: Metadata, head: int | None) -> Iterator[Json]:
        """The end may itself have expired, and only a later snapshot leads to its segment."""
        newest = super()._lineage(metadata, super()._head_of(metadata))
        return dropwhile(lambda snapshot: snapshot["snapshot-id"] != head, newest)

    def _tasks_of(self, piece: Piece) -> list[FileTask]:
        tasks = super()._tasks_of(piece)
        return tasks[: self._end.files] if piece.snapshot == self._end.snapshot else tasks
