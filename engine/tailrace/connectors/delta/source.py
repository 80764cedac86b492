"""A Delta table as a stream: its first snapshot, and then what each version adds.

A slice names its files, so a replay does not depend on the log.
"""

from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.delta.columns import mapping_mode
from tailrace.connectors.delta.cursor import Cursor, Entry, Place, require_same_table
from tailrace.connectors.delta.inputs import chosen_snapshot
from tailrace.connectors.delta.pieces import USUAL_COMPRESSION
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.stream_rules import StreamRules
from tailrace.connectors.delta.versions import Timeline, instant_ms
from tailrace.connectors.protocols.sources import Lag, SourceContext
from tailrace.connectors.ranges import even_shares
from tailrace.spec.connectors import delta_inputs

_MOST_FILES = 1000
_OPENING_BYTES = 16 << 10
"""Opening a file costs as much as reading this much of it."""
_SMALLEST_SHARE_BYTES = 1 << 20
_DIVISIBLE_BYTES = 16 << 20
_MOST_UNRECORDED_VERSIONS = 10
"""Versions without rows get no batch, but the position must not fall out of the log."""


class DeltaSource:
    _until = Place(1 << 63)

    def __init__(self, context: SourceContext) -> None:
        self._context, self._options = context, context.spec.options_as(delta_inputs.DeltaSource)
        self._start = chosen_snapshot(self._options, context.storage)
        self._rules = StreamRules(self._start, context.spec)

    def starting_position(self) -> Position:
        place = self._starting_place(self._start)
        position = self._position(place, min(place.version, self._start.version))
        self.open(position, 0)  # A stream that cannot start leaves no checkpoint.
        return position

    def open(self, position: Position, epoch: int) -> None:
        value, options = position.value, self._options
        self._place = Place.of(value)
        # Another driver may have got further than this one has seen.
        newest = chosen_snapshot(options, self._context.storage)
        require_same_table(newest, value["table"], value["schema_version"])
        warn = None if options.fail_on_data_loss else self._context.warn
        self._cursor = Cursor(newest, self._rules, warn, self._until)
        self._cursor.start_at(self._place, value["schema_version"])
        self._end, self._planned_bytes = -1, 0

    def poll(self) -> None:
        # The watermark waits for the end of what a poll found. So this lets it move even if
        # versions never stop coming.
        if not self._has_more():
            self._cursor.look()
            self._end = self._cursor.newest

    def backlog(self) -> int:
        cursor = self._cursor
        known = cursor.waiting_bytes * USUAL_COMPRESSION
        if not cursor.waiting or cursor.obstacle:
            return known
        first = cursor.waiting[0].place.version  # The unread versions are taken to be as large.
        end = max(cursor.next_version, min(cursor.newest + 1, self._until.version))
        return known * (end - first) // (cursor.next_version - first)

    def lag(self) -> Lag:
        self._cursor.look()
        size = self._planned_bytes + self.backlog()
        files = min(len(self._cursor.waiting), self._options.max_files_per_trigger or _MOST_FILES)
        shares = min(size // _SMALLEST_SHARE_BYTES, files + size // (4 * _DIVISIBLE_BYTES))
        return Lag(size, 1 if self._context.whole_partitions else max(min(size, 1), shares))

    def units(self, planned: Slice) -> int:
        return planned.size

    def plan(self, budget: int) -> Slice | None:
        cursor, taken, stored = self._cursor, list[Entry](), 0
        while self._has_more():
            is_full = stored * USUAL_COMPRESSION >= budget or self._is_at_limit(taken, stored)
            if taken and is_full and cursor.waiting[0].may_begin_batch:
                break
            taken.append(cursor.pop())
            stored += taken[-1].piece["size"]
        if not taken:
            return self._without_rows()
        self._planned_bytes, has_more = stored * USUAL_COMPRESSION, self._has_more()
        end = self._position(taken[-1].after, taken[-1].place.version)
        is_limited = self._options.max_files_per_trigger or self._options.max_bytes_per_trigger
        return Slice(
            ranges={"pieces": [entry.piece for entry in taken], "end": end.value},
            size=self._planned_bytes,
            unfinished=["*"] if has_more else [],  # Unread files have unknown times.
            throttled=bool(has_more and is_limited and self._is_at_limit(taken, stored)),
        )

    def split(self, planned: Slice, count: int) -> list[Json]:
        pieces, start = planned.ranges["pieces"], self._start
        count = 1 if self._context.whole_partitions else count
        layout = {
            "struct": start.struct,
            "partition_by": start.partition_by,
            "mode": mapping_mode(start),
        }
        return [{"layout": layout, "pieces": share} for share in _shares(pieces, count) if share]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        end, cursor = planned.ranges["end"], self._cursor
        self._place = Place.of(end)
        cursor.skip_to(self._place)  # An earlier run may have planned the slice.
        self._planned_bytes = 0
        return Position(value=end)

    def committed(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _starting_place(self, newest: Snapshot) -> Place:
        version, time = self._options.starting_version, self._options.starting_timestamp
        if time:
            return Place(Timeline(newest).first_from(instant_ms(time)))
        if version is None:
            return Place(newest.version, in_snapshot=True)
        if version == "latest":
            return Place(newest.version + 1)
        if not newest.folder.head(version):
            (timeline := Timeline(newest)).require(version, timeline.versions)
        return Place(version)

    def _position(self, place: Place, schema_version: int) -> Position:
        notes = {"table": self._start.metadata["id"], "schema_version": schema_version}
        return Position(value=place._asdict() | notes)

    def _has_more(self) -> bool:
        if not self._cursor.waiting:
            self._cursor.fill()
        waiting = self._cursor.waiting
        return bool(waiting) and waiting[0].place.version <= self._end

    def _is_at_limit(self, taken: list[Entry], stored: int) -> bool:
        most_bytes = self._options.max_bytes_per_trigger
        has_enough_bytes = most_bytes is not None and stored >= most_bytes
        return has_enough_bytes or len(taken) >= (
            self._options.max_files_per_trigger or _MOST_FILES
        )

    def _without_rows(self) -> Slice | None:
        cursor = self._cursor
        if cursor.obstacle and cursor.next_version <= self._end:
            raise cursor.obstacle
        reached = min(cursor.next_version, self._end + 1, self._until.version)
        if reached - self._place.version < _MOST_UNRECORDED_VERSIONS:
            return None
        end = self._position(Place(reached), reached - 1)
        return Slice(ranges={"pieces": [], "end": end.value}, size=0)


def _shares(pieces: list[Json], count: int) -> list[list[Json]]:
    """Only a large file is divided. A small one goes to the share that has its first byte."""
    lengths = [piece["size"] + _OPENING_BYTES for piece in pieces]
    return [
        [
            pieces[n] | ({"span": [start, end]} if is_large else {})
            for n, start, end in share
            if (is_large := pieces[n]["size"] > _DIVISIBLE_BYTES) or not start
        ]
        for share in even_shares(lengths, count, _SMALLEST_SHARE_BYTES // USUAL_COMPRESSION)
    ]
