"""`DataFrame.write`, which sends a static frame through an ordinary sink as one batch."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from posixpath import dirname

from tailrace.checkpoint.records import StagedFile
from tailrace.datatypes import Field, arrow_schema
from tailrace.errors import QueryError
from tailrace.formats import writers
from tailrace.planner.logical.nodes import Limit
from tailrace.spark.connect.bounded import BoundedWrite, table_of
from tailrace.spark.connect.formats import Write, format_named
from tailrace.spark.connect.formats.delta import transaction_of
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.row_changes.replace_where import replace_where
from tailrace.spark.connect.show import as_cells, console_text
from tailrace.spark.connect.unread import require_read
from tailrace.spark.connect.write_options import frame_to_write, sink_of
from tailrace.spec.connectors.delta import REARRANGE
from tailrace.spec.connectors.formats import TYPED_FORMATS
from tailrace.spec.sinks import Sink
from tailrace.storage import Store

_OVERWRITES = "spark.sql.sources.partitionOverwriteMode"
_LOCKS: dict[str, threading.Lock] = defaultdict(threading.Lock)


def save(planner: ConnectPlanner, write: Write) -> None:
    session, options, mode = write.session, write.options, write.mode
    name = options.format_name
    sink = sink_of(planner, format_named(session, name), write)
    transaction = transaction_of(session, options) if sink.options.is_table_format else None
    replaced = options.take("replaceWhere") if sink.kind == "delta" else None
    rearranges = sink.kind == "delta" and not options.flag("dataChange", default=True)
    truncate = options.flag("truncate", default=True) if sink.console else False
    overwrites = options.take("partitionOverwriteMode") or session.settings.get(_OVERWRITES)
    options.finish(session.warned)
    require_read(write.command)
    storage = session.storage_for(planner.spec(sink=sink), planner.secrets)
    folder = storage.open(path) if (path := sink.options.location()) else None
    if not _may_write(sink, mode, folder):
        return
    if sink.console and name == "console":
        most = sink.console.num_rows
        cells = table_of(planner, as_cells(Limit(count=most + 1).over(frame_to_write(write))))
        print(console_text(cells, most, truncate, cells.num_rows), flush=True)
        return
    if replaced:
        replace_where(planner, write, sink, replaced, transaction, rearranges=rearranges)
        return
    output_mode = "complete" if mode == "overwrite" and not sink.files else "append"
    bounded = BoundedWrite(
        planner, frame_to_write(write), sink, REARRANGE if rearranges else output_mode
    )
    if mode in ("error", "ignore") and bounded.finds_rows():
        if mode == "ignore":
            return
        raise QueryError(f"{sink.options.target()} has rows. Set mode to append or overwrite.")
    writer = uuid.uuid5(uuid.UUID(session.own_id), sink.model_dump_json()).hex
    with _LOCKS[folder.url if folder else name] if sink.options.is_durable else nullcontext():
        session.writes[writer] = session.writes.get(writer, 0) + 1
        published = bounded.run(
            *(transaction or (writer, session.writes[writer])), even_if_empty=bool(transaction)
        )
        if folder and sink.files:
            if mode == "overwrite":
                is_dynamic = write.partition_by and (overwrites or "").lower() == "dynamic"
                _delete_older(folder, published, all_folders=not is_dynamic)
            is_new = not published and (mode != "append" or not folder.stat("_SUCCESS"))
            if is_new and not write.partition_by:
                _keep_columns(folder, sink, bounded.columns)
            folder.put("_SUCCESS", b"")


def _keep_columns(folder: Store, sink: Sink, columns: Sequence[Field]) -> None:
    """As in Spark, a file with no rows lets a reader find the schema."""
    assert sink.files
    name, compression = sink.format_name, sink.files.compression
    if name in TYPED_FORMATS or (name == "csv" and sink.csv.header):
        data = writers.file_encoder(sink, columns)(arrow_schema(columns).empty_table())
        folder.put(f"part-00000-{uuid.uuid4()}.{writers.extension(name, compression)}", data)


def _delete_older(folder: Store, published: list[StagedFile], *, all_folders: bool) -> None:
    new = {file.key for file in published}
    filled = set(map(dirname, new))
    older = (key for key in _data_files(folder) if key not in new)
    folder.delete([key for key in older if all_folders or dirname(key) in filled])


def _data_files(folder: Store) -> list[str]:
    return [entry.key for entry in folder.entries() if not entry.key.startswith("_staging/")]


def _is_taken(folder: Store, sink: Sink) -> bool:
    """A table is not made by a folder marker in S3, nor by the files of a write that failed."""
    if not sink.options.is_table_format:
        return bool(_data_files(folder))
    return any(entry.size for entry in folder.entries("_delta_log" if sink.kind == "delta" else ""))


def _may_write(sink: Sink, mode: str, folder: Store | None) -> bool:
    exists = bool(mode in ("error", "ignore") and folder and _is_taken(folder, sink))
    if exists and folder and mode == "error":
        raise QueryError(
            f"[PATH_ALREADY_EXISTS] {folder.url} has files. Set mode to append or overwrite."
        )
    if mode in sink.options.refused_save_modes:
        raise QueryError(f"the mode {mode} is not supported for {sink.kind}. Set mode to append.")
    return not (exists and mode == "ignore")
