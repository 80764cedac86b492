"""Replacing the files that have changed rows, and trying again after a conflict."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from tailrace.connectors.mutable.positions import RowSet, RowSets
from tailrace.connectors.mutable.protocol import Conflict, DataFile, Files, MutableTable, RowKind
from tailrace.datatypes import Field, arrow_schema

T = TypeVar("T")
_MOST_ATTEMPTS = 30
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 2.0


@dataclass(frozen=True)
class TouchedFile:
    """It is pickled."""

    file: DataFile
    fields: Sequence[Field]
    updated: RowSet
    deleted: RowSet
    records_changes: bool

    @property
    def keeps_no_row(self) -> bool:
        return len(self.updated) + len(self.deleted) == self.file.row_count

    @property
    def is_dropped_unread(self) -> bool:
        return self.keeps_no_row and not self.records_changes

    def old_rows(self) -> Iterator[tuple[pa.Table, RowKind]]:
        """What a writer needs of its rows."""
        first = 0
        for rows in () if self.is_dropped_unread else self.file.read(self.fields):
            updated, deleted = (
                each.mask(first, len(rows)) for each in (self.updated, self.deleted)
            )
            first += len(rows)
            masks = {RowKind.COPIED: ~(updated | deleted)}
            if self.records_changes:
                masks |= {RowKind.UPDATE_PREIMAGE: updated, RowKind.DELETE: deleted}
            for kind, mask in masks.items():
                if mask.any():
                    yield rows if mask.all() else rows.filter(mask), kind


def touched_files(
    table: MutableTable, files: Files, updated: RowSets, deleted: RowSets
) -> list[TouchedFile]:
    return [
        TouchedFile(files[n], table.fields, updated.of(n), deleted.of(n), table.records_changes)
        for n in sorted(updated | deleted)
    ]


def conformed(rows: pa.Table, fields: Sequence[Field]) -> pa.Table:
    """The rows with these fields, by name. Values are widened, and missing ones are null."""
    if rows.schema == (schema := arrow_schema(fields)):
        return rows
    given = dict(zip(map(str.lower, rows.column_names), rows.columns, strict=True))
    columns = [given.get(f.name.lower(), pa.nulls(len(rows))).cast(f.type) for f in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def despite_conflicts(attempt: Callable[[], T]) -> T:
    """An attempt begins at the newest version, so the result is that of running it last."""
    for number in range(_MOST_ATTEMPTS - 1):
        try:
            return attempt()
        except Conflict:
            time.sleep(random.uniform(0, min(_FIRST_PAUSE_S * 2**number, _LONGEST_PAUSE_S)))
    return attempt()
