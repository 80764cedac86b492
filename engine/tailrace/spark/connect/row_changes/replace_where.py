"""Delta Lake's option `replaceWhere`."""

import uuid

from tailrace.planner.logical.nodes import Limit
from tailrace.spark.connect.bounded import BoundedWrite
from tailrace.spark.connect.formats import Write
from tailrace.spark.connect.formats.delta import SETTING, opener
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.row_changes.running import Target, change_rows
from tailrace.spec.connectors.delta import DeltaSink
from tailrace.spec.sinks import Sink
from tailrace.sql.row_changes.statements import ReplaceWhere
from tailrace.sql.syntax import SqlText


def replace_where(
    planner: ConnectPlanner,
    write: Write,
    sink: Sink,
    sql: str,
    transaction: tuple[str, int] | None,
    *,
    rearranges: bool,
) -> None:
    from tailrace.connectors.delta.folder import TableFolder
    from tailrace.connectors.delta.snapshot import latest

    session, options, text = write.session, sink.options_as(DeltaSink), SqlText("replaceWhere", sql)
    context, condition = planner.sql_planner(text), text.expression()
    # This checks the frame against the table, and can create the table.
    no_rows = BoundedWrite(planner, Limit(count=0).over(write.frame.visible()), sink, "append")
    if not latest(TableFolder.at(options.path, session.storage_at(options.path))):
        context.resolver(write.frame).conditions(condition, "replaceWhere")
        no_rows.run(uuid.uuid4().hex, 1, even_if_empty=False)
    is_checked = session.settings.get(f"{SETTING}replaceWhere.constraintCheck.enabled") or "true"
    change = ReplaceWhere(
        source=write.frame,
        condition=condition,
        evolves_schema=options.merge_schema,
        checks_source=is_checked.lower() != "false",
    )
    table = opener(session, options.path, transaction, options.user_metadata, rearranges=rearranges)
    change_rows(planner, Target(table), change, context)
