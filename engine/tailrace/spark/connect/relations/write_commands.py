"""`DataFrame.write`, `writeTo` and `mergeInto`."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.catalog.definitions import PartitionField
from tailrace.errors import QueryError
from tailrace.spark.connect.commands import command
from tailrace.spark.connect.formats import Write
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.relations.write import save
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.tables import columns as fit
from tailrace.spark.connect.tables import creating, saving, writing
from tailrace.spark.connect.tables.names import target_table
from tailrace.spark.connect.tables.results import counts_relation
from tailrace.spark.connect.trees import name_parts
from tailrace.spark.connect.unread import require_read
from tailrace.spark.connect.write_options import options_of
from tailrace.sql.parser.row_changes import aliased_table
from tailrace.sql.parser.table_definitions import transform
from tailrace.sql.parser.tokens import Tokens
from tailrace.sql.row_changes import statements as changes
from tailrace.sql.syntax import SqlText

_MODES = {
    pb.WriteOperation.SAVE_MODE_APPEND: "append",
    pb.WriteOperation.SAVE_MODE_OVERWRITE: "overwrite",
    pb.WriteOperation.SAVE_MODE_IGNORE: "ignore",
}
_V2, _ACTION = pb.WriteOperationV2, pb.MergeAction
_INSERT_INTO = pb.WriteOperation.SaveTable.TABLE_SAVE_METHOD_INSERT_INTO


@command("write_operation")
def _write(session: ClientSession, message: Message) -> None:
    if message.HasField("bucket_by"):
        raise QueryError("bucketBy is not supported. Use partitionBy.")
    name = (message.source or session.settings.get("spark.sql.sources.default") or "").lower()
    options, mode = options_of(name, message.options, message), _MODES.get(message.mode, "error")
    with ConnectPlanner.of(session) as planner:
        write = Write(
            session=session,
            options=options,
            is_stream=False,
            frame=planner.relation(message.input),
            mode=mode,
            partition_by=list(message.partitioning_columns),
            command=message,
        )
        (_write_table if message.HasField("table") else save)(planner, write)


def _write_table(planner: ConnectPlanner, write: Write) -> None:
    message, frame = write.command, write.frame
    name, method = message.table.table_name, message.table.save_method
    given = {**message.options, **_evolution(message)}
    wanted, options = saving.wanted_table(name, message.source, write.partition_by, given)
    require_read(message)
    planner.session.skip_tables_if_dry()
    if method != _INSERT_INTO:
        saving.save_as_table(planner, wanted, frame, write.mode, options)
        return
    if write.partition_by:
        raise QueryError("insertInto takes the table's own partitioning. Remove partitionBy.")
    table = target_table(planner.session, wanted.name)
    columns = table.describe().columns
    frame = fit.filled(frame, columns, fit.positional_values(frame, columns))
    if write.mode == "overwrite":
        chosen = (write.options.take("partitionOverwriteMode") or "").lower()
        is_dynamic = chosen == "dynamic" if chosen else writing.is_dynamic(planner)
        options |= writing.overwrite_options(table, is_dynamic=is_dynamic)
    mode = "overwrite" if write.mode == "overwrite" else "append"
    writing.write_rows(planner, table, frame, mode, options)


def _evolution(message: Message) -> dict[str, str]:
    return {"mergeSchema": "true"} if message.with_schema_evolution else {}


@command("write_operation_v2")
def _write_to(session: ClientSession, message: Message) -> None:
    if message.clustering_columns:
        raise QueryError("clusterBy is not supported. Use partitionedBy.")
    given, mode = {**message.options, **_evolution(message)}, message.mode
    wanted, options = saving.wanted_table(message.table_name, message.provider, [], given)
    wanted.partitioning = list(map(_partition_field, message.partitioning_columns))
    wanted.properties |= message.table_properties
    with ConnectPlanner.of(session) as planner:
        frame, condition = planner.relation(message.input), message.overwrite_condition
        require_read(message)
        planner.session.skip_tables_if_dry()
        if mode in (_V2.MODE_CREATE, _V2.MODE_REPLACE, _V2.MODE_CREATE_OR_REPLACE):
            wanted = replace(
                saving.with_file_options(planner, wanted, options),
                replaces=mode != _V2.MODE_CREATE,
                may_create=mode != _V2.MODE_REPLACE,
            )
            creating.create_with_rows(planner, wanted, frame, options)
            return
        table = target_table(session, wanted.name)
        if mode == _V2.MODE_OVERWRITE and not condition.literal.boolean:
            evolves = any(k.lower() == "mergeschema" and v == "true" for k, v in options.items())
            change = changes.ReplaceWhere(
                source=frame, condition=planner.operand(condition), evolves_schema=evolves
            )
            writing.change(planner, table, change, wanted.name[-1])
            return
        if mode != _V2.MODE_APPEND:
            is_dynamic = mode == _V2.MODE_OVERWRITE_PARTITIONS
            options |= writing.overwrite_options(table, is_dynamic=is_dynamic)
        how = "append" if mode == _V2.MODE_APPEND else "overwrite"
        writing.write_rows(planner, table, fit.by_name(frame, table), how, options)


def _partition_field(message: Message) -> PartitionField:
    call = message.unresolved_function
    given = call.arguments if call.function_name else [message]
    names = [each.unresolved_attribute.unparsed_identifier for each in given]
    columns = [".".join(name_parts(name)) for name in names if name]
    sizes = [each.literal.integer for each in given if each.literal.integer]
    found = transform(call.function_name or "identity", columns, sizes)
    if not found or len(given) > len(columns) + len(sizes):
        raise QueryError(
            "partitionedBy takes columns, and years, months, days, hours or bucket of a column."
        )
    return found


@command("merge_into_table_command")
def _merge_into(session: ClientSession, message: Message) -> list[Message]:
    """DeltaTable sends this too. Its table may have an alias, and with no source, its one action
    is an UPDATE or a DELETE."""
    parts, alias = SqlText("The table", message.target_table_name).parsed(aliased_table, {})
    with ConnectPlanner.of(session) as planner:
        has_source = message.HasField("source_table_plan")
        source = planner.relation(message.source_table_plan) if has_source else None
        clauses = [
            *_clauses(planner, "MATCHED", message.match_actions),
            *_clauses(planner, "NOT MATCHED", message.not_matched_actions),
            *_clauses(planner, "NOT MATCHED BY SOURCE", message.not_matched_by_source_actions),
        ]
        change: changes.RowChange
        if source:
            change = changes.Merge(
                source=source,
                on=planner.operand(message.merge_condition),
                clauses=clauses,
                evolves_schema=message.with_schema_evolution,
            )
        elif len(clauses) != 1:
            raise QueryError("mergeInto needs a source.")
        elif clauses[0].action == "DELETE":
            change = changes.Delete(condition=clauses[0].condition)
        else:
            assignments = clauses[0].assignments or ()
            change = changes.Update(assignments=assignments, condition=clauses[0].condition)
        require_read(message)
        planner.session.skip_tables_if_dry()
        counts = writing.change(planner, target_table(session, parts), change, alias)
    return [pb.ExecutePlanResponse(sql_command_result={"relation": counts_relation(counts)})]


def _clauses(
    planner: ConnectPlanner, when: changes.When, messages: Sequence[Message]
) -> list[changes.Clause]:
    def assignment(pair: Message) -> changes.Assignment:
        name = pair.key.expression_string.expression
        parts = SqlText("The column", name).parsed(Tokens.dotted, {})
        return changes.Assignment(parts, planner.operand(pair.value))

    def clause(action: Message) -> changes.Clause:
        kind = _ACTION.ActionType.Name(action.action_type).split("_")[2:]
        return changes.Clause(
            when=when,
            action=kind[0],
            condition=planner.operand(action.condition) if action.HasField("condition") else None,
            assignments=None if kind[1:] else list(map(assignment, action.assignments)),
        )

    return [clause(each.merge_action) for each in messages]
