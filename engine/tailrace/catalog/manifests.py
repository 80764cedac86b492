"""A manifest's named tables, as the connectors of their formats."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from tailrace.catalog.embedded import EmbeddedCatalog
from tailrace.catalog.names import WAREHOUSE, Catalogs, NamedTable
from tailrace.catalog.tables import Role
from tailrace.errors import QueryError, Refused
from tailrace.spec import inputs
from tailrace.spec.connectors.catalog import CatalogSink, CatalogTable
from tailrace.spec.loader import validated_as
from tailrace.spec.manifest import Spec
from tailrace.spec.sinks import Sink
from tailrace.storage import Storage

Entry = TypeVar("Entry", inputs.Source, inputs.Table, Sink)
_NEW_FORMAT = "delta"


@dataclass(frozen=True)
class NewTable:
    """A table that a sink will make. It gets its name only once the query starts."""

    warehouse: str
    namespace: tuple[str, ...]
    name: str
    location: str


def names_tables(spec: Spec) -> bool:
    return any(isinstance(options, CatalogTable) for _, options in spec.connections())


def with_tables_found(spec: Spec, storage: Storage) -> tuple[Spec, list[NewTable]]:
    new: list[NewTable] = []

    def found(entry: Entry, role: Role) -> Entry:
        if not isinstance(options := entry.options, CatalogTable):
            return entry
        try:
            catalogs = Catalogs(lambda: {WAREHOUSE: options.warehouse}, lambda _: storage)
            name = catalogs.named(options.table.split("."))
            if table := name.find():
                return _with_connector(entry, options, table.manifest_fields(role))
            if role != "sink":
                raise name.missing()
            new.append(_new_table(options.warehouse, name, storage))
            return _with_connector(entry, options, {_NEW_FORMAT: {"path": new[-1].location}})
        except QueryError as error:
            raise type(error)(f"The {role} {options.table}: {error}") from None

    changes = {
        "sources": [found(each, "source") for each in spec.sources],
        "tables": [found(each, "table") for each in spec.tables],
        "sink": spec.sink and found(spec.sink, "sink"),
        "sinks": [found(each, "sink") for each in spec.sinks],
    }
    try:
        (spec := spec.model_copy(update=changes)).require_runnable()
    except ValueError as error:
        raise Refused(str(error)) from None
    return spec, new


def without_lookups(spec: Spec) -> Spec:
    """For a test, which gives the inputs' rows and columns itself."""

    def unread(entry: Entry) -> Entry:
        if not isinstance(options := entry.options, CatalogTable):
            return entry
        bare = options.model_copy(update={"options": {}})
        return _with_connector(entry, bare, {_NEW_FORMAT: {"path": options.warehouse}})

    sources, tables = [unread(e) for e in spec.sources], [unread(e) for e in spec.tables]
    return spec.model_copy(update={"sources": sources, "tables": tables})


def name_tables(tables: Iterable[NewTable], storage: Storage) -> None:
    for each in tables:
        catalog = EmbeddedCatalog(each.warehouse, lambda _: storage)
        catalog.create_namespace(each.namespace, {})
        catalog.add_name(each.namespace, each.name, _NEW_FORMAT, each.location, is_managed=True)


def _new_table(warehouse: str, name: NamedTable, storage: Storage) -> NewTable:
    catalog = EmbeddedCatalog(warehouse, lambda _: storage)
    catalog.require_free(location := catalog.place(name.namespace, name.name), _NEW_FORMAT)
    return NewTable(warehouse, name.namespace, name.name, location)


def _with_connector(entry: Entry, options: CatalogTable, fields: dict[str, Any]) -> Entry:
    own = entry.model_dump(by_alias=True, exclude_unset=True, exclude={"catalog"})
    kind, more = next(iter(fields)), dict[str, Any](options.options)
    if isinstance(options, CatalogSink):
        own["name"] = entry.name or "catalog"
        more |= options.model_dump(
            by_alias=True, exclude_unset=True, include={"key", "partition_by"}
        )
    return validated_as(type(entry), fields | own | {kind: more | fields[kind]}, "catalog")
