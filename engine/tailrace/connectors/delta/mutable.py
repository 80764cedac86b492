"""A Delta table as MERGE, UPDATE, DELETE and upserts change it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote

import pyarrow as pa

from tailrace.checkpoint.records import Json, Part
from tailrace.connectors.delta import actions, columns, pinning, schema, skipping, transaction
from tailrace.connectors.delta.fitting import RowFitter
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.layout import TableLayout, naming
from tailrace.connectors.delta.overwrites import as_rearrangement
from tailrace.connectors.delta.scan import FileScan
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.writer import CHANGE_TYPE, ChangeFiles, DataFiles
from tailrace.connectors.mutable.protocol import (
    Bounds,
    Conflict,
    DataFile,
    MutableTable,
    Rewrite,
    RowKind,
    RowWriter,
)
from tailrace.connectors.protocols.expressions import CompileExpression
from tailrace.datatypes import Field
from tailrace.datatypes.zone import in_zone
from tailrace.errors import QueryError, Refused
from tailrace.formats.decoding import Request

_NEW = (RowKind.INSERT, RowKind.UPDATE_POSTIMAGE)


@dataclass(frozen=True)
class _File:
    scan: FileScan
    add: Json

    @property
    def size_bytes(self) -> int:
        return int(self.add["size"])

    @property
    def row_count(self) -> int | None:
        stored, vector = actions.stored_rows(self.add), self.add.get("deletionVector") or {}
        return stored and stored - vector.get("cardinality", 0)

    def read(self, fields: Sequence[Field]) -> Iterator[pa.Table]:
        request = replace(self.scan.request, fields=tuple(fields))
        return replace(self.scan, request=request).read(self.add)


class _Files:
    def __init__(self, snapshot: Snapshot, adds: Sequence[Json], zone: str) -> None:
        self._snapshot, self._adds = snapshot, adds
        self._scan = FileScan.of(snapshot, Request(fields=(), zone=zone))

    def __len__(self) -> int:
        return len(self._adds)

    def __getitem__(self, index: int) -> _File:
        return _File(self._scan, self._adds[index])

    def bounds(self, column: Field) -> Bounds | None:
        with in_zone(self._scan.request.zone):
            return skipping.bounds(self._snapshot, self._adds, column)


class _Writer:
    def __init__(
        self, folder: TableFolder, layout: TableLayout, compile_sql: CompileExpression
    ) -> None:
        self._fit = RowFitter(folder.url, layout, compile_sql)
        self._data = DataFiles(folder.store, layout)
        self._changes = ChangeFiles(folder.store, layout) if layout.records_changes else None

    def write(self, rows: pa.Table, kind: RowKind) -> None:
        rows = self._fit(rows) if kind in _NEW else rows
        if kind in _NEW or kind == RowKind.COPIED:
            self._data.write(rows)
        if self._changes and kind != RowKind.COPIED:
            kinds = pa.repeat(kind.name.lower(), len(rows))
            self._changes.write(rows.append_column(CHANGE_TYPE, kinds))

    def finish(self) -> list[Part]:
        changes = self._changes.finish() if self._changes else []
        written = [*({"add": add} for add in self._data.finish()), *({"cdc": c} for c in changes)]
        return [Part(value={"actions": written})]


class DeltaRows(MutableTable):
    def __init__(
        self,
        snapshot: Snapshot,
        compile_sql: CompileExpression,
        *,
        recorded: Mapping[str, int] = {},
        user_metadata: str | None = None,
        evolves_schema: bool = False,
        rearranges: bool = False,
        on_commit: Callable[[Snapshot], None] | None = None,
    ) -> None:
        """`recorded` has the transactions to commit along with the change, by their writers. With
        `rearranges`, the caller vouches that the table keeps the same rows."""
        self._snapshot, self._compile_sql, self._zone = snapshot, compile_sql, compile_sql.zone
        self._recorded, self._user_metadata, self._on_commit = recorded, user_metadata, on_commit
        self._layout = layout = TableLayout.of(snapshot)
        self.name, self.fields = str(snapshot.folder), columns.columns_of(snapshot)
        self.records_changes, self.widens_types = layout.records_changes, layout.widens_types
        self.evolves_schema, self._rearranges = evolves_schema, rearranges
        self.partition_columns = layout.partition_by
        self.generated = layout.expressions(schema.GENERATED)
        self.defaults = layout.expressions(schema.DEFAULT)
        with naming(snapshot.folder):
            layout.require_features()
            layout.require_plain_types()

    def files(self) -> _Files:
        return _Files(self._snapshot, self._snapshot.files, self._zone)

    def pinned(self) -> AbstractContextManager[None]:
        return pinning.pinned(self._snapshot)

    def writers(self, fields: Sequence[Field]) -> Callable[[], RowWriter]:
        folder = self._snapshot.folder
        with naming(folder):
            self._layout = self._layout.evolved(fields)
        RowFitter(folder.url, self._layout, self._compile_sql)
        return partial(_Writer, folder, self._layout, self._compile_sql)

    def commit(self, rewrite: Rewrite) -> None:
        snapshot = self._snapshot
        written = [action for part in rewrite.parts for action in part.value["actions"]]
        changes = [
            *self._layout.actions_after(snapshot),
            *recording(self._recorded),
            *map(actions.removal, _adds(rewrite.removed)),
            *written,
        ]
        if not changes:
            return
        changes = as_rearrangement(changes) if self._rearranges else changes

        def would_read(adds: list[Json]) -> bool:
            return bool(rewrite.may_match(_Files(snapshot, adds, self._zone)).any())

        ours = transaction.Transaction(
            rewrite.operation,
            {"mode": "Overwrite"} if rewrite.operation == "WRITE" else {},
            changes,
            metrics=_metrics(rewrite, actions.of_kind("add", written)),
            read_files=_adds(rewrite.read),
            would_read=would_read,
            user_metadata=self._user_metadata,
        )
        try:
            done = transaction.commit(snapshot, ours)
        except (Conflict, Refused):
            with suppress(QueryError):  # VACUUM would find them too.
                snapshot.store.delete(unquote(f["path"]) for a in written for f in a.values())
            raise
        if self._on_commit:
            self._on_commit(done)


def recording(versions: Mapping[str, int]) -> list[Json]:
    """The actions that record writers' transactions."""
    now_ms = actions.now_ms()
    return [{"txn": {"appId": w, "version": n, "lastUpdated": now_ms}} for w, n in versions.items()]


def _metrics(rewrite: Rewrite, adds: Sequence[Json]) -> dict[str, int]:
    is_merge = rewrite.operation == "MERGE"
    name = "numTargetFiles{}" if is_merge else "num{}Files"
    counts = {name.format("Added"): len(adds), name.format("Removed"): len(rewrite.removed)}
    counts["numOutputRows"] = sum(actions.stored_rows(add) or 0 for add in adds)
    if is_merge:
        new = (rewrite.metrics[f"numTargetRows{what}"] for what in ("Updated", "Inserted"))
        counts["numTargetRowsCopied"] = counts["numOutputRows"] - sum(new)
    return {**rewrite.metrics, **counts}


def _adds(files: Sequence[DataFile]) -> list[Json]:
    return [file.add for file in files if isinstance(file, _File)]
