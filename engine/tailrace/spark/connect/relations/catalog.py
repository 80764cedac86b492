"""`spark.catalog`. Most calls are statements under another name."""

import re
from collections.abc import Sequence
from typing import Any

from tailrace.catalog.definitions import ColumnDefinition
from tailrace.catalog.names import NamedTable
from tailrace.errors import QueryError
from tailrace.spark.connect import types
from tailrace.spark.connect.cache import refresh
from tailrace.spark.connect.frames import GLOBAL
from tailrace.spark.connect.planner import ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message, which_oneof
from tailrace.spark.connect.relations.named_tables import read_named
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.statements import execute
from tailrace.spark.connect.tables import creating, showing, views
from tailrace.spark.connect.tables.names import view_named
from tailrace.spark.connect.tables.results import local_relation
from tailrace.spark.connect.trees import name_parts
from tailrace.spark.connect.unread import unwrapped
from tailrace.sql.parser import statements
from tailrace.sql.parser.maintenance import Truncate
from tailrace.sql.parser.show import Show
from tailrace.sql.parser.table_definitions import CreateTable
from tailrace.sql.scope import Relation

_DATABASES = "name string, catalog string, description string, locationUri string"
_TABLES = (
    "name string, catalog string, namespace array<string>, description string, tableType string, "
    "isTemporary boolean"
)
_COLUMNS = (
    "name string, description string, dataType string, nullable boolean, isPartition boolean, "
    "isBucket boolean, isCluster boolean"
)


@relation("catalog")
def _catalog(planner: ConnectPlanner, message: Message) -> Relation:
    kind, asked = which_oneof(message, "cat_type")
    if kind == "create_table":
        return _create_table(planner, asked)
    if wanted := _statement(kind, asked):
        return planner.relation(execute(planner, wanted, planner.sql_planner(planner.text)))
    answer = _answer(planner, kind, asked)
    if isinstance(answer, bool | str):
        answer = local_relation(
            f"value {'string' if isinstance(answer, str) else 'boolean'}", [[answer]]
        )
    return planner.relation(answer)


def _database(asked: Message) -> tuple[str, ...]:
    return tuple(name_parts(asked.db_name)) if asked.db_name else ()


def _table(asked: Message) -> tuple[str, ...]:
    outer = _database(asked) if hasattr(asked, "db_name") else ()
    return (*outer, *name_parts(asked.table_name))


def _statement(kind: str, asked: Message) -> object:
    match kind:
        case "set_current_database":
            return statements.Use(_database(asked))
        case "create_database":
            return statements.CreateNamespace(
                _database(asked), asked.if_not_exists, dict(asked.properties)
            )
        case "drop_database":
            return statements.DropNamespace(_database(asked), asked.if_exists, asked.cascade)
        case "drop_table":
            return statements.DropTable(_table(asked), asked.if_exists, asked.purge)
        case "drop_view":
            return statements.DropView(tuple(name_parts(asked.view_name)), asked.if_exists)
        case "cache_table" | "uncache_table":
            return statements.Cache(_table(asked), is_on=kind == "cache_table")
        case "analyze_table":
            return statements.Analyze(_table(asked))
        case "truncate_table":
            return Truncate(_table(asked), {})
        case "refresh_table" | "recover_partitions":
            return statements.Refresh(_table(asked))
        case "list_partitions":
            return Show("partitions", _table(asked))
        case "get_table_properties":
            return Show("properties", _table(asked))
        case "get_create_table_string":
            return Show("create table", _table(asked))
    return None


