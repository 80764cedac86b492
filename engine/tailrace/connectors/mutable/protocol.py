"""What MERGE, UPDATE, DELETE and upserts ask of a table format.

They copy on write: each file with a changed row is replaced, in one commit. Rows are Arrow tables
as a sink gets them, with the table's column names and `Type.arrow()` layouts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.checkpoint.records import Part
from tailrace.datatypes import Field
from tailrace.errors import QueryError

Mask = NDArray[np.bool_]
Operation = Literal["MERGE", "UPDATE", "DELETE", "WRITE"]


class Conflict(QueryError):
    """Another writer's commit got in the way. Nothing was committed, and the caller starts again
    from the newest version."""


class RowKind(IntEnum):
    COPIED = 0
    """Unchanged, from a file that is being replaced."""
    INSERT = 1
    UPDATE_POSTIMAGE = 2
    UPDATE_PREIMAGE = 3
    DELETE = 4


class DataFile(Protocol):
    """It is pickled, and read on any executor."""

    @property
    def size_bytes(self) -> int:
        """As stored."""

    @property
    def row_count(self) -> int | None:
        """At least as many as it has live rows, if that is known."""

    def read(self, fields: Sequence[Field]) -> Iterator[pa.Table]:
        """The live rows, a few megabytes at a time, in the same order whichever fields are read.

        There is at least one field. They are `MutableTable.fields`, partition columns included.
        """


class Bounds(NamedTuple):
    """One value for each file, of the column's own type. Null means unknown."""

    lower: pa.Array
    upper: pa.Array


class Files(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> DataFile: ...

    def bounds(self, column: Field) -> Bounds | None:
        """Limits of a top-level column's values other than null, by statistics and partitions."""


class RowWriter(Protocol):
    """One executor's new files. Readers ignore them until the commit."""

    def write(self, rows: pa.Table, kind: RowKind) -> None:
        """The rows have all the columns. The last two kinds are only for the change data feed."""

    def finish(self) -> Sequence[Part]: ...


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    operation: Operation
    removed: Sequence[DataFile]
    parts: Sequence[Part]
    """From all the writers."""
    read: Sequence[DataFile]
    """The files that the change depends on. They include those removed."""
    may_match: Callable[[Files], Mask]
    """Which of some other files it would have had to read too."""
    metrics: Mapping[str, int] = field(default_factory=dict)
    """For the table's history, by Delta Lake's names."""


class MutableTable(Protocol):
    """One version of a table, for one attempt at one change.

    Opening it refuses a table with a feature that a change cannot honour. Subclass it to get the
    defaults.
    """

    name: str
    """For messages, such as `the Delta table at /data/orders`."""
    fields: tuple[Field, ...]
    partition_columns: Sequence[str] | None = None
    """Set it if their bounds are their very values, null included, and `row_count` is exact."""
    records_changes: bool = False
    """Whether its writers want deleted rows and the old values of updated ones. They get none if
    a change only drops whole files."""
    evolves_schema: bool = False
    """Whether settings turn schema evolution on for every statement."""
    widens_types: bool = False
    """Whether schema evolution may give a column a wider type."""
    generated: Mapping[str, str] = {}
    """The SQL of generated columns, by their names."""
    defaults: Mapping[str, str] = {}
    """The SQL of columns' defaults."""

    def files(self) -> Files: ...

    def pinned(self) -> AbstractContextManager[None]:
        """Within it, this thread's static reads of the table get this version too."""
        return nullcontext()

    def writers(self, fields: Sequence[Field]) -> Callable[[], RowWriter]:
        """The result is pickled. `fields` are the table's own, unless the schema evolves: they then
        have wider types, or more columns and struct fields after the old. `commit` records that."""

    def commit(self, rewrite: Rewrite) -> None:
        """It is called even if nothing is removed or written, to record a writer's transaction.

        If others have committed since this version, it goes on top of their commits. It raises
        Conflict if they altered the table, changed a file of `read`, or added rows that `may_match`
        other than by a plain append.
        """


OpenTable = Callable[[], MutableTable | None]
"""Opens the newest version. None if that has this write already, by the writer's transaction or the
stream's batch number."""
