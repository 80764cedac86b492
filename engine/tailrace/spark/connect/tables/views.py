"""Views that the catalog keeps, and the caching of views and tables by name."""

from dataclasses import replace
from itertools import count

from tailrace.catalog.catalogs import missing_table
from tailrace.catalog.definitions import ColumnDefinition
from tailrace.catalog.embedded import EmbeddedCatalog
from tailrace.catalog.names import NamedTable
from tailrace.catalog.saved_views import SavedView
from tailrace.catalog.tables import TableExists
from tailrace.errors import QueryError, Refused
from tailrace.spark.connect import cache
from tailrace.spark.connect.frames import View
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.tables.columns import require_distinct
from tailrace.spark.connect.tables.names import view_named
from tailrace.sql.parser.statements import Cache, DropView, Name, SaveView
from tailrace.sql.syntax import SqlText

_PLAN_IDS = count(-1, -1)  # A client's are positive.


def save(planner: ConnectPlanner, wanted: SaveView) -> None:
    name = planner.session.catalogs.named(wanted.name)
    if not isinstance(name.catalog, EmbeddedCatalog):
        raise Refused(f"a view in the catalog {name.parts[0]} is not supported. Make it TEMPORARY.")
    if (found := name.find()) and wanted.if_missing:
        return
    if found and not (wanted.replace and isinstance(found, SavedView)):
        raise TableExists(str(name))
    text = SqlText("The view", wanted.sql)
    sql = replace(planner.sql_planner(text), functions={})
    given = sql.plan(text.query()).columns
    if planner.used_views:
        raise QueryError(
            f"[INVALID_TEMP_OBJ_REFERENCE] {name} would outlast the temporary view "
            f"{min(planner.used_views)}. Make it TEMPORARY too."
        )
    if str(name) in planner.used_tables:
        raise QueryError(f"[RECURSIVE_VIEW] {name} would read itself.")
    if len(names := wanted.columns or [column.name for column in given]) != len(given):
        raise QueryError(f"{len(names)} names are given for {len(given)} columns.")
    require_distinct(names)
    view = SavedView(
        name=str(name),
        sql=wanted.sql,
        columns=tuple(ColumnDefinition(n, c.type) for n, c in zip(names, given, strict=True)),
        selected=[column.name for column in given],
        tables={key: list(parts) for key, parts in planner.used_names.items()},
        comment=wanted.comment,
    )
    name.catalog.save_view(name.namespace, name.name, view, replace=wanted.replace)
    planner.session.drop_cached_rows(view.location)


def drop(session: ClientSession, wanted: DropView) -> None:
    if key := view_named(session, wanted.name):
        del session.views_beside(key)[key]
        return
    found = (name := session.catalogs.resolve(wanted.name)).find()
    if isinstance(found, SavedView) and isinstance(name, NamedTable):
        name.catalog.drop_table(name.namespace, name.name, purge=False)
    elif found:
        raise QueryError(f"[WRONG_COMMAND_FOR_OBJECT_TYPE] {name} is a table. Use DROP TABLE.")
    elif not wanted.if_exists:
        raise missing_table(".".join(wanted.name))


def set_cached(planner: ConnectPlanner, wanted: Cache) -> None:
    """A table is only marked, since it is stored already."""
    session = planner.session
    if not (key := view_named(session, wanted.name)):
        if wanted.if_exists and not session.catalogs.resolve(wanted.name).find():
            return
        marks, location = session.cached_tables, session.catalogs.table(wanted.name).location
        (marks.add if wanted.is_on else marks.discard)(location)
    elif isinstance(view := session.views_beside(key)[key], View) and not wanted.is_on:
        cache.unpersist(session, view.plan)
    elif isinstance(view, View) and not session.cached(view.plan):
        plan = _with_own_id(view.plan)
        cache.persist(planner, plan, pb.StorageLevel(use_disk=True, use_memory=True, replication=1))
        session.views_beside(key)[key] = replace(view, plan=plan)
        if not wanted.is_lazy:
            planner.relation(plan)


def is_cached(session: ClientSession, name: Name) -> bool:
    if not (key := view_named(session, name)):
        return session.catalogs.table(name).location in session.cached_tables
    return isinstance(view := session.views_beside(key)[key], View) and bool(
        session.cached(view.plan)
    )


def _with_own_id(plan: Message) -> Message:
    return pb.Relation(common={"plan_id": next(_PLAN_IDS)}, hint={"input": plan, "name": "cache"})
