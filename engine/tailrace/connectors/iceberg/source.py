"""The rows that are appended to a table, snapshot by snapshot."""

from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from tailrace.checkpoint.records import Json, Position, Record, Slice
from tailrace.connectors.iceberg import history
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.connectors.iceberg.reader import FileReader, projection
from tailrace.connectors.iceberg.scan import FileTask, Scan
from tailrace.connectors.iceberg.table import IcebergTable
from tailrace.connectors.protocols.sources import Lag, ReaderContext, SourceContext
from tailrace.connectors.ranges import even_shares
from tailrace.connectors.row_buffer import gathered
from tailrace.errors import QueryError, Refused
from tailrace.formats.decoding import Chunk
from tailrace.spec import inputs
from tailrace.spec.connectors import iceberg
from tailrace.storage.concurrency import MOST_AT_ONCE, map_concurrently

_MOST_SNAPSHOTS = 2000
"""In one batch, whose record in the checkpoint lists them."""
_FILE_COST_BYTES, _SMALLEST_SHARE = 64 << 10, 1 << 20
_USUAL_ROW_BYTES, _USUAL_COMPRESSION = 100, 4
_SKIP_OPTIONS = {
    "overwrite": "skipOverwriteSnapshots, or in PySpark streaming-skip-overwrite-snapshots",
    "delete": "skipDeleteSnapshots, or in PySpark streaming-skip-delete-snapshots",
}


class Offset(Record):
    table: str
    """Its UUID."""
    snapshot: int | None = None
    """The last one that has been begun."""
    files: int | None = None
    """How many of its files have been read, unless all have."""
    is_whole: bool = False
    """Whether all of that snapshot's files count, and not only those that it added."""
    since_ms: int | None = None
    origin: tuple[int, bool] | None = None
    """The first snapshot that the query read, and whether it read it whole."""


class Piece(Record):
    """Some files of one snapshot. It can be read again without the table's history."""

    snapshot: int
    manifest_list: str
    is_whole: bool
    start: int
    stop: int = 0


def identity(spec: inputs.Source) -> str:
    options = spec.options_as(iceberg.IcebergSource)
    return f"iceberg {options.table or options.path}"


def instant_ms(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1_000_000) // 1000


