"""`writeStream.start`."""

import json
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from tailrace.checkpoint import migrated
from tailrace.datatypes.changes import DELETED
from tailrace.datatypes.ddl import as_ddl
from tailrace.driver.startup.launch import Launch
from tailrace.driver.startup.statement_check import check_statements
from tailrace.errors import QueryError, Refused, UserCodeError
from tailrace.monitor.events import Committed, Event
from tailrace.monitor.listener import Listener
from tailrace.planner.logical import streaming_rules
from tailrace.spark.connect import spark_logs
from tailrace.spark.connect.callbacks import BatchFunction
from tailrace.spark.connect.checkpoints import checkpoint_of, resume
from tailrace.spark.connect.commands import command
from tailrace.spark.connect.foreach_batch import foreach_batch_connector
from tailrace.spark.connect.formats import Fields, Format, Write, format_named
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.observed_metrics import metrics_of
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.planner import ConnectPlanner, fields_of
from tailrace.spark.connect.protocol import Message, pb, which_oneof
from tailrace.spark.connect.queries import QueryFailed, QueryInfo, StreamingQuery
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.settings import CHECKPOINTS_ZONE
from tailrace.spark.connect.show import as_cells, console_text
from tailrace.spark.connect.survey import Survey
from tailrace.spark.connect.tables.columns import by_name, partition_columns
from tailrace.spark.connect.tables.names import options_for
from tailrace.spark.connect.tables.saving import table_of_stream
from tailrace.spark.connect.unread import require_read
from tailrace.spark.connect.write_options import frame_to_write, options_of, sink_of
from tailrace.spark.udfs.pickled import Pickled
from tailrace.spec.loader import validated_as
from tailrace.spec.manifest import Spec, Trigger

_RULE = "-" * 43
_NEEDS_CHECKPOINT = "needs the option checkpointLocation, to write each row once."


@command("write_stream_operation_start")
def _start(session: ClientSession, message: Message) -> list[Message]:
    queries, name = session.queries, message.query_name or None
    with queries.starting:
        if name and any(query.name == name for query in queries.active):
            raise QueryError(f"a query named {name} is active already. Stop it, or rename one.")
        label = name or f"query-{queries.started}"
        listener = session.host.listener_for(label)
        prepared, begun = _prepare(session, message, label, listener)
        query, compiled = StreamingQuery(name, begun, queries), begun.compiled
        listener.after.append(query.watch)
        try:
            query.attach(running := session.host.runtime.run(prepared, listener))
        except UserCodeError as error:  # From a batch that an earlier run left unpublished.
            raise QueryFailed(f"[STREAM_FAILED] {error}") from None
        queries.add(query)
    if name and compiled.sink_plans[0].spec.memory:
        session.views[name.lower()] = lambda: Rows(compiled.columns, running.escaped_table())
    session.host.on_start(label, running)
    result = {
        "query_id": {"id": query.id, "run_id": query.run_id},
        "name": name,
        "query_started_event_json": json.dumps(query.started_event),
    }
    return [pb.ExecutePlanResponse(write_stream_operation_start_result=result)]


