"""The Delta Lake sink. Each batch is one version of the table, which records the batch's number."""

import json
import time
import uuid
from collections.abc import Sequence
from functools import cache
from urllib.parse import unquote

from tailrace.checkpoint.records import Json, Part, Record, decode, encode
from tailrace.connectors.delta import checkpoints, compaction
from tailrace.connectors.delta.actions import now_ms, removal, stored_rows
from tailrace.connectors.delta.destination import (
    folder_of,
    key_of,
    layout_for,
    options_of,
    replaces_all,
    sql_of,
)
from tailrace.connectors.delta.fitting import RowFitter
from tailrace.connectors.delta.layout import TableLayout
from tailrace.connectors.delta.log import DeltaLog
from tailrace.connectors.delta.markers import DeltaMarkers
from tailrace.connectors.delta.mutable import DeltaRows, recording
from tailrace.connectors.delta.overwrites import Replaced, as_rearrangement
from tailrace.connectors.delta.snapshot import latest
from tailrace.connectors.delta.transaction import Transaction
from tailrace.connectors.delta.writer import AppendWriter
from tailrace.connectors.files.staging import unshared_folder_error
from tailrace.connectors.mutable.protocol import Conflict
from tailrace.connectors.mutable.rewriting import despite_conflicts
from tailrace.connectors.mutable.upserts import UpsertWriter, upsert
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkContext, Writer
from tailrace.errors import QueryError, Refused, Unavailable
from tailrace.spec.connectors.delta import REARRANGE

_FRESH_S = 60.0
"""For so long after `prepare`, a batch's files are taken to be safe from VACUUM."""


class _Note(Record):
    """What the driver saves in the checkpoint, so that executors need not read the table's log."""

    layout: TableLayout
    alters_table: bool


def _adds(parts: Sequence[Part]) -> dict[str, Json]:
    return {unquote(add["path"]): add for part in parts for add in part.value["adds"]}


def _are_upserts(parts: Sequence[Part]) -> bool:
    return any("adds" not in part.value for part in parts)


def check_table(destination: Destination) -> int:
    layout_for(destination, snapshot := latest(folder_of(destination)))
    return snapshot.version if snapshot else -1


def place_of(destination: Destination) -> str:
    return str(folder_of(destination))


class DeltaSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        self._context, self._options = context, options_of(context)
        self._folder, self._sql = folder_of(context), sql_of(context)
        self._log = DeltaLog(self._folder, context.query_id, is_stream=context.is_stream)
        self._markers = DeltaMarkers(self._log, context.guard) if context.guard else None
        self._note = f"sinks/{context.spec.label}/layout"
        self._known: tuple[object, TableLayout] | None = None
        self._prepared: int | None = None
        self._prepared_at = 0.0

    def check_markers(self) -> None:
        self._log.catch_up()
        if self._markers and self._log.snapshot:
            self._markers.check()

    def recover(self) -> None:
        self._prepared = None
        if self._markers:
            self._markers.forget_writers()
        despite_conflicts(self._set_up)
        note = _Note(layout=self._layout(), alters_table=bool(self._alterations()))
        self._context.checkpoint.put(self._note, encode(note))

    def writer(self, batch: int, task: int) -> Writer:
        context, checkpoint = self._context, self._context.checkpoint

        @cache
        def note() -> _Note:
            return decode(checkpoint.get(self._note), _Note, f"{checkpoint.url}/{self._note}")

        @cache
        def fitter() -> RowFitter:
            return RowFitter(self._folder.url, note().layout, self._sql)

        if key_of(context):
            return UpsertWriter(checkpoint, batch, lambda rows: fitter()(rows))
        replaces = replaces_all(context)
        return AppendWriter(
            self._folder.store,
            fitter,
            batch if context.is_stream else 0,
            replaces=replaces,
            even_if_empty=not task
            and (replaces or (not context.is_stream and note().alters_table)),
        )

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        self._catch_up()
        self._layout()
        if not _are_upserts(parts):
            if not self._fits(parts):
                raise Unavailable(
                    f"The Delta table at {self._folder.url} was altered during batch {batch}."
                )
            store = self._folder.store
            if not store.is_object_store and not all(map(store.stat, _adds(parts))):
                raise unshared_folder_error(store.url)
        self._prepared, self._prepared_at = batch, time.time()

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        prepared, self._prepared = self._prepared, None
        if _are_upserts(parts):
            self._upsert(batch, parts)
        else:
            self._append(batch, parts, is_fresh=prepared == batch)
        if self._options.compact and self._log.snapshot:
            compaction.after_commit(self._log.snapshot, is_stream=self._context.is_stream)

    def _append(self, batch: int, parts: Sequence[Part], *, is_fresh: bool) -> None:
        adds = list(_adds(parts).values())
        if not is_fresh or time.time() - self._prepared_at > _FRESH_S:
            self._catch_up()
            if self._log.has(batch):
                return
            adds = self._copied(batch, parts)
        while not self._log.has(batch):
            if not self._fits(parts):
                raise QueryError(
                    f"Batch {batch} is committed, but {self._folder} was altered before it took "
                    "the batch's files, and they no longer fit. Undo that change, run the query, "
                    "and then alter the table."
                )
            replaces = any(part.value.get("replaces") for part in parts)
            try:
                self._log.commit(self._transaction(batch, adds, replaces=replaces))
            except Conflict:
                self._catch_up()

    def close(self) -> None:
        if self._context.is_stream:
            compaction.finish(self._folder)
        checkpoints.wait(self._folder)

    def _set_up(self) -> None:
        """A stream's table is made or widened at the start, so that others can begin to read it.
        A single write does that along with its rows."""
        self._catch_up()
        is_replaced = self._log.snapshot and replaces_all(self._context)
        if self._context.is_stream and not is_replaced and (actions := self._alterations()):
            operation = "ADD COLUMNS" if self._log.snapshot else "CREATE TABLE"
            self._log.commit(Transaction(operation, {}, actions))

    def _catch_up(self) -> None:
        self._log.catch_up()
        if self._markers:
            self._markers.check()

    def _layout(self) -> TableLayout:
        """The layout that the table must have when it takes the next rows."""
        snapshot = self._log.snapshot
        current = snapshot and (snapshot.protocol, snapshot.metadata)
        if not self._known or self._known[0] != current:
            self._known = current, layout_for(self._context, snapshot)
        return self._known[1]

    def _alterations(self) -> list[Json]:
        return self._layout().actions_after(self._log.snapshot)

    def _fits(self, parts: Sequence[Part]) -> bool:
        fingerprint, filled = (
            self._layout().fingerprint,
            (p.value for p in parts if p.value["adds"]),
        )
        return all(part["layout"] == fingerprint(part["columns"]) for part in filled)

    def _recorded(self, batch: int) -> dict[str, int]:
        markers = self._markers.for_batch(batch) if self._markers else {}
        return {self._context.query_id: batch, **markers}

    def _transaction(self, batch: int, adds: list[Json], *, replaces: bool) -> Transaction:
        context, snapshot, replaced = self._context, self._log.snapshot, None
        removed: list[Json] = []
        if snapshot and replaces:
            is_dynamic = self._options.partition_overwrite_mode == "dynamic"
            replaced = Replaced(snapshot, adds if is_dynamic else None, self._sql.zone)
            removed = replaced.among(snapshot.files)
            if context.checked_version is not None:
                replaced.require_unchanged_since(context.checked_version)
        if context.is_stream:
            operation, mode = "STREAMING UPDATE", "Complete" if replaces else "Append"
            parameters = {"outputMode": mode, "queryId": context.query_id, "epochId": str(batch)}
        else:
            operation, mode = "WRITE", "Overwrite" if replaces else "Append"
            parameters = {"mode": mode, "partitionBy": json.dumps(self._options.partition_by)}
        actions = [*self._alterations(), *recording(self._recorded(batch)), *map(removal, removed)]
        actions += ({"add": add} for add in adds)
        return Transaction(
            operation,
            parameters,
            as_rearrangement(actions) if context.output_mode == REARRANGE else actions,
            metrics={
                "numFiles": len(adds),
                "numOutputRows": sum(stored_rows(add) or 0 for add in adds),
                "numOutputBytes": sum(add["size"] for add in adds),
            },
            would_read=replaced.any_of if replaced else None,
            user_metadata=self._options.user_metadata,
        )

    def _upsert(self, batch: int, parts: Sequence[Part]) -> None:
        context, log = self._context, self._log
        if not (key := key_of(context)):
            raise Refused(
                f"Batch {batch} is committed, and replaces rows of {self._folder} by a key that "
                "the sink no longer has. Run the query once with that key."
            )

        def open_table() -> DeltaRows | None:
            self._set_up()
            assert log.snapshot
            if log.has(batch):
                return None
            return DeltaRows(
                log.snapshot,
                self._sql,
                recorded=self._recorded(batch),
                user_metadata=self._options.user_metadata,
                on_commit=log.follow,
            )

        upsert(open_table, key, context.checkpoint, parts)

    def _copied(self, batch: int, parts: Sequence[Part]) -> list[Json]:
        """Copies the files under new names, since a running VACUUM may have listed them as
        unused."""
        store, copies = self._folder.store, []
        for key, add in _adds(parts).items():
            try:
                data = store.get(key)
            except FileNotFoundError:
                raise QueryError(
                    f"Batch {batch} is committed, but the Delta table at {store.url} lacks its "
                    f"file {key}, which VACUUM may have taken. Restore it, or run once with the "
                    "old path if that has changed. To go on without its rows, create an empty "
                    "file in its place."
                ) from None
            if data:
                path = f"{add['path'].removesuffix('.parquet')}-{uuid.uuid4().hex[:8]}.parquet"
                store.put(unquote(path), data)
                copies.append(add | {"path": path, "modificationTime": now_ms()})
        return copies
