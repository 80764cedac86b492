"""`DataFrame.write`, as foreachBatch functions use it: one batch through an ordinary sink."""

import hashlib
import re
import threading
from collections import defaultdict
from contextlib import closing
from posixpath import dirname

from tailrace import temporary
from tailrace.checkpoint.records import Part, StagedFile
from tailrace.connectors.files.staging import publish
from tailrace.connectors.protocols.sinks import Destination, SinkContext
from tailrace.connectors.registry import connector_of
from tailrace.errors import QueryError
from tailrace.spark.connect.bounded import rows_of
from tailrace.spark.connect.commands import command
from tailrace.spark.connect.formats import Write, format_named
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.planner import Planning, Rows
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.show import as_cells, console_text
from tailrace.spark.connect.unread import require_read
from tailrace.spark.connect.write_options import options_of, sink_of, written
from tailrace.spec.sinks import Sink
from tailrace.storage import Store

_MODES = {
    pb.WriteOperation.SAVE_MODE_APPEND: "append",
    pb.WriteOperation.SAVE_MODE_OVERWRITE: "overwrite",
    pb.WriteOperation.SAVE_MODE_IGNORE: "ignore",
}
_OVERWRITES = "spark.sql.sources.partitionOverwriteMode"
_TURNS: dict[str, threading.Lock] = defaultdict(threading.Lock)


@command("write_operation")
def _save(session: ClientSession, message: Message) -> None:
    if message.HasField("bucket_by"):
        raise QueryError("bucketBy is not supported. Use partitionBy.")
    name = (message.source or session.settings.get("spark.sql.sources.default") or "").lower()
    options, mode = options_of(name, message.options, message), _MODES.get(message.mode, "error")
    with Planning.of(session) as planning:
        write = Write(
            session=session,
            options=options,
            is_stream=False,
            frame=planning.relation(message.input),
            mode=mode,
            partition_by=list(message.partitioning_columns),
            command=message,
        )
        sink = sink_of(planning, format_named(session, name), write)
        transaction = _transaction(options) if sink.delta else None
        truncate = options.flag("truncate", default=True) if sink.console else False
        overwrites = options.take("partitionOverwriteMode") or session.settings.get(_OVERWRITES)
        options.finish(session.warned)
        require_read(message)
        storage = session.storage_for(planning.spec(sink=sink), planning.secrets)
        folder = storage.open(path) if (path := sink.options.location()) else None
        if not _may_write(sink, mode, folder):
            return
        if sink.console and name == "console":
            cells, most = rows_of(planning, as_cells(written(write))).table, sink.console.num_rows
            print(console_text(cells, most, truncate, cells.num_rows), flush=True)
            return
        rows = rows_of(planning, written(write), sink)
    if not sink.options.is_durable:
        return
    output_mode = "complete" if mode == "overwrite" and not folder else "append"
    destination = Destination(
        spec=sink,
        columns=rows.fields,
        output_mode=output_mode,
        storage=storage,
        supplied=write.supplied,
    )
    writer = hashlib.md5(f"{session.own_id} {sink.model_dump_json()}".encode()).hexdigest()
    with _TURNS[name]:
        session.writes[writer] = session.writes.get(writer, 0) + 1
        numbered = transaction or (writer, session.writes[writer])
        staged = _write(destination, rows, *numbered, is_transaction=bool(transaction))
        if folder and sink.files:
            replaced = _data_files(folder) if mode == "overwrite" else []
            if write.partition_by and (overwrites or "").lower() == "dynamic":
                filled = {dirname(file.key) for file in staged}
                replaced = [key for key in replaced if dirname(key) in filled]
            publish(staged, storage)
            folder.delete(replaced)
            folder.put("_SUCCESS", b"")


def _transaction(options: Options) -> tuple[str, int] | None:
    """With these, Delta Lake takes a write once, however often it is repeated."""
    writer, version = options.take("txnAppId"), options.take("txnVersion")
    if writer is None and version is None:
        return None
    if not (writer and version and re.fullmatch("[0-9]{1,19}", version) and int(version) < 2**63):
        raise QueryError(
            "txnAppId and txnVersion go together, and the version is a BIGINT from 0 up."
        )
    return writer, int(version)


def _data_files(folder: Store, *, only_filled: bool = False) -> list[str]:
    entries = (entry for entry in folder.entries() if entry.size or not only_filled)
    return [entry.key for entry in entries if not entry.key.startswith("_staging/")]


def _may_write(sink: Sink, mode: str, folder: Store | None) -> bool:
    is_table = bool(sink.delta)  # A folder marker in S3 is no table.
    exists = bool(mode != "append" and folder and _data_files(folder, only_filled=is_table))
    if exists and folder and mode == "error":
        raise QueryError(
            f"[PATH_ALREADY_EXISTS] {folder.url} has files. Set mode to append or overwrite."
        )
    unfit = {"delta": ["overwrite"] * exists, "kafka": ["overwrite", "ignore"]}
    if mode in (unfit | {"postgres": ["error", "ignore"]}).get(sink.kind, []):
        raise QueryError(f"the mode {mode} is not supported for {sink.kind}. Set mode to append.")
    return not (exists and mode == "ignore")


def _write(
    destination: Destination, rows: Rows, writer_id: str, batch: int, *, is_transaction: bool
) -> list[StagedFile]:
    connector = connector_of(destination)
    connector.check(destination)
    with temporary.directory("write") as scratch:
        notes = destination.storage.open(scratch)
        context = SinkContext(
            **vars(destination), query_id=writer_id, checkpoint=notes, is_stream=False
        )
        with closing(connector.sink(context)) as sink:
            sink.recover()
            writer = sink.writer(batch, 0)
            if rows.table.num_rows:
                writer.write(rows.table)
            made = writer.finish()
            parts = [each for each in made if isinstance(each, Part)]
            if parts or is_transaction:
                sink.prepare(batch, parts)
                sink.publish(batch, parts)
    return [each for each in made if isinstance(each, StagedFile)]
