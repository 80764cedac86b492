"""Making and dropping tables."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.catalog.definitions import (
    ColumnDefinition,
    SetProperties,
    TableDefinition,
)
from tailrace.catalog.names import NamedTable, TableName
from tailrace.catalog.plain import PlainTable, as_plain
from tailrace.catalog.tables import TABLE_FORMATS, Table, TableExists
from tailrace.errors import QueryError, Refused
from tailrace.spark.connect.bounded import stored
from tailrace.spark.connect.options import short_name
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.tables import columns as fit
from tailrace.spark.connect.tables.checks import require_computable
from tailrace.spark.connect.tables.locations import (
    adopted,
    has_files,
    location_of,
    reserved,
    with_inferred_columns,
)
from tailrace.spark.connect.tables.names import view_named
from tailrace.spark.connect.tables.writing import overwrite_options, write_rows
from tailrace.sql.parser.statements import DropTable
from tailrace.sql.parser.table_definitions import CreateTable
from tailrace.sql.scope import Relation


def create_table(planner: ConnectPlanner, wanted: CreateTable) -> None:
    """An empty table, or a name for the rows that are at its location, or will be."""
    name, found = _looked_up(planner.session, wanted)
    if found and wanted.if_missing:
        return
    definition = definition_of(planner, wanted, name, found)
    is_there = not found and adopted(planner.session, name, definition, wanted.replaces)
    if is_there and not (wanted.replaces and definition.columns):
        return
    if not definition.columns and not found and reserved(name, definition):
        return
    if not definition.columns:
        definition = with_inferred_columns(planner, definition)
    try:
        table = name.create(_checked(planner, definition), replaces=wanted.replaces)
    except TableExists:
        if wanted.if_missing:
            return
        raise
    planner.session.drop_cached_rows(table.location)


def create_with_rows(
    planner: ConnectPlanner, wanted: CreateTable, frame: Relation, options: Mapping[str, str] = {}
) -> None:
    """`options` are for the write alone."""
    session = planner.session
    name, found = _looked_up(session, wanted)
    if found and wanted.if_missing:
        return
    columns = [ColumnDefinition(column.name, column.type) for column in frame.shown()]
    definition = definition_of(planner, replace(wanted, columns=columns), name, found)
    definition = _checked(planner, definition)
    if wanted.replaces:
        found = found or adopted(session, name, definition, is_replaced=True)
    elif has_files(session, definition.location):
        raise QueryError(
            f"[LOCATION_ALREADY_EXISTS] {definition.location} has files. Choose another folder, or "
            "name those files with a CREATE TABLE that has no query."
        )
    if found and _overwrite(planner, found, definition, frame, options):
        return
    # The rows come first, since the query may fail, or may read the table that it replaces.
    rows = stored(planner, frame.visible())
    if found and found.format != definition.format and isinstance(name, NamedTable):
        _require_replaceable(name, found, definition)
        name.catalog.drop_table(name.namespace, name.name, purge=False)
    try:
        table = name.create(definition, replaces=wanted.replaces)
    except TableExists:
        if wanted.if_missing:
            return
        raise
    is_cleared = isinstance(table, PlainTable) and wanted.replaces
    mode = "overwrite" if is_cleared else "append"
    options = {**options, **(overwrite_options(table, is_dynamic=False) if is_cleared else {})}
    try:
        with ConnectPlanner.of(session) as own:
            write_rows(own, table, fit.by_name(own.rows(rows), table), mode, options)
    except QueryError:
        if not found and isinstance(name, NamedTable):
            with suppress(QueryError):
                name.catalog.drop_table(name.namespace, name.name, purge=True)
        raise


def _require_replaceable(name: NamedTable, table: Table, wanted: TableDefinition) -> None:
    """Only a plain table may be dropped for one of another format, since it has no history."""
    if not isinstance(table, PlainTable):
        raise Refused(
            f"{name} is a {table.format} table. To make it a {wanted.format} one, drop it first."
        )


def _overwrite(
    planner: ConnectPlanner,
    table: Table,
    wanted: TableDefinition,
    frame: Relation,
    options: Mapping[str, str],
) -> bool:
    """Replaces the table with one write, if it can. Readers then never find it empty."""
    old, is_delta = table.describe(), table.format == "delta"
    if (wanted.format, wanted.location or old.location) != (old.format, old.location):
        return False
    if is_delta and (wanted.partitioning or not old.partitioning):
        options = {**options, "overwriteSchema": "true"}
    elif (wanted.columns, wanted.partitioning, wanted.options) != (
        old.columns,
        old.partitioning,
        old.options,
    ):
        return False
    options = {**options, **overwrite_options(table, is_dynamic=False)}
    by = wanted.partition_columns if is_delta else []
    write_rows(planner, table, fit.by_name(frame, table), "overwrite", options, by)
    had, given = _properties(old), _properties(wanted)
    if changed := {key: value for key, value in given.items() if had.get(key) != value}:
        table.alter([SetProperties(changed)])
    return True


def _properties(table: TableDefinition) -> dict[str, str]:
    return {**table.properties, **({"comment": table.comment} if table.comment else {})}


def _looked_up(session: ClientSession, wanted: CreateTable) -> tuple[TableName, Table | None]:
    found = (name := session.catalogs.resolve(wanted.name)).find()
    if found and not (wanted.replaces or wanted.if_missing):
        raise TableExists(str(name))
    if not (found or wanted.may_create):
        raise name.missing()
    return name, found


def definition_of(
    planner: ConnectPlanner, wanted: CreateTable, name: TableName, found: Table | None
) -> TableDefinition:
    session, properties, options = planner.session, dict(wanted.properties), dict(wanted.options)
    like = session.catalogs.table(wanted.like).describe() if wanted.like else None
    paths = [options.pop(key) for key in list(options) if key.lower() == "path"]
    paths += filter(None, [wanted.location, properties.pop("location", None)])
    if paths[1:]:
        raise QueryError("the table is given two locations. Remove one.")
    usual = name.catalog.default_format if isinstance(name, NamedTable) else name.format
    formats = (
        None if wanted.format == "hive" else wanted.format,
        properties.pop("provider", None),
        *(each.format for each in (like, found) if each),
        usual,
        session.settings.get("spark.sql.sources.default"),
    )
    chosen = short_name(next(filter(None, formats)).lower())
    if chosen in TABLE_FORMATS:
        properties, options = options | properties, {}
    return TableDefinition(
        format=chosen,
        location=location_of(session, name, paths[0]) if paths else None,
        columns=like.columns if like else tuple(wanted.columns),
        partitioning=like.partitioning if like else tuple(wanted.partitioning),
        comment=properties.pop("comment", None) or wanted.comment,
        properties=properties,
        options={**(like.options if like and like.format == chosen else {}), **options},
    )


def _checked(planner: ConnectPlanner, table: TableDefinition) -> TableDefinition:
    """With the partition columns spelled as the table spells them."""
    fit.require_distinct([column.name for column in table.columns])
    fit.require_distinct(list(map(str, table.partitioning)))
    if void := next((c for c in table.columns if c.type.contains(dt.VOID.kind)), None):
        raise QueryError(f"{void.name} has no type, since it is only NULL. CAST it to one.")
    require_computable(planner, table.columns)
    fields = (
        each
        if "." in each.column
        else replace(each, column=fit.column_named(each.column, table.columns).name)
        for each in table.partitioning
    )
    table = replace(table, partitioning=tuple(fields))
    return table if table.format in TABLE_FORMATS else as_plain(table)


def drop_table(session: ClientSession, wanted: DropTable) -> None:
    if view := view_named(session, wanted.name):
        del session.views_beside(view)[view]
        return
    if not isinstance(name := session.catalogs.resolve(wanted.name), NamedTable):
        raise Refused(f"{name} is in no catalog, so it cannot be dropped. Delete its folder.")
    catalog, table = name.catalog, name.find()
    is_listed = table or (
        catalog.namespace_properties(name.namespace) is not None
        and name.name in catalog.table_names(name.namespace)
    )
    if is_listed:
        catalog.drop_table(name.namespace, name.name, purge=wanted.purge)
        session.drop_cached_rows(table.location if table else "")
    elif not wanted.if_exists:
        raise name.missing()
