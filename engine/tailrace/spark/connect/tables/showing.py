"""SHOW and DESCRIBE."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.catalog.catalogs import Catalog, Namespace, missing_namespace
from tailrace.catalog.definitions import ColumnDefinition, TableDefinition
from tailrace.catalog.names import NamedTable
from tailrace.connectors.files.partitions import folder_for
from tailrace.expressions.casts import cast
from tailrace.lexer import quoted
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nullability import nullability_of
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.frames import GLOBAL
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.relations.named_tables import read_table
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.tables.columns import column_named
from tailrace.spark.connect.tables.maintaining import partitions
from tailrace.spark.connect.tables.names import target_table, view_named
from tailrace.spark.connect.tables.results import local_relation
from tailrace.sql.parser.show import Show

DESCRIBED = "col_name string, data_type string, comment string"
_Row = Sequence[object]


def show(planner: ConnectPlanner, wanted: Show) -> Message:
    schema, rows = _SHOWN[wanted.kind]
    return local_relation(schema, rows(planner, wanted))


def matching(names: Iterable[str], pattern: str | None) -> list[str]:
    """In Spark's patterns, `*` is any text, and `|` comes between choices."""
    choices = (each.strip().split("*") for each in (pattern or "*").split("|"))
    test = re.compile("|".join(".*".join(map(re.escape, c)) for c in choices), re.IGNORECASE)
    return [name for name in names if test.fullmatch(name)]


def namespace_of(session: ClientSession, parts: Sequence[str]) -> tuple[str, Catalog, Namespace]:
    name, namespace = session.catalogs.namespace(parts)
    catalog = session.catalogs.catalog(name)
    namespace = namespace or catalog.default_namespace
    if namespace and catalog.namespace_properties(namespace) is None:
        raise missing_namespace(namespace)
    return name, catalog, namespace


def listed_tables(
    session: ClientSession, parts: Sequence[str], pattern: str | None
) -> list[NamedTable]:
    if _is_global(parts):
        return []
    name, catalog, namespace = namespace_of(session, parts)
    names = matching(catalog.table_names(namespace), pattern)
    return [NamedTable(catalog, (name, *namespace, each)) for each in names]


def listed_views(
    session: ClientSession, parts: Sequence[str], pattern: str | None
) -> list[tuple[str, str]]:
    """Each temporary view's database and name."""
    shared = sorted(name.removeprefix(GLOBAL) for name in session.host.global_views)
    own = [("", name) for name in matching(sorted(session.views), pattern)]
    return [(GLOBAL[:-1], name) for name in matching(shared, pattern) if _is_global(parts)] + own


def _is_global(parts: Sequence[str]) -> bool:
    return [part.lower() for part in parts] == [GLOBAL[:-1]]


def definition_of(planner: ConnectPlanner, parts: Sequence[str]) -> TableDefinition:
    """Of a view or a folder too."""
    if view := view_named(planner.session, parts):
        return TableDefinition(format="", columns=columns_of(planner.tables()[view]().visible()))
    table = planner.session.catalogs.table(parts)
    if (definition := table.describe()).columns:
        return definition
    return replace(definition, columns=columns_of(read_table(planner, table).visible()))


def columns_of(plan: nodes.Node) -> tuple[ColumnDefinition, ...]:
    shape, columns = nullability_of(plan), enumerate(plan.columns)
    return tuple(ColumnDefinition(c.name, c.type, shape.part(n).nullable) for n, c in columns)


def described(columns: Iterable[ColumnDefinition]) -> list[_Row]:
    return [(column.name, str(column.type), column.comment) for column in columns]


def _tables(planner: ConnectPlanner, wanted: Show) -> Iterator[_Row]:
    for each in listed_tables(planner.session, wanted.name, wanted.pattern):
        if wanted.kind == "tables" or each.kind() == "VIEW":
            yield ".".join(each.namespace), each.name, False
    for view in listed_views(planner.session, wanted.name, wanted.pattern):
        yield *view, True


def _namespaces(planner: ConnectPlanner, wanted: Show) -> Iterable[_Row]:
    catalogs = planner.session.catalogs
    name, parent = (
        catalogs.namespace(wanted.name) if wanted.name else (catalogs.current_catalog, ())
    )
    names = (".".join(each) for each in catalogs.catalog(name).namespaces(parent))
    return zip(matching(names, wanted.pattern), strict=True)


def _catalogs(planner: ConnectPlanner, wanted: Show) -> Iterable[_Row]:
    return zip(matching(planner.session.catalogs.names(), wanted.pattern), strict=True)


def _current(planner: ConnectPlanner, wanted: Show) -> Iterable[_Row]:
    name, namespace = planner.session.catalogs.namespace(())
    return [(name, ".".join(namespace))]


