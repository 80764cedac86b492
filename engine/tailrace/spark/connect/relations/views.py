"""Temporary views. As in classic Spark, a view or query binds its names when it is created."""

from tailrace.spark.connect.commands import command
from tailrace.spark.connect.frames import GLOBAL, View
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.relations.leaves import arguments_of
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.statements import create_view, run_statement
from tailrace.spark.connect.unread import require_read


def self_contained(session: ClientSession, message: Message) -> View:
    """Checks the plan, and binds the views and tables that it names."""
    with ConnectPlanner.of(session) as planner:
        planner.plan(message)
    aliases = [{"input": view, "alias": name} for name, view in planner.used_views.items()]
    aliases += [{"qualifier": parts, "alias": name} for name, parts in planner.used_names.items()]
    if references := [{"subquery_alias": alias} for alias in aliases]:
        message = pb.Relation(with_relations={"root": message, "references": references})
    return View(message, planner.used_rows)


@command("sql_command")
def _sql(session: ClientSession, message: Message) -> list[Message]:
    plan = message.input
    if not message.HasField("input"):  # From PySpark 3.
        named, in_turn = arguments_of(message)
        sql = {"query": message.sql, "named_arguments": named, "pos_arguments": in_turn}
        plan = pb.Relation(sql=sql)
    require_read(message)
    done = run_statement(session, plan, self_contained)
    result = {"relation": done or self_contained(session, plan).plan}
    return [pb.ExecutePlanResponse(sql_command_result=result)]


@command("create_dataframe_view")
def _create_view(session: ClientSession, message: Message) -> None:
    name = GLOBAL + message.name if message.is_global else message.name
    view = self_contained(session, message.input)
    replace = message.replace
    require_read(message)
    create_view(session, name, view, replace=replace)
