"""What the engine asks of a source. The driver plans, and executors read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, Protocol, runtime_checkable

from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.protocols.taps import Tap, TapStart
from tailrace.datatypes import Field
from tailrace.formats.decoding import Chunk, Request
from tailrace.spec import inputs
from tailrace.storage import Storage, Store

Warn = Callable[[str], None]
UserCode = Literal["driver", "executors"] | None
"""Where a connector runs code that is not ours. Executors that run it serve no other query."""
STARTING = "The receiver is starting."


@dataclass(frozen=True)
class Lag:
    """The input after the position that a source last advanced to, including the running batch."""

    units: int
    """Records where the source can count them, and otherwise bytes."""
    shares: int
    """How many executors one batch of it could keep busy."""
    record_bytes: int | None = None
    """The estimated size of a record, if the units are records."""

    @property
    def unit_bytes(self) -> int:
        return self.record_bytes or 1

    @property
    def size_bytes(self) -> int:
        return self.units * self.unit_bytes


class Source(Protocol):
    """Any method may raise Unavailable. The driver then calls `open` again before going on."""

    def starting_position(self) -> Position:
        """Where a new query begins. Writes nothing."""

    def open(self, position: Position, epoch: int) -> None:
        """Resume from a committed position, forgetting anything planned since."""

    def poll(self) -> None:
        """Look for new input. A bounded run looks only once."""

    def backlog(self) -> int:
        """Roughly how many bytes have been seen but not planned."""

    def lag(self) -> Lag:
        """Measure the waiting input. It must change no plan, since a batch may be running.

        It may be called on another thread, but never during another method.
        """

    def units(self, planned: Slice) -> int:
        """The slice's size, in the units of `Lag`."""

    def plan(self, budget: int) -> Slice | None:
        """The next input, of about `budget` bytes at most, or None if there is none."""

    def split(self, planned: Slice, count: int) -> list[Json]:
        """At most `count` shares of the work, in order. The slice may be an earlier run's."""

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        """The position to commit, once the slice is processed. `record_bytes` is 0 if unknown."""

    def committed(self) -> None:
        """The last position is durable, so input before it may be deleted."""

    def close(self) -> None:
        """Stop taking in input. What was taken can still be polled and planned."""


@runtime_checkable
class AwaitsWriters(Protocol):
    """A source whose input may be caught half written."""

    def awaits_writer(self) -> bool:
        """Whether a bounded run should wait before it polls. The source limits the wait."""


class Reader(Protocol):
    def read(self, share: Json) -> Iterator[Chunk]:
        """A share gives the same rows each time it is read, or else an error."""

    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class ReaderContext:
    """All that an executor needs to open a reader."""

    spec: inputs.Source
    request: Request
    metadata: tuple[Field, ...]
    """Columns in use that the connector supplies. They follow the decoded ones."""
    storage: Storage
    checkpoint: str


@dataclass(frozen=True, kw_only=True)
class ReceiverContext:
    """All that a receiver needs to log what a server pushes."""

    spec: inputs.Source
    storage: Storage
    checkpoint: str
    epoch: int
    first_block: int
    is_continuous: bool = False
    receiver: Callable[["ReceiverContext"], "Receiver"] | None = None
    """The connector's receiver factory. The engine fills it in."""


# Connector packages import them by these names too.
Reading, Receiving = ReaderContext, ReceiverContext


class Receiver(Protocol):
    def problem(self) -> str | None:
        """Why nothing is arriving: `STARTING`, or what is wrong."""

    def stop(self) -> None:
        """Log what has been received, and disconnect."""


@dataclass(frozen=True, kw_only=True)
class SourceContext:
    spec: inputs.Source
    storage: Storage
    checkpoint: Store
    bounded: bool
    is_continuous: bool = False
    clock: Callable[[], float]
    warn: Warn
    start_receiver: Callable[[ReceiverContext], Receiver]
    query_name: str
    whole_partitions: bool
    """A sink needs each partition's rows in order, so no two shares may divide one."""
    is_temporary: bool = False
    """No later run will use this checkpoint, so a server should keep nothing for one."""


@dataclass(frozen=True)
class Replay:
    """The part of a source's past that a rebuild reads again."""

    start: Json
    """A waypoint, or the value of the query's first position."""
    end: Position
    checkpoint: Store
    """Where the files of `end` are."""


FindSchema = Callable[[inputs.Input, Storage], str]
"""The columns in Spark's DDL, for an input whose manifest gives none."""


@dataclass(frozen=True, kw_only=True)
class SourceConnector:
    """What an entry point in the group `tailrace.sources` names."""

    source: Callable[[SourceContext], Source]
    reader: Callable[[ReaderContext], Reader]
    tap: Callable[[ReaderContext, TapStart], Tap] | None = None
    """For continuous mode. The source is then `Tappable` too."""
    receiver: Callable[[ReceiverContext], Receiver] | None = None
    """A class, or a `partial` of one. It runs in an actor of its own when the source asks."""
    replay: Callable[[SourceContext, Replay], Source] | None = None
    """Makes a source that starts and ends where the replay does, and acknowledges or deletes
    nothing. It, or its `open`, raises HistoryGone if some of that input is no longer there."""
    waypoint: Callable[[Position], Json | None] = attrgetter("value")
    """What a replay needs in order to start at the position, which must not include its files."""
    identity: Callable[[inputs.Source], str] = attrgetter("kind")
    """What a saved position refers to. It may not change on a checkpoint."""
    columns: tuple[Field, ...] = ()
    """Fixed columns, in place of a format and a schema."""
    metadata: tuple[Field, ...] = ()
    """Columns that SQL can name but `*` leaves out."""
    find_schema: FindSchema | None = None
    plans_ahead: bool = False
    """Whether `poll`, `plan` and `split` may be called for the next batch between one's `advance`
    and its `committed`. A backlog's batches then commit while the next one runs."""
    skipped_unit: str = "record"
    """What `Chunk.skipped` counts."""
    user_code: UserCode = None
