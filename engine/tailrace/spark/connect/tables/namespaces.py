"""CREATE, ALTER and DROP DATABASE."""

from collections.abc import Mapping

from tailrace.catalog.catalogs import missing_namespace
from tailrace.catalog.embedded import DEFAULT, SESSION_CATALOG
from tailrace.catalog.names import NamedTable
from tailrace.errors import QueryError
from tailrace.spark.connect.frames import GLOBAL
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.tables.locations import location_of
from tailrace.spark.connect.tables.showing import namespace_of
from tailrace.sql.parser.statements import AlterNamespace, CreateNamespace, DropNamespace


def create(session: ClientSession, wanted: CreateNamespace) -> None:
    name, namespace = session.catalogs.namespace(wanted.name)
    catalog = session.catalogs.catalog(name)
    if not namespace or namespace == (GLOBAL[:-1],):
        raise QueryError(f"{'.'.join(wanted.name)} is taken. Give the database another name.")
    if catalog.namespace_properties(namespace) is None:
        catalog.create_namespace(namespace, _placed(session, name, wanted.properties))
    elif not wanted.if_missing:
        raise QueryError(
            f"[SCHEMA_ALREADY_EXISTS] the database {'.'.join(namespace)} exists already. Add IF "
            "NOT EXISTS, or drop it."
        )


def alter(session: ClientSession, wanted: AlterNamespace) -> None:
    name, catalog, namespace = namespace_of(session, wanted.name)
    catalog.alter_namespace(namespace, _placed(session, name, wanted.properties))


def _placed(session: ClientSession, catalog: str, properties: Mapping[str, str]) -> dict[str, str]:
    """With a database's location in full. A relative one starts at the warehouse."""
    if (path := properties.get("location")) is None:
        return dict(properties)
    beside = NamedTable(session.catalogs.catalog(catalog), (catalog, DEFAULT, ""))
    return {**properties, "location": location_of(session, beside, path)}


def drop(session: ClientSession, wanted: DropNamespace) -> None:
    name, namespace = session.catalogs.namespace(wanted.name)
    catalog = session.catalogs.catalog(name)
    if not namespace or (name, *namespace) == (SESSION_CATALOG, DEFAULT):
        raise QueryError(f"[UNSUPPORTED_FEATURE] {'.'.join(wanted.name)} cannot be dropped.")
    if catalog.namespace_properties(namespace) is None:
        if wanted.if_exists:
            return
        raise missing_namespace(namespace)
    if (tables := catalog.table_names(namespace)) and not wanted.cascade:
        raise QueryError(
            f"[SCHEMA_NOT_EMPTY] {'.'.join(namespace)} has tables. Drop them, or add CASCADE."
        )
    for table in tables:
        catalog.drop_table(namespace, table, purge=False)
    catalog.drop_namespace(namespace)
