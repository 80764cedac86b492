"""The statements of `spark.sql` that are not queries."""

from collections.abc import Callable
from dataclasses import asdict

from tailrace.errors import QueryError
from tailrace.spark.connect.cache import refresh
from tailrace.spark.connect.dry_run import DryRuntime
from tailrace.spark.connect.frames import GLOBAL, View, view_key
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.relations.leaves import parameters_of, referring_to
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.settings.routes import run_reset, run_set
from tailrace.spark.connect.tables import (
    converting,
    creating,
    maintaining,
    namespaces,
    showing,
    views,
    writing,
)
from tailrace.spark.connect.tables.names import target_table, view_named
from tailrace.spark.connect.tables.results import (
    arrow_relation,
    counts_relation,
    local_relation,
    no_result,
)
from tailrace.sql.parameters import with_parameters
from tailrace.sql.parser import maintenance, row_changes, statements, table_definitions
from tailrace.sql.parser.show import DescribeQuery, Show
from tailrace.sql.planner import Planner
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText

Result = Callable[[ClientSession, Message], View]


def run_statement(session: ClientSession, message: Message, made: Result) -> Message | None:
    """Runs the statement, and returns its result. None for a query. `made` checks a view's
    query."""
    query = message.with_relations.root.sql if message.HasField("with_relations") else message.sql
    query.query = session.settings.substituted(query.query)
    if statements.is_query(query.query):
        return None
    if setting := statements.setting(query.query):
        if not setting.is_reset:
            return local_relation(
                "key string, value string", run_set(session.settings, setting.text)
            )
        run_reset(session.settings, setting.text)
        return no_result()
    text = SqlText("The SQL", query.query)
    with (
        ConnectPlanner.of(session) as planner,
        referring_to(planner, message.with_relations.references),
    ):
        wanted = with_parameters(text, parameters_of(planner, query), statements.statement)
        if not isinstance(wanted, statements.CreateView):
            return execute(planner, wanted, planner.sql_planner(text))
    if isinstance(wanted.query, str):
        query.query = wanted.query
    else:
        message = pb.Relation(read={"data_source": asdict(wanted.query)})
    # Unlike a DataFrame, a SQL view gets new random values at each use.
    message.ClearField("common")
    if wanted.columns:
        message = pb.Relation(to_df={"input": message, "column_names": wanted.columns})
    name = GLOBAL + wanted.name if wanted.is_global else wanted.name
    create_view(session, name, made(session, message), replace=wanted.replace)
    return no_result()


def execute(planner: ConnectPlanner, wanted: object, sql: Planner) -> Message:
    """`sql` plans the statement's queries and expressions."""
    session = planner.session
    is_about_view = view_named(session, getattr(wanted, "name", ()))
    is_harmless = is_about_view and isinstance(wanted, statements.DropView | Show)
    if isinstance(session.host.runtime, DryRuntime) and not is_harmless:
        if query := getattr(wanted, "query", None):
            sql.plan(query)
        session.skip_tables_if_dry()
    match wanted:
        case Show():
            return showing.show(planner, wanted)
        case DescribeQuery(query):
            columns = showing.columns_of(sql.plan(query))
            return local_relation(showing.DESCRIBED, showing.described(columns))
        case row_changes.ChangeRows():
            return counts_relation(writing.run_change(planner, sql, wanted))
        case maintenance.History(table, limit):
            return arrow_relation(target_table(session, table).history(limit))
        case maintenance.Detail(table):
            return arrow_relation(maintaining.detail(session, table))
        case maintenance.Optimize():
            return arrow_relation(maintaining.optimize(planner, sql, wanted))
        case maintenance.Vacuum():
            return arrow_relation(maintaining.vacuum(session, wanted))
        case maintenance.Restore():
            return arrow_relation(maintaining.restore(planner, sql, wanted))
        case maintenance.Call():
            return arrow_relation(maintaining.call(planner, sql, wanted))
        case row_changes.Insert():
            writing.insert(planner, sql, wanted)
        case maintenance.Truncate():
            writing.truncate(planner, sql, wanted)
        case table_definitions.CreateTable(query=query) if query:
            creating.create_with_rows(planner, wanted, Relation.of(sql.plan(query)))
        case table_definitions.CreateTable():
            creating.create_table(planner, wanted)
        case table_definitions.Convert():
            converting.convert(planner, wanted)
        case table_definitions.AlterTable():
            maintaining.alter(planner, wanted)
        case table_definitions.RenameTable():
            maintaining.rename(session, wanted)
        case statements.DropTable():
            creating.drop_table(session, wanted)
        case statements.CreateNamespace():
            namespaces.create(session, wanted)
        case statements.AlterNamespace():
            namespaces.alter(session, wanted)
        case statements.DropNamespace():
            namespaces.drop(session, wanted)
        case statements.Use(name):
            session.catalogs.use(name)
        case statements.Refresh(name):
            showing.definition_of(planner, name)
            refresh(session)
        case statements.Analyze(name):  # Statistics would only tune Spark's plans.
            showing.definition_of(planner, name)
        case statements.SaveView():
            views.save(planner, wanted)
        case statements.DropView():
            views.drop(session, wanted)
        case statements.Cache():
            views.set_cached(planner, wanted)
    return no_result()


def create_view(session: ClientSession, name: str, view: View, *, replace: bool) -> None:
    known = session.views_beside(name := view_key(name))
    if name in known and not replace:
        raise QueryError(f"[TEMP_TABLE_OR_VIEW_ALREADY_EXISTS] the view {name} exists already.")
    known[name] = view
