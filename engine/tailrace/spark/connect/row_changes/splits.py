"""A table's files as the splits that a change reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.mutable.positions import ROW_BITS, RowSet
from tailrace.connectors.mutable.protocol import DataFile, RowKind
from tailrace.connectors.mutable.rewriting import TouchedFile, conformed
from tailrace.connectors.protocols.tables import Split
from tailrace.datatypes import Field

_USUAL_COMPRESSION, _VALUE_BYTES, _STORED_ROW_BYTES = 2, 8, 32
_NEW_KINDS = pa.array([RowKind.INSERT, RowKind.UPDATE_POSTIMAGE], pa.int8())


def _row_count(file: DataFile) -> int:
    return file.row_count or file.size_bytes // _STORED_ROW_BYTES + 1


def _bytes_in_memory(file: DataFile, columns: int, all_columns: int) -> int:
    by_size = file.size_bytes * _USUAL_COMPRESSION * columns // all_columns
    return max(by_size, _row_count(file) * (columns + 1) * _VALUE_BYTES)


@dataclass(frozen=True)
class TargetSplit:
    """Some columns of a file's rows, and then each row's position."""

    file: DataFile
    index: int
    fields: Sequence[Field]
    all_columns: int
    only: RowSet | None

    @property
    def size_bytes(self) -> int:
        size = _bytes_in_memory(self.file, len(self.fields), self.all_columns)
        return size if self.only is None else size * len(self.only) // _row_count(self.file) + 1

    def read(self) -> Iterator[pa.Table]:
        first = 0
        for rows in self.file.read(self.fields):
            numbers = np.arange(first, first + len(rows))
            if self.only is not None:
                numbers = numbers[self.only.mask(first, len(rows))]
            kept = rows if len(numbers) == len(rows) else rows.take(numbers - first)
            first += len(rows)
            yield kept.append_column("", [numbers | self.index << ROW_BITS])


@dataclass(frozen=True)
class OldRows:
    """What is written of a file that is being replaced, and then each row's kind."""

    touched: TouchedFile
    fields: Sequence[Field]

    @property
    def size_bytes(self) -> int:
        return _bytes_in_memory(self.touched.file, len(self.fields), len(self.fields))

    def read(self) -> Iterator[pa.Table]:
        for rows, kind in self.touched.old_rows():
            kinds = np.full(len(rows), kind, np.int8)
            yield conformed(rows, self.fields).append_column("", [kinds])


@dataclass(frozen=True)
class NewRows:
    """The outcomes that are rows to write, in the same form."""

    outcomes: Split

    @property
    def size_bytes(self) -> int:
        return self.outcomes.size_bytes

    def read(self) -> Iterator[pa.Table]:
        for rows in self.outcomes.read():
            yield rows.select([*range(2, rows.num_columns), 1]).filter(
                pc.is_in(rows[1], _NEW_KINDS)
            )