def _prepare(
    session: ClientSession, message: Message, label: str, listener: Listener
) -> tuple[Callable[[str], Launch], QueryInfo]:
    name, chosen_format = _format(session, message)
    options = options_of(name, message.options, message)
    partition_by, table = list(message.partitioning_column_names), None
    if message.table_name:
        if not checkpoint_of(session, options, label, is_named=True)[0]:
            raise QueryError(f"toTable {_NEEDS_CHECKPOINT}")
        table = table_of_stream(session, message)
        name, chosen_format = table.format, format_named(session, table.format)
        given = {key: value for key, value in message.options.items() if key.lower() != "path"}
        options, partition_by = options_for(table, given), partition_columns(table, partition_by)
    if name == "memory" and not message.query_name:
        raise QueryError("the memory sink needs a queryName, which names its table.")
    if options.take("queryName"):
        raise QueryError("queryName is not honoured as an option. Call queryName on the writer.")
    is_named = bool(message.query_name)
    checkpoint, starts_afresh = checkpoint_of(session, options, label, is_named=is_named)
    before = resume(session, checkpoint) if checkpoint else None
    with ConnectPlanner.of(session) as planner:
        planner.takes_all_at_once = message.once
        frame = planner.relation(message.input)
        write = Write(
            session=session,
            options=options,
            is_stream=True,
            frame=by_name(frame, table) if table else frame,
            mode=_output_mode(message, options),
            partition_by=partition_by,
            command=message,
        )
        sink, plan = sink_of(planner, chosen_format, write), frame_to_write(write)
        if not any(node.streaming for node in plan.walk()):
            raise QueryError("[WRITE_STREAM_NOT_ALLOWED] writeStream needs a streaming DataFrame.")
        if sink.console:
            plan, truncate = as_cells(plan), options.flag("truncate", default=True)
            listener.shows_rows = False
        if checkpoint is None and chosen_format.needs_checkpoint:
            raise QueryError(f"{name} {_NEEDS_CHECKPOINT}")
        options.finish(session.warned)
        spec = planner.spec(
            sink=sink, output_mode=write.mode, trigger=_trigger(message), checkpoint=checkpoint
        )
        require_read(message)
        _check(spec)
        streaming_rules.check(plan, write.mode)
        compiled = planner.compiled(plan, spec)
        check_statements(compiled)
        if sink.console and name == "console":
            names = [column.name for column in compiled.sink_plans[0].columns]
            listener.watchers.append(partial(_print, names, sink.console.num_rows, truncate))
    storage = session.storage_for(spec, planner.secrets)
    runs_empty_batches = session.settings.is_on("spark.sql.streaming.noDataMicroBatches.enabled")
    if sink.files and not (checkpoint and checkpoint.location.endswith(f"/{migrated.FOLDER}")):
        spark_logs.require_no_log(storage.open(sink.files.path))

    def prepared(throw_away: str) -> Launch:
        location = storage.resolve(checkpoint.location if checkpoint else throw_away)
        return Launch(
            name=label,
            is_named=is_named,
            query=compiled,
            storage=storage,
            checkpoint=location,
            starts_afresh=starts_afresh,
            runs_empty_batches=runs_empty_batches,
        )

    if isinstance(survey := session.host.runtime, Survey):
        survey.queries.append((prepared("."), plan))
    return prepared, QueryInfo(
        compiled=compiled,
        written=planner.outline(plan),
        before=before,
        metrics_of=partial(metrics_of, session, planner.observed),
        idle_every_s=max(session.settings.idle_every_s, spec.trigger.interval_s),
    )


def _format(session: ClientSession, message: Message) -> tuple[str, Format]:
    given = message.format  # As in Spark, a foreach or foreachBatch function overrides the format.
    if not message.HasField("foreach_batch"):
        given = "foreach" if message.HasField("foreach_writer") else given
        name = (given or session.settings.get("spark.sql.sources.default") or "").lower()
        return name, format_named(session, name)
    pickled = Pickled.of(message.foreach_batch.python_function)

    def fields(write: Write) -> Fields:
        function = BatchFunction(session, pickled.data, CHECKPOINTS_ZONE.get())
        columns = [*fields_of(write.frame.visible()), *[DELETED] * (write.mode == "changes")]
        connector = foreach_batch_connector(function, as_ddl(columns))
        return write.supply(connector, "foreach_batch", function=function.name)

    return "foreachBatch", Format(write=fields, needs_checkpoint=False)


def _output_mode(message: Message, options: Options) -> str:
    mode: str = (message.output_mode or "append").lower()
    if not options.flag("changes"):
        return mode
    if mode not in ("update", "changes"):
        raise QueryError(f"the option changes needs outputMode update, not {mode}.")
    return "changes"


def _trigger(message: Message) -> Trigger:
    kind, value = which_oneof(message, "trigger")
    if kind in ("available_now", "once"):
        return Trigger.model_validate({"availableNow": True})
    field = "processingTime" if kind in ("", "processing_time_interval") else "continuous"
    return validated_as(Trigger, {field: value if kind else "0s"}, "trigger")


def _check(spec: Spec) -> None:
    if spec.output_mode not in ("append", "update", "complete", "changes"):
        raise Refused(
            f"outputMode must be append, update, complete or changes, not {spec.output_mode}."
        )
    try:
        spec.require_runnable()
    except ValueError as error:
        raise Refused(str(error)) from None


def _print(names: list[str], most: int, truncates: bool, event: Event) -> None:
    if isinstance(event, Committed):
        empty = pa.table([pa.array([], pa.string())] * len(names), names)
        cells = empty if event.rows is None else event.rows
        table = console_text(cells, most, truncates, event.progress.counts.output_rows)
        print(f"{_RULE}\nBatch: {event.progress.batch - 1}\n{_RULE}\n{table}", flush=True)
