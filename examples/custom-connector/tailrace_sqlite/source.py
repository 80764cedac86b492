"""A stream of the rows added to a table whose rows never change. A position is a rowid."""

from collections.abc import Iterator

from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.protocols.sources import Lag, ReaderContext, SourceConnector, SourceContext
from tailrace.formats.decoding import Chunk
from tailrace.spec.inputs import Source

from tailrace_sqlite.database import Database

ROW_BYTES = 100


class SqliteSource:
    """On the driver. It decides which rows each batch has."""

    def __init__(self, context: SourceContext) -> None:
        self._database = Database(context.spec, context.storage)
        self._done = self._seen = 0

    def starting_position(self) -> Position:
        return Position(value={"rowid": 0})

    def open(self, position: Position, epoch: int) -> None:
        self._done = self._seen = position.value["rowid"]

    def poll(self) -> None:
        self._seen = self._newest()

    def backlog(self) -> int:
        return (self._seen - self._done) * ROW_BYTES

    def lag(self) -> Lag:
        return Lag(units=self._newest() - self._done, shares=1, record_bytes=ROW_BYTES)

    def units(self, planned: Slice) -> int:
        return planned.size // ROW_BYTES

    def plan(self, budget: int) -> Slice | None:
        count = min(self._seen - self._done, 1 + budget // ROW_BYTES)
        if count <= 0:
            return None
        return Slice(
            ranges={"after": self._done, "through": self._done + count},
            size=count * ROW_BYTES,
            unfinished=[""] if self._done + count < self._seen else [],
        )

    def split(self, planned: Slice, count: int) -> list[Json]:
        return [planned.ranges]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        self._done = planned.ranges["through"]
        self._seen = max(self._seen, self._done)
        return Position(value={"rowid": self._done})

    def committed(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _newest(self) -> int:
        with self._database.transaction() as connection:
            (newest,) = connection.execute(f"SELECT max(rowid) FROM {self._database.table}")
        return max(self._done, newest[0] or 0)


class SqliteReader:
    """On each executor."""

    def __init__(self, context: ReaderContext) -> None:
        self._database, self._request = Database(context.spec, context.storage), context.request

    def read(self, share: Json) -> Iterator[Chunk]:
        condition = f"rowid > {share['after']:d} AND rowid <= {share['through']:d}"
        yield Chunk(self._database.read(self._request, condition))

    def close(self) -> None:
        pass


def identity(spec: Source) -> str:
    assert spec.custom
    return f"sqlite {sorted(spec.custom.options.items())}"


SOURCE = SourceConnector(source=SqliteSource, reader=SqliteReader, identity=identity)
