"""Static tables that need not fit in memory, as sequences of splits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.connectors.protocols.tables import Split
from tailrace.spill import slices
from tailrace.state.rows import from_bytes, to_bytes

_TYPICAL_ROW_BYTES = 64
_RANGE_ROWS = 1 << 20


@dataclass(frozen=True)
class SplitTable:
    """Iterating reads the splits in order."""

    splits: Sequence[Split]
    columns: Sequence[int] | None = None
    """Which of the splits' columns it has. None means all."""

    @property
    def nbytes(self) -> int:
        return sum(split.size_bytes for split in self.splits)

    def select(self, columns: Sequence[int]) -> Self:
        own = self.columns
        return replace(self, columns=columns if own is None else [own[n] for n in columns])

    def __iter__(self) -> Iterator[pa.Table]:
        for split in self.splits:
            for rows in split.read():
                yield rows if self.columns is None else rows.select(self.columns)

    def __len__(self) -> int:
        """A guess, which is enough to choose the smaller side of a join."""
        return -(-self.nbytes // _TYPICAL_ROW_BYTES)


StaticRows: TypeAlias = pa.Table | SplitTable


def as_splits(table: StaticRows, target_bytes: int) -> SplitTable:
    if isinstance(table, SplitTable):
        return table
    return SplitTable([MemorySplit(rows) for rows in slices(table, target_bytes)])


def parts_of(table: StaticRows) -> Iterator[pa.Table]:
    return iter(table if isinstance(table, SplitTable) else [table])


@dataclass(frozen=True)
class MemorySplit:
    rows: pa.Table

    @property
    def size_bytes(self) -> int:
        return int(self.rows.nbytes)

    def read(self) -> Iterator[pa.Table]:
        yield self.rows

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled slice would carry all the rows of the table that it was cut from.
        return _unpickled, (to_bytes(self.rows),)


def _unpickled(data: bytes) -> MemorySplit:
    return MemorySplit(from_bytes(data))


@dataclass(frozen=True)
class RangeSplit:
    values: range

    @property
    def size_bytes(self) -> int:
        return 8 * len(self.values)

    def read(self) -> Iterator[pa.Table]:
        for start in range(0, len(self.values), _RANGE_ROWS):
            part = self.values[start : start + _RANGE_ROWS]
            yield pa.table({"f0": np.arange(len(part)) * part.step + part.start})


@dataclass(frozen=True)
class SlicedSplit:
    """The rows of another split from `start` up to `stop`."""

    split: Split
    start: int
    stop: int
    size_bytes: int

    def read(self) -> Iterator[pa.Table]:
        seen = 0
        for rows in self.split.read():
            if part := rows[max(0, self.start - seen) : self.stop - seen]:
                yield part
            if (seen := seen + len(rows)) >= self.stop:
                return


@dataclass(frozen=True)
class NumberedSplit:
    """Another split with one more column, which counts its rows from `first`."""

    split: Split
    first: int

    @property
    def size_bytes(self) -> int:
        return self.split.size_bytes

    def read(self) -> Iterator[pa.Table]:
        first = self.first
        for rows in self.split.read():
            yield rows.append_column("number", [np.arange(first, first + len(rows))])
            first += len(rows)
