"""The driver's side of one table's changes."""

from collections.abc import Hashable
from contextlib import closing
from itertools import chain
from weakref import WeakValueDictionary

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.postgres.capture.feed import Feed, require_capture
from tailrace.connectors.postgres.capture.table import CapturedTable, found_table
from tailrace.connectors.postgres.origin import spark_type
from tailrace.connectors.postgres.server import PostgresServer
from tailrace.connectors.protocols.sources import Lag, SourceContext
from tailrace.connectors.ranges import even_shares
from tailrace.datatypes import Field
from tailrace.datatypes.ddl import as_ddl
from tailrace.spec.connectors.postgres import PostgresSource
from tailrace.spec.inputs import Input
from tailrace.storage import Storage

_feeds: WeakValueDictionary[Hashable, Feed] = WeakValueDictionary()
_SHARE_BYTES = 8 << 20


def identity(spec: Input) -> str:
    return f"postgres {spec.options_as(PostgresSource).table}"


def find_schema(spec: Input, storage: Storage) -> str:
    server = PostgresServer(spec.name, options := spec.options_as(PostgresSource), storage)
    with server.errors(f"read {options.table}", ""), closing(server.connect()) as control:
        columns = found_table(control, options).columns
    return as_ddl(
        Field(name, spark_type(column.type, dt.TIMESTAMP, converts=False))
        for name, column in columns.items()
        if not column.is_computed
    )


class ChangeSource:
    """A slice names blocks that are in the checkpoint already, so a replay needs no server."""

    def __init__(self, context: SourceContext) -> None:
        self._context, self._table = context, CapturedTable(context)
        self._joined: Feed | None = None
        self._spent: list[str] = []

    def starting_position(self) -> Position:
        options = self._table.options
        server = PostgresServer(self._context.spec.name, options, self._context.storage)
        with server.errors(f"read {options.table}", ""), closing(server.connect()) as control:
            require_capture(control)
            self._table.check(control)
        return Position(value={})

    def open(self, position: Position, epoch: int) -> None:
        table, options, checkpoint = self._table, self._table.options, self._context.checkpoint
        if not self._joined:
            place = options.host, options.port, options.database, options.publication
            if feed := _feeds.get(key := (checkpoint.url, epoch, *place)):
                feed.tables.append(table)
            self._joined = _feeds[key] = feed or Feed(table, epoch)
            self._key = key
        self._joined.reset()
        table.position = position.value
        # These are of failed attempts, or of the batch that is replayed, and so commits next.
        self._spent = [entry.key for entry in checkpoint.entries(table.folder)]

    @property
    def _feed(self) -> Feed:
        assert self._joined
        return self._joined

    def poll(self) -> None:
        if self._table is self._feed.tables[0]:
            self._feed.poll()

    def backlog(self) -> int:
        return self._feed.backlog_bytes()

    def lag(self) -> Lag:
        size = self._feed.lag_bytes() if self._joined else 0
        return Lag(size, size // _SHARE_BYTES)

    def units(self, planned: Slice) -> int:
        return int(planned.ranges["log_bytes"])

    def plan(self, budget: int) -> Slice | None:
        return self._feed.slice_of(self._table, budget)

    def split(self, planned: Slice, count: int) -> list[Json]:
        blocks, count = planned.ranges["blocks"], 1 if self._context.whole_partitions else count
        shares = chain(*even_shares([len(blocks)], count, 1))
        return [{"blocks": blocks[low:high]} for _, low, high in shares]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        self._table.position = planned.ranges["end"]
        self._spent += (block["key"] for block in planned.ranges["blocks"])
        return Position(value=self._table.position)

    def committed(self) -> None:
        self._feed.committed()
        self._context.checkpoint.delete(set(self._spent))
        self._spent = []

    def close(self) -> None:
        if self._joined:
            self._joined.close()
            _feeds.pop(self._key, None)