def _columns(planner: ConnectPlanner, wanted: Show) -> Iterable[_Row]:
    return [(column.name,) for column in definition_of(planner, wanted.name).columns]


def _partitions(planner: ConnectPlanner, wanted: Show) -> Iterable[_Row]:
    frame = partitions(planner, target_table(planner.session, wanted.name))
    texts = [nodes.NamedExpr.named(cast(c, dt.STRING), c.name) for c in frame.shown()]
    rows = table_of(planner, nodes.project(frame.node, texts)).to_pylist()
    return sorted((folder_for(row)[0].rstrip("/"),) for row in rows)


def _properties(planner: ConnectPlanner, wanted: Show) -> Iterable[_Row]:
    found = _shown(planner, definition_of(planner, wanted.name).properties)
    if (key := wanted.pattern) is None:
        return found.items()
    return [(key, found.get(key, f"Table {'.'.join(wanted.name)} does not have property: {key}"))]


def _shown(planner: ConnectPlanner, properties: Mapping[str, str]) -> dict[str, str]:
    settings = planner.session.settings
    return {key: settings.shown(key, value) for key, value in sorted(properties.items())}


def _table(planner: ConnectPlanner, wanted: Show) -> Iterator[_Row]:
    table = definition_of(planner, wanted.name)
    yield from described(table.columns)
    if len(table.partition_columns) < len(table.partitioning):
        yield from [("", "", ""), ("# Partitioning", "", "")]
        yield from ((f"Part {n}", str(each), "") for n, each in enumerate(table.partitioning))
    elif table.partitioning:
        yield from [("# Partition Information", "", ""), ("# col_name", "data_type", "comment")]
        yield from described(column_named(name, table.columns) for name in table.partition_columns)
    if wanted.kind == "table" or not table.format:
        return
    name = planner.session.catalogs.resolve(wanted.name)
    pairs = ",".join(map("=".join, _shown(planner, table.properties).items()))
    facts = {
        "Name": str(name),
        "Type": name.kind(),
        "Comment": table.comment,
        "Location": as_uri(table.location or ""),
        "Provider": table.format,
        "Table Properties": f"[{pairs}]",
    }
    yield from [("", "", ""), ("# Detailed Table Information", "", "")]
    yield from ((key, value, "") for key, value in facts.items() if value)


def as_uri(location: str) -> str:
    return f"file:{location}" if location.startswith("/") else location


def _namespace(planner: ConnectPlanner, wanted: Show) -> Iterator[_Row]:
    name, catalog, namespace = namespace_of(planner.session, wanted.name)
    found = _shown(planner, catalog.namespace_properties(namespace) or {})
    yield from [("Catalog Name", name), ("Namespace Name", ".".join(namespace))]
    yield "Comment", found.pop("comment", "")
    yield "Location", as_uri(found.pop("location", ""))
    if wanted.kind != "namespace":
        pairs = ", ".join(f"({key},{value})" for key, value in found.items())
        yield "Properties", pairs and f"({pairs})"


def _create_table(planner: ConnectPlanner, wanted: Show) -> Iterable[_Row]:
    table = target_table(planner.session, wanted.name).describe()
    name = planner.session.catalogs.resolve(wanted.name)

    def pairs(given: Mapping[str, str]) -> str:
        items = (f"{quoted(k)} = {quoted(v)}" for k, v in _shown(planner, given).items())
        return (given and f"({', '.join(items)})") or ""

    clauses = {
        "USING": table.format,
        "OPTIONS": pairs(table.options),
        "PARTITIONED BY": table.partitioning and f"({', '.join(map(str, table.partitioning))})",
        "COMMENT": table.comment and quoted(table.comment),
        "LOCATION": name.kind() == "EXTERNAL" and quoted(table.location or ""),
        "TBLPROPERTIES": pairs(table.properties),
    }
    columns = ",\n".join(f"  {column.sql}" for column in table.columns)
    lines = (f"{word} {text}\n" for word, text in clauses.items() if text)
    return [(f"CREATE TABLE {name} (\n{columns})\n{''.join(lines)}",)]


_SHOWN: dict[str, tuple[str, Callable[[ConnectPlanner, Show], Iterable[_Row]]]] = {
    "tables": ("namespace string, tableName string, isTemporary boolean", _tables),
    "views": ("namespace string, viewName string, isTemporary boolean", _tables),
    "namespaces": ("namespace string", _namespaces),
    "catalogs": ("catalog string", _catalogs),
    "current namespace": ("catalog string, namespace string", _current),
    "columns": ("col_name string", _columns),
    "partitions": ("partition string", _partitions),
    "properties": ("key string, value string", _properties),
    "create table": ("createtab_stmt string", _create_table),
    **dict.fromkeys(["table", "extended table"], (DESCRIBED, _table)),
    **dict.fromkeys(
        ["namespace", "extended namespace"], ("info_name string, info_value string", _namespace)
    ),
}
