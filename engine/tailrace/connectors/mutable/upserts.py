"""A sink's upserts and deletes by key.

Executors stage a batch's rows in the checkpoint. Once the batch has committed, the driver replaces
the files that have its keys, in one commit of the table that also records the batch's number.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Part
from tailrace.connectors.columns import evaluate
from tailrace.connectors.mutable.positions import ROW_BITS, Numbers, RowSets
from tailrace.connectors.mutable.protocol import Files, Mask, OpenTable, Rewrite, RowKind
from tailrace.connectors.mutable.rewriting import conformed, despite_conflicts, touched_files
from tailrace.connectors.mutable.skipping import bounds_of, is_bounded, may_hold
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import DELETED
from tailrace.datatypes import OPAQUE, Field, arrow_schema
from tailrace.errors import Refused, excerpt, suggest
from tailrace.storage import Store


def require_key(key: Sequence[str], columns: Sequence[Field]) -> None:
    given = {column.name.lower(): column for column in columns}
    for name in key:
        if (column := given.get(name.lower())) is None:
            advice = suggest(name, [each.name for each in columns])
            raise Refused(f"The key {excerpt(name)} is no column of the result.{advice}")
        if column.type.contains("map", *OPAQUE):
            raise Refused(f"{column.name} is {column.type}, which cannot be a key.")


class UpsertWriter:
    """A sink's `Writer`."""

    def __init__(
        self, checkpoint: Store, batch: int, fit: Callable[[pa.Table], pa.Table] = lambda rows: rows
    ) -> None:
        """`fit` checks rows against the table's rules, while the batch can still fail."""
        self._fit = fit
        self._rows, self._deletes = (OutboxWriter(checkpoint, batch) for _ in range(2))

    def write(self, rows: pa.Table) -> None:
        if DELETED in rows.column_names:
            is_deleted, rows = rows[DELETED], rows.drop_columns(DELETED)
            self._deletes.write(rows.filter(is_deleted))
            rows = rows.filter(pc.invert(is_deleted))
        if len(rows):
            self._rows.write(self._fit(rows))

    def finish(self) -> list[Part]:
        deletes = [Part(value={"deletes": True}, blobs=p.blobs) for p in self._deletes.finish()]
        return [*deletes, *self._rows.finish()]


def upsert(
    open_table: OpenTable, key: Sequence[str], checkpoint: Store, parts: Sequence[Part]
) -> None:
    """Of a batch's rows with one key, the last wins. Null is a key like any other."""
    despite_conflicts(partial(_attempt, open_table, key, checkpoint, parts))


class _Batch:
    def __init__(self, key: Sequence[Field], checkpoint: Store, parts: Sequence[Part]) -> None:
        self._checkpoint = checkpoint
        self._upserts = [part for part in parts if "deletes" not in part.value]
        deletes = [part for part in parts if "deletes" in part.value]
        keys = [_keys(read_outbox(checkpoint, each), key) for each in (self._upserts, deletes)]
        self._key, self._keys, self.upsert_count = key, pa.concat_tables(keys), len(keys[0])
        """The keys to delete come after the others."""
        self._reversed = _comparable(self._keys, key)[::-1]
        count = self.upsert_count
        self.wins: Mask = self.last_with()[:count] == np.arange(count)
        """Which of the upserts are the last for their keys."""

    def may_match(self, files: Files) -> Mask:
        wanted = np.ones(len(files), bool)
        for column, values in zip(self._key, self._keys.columns, strict=True):
            if is_bounded(column.type):
                wanted &= may_hold(bounds_of(files, column), values, matches_null=True)
        return wanted

    def last_with(self, keys: pa.Table | None = None) -> Numbers:
        """For each key, the number of the batch's last row that has it, or -1."""
        wanted = self._reversed[::-1] if keys is None else _comparable(keys, self._key)
        count = len(self._reversed)
        found: Numbers = pc.index_in(wanted, self._reversed).fill_null(count).to_numpy()
        return count - 1 - found

    def new_rows(self, is_update: Mask) -> Iterator[tuple[pa.Table, RowKind]]:
        wins, first = self.wins, 0
        for rows in read_outbox(self._checkpoint, self._upserts):
            own = slice(first, first := first + len(rows))
            yield rows.filter(wins[own] & is_update[own]), RowKind.UPDATE_POSTIMAGE
            yield rows.filter(wins[own] & ~is_update[own]), RowKind.INSERT


def _attempt(
    open_table: OpenTable, names: Sequence[str], checkpoint: Store, parts: Sequence[Part]
) -> None:
    if (table := open_table()) is None:
        return
    key = [f for f in table.fields if f.name.lower() in map(str.lower, names)]
    if len(key) < len({name.lower() for name in names}):
        raise Refused(f"A column of the key ({', '.join(names)}) is gone from {table.name}.")
    batch, files = _Batch(key, checkpoint, parts), table.files()
    candidates = np.flatnonzero(batch.may_match(files)).tolist()
    updated, deleted, is_update = RowSets(), RowSets(), np.zeros(batch.upsert_count, bool)
    for index in candidates:
        found = batch.last_with(_keys(files[index].read(key), key))
        rows = np.flatnonzero(found >= 0)
        # If the table has a key twice, one row is updated and the other deleted.
        numbers, firsts = np.unique(found[rows], return_index=True)
        firsts, numbers = (each[numbers < batch.upsert_count] for each in (firsts, numbers))
        firsts = firsts[~is_update[numbers]]
        is_update[numbers] = True
        updated.add(index << ROW_BITS | rows[firsts])
        deleted.add(index << ROW_BITS | np.delete(rows, firsts))
    touched, writer = touched_files(table, files, updated, deleted), table.writers(table.fields)()
    for source in (*(each.old_rows() for each in touched), batch.new_rows(is_update)):
        for some, kind in source:
            if len(some):
                writer.write(conformed(some, table.fields), kind)
    table.commit(
        Rewrite(
            operation="MERGE",
            removed=[each.file for each in touched],
            parts=writer.finish(),
            read=[files[index] for index in candidates],
            may_match=batch.may_match,
            metrics={
                "numTargetRowsUpdated": updated.row_count,
                "numTargetRowsDeleted": deleted.row_count,
                "numTargetRowsInserted": int((batch.wins & ~is_update).sum()),
            },
        )
    )


def _keys(tables: Iterator[pa.Table], key: Sequence[Field]) -> pa.Table:
    return pa.concat_tables([arrow_schema(key).empty_table(), *(conformed(t, key) for t in tables)])


def _comparable(keys: pa.Table, key: Sequence[Field]) -> pa.ChunkedArray:
    """One value for each row, which is equal where Spark would group the keys together."""
    if len(key) == 1 and is_bounded(key[0].type):
        return keys[0]
    names = [f"k{n}" for n in range(len(key))]
    parts = ", ".join(f"{name}, 'ASC NULLS LAST'" for name in names)
    return evaluate(f"create_sort_key({parts})", keys.rename_columns(names))[0]
