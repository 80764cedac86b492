"""The Delta Lake sink. Each batch is one version of the table, which records the batch's number."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import unquote

from tailrace.checkpoint.records import Json, Part, decode, encode
from tailrace.connectors.delta.layout import TableLayout
from tailrace.connectors.delta.log import DeltaLog
from tailrace.connectors.delta.markers import DeltaMarkers
from tailrace.connectors.delta.writer import FileWriter
from tailrace.connectors.files.staging import unshared_folder_error
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkContext
from tailrace.errors import QueryError, Refused, Unavailable
from tailrace.spec.connectors import delta
from tailrace.storage import is_s3

_FRESH_S = 60.0
"""For so long after `prepare`, a batch's files are taken to be safe from VACUUM."""


def _options(destination: Destination) -> delta.DeltaSink:
    return destination.spec.options_as(delta.DeltaSink)


@contextmanager
def _naming(log: DeltaLog) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Refused(f"The Delta table at {log.store.url} {error}") from None


def _new_layout(log: DeltaLog, destination: Destination) -> TableLayout | None:
    """Loads the table if it exists. Otherwise returns the layout that a new one would have."""
    if log.load():
        return None
    # Empty objects are only folder markers, left by S3 consoles and Hadoop.
    found = [e.key for e in log.store.entries() if e.size and not e.key.startswith((".", "_"))]
    if log.load():  # Another writer may have created it and added those files since.
        return None
    with _naming(log):
        if found:
            raise Refused(
                f"has no log, but its folder has files, such as {found[0]}, which VACUUM would "
                "delete. Use an empty folder, or run CONVERT TO DELTA first."
            )
        return TableLayout.for_new_table(destination.columns, _options(destination).partition_by)


def _require_fit(log: DeltaLog, layout: TableLayout, destination: Destination) -> None:
    with _naming(log):
        layout.require_fit(destination.columns, _options(destination).partition_by)


def _adds(parts: Sequence[Part]) -> dict[str, Json]:
    return {unquote(add["path"]): add for part in parts for add in part.value["adds"]}


def check_table(destination: Destination) -> None:
    log = DeltaLog(_options(destination).path, destination.storage)
    _require_fit(log, _new_layout(log, destination) or log.layout, destination)


def place_of(destination: Destination) -> str:
    return f"the Delta table at {destination.storage.resolve(_options(destination).path)}"


class DeltaSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        self._context, path = context, _options(context).path
        self._log = DeltaLog(path, context.storage, context.query_id, is_stream=context.is_stream)
        self._markers = DeltaMarkers(self._log, context.guard) if context.guard else None
        self._note = f"sinks/{context.spec.label}/layout"
        self._prepared: int | None = None
        self._prepared_at = 0.0

    def check_markers(self) -> None:
        if self._markers:
            self._markers.look_for_writers()
            if self._log.load():
                self._markers.check()

    def recover(self) -> None:
        """Saves the table's layout in the checkpoint, so that executors need not read its log."""
        log, self._prepared, layout = self._log, None, None
        if self._markers:
            self._markers.look_for_writers()
        if log.version >= 0:
            log.catch_up()
        else:
            layout = _new_layout(log, self._context)
        self._require_known()
        if layout:
            log.create(layout)
            log.reload()
        self._adopt_layout()
        self._context.checkpoint.put(self._note, encode(log.layout))

    def writer(self, batch: int, task: int) -> FileWriter:
        def read_layout() -> TableLayout:
            checkpoint = self._context.checkpoint
            return decode(checkpoint.get(self._note), TableLayout, f"{checkpoint.url}/{self._note}")

        return FileWriter(self._log.store, read_layout, batch if self._context.is_stream else 0)

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        log, url = self._log, self._log.store.url
        log.catch_up()
        self._require_known()
        if not self._fits(parts):
            raise Unavailable(f"The Delta table at {url} was altered during batch {batch}.")
        if not is_s3(url) and not all(map(log.store.stat, _adds(parts))):
            raise unshared_folder_error(url)
        self._prepared, self._prepared_at = batch, time.time()

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        log, prepared, self._prepared = self._log, self._prepared, None
        adds = list(_adds(parts).values())
        if prepared != batch or time.time() - self._prepared_at > _FRESH_S:
            log.catch_up()
            self._require_known()
            if log.has(batch):
                return
            adds = self._copied(batch, parts)
        while not log.has(batch):
            if not self._fits(parts):
                raise QueryError(
                    f"Batch {batch} is committed, but the Delta table at {log.store.url} was "
                    "altered before it took the batch's files, and they no longer fit. Undo that "
                    "change, run the query, and then alter the table."
                )
            if not log.append(batch, adds, self._markers.for_batch(batch) if self._markers else {}):
                log.catch_up()
                self._require_known()

    def close(self) -> None:
        self._log.close()

    def _require_known(self) -> None:
        if self._markers:
            self._markers.check()

    def _copied(self, batch: int, parts: Sequence[Part]) -> list[Json]:
        """Copies the files under new names, since a running VACUUM may have listed them as
        unused."""
        store, copies = self._log.store, []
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
                copies.append(add | {"path": path, "modificationTime": int(time.time() * 1000)})
        return copies

    def _adopt_layout(self) -> None:
        _require_fit(self._log, self._log.layout, self._context)
        self._checked = self._log.layout

    def _fits(self, parts: Sequence[Part]) -> bool:
        if self._log.layout is not self._checked:
            self._adopt_layout()
        fingerprint = self._log.layout.fingerprint
        return all(part.value["layout"] == fingerprint(part.value["columns"]) for part in parts)
