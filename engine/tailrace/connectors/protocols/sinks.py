"""What the engine asks of a sink.

Executors stage a batch's rows, the batch commits, and only then are the rows published. So a sink
never sees a batch twice with different rows, nor one that a replaced driver failed to commit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import pyarrow as pa

from tailrace.checkpoint.records import Marker, Part, StagedFile
from tailrace.connectors.guard import Guard
from tailrace.connectors.protocols.expressions import CompileExpression
from tailrace.connectors.protocols.sources import UserCode
from tailrace.datatypes import Field, changes
from tailrace.spec import sinks
from tailrace.storage import Storage, Store

Form = Literal["rows", "encoded", "messages", "text"]
"""How a sink gets the result. `rows`: typed columns. `encoded`: as `formats.writers` takes them
for the sink's format. `messages`: as Kafka takes them. `text`: each column cast to STRING."""
DELETED = changes.DELETED.name
"""In the output mode `changes`, rows have this last column, which `Destination.columns` leaves out.
True deletes the row's key, and false inserts or replaces it. A batch has one row for a key at most,
and a key stays on one executor."""


@dataclass(frozen=True, kw_only=True)
class Destination:
    spec: sinks.Sink
    columns: tuple[Field, ...]
    """The columns of the tables that writers are given."""
    output_mode: str
    storage: Storage
    key: tuple[str, ...] = ()
    """In the output mode `changes`, the columns that tell rows apart. They may hold nulls."""
    supplied: "SinkConnector | None" = field(default=None, repr=False)
    """The connector, if a job made it. Otherwise the spec names it."""
    compile_expression: CompileExpression | None = None
    checked_version: int | None = None
    """For a `DataFrame.write`, what `check` returned before the frame's inputs were read."""


@dataclass(frozen=True, kw_only=True)
class SinkContext(Destination):
    query_id: str
    checkpoint: Store
    """A sink may keep notes of its own below `sinks/NAME/`."""
    is_continuous: bool = False
    is_stream: bool = True
    """False for a single `DataFrame.write`, whose caller may have chosen the id and batch
    number."""
    signature: Marker | None = None
    """This run's marker without a batch number, if the query has a checkpoint."""
    guard: Guard | None = None
    """On the driver, if the query has a checkpoint and the connector names a `place`."""


class Writer(Protocol):
    """One executor's rows for one attempt at one batch. It is dropped if the attempt fails."""

    def write(self, rows: pa.Table) -> None:
        """Stages the rows. No reader may see them yet."""

    def finish(self) -> Sequence[Part | StagedFile]:
        """Returns what `publish` needs, even in a new process. The engine moves staged files
        itself."""


class Sink(Protocol):
    """The driver and each executor have one. Subclass it to get the methods that do nothing.

    Any method may raise Unavailable. The driver then calls `recover` before going on.
    """

    writes_at_once: bool = False
    """Whether its writers show rows at once, and their `finish` only waits for that. In
    continuous mode such a sink gets each row as it comes. Any other gets rows in large pieces."""

    def check_markers(self) -> None:
        """Pass the stored markers to the guard, before a new checkpoint begins. Write nothing.

        It is called on a sink of its own, without `recover`.
        """
        return

    def recover(self) -> None:
        """Called on the driver, at the start and after a failure. Abandon all unfinished work."""
        return

    def writer(self, batch: int, task: int) -> Writer:
        """Called on each executor, in every batch. Each executor is one task, numbered from 0."""

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        """Called on the driver, before the commit. An error here leaves the batch uncommitted."""
        return

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        """Make a committed batch visible, if it has parts. They come in the order of their tasks.

        Until it has returned, it is called again after each failure, with no `prepare`, and no
        later batch begins. A driver that has been replaced may call it late. So the rows arrive
        once if the destination records, along with them, the last batch that it has taken.
        """
        return

    def close(self) -> None:
        return


def _nothing(destination: Destination) -> None:
    return None


@dataclass(frozen=True, kw_only=True)
class SinkConnector:
    """What an entry point in the group `tailrace.sinks` names."""

    sink: Callable[[SinkContext], Sink]
    check: Callable[[Destination], int | None] = _nothing
    """Refuses a query before it starts, or before it replaces a running one. Writes nothing. A
    table format may return the table's version."""
    place: Callable[[Destination], str | None] = _nothing
    """Names the destination, if the sink keeps markers for a guard. Checkpoints store the name."""
    has_rows: Callable[[Destination], bool | None] = _nothing
    """For the modes `error` and `ignore` of `DataFrame.write`, if the destination is no folder."""
    form: Form = "rows"
    republishes: bool = False
    """If the destination has lost only the last commit's rows, `publish` can write them again."""
    takes_escapes: bool = False
    """Whether rows keep bytes that are not UTF-8, as `datatypes.utf8` escapes them in strings.
    Otherwise such bytes are replaced."""
    takes_changes: bool = False
    """For another package's connector: whether it takes the output mode `changes`."""
    publishes_from_executors: bool = False
    """Each executor publishes its own task's parts. After a failure, the driver publishes all."""
    writes_from_executors: bool = False
    """Rows reach the destination as each executor writes them, and not in the order of tasks."""
    writes_tables: bool = False
    """Whether a static table could read what it publishes, so that the next batch must wait."""
    user_code: UserCode = None