def _answer(planner: ConnectPlanner, kind: str, asked: Message) -> Any:
    session, catalogs = planner.session, planner.session.catalogs
    match kind:
        case "current_catalog":
            return catalogs.current_catalog
        case "current_database":
            return ".".join(catalogs.current_namespace)
        case "set_current_catalog":
            catalogs.catalog(asked.catalog_name)
            catalogs.use([asked.catalog_name])
            return True
        case "list_catalogs":
            names = showing.matching(catalogs.names(), asked.pattern)
            return local_relation("name string, description string", [(n, None) for n in names])
        case "list_databases":
            spaces = catalogs.catalog(own := catalogs.current_catalog).namespaces(())
            names = showing.matching((each[0] for each in spaces), asked.pattern)
            return local_relation(_DATABASES, [_database_row(session, (own, n)) for n in names])
        case "get_database":
            return local_relation(_DATABASES, [_database_row(session, _database(asked))])
        case "database_exists":
            own, namespace = catalogs.namespace(_database(asked))
            return catalogs.catalog(own).namespace_properties(namespace) is not None
        case "list_tables" | "list_views":
            tables = showing.listed_tables(session, _database(asked), asked.pattern)
            temporary = showing.listed_views(session, _database(asked), asked.pattern)
            kept = [each for each in tables if kind == "list_tables" or each.kind() == "VIEW"]
            rows = [*map(_table_row, kept), *map(_view_row, temporary)]
            return local_relation(_TABLES, filter(None, rows))
        case "get_table":
            if view := view_named(session, _table(asked)):
                return local_relation(_TABLES, [_view_row(view.rpartition(".")[::2])])
            name = catalogs.resolve(_table(asked))
            if not (row := isinstance(name, NamedTable) and _table_row(name)):
                raise name.missing(session.views)
            return local_relation(_TABLES, [row])
        case "table_exists":
            return bool(
                view_named(session, _table(asked)) or catalogs.resolve(_table(asked)).find()
            )
        case "list_columns":
            table = showing.definition_of(planner, _table(asked))
            by = table.partition_columns
            facts = [
                (c.name, c.comment, str(c.type), c.nullable, c.name in by) for c in table.columns
            ]
            return local_relation(_COLUMNS, [(*row, False, False) for row in facts])
        case "drop_temp_view" | "drop_global_temp_view":
            view = (GLOBAL if "global" in kind else "") + asked.view_name.strip("`").lower()
            return session.views_beside(view).pop(view, None) is not None
        case "refresh_by_path" if asked.path:
            refresh(session)
            return True
        case "clear_cache":
            session.caches.clear()
            session.cached_tables.clear()
            return True
        case "is_cached":
            return views.is_cached(session, _table(asked))
    method = re.sub("_(.)", lambda found: found[1].upper(), kind)
    raise QueryError(f"catalog.{method} is not supported.")


def _database_row(session: ClientSession, parts: Sequence[str]) -> Sequence[Any]:
    name, catalog, namespace = showing.namespace_of(session, parts)
    found = catalog.namespace_properties(namespace) or {}
    location = showing.as_uri(found.get("location", ""))
    return ".".join(namespace), name, found.get("comment", ""), location


def _table_row(name: NamedTable) -> Sequence[Any] | None:
    if (table := name.find()) is None:
        return None
    return name.name, name.parts[0], name.namespace, table.describe().comment, name.kind(), False


def _view_row(view: Sequence[str]) -> Sequence[Any]:
    space, name = view
    return name, None, [space] if space else [], None, "TEMPORARY", True


def _create_table(planner: ConnectPlanner, asked: Message) -> Relation:
    """The call also gives a DataFrame, which sends it again at each use."""
    fields = types.from_proto(unwrapped(asked.schema)).fields if asked.HasField("schema") else ()
    wanted = CreateTable(
        name=_table(asked),
        format=asked.source.lower() or None,
        location=asked.path or None,
        comment=asked.description or None,
        columns=[ColumnDefinition(field.name, field.type) for field in fields],
        options=dict(asked.options),
    )
    planner.session.skip_tables_if_dry()
    if (plan_id := planner.plan_id) not in planner.session.created:
        creating.create_table(planner, wanted)
        planner.session.created.add(plan_id)
    return read_named(planner, wanted.name, {}, is_stream=False)
