"""Reading a view or a table by its name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from tailrace.catalog.plain import PlainTable
from tailrace.catalog.saved_views import SavedView
from tailrace.catalog.tables import Table
from tailrace.connectors.files.listing import FileSet
from tailrace.datatypes import arrow_schema
from tailrace.errors import QueryError
from tailrace.planner.logical.nodes import NamedExpr, Node, project
from tailrace.spark.connect.formats import Read
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.planner import TABLE_FUNCTIONS, ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.relations.read import read_format, read_source
from tailrace.spark.connect.tables.columns import converted
from tailrace.spark.connect.tables.constants import option_text
from tailrace.spark.connect.tables.names import options_for
from tailrace.spark.connect.tables.results import arrow_relation
from tailrace.spark.connect.trees import name_parts
from tailrace.spec.connectors.files import Files
from tailrace.sql.query_context import QueryContext
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText

_OF_HISTORY = ("versionAsOf", "timestampAsOf", "readChangeFeed")


@relation("read")
def _read(planner: ConnectPlanner, message: Message) -> Relation:
    if not message.HasField("named_table"):
        return read_format(planner, message)
    parts, options = (
        name_parts(message.named_table.unparsed_identifier),
        message.named_table.options,
    )
    if (view := planner.tables().get((name := ".".join(parts)).lower())) is None:
        return read_named(planner, parts, options, is_stream=message.is_streaming).called(parts[-1])
    frame = view().called(name)
    if message.is_streaming and not frame.node.streaming:
        raise QueryError(f"the view {name} is not a stream. Read it with spark.table.")
    return frame


def read_named(
    planner: ConnectPlanner, parts: Sequence[str], given: Mapping[str, str], *, is_stream: bool
) -> Relation:
    if planner.session.has_skipped_tables:  # The job might have made this one.
        planner.session.skip_tables_if_dry()
    catalogs, whole = planner.session.catalogs, planner.whole_name(parts)
    if isinstance(table := (name := catalogs.resolve(whole)).find(), SavedView):
        if is_stream or Options("view", given).same(*_OF_HISTORY):
            raise QueryError(f"a stream or a past version of the view {name} is not supported.")
        return _read_view(planner, table)
    if table:
        return read_table(planner, table, given, is_stream=is_stream)
    owner = catalogs.resolve(whole[:-1]).find() if whole[1:] and not is_stream else None
    if owner and (rows := owner.metadata_table(whole[-1].lower())) is not None:
        return planner.relation(arrow_relation(rows))
    raise name.missing(planner.tables())


def _read_view(planner: ConnectPlanner, view: SavedView) -> Relation:
    """As in Spark, it keeps the columns and types that it was made with."""
    planner.used_tables.add(view.location)
    text = SqlText(f"The view {view.name}", view.sql)
    with planner.naming({}, view.tables):
        frame = Relation.of(replace(planner.sql_planner(text), functions={}).plan(text.query()))
    resolver, pairs = planner.resolver(frame), zip(view.selected, view.columns, strict=True)
    is_same = [column.name for column in frame.shown()] == list(view.selected)
    items = [
        NamedExpr.named(converted(frame.shown()[n] if is_same else resolver.name([own]), c), c.name)
        for n, (own, c) in enumerate(pairs)
    ]
    return Relation.of(project(frame.node, items))


def _table_changes(
    planner: ConnectPlanner, context: QueryContext, arguments: Sequence[exp.Expr], *, by_path: bool
) -> Node:
    if len(arguments) not in (2, 3):
        raise QueryError("table_changes takes a table's name, a start and perhaps an end.")
    table, *bounds = (context.resolver().per_row(each, "table_changes") for each in arguments)
    options = {"readChangeFeed": "true"}
    for which, bound in zip(("starting", "ending"), bounds, strict=False):
        option = which + ("Version" if bound.type.is_integer else "Timestamp")
        options[option] = option_text(option, bound)
    name = option_text("table_changes", table)
    parts = ["delta", name] if by_path else name_parts(name)
    return read_named(planner, parts, options, is_stream=False).visible()


TABLE_FUNCTIONS["table_changes"] = partial(_table_changes, by_path=False)
TABLE_FUNCTIONS["table_changes_by_path"] = partial(_table_changes, by_path=True)


def read_table(
    planner: ConnectPlanner, table: Table, given: Mapping[str, str] = {}, *, is_stream: bool = False
) -> Relation:
    options = options_for(table, given)
    if isinstance(table, PlainTable) and (wanted := options.same(*_OF_HISTORY)):
        raise QueryError(
            f"a {table.format} table has no history, so {min(wanted)} is not supported."
        )
    schema = table.describe().fields if isinstance(table, PlainTable) else ()
    read = Read(
        session=planner.session, options=options, is_stream=is_stream, schema=schema or None
    )
    planner.used_tables.add(table.location)
    if schema and not is_stream and _has_no_folder(planner, table.location):
        return planner.rows(Rows(schema, arrow_schema(schema).empty_table()))
    return read_source(planner, read, repr((table.location, is_stream, sorted(given.items()))))


def _has_no_folder(planner: ConnectPlanner, location: str) -> bool:
    """A read by path would fail then. In an object store, an empty table has no folder."""
    files = FileSet(Files(path=location), planner.session.storage_at(location))
    return not (files.entries() if files.store.is_object_store else files.store.exists())