class IcebergSource:
    def __init__(self, context: SourceContext) -> None:
        self._context, self._options = context, context.spec.options_as(iceberg.IcebergSource)
        self._table = IcebergTable(Address(self._options, context.spec.name, context.storage))
        self._projected: Json = {}

    def starting_position(self) -> Position:
        since, metadata = self._options.starting_timestamp, self._table.refresh()
        self._head_of(metadata)
        start = Offset(table=metadata.uuid, since_ms=instant_ms(since) if since else None)
        return Position(value=start.model_dump(mode="json"))

    def open(self, position: Position, epoch: int) -> None:
        metadata, self._offset = self._table.refresh(), Offset.model_validate(position.value)
        # The ids of the query's columns are settled once, so a later rename changes nothing.
        self._projected = self._projected or projection(metadata, metadata.schema())
        self._ahead: deque[Json] = deque()
        """The snapshots that have been seen, and are not read to their end."""
        self._seen: int | None = None
        self._tasks: dict[tuple[int, bool], list[FileTask]] = {}

    def poll(self) -> None:
        new, head = self._unseen()
        self._ahead += new
        self._seen = head if new or self._seen or self._offset.snapshot else None

    def backlog(self) -> int:
        return self._lag(self._ahead).size_bytes

    def lag(self) -> Lag:
        return self._lag([*self._ahead, *self._unseen()[0]])

    def units(self, planned: Slice) -> int:
        return int(planned.ranges["rows"])

    def plan(self, budget: int) -> Slice | None:
        most_files, most_rows = (
            self._options.max_files_per_trigger,
            self._options.max_rows_per_trigger,
        )
        pieces: list[Piece] = []
        size = rows = files = 0
        end, is_limited, is_full = self._offset, False, False
        for piece, tasks in self._waiting():
            stop = piece.start
            while stop < len(tasks) and not is_full:
                size += tasks[stop].memory_bytes(1, len(self._projected["struct"]["fields"]))
                rows, files, stop = rows + tasks[stop].rows, files + 1, stop + 1
                is_limited = files == most_files or bool(most_rows and rows >= most_rows)
                is_full = is_limited or size >= budget
            pieces.append(piece.model_copy(update={"stop": stop}))
            left: Json = {"files": stop, "is_whole": piece.is_whole} if stop < len(tasks) else {}
            origin = end.origin or (piece.snapshot, piece.is_whole)
            end = Offset(table=end.table, snapshot=piece.snapshot, origin=origin, **left)
            if is_full or len(pieces) == _MOST_SNAPSHOTS:
                break
        if not pieces:
            return None
        after = self._after(end)
        has_more = end.files is not None or any(map(_is_append, after))
        ranges = {
            "pieces": [p.model_dump() for p in pieces],
            "end": end.model_dump(mode="json"),
            "rows": rows,
        }
        return Slice(
            ranges=ranges, size=size, unfinished=[""] * has_more, throttled=has_more and is_limited
        )

    def split(self, planned: Slice, count: int) -> list[Json]:
        pieces = map(Piece.model_validate, planned.ranges["pieces"])
        tasks = [
            task for piece in pieces for task in self._tasks_of(piece)[piece.start : piece.stop]
        ]
        costs = [task.size + _FILE_COST_BYTES for task in tasks]
        shares = []
        for share in even_shares(
            costs, 1 if self._context.whole_partitions else count, _SMALLEST_SHARE
        ):
            parts = (_part(tasks[n], start, stop, costs[n]) for n, start, stop in share)
            if own := [part.model_dump(exclude_defaults=True) for part in parts if part]:
                shares.append({"tasks": own, "projected": self._projected})
        return shares

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        self._offset = end = Offset.model_validate(planned.ranges["end"])
        if any(snapshot["snapshot-id"] == end.snapshot for snapshot in self._ahead):
            while self._ahead[0]["snapshot-id"] != end.snapshot:
                self._ahead.popleft()
            if end.files is None:
                self._ahead.popleft()
        else:  # An earlier run planned it.
            self._ahead.clear()
            self._seen = None
        self._tasks = {k: v for k, v in self._tasks.items() if end.files and k[0] == end.snapshot}
        return Position(value=planned.ranges["end"])

    def committed(self) -> None:
        pass

    def close(self) -> None:
        self._table.close()

    def _head_of(self, metadata: Metadata) -> int | None:
        branch = self._options.branch
        if (head := metadata.ref_id(branch)) is None and branch != "main":
            raise Refused(f"The {self._table.address} has no branch {branch}.")
        return head

    def _lineage(self, metadata: Metadata, head: int | None) -> Iterator[Json]:
        return history.lineage(self._table, metadata, head)

    def _unseen(self) -> tuple[list[Json], int | None]:
        """The snapshots after those that have been seen, oldest first, and the newest of all."""
        table, offset = self._table, self._offset
        if (metadata := table.refresh()).uuid != offset.table:
            raise Refused(
                f"The {table.address} was dropped and made again, so the checkpoint's position "
                "means nothing in it. Start over with a new checkpoint."
            )
        head, last = self._head_of(metadata), self._seen or offset.snapshot
        is_partway = self._seen is None and offset.files is not None
        found: list[Json] = []
        if head == last and not is_partway:
            return found, head
        for snapshot in self._lineage(metadata, head):
            if last is None and snapshot["timestamp-ms"] < (offset.since_ms or 0):
                break
            found.append(snapshot)
            if last and last == snapshot.get("snapshot-id" if is_partway else "parent-snapshot-id"):
                return found[::-1], head
        if last:
            raise QueryError(
                f"The stream has read the {table.address} up to snapshot {last}, which is no "
                "longer in its history. It has expired, or the table was rolled back or replaced. "
                "Start over with a new checkpoint.",
                detail="",
            )
        return found[::-1], head

    def _after(self, offset: Offset) -> Iterator[Json]:
        ahead = iter(self._ahead)
        any(snapshot["snapshot-id"] == offset.snapshot for snapshot in ahead)
        return ahead

    def _waiting(self) -> Iterator[tuple[Piece, list[FileTask]]]:
        """The snapshots with files to read, up to one that the stream cannot express."""
        pieces, has_given = self._pieces(), False
        is_remote = self._table.io.is_remote(self._table.metadata.location)
        while some := list(islice(pieces, MOST_AT_ONCE if is_remote else 1)):
            readable = [each for each in some if isinstance(each, Piece)]
            found = map_concurrently(self._tasks_of, readable, is_remote=is_remote)
            for piece, tasks in zip(readable, found, strict=True):
                if piece.start < len(tasks):
                    has_given = True
                    yield piece, tasks
            if isinstance(some[-1], QueryError) and not has_given:
                raise some[-1]

    def _pieces(self) -> Iterator[Piece | QueryError]:
        offset, options = self._offset, self._options
        skipped = {"replace": True, "overwrite": options.skip_overwrite_snapshots}
        skipped["delete"] = options.skip_delete_snapshots
        for n, snapshot in enumerate(self._ahead):
            own, operation = snapshot["snapshot-id"], _operation(snapshot)
            is_whole, start = n == 0 and self._begins_whole(snapshot), 0
            if own == offset.snapshot:
                is_whole, start = offset.is_whole, offset.files or 0
            if is_whole or operation == "append":
                listed = snapshot["manifest-list"]
                yield Piece(snapshot=own, manifest_list=listed, is_whole=is_whole, start=start)
            elif not skipped.get(operation):
                yield QueryError(
                    f"Cannot process {operation} snapshot: {own} of the {self._table.address} "
                    "changes rows, and a stream has only appended ones. To pass over such "
                    f"snapshots, set {_SKIP_OPTIONS.get(operation, 'nothing')} to true.",
                    detail="",
                )
                return

    def _begins_whole(self, oldest: Json) -> bool:
        """Whether a new stream begins with all rows of the oldest snapshot that is left."""
        is_new = self._offset.snapshot is None and self._offset.since_ms is None
        has_past = "parent-snapshot-id" in oldest or oldest.get("sequence-number", 0) > 1
        # Rows must not go missing because Tailrace itself has expired snapshots.
        return is_new and has_past and (self._options.reads_expired_rows or history.is_ours(oldest))

    def _tasks_of(self, piece: Piece) -> list[FileTask]:
        if (key := (piece.snapshot, piece.is_whole)) not in self._tasks:
            snapshot = {"snapshot-id": piece.snapshot, "manifest-list": piece.manifest_list}
            scan = Scan.whole if piece.is_whole else Scan.appended
            self._tasks[key] = scan(self._table, self._table.metadata, snapshot).tasks()
        return self._tasks[key]

    def _lag(self, snapshots: Sequence[Json]) -> Lag:
        rows = size = 0
        for n, snapshot in enumerate(snapshots):
            own, summary, offset = (
                snapshot["snapshot-id"],
                snapshot.get("summary", {}),
                self._offset,
            )
            if own == offset.snapshot and (tasks := self._tasks.get((own, offset.is_whole))):
                rows += sum(task.rows for task in tasks[offset.files :])
                size += sum(task.size for task in tasks[offset.files :])
            elif (is_whole := n == 0 and self._begins_whole(snapshot)) or _is_append(snapshot):
                kind = "total" if is_whole else "added"
                rows += int(summary.get(f"{kind}-records", 0))
                size += int(summary.get(f"{kind}-files-size", 0))
        row_bytes = size * _USUAL_COMPRESSION // rows if rows and size else _USUAL_ROW_BYTES
        shares = 1 if self._context.whole_partitions else size // _SMALLEST_SHARE
        return Lag(rows, shares, max(1, row_bytes))


def _operation(snapshot: Json) -> str:
    return str(snapshot.get("summary", {}).get("operation", "append"))


def _is_append(snapshot: Json) -> bool:
    return _operation(snapshot) == "append"


def _part(task: FileTask, start: int, stop: int, cost: int) -> FileTask | None:
    """A small file goes whole to the share in which it starts."""
    if task.size < _SMALLEST_SHARE:
        return None if start else task
    return task.between(start * task.size // cost, stop * task.size // cost)


class IcebergReader:
    def __init__(self, context: ReaderContext) -> None:
        options = context.spec.options_as(iceberg.IcebergSource)
        self._io = FileIO(Address(options, context.spec.name, context.storage))
        self._fields = context.request.fields
        self._reader: tuple[Json, FileReader] | None = None

    def read(self, share: Json) -> Iterator[Chunk]:
        if not self._reader or self._reader[0] != share["projected"]:
            self._reader = (
                share["projected"],
                FileReader(self._io, share["projected"], self._fields),
            )
        tasks = list(map(FileTask.model_validate, share["tasks"]))
        return map(Chunk, gathered(self._reader[1].read(tasks)))

    def close(self) -> None:
        self._reader = None
