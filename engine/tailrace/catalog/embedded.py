"""The default catalog, which is a few files in the warehouse and needs no server."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from tailrace.catalog.catalogs import Catalog, Namespace, missing_namespace, missing_table
from tailrace.catalog.definitions import ColumnDefinition, PartitionField, TableDefinition
from tailrace.catalog.ledger import (
    FOLDER,
    Contents,
    Entry,
    Ledger,
    SavedColumn,
    SavedNamespace,
    SavedQuery,
)
from tailrace.catalog.plain import Edit, PlainTable, as_plain
from tailrace.catalog.saved_views import SavedView
from tailrace.catalog.tables import TABLE_FORMATS, Table, TableExists, table_format
from tailrace.datatypes.ddl import as_ddl, parse_schema
from tailrace.errors import QueryError, Refused
from tailrace.storage import Storage
from tailrace.storage.local import LocalStore

SESSION_CATALOG, DEFAULT = "spark_catalog", "default"
_LOGS = ("_delta_log/", "metadata/")
StorageAt = Callable[[str], Storage]


class EmbeddedCatalog(Catalog):
    """Names are kept in lower case. A Delta or Iceberg table whose files are gone is missing."""

    default_format = None
    default_namespace = (DEFAULT,)

    def __init__(self, warehouse: str, storage_at: StorageAt, *, why_unfit: str = "") -> None:
        """With `why_unfit`, that is the error for any change."""
        storage = storage_at(warehouse)
        self._warehouse, self._storage_at = storage.resolve(warehouse), storage_at
        self._ledger, self._why_unfit = Ledger(storage.open(warehouse)), why_unfit

    def namespaces(self, parent: Namespace) -> list[Namespace]:
        return [] if parent else [(name,) for name in sorted(self._ledger.read().namespaces)]

    def namespace_properties(self, namespace: Namespace) -> Mapping[str, str] | None:
        if (found := _namespace(self._ledger.read(), namespace)) is None:
            return None
        return {**found.properties, "location": self._folder_of(namespace, found)}

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        name, new = _valid(_single(namespace)[0]), SavedNamespace(properties=dict(properties))
        self._change(lambda contents: contents.namespaces.setdefault(name, new))

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        self._change(lambda contents: _existing(contents, namespace).properties.update(properties))

    def drop_namespace(self, namespace: Namespace) -> None:
        def drop(contents: Contents) -> None:
            if _existing(contents, namespace).tables:
                raise QueryError(f"[SCHEMA_NOT_EMPTY] {namespace[0]} has just got a new table.")
            del contents.namespaces[namespace[0].lower()]

        self._change(drop)

    def table_names(self, namespace: Namespace) -> list[str]:
        return sorted(_existing(self._ledger.read(), namespace).tables)

    def table(self, namespace: Namespace, name: str) -> Table | None:
        entry = self._entry(namespace, name)
        return self._opened(namespace, name, entry) if entry else None

    def kind(self, namespace: Namespace, name: str) -> str:
        if (entry := self._entry(namespace, name)) and entry.query:
            return "VIEW"
        return "MANAGED" if entry and entry.is_managed else "EXTERNAL"

    def create_table(
        self, namespace: Namespace, name: str, definition: TableDefinition, *, replace: bool
    ) -> Table:
        """The files come first, so a name never stands for half a table."""
        self._require_fit()
        old = _existing(self._ledger.read(), namespace).tables.get(_valid(name))
        if (found := old and self._opened(namespace, name, old)) and not replace:
            raise TableExists(f"{namespace[0]}.{name}")
        if found and found.format != definition.format:
            raise Refused(f"{name} is a {found.format} table. To change its format, drop it first.")
        # A name that has no files yet, or any more, keeps the location that it was given.
        has_place = old and (found or (old.format == definition.format and not old.is_managed))
        before = self._url(old.location) if old and has_place else None
        location = definition.location or before or self.place(namespace, name)
        is_same = location == before
        is_managed = old.is_managed if old and is_same else not definition.location
        register = partial(self._register, namespace, name, old=old, is_managed=is_managed)
        definition, storage = _at(definition, location), self._storage_at(location)
        is_plain = definition.format not in TABLE_FORMATS
        definition = as_plain(definition) if is_plain else definition
        if is_managed and not is_same:
            self.require_free(location, definition.format)
        if is_plain:
            if is_managed and is_same:
                clear_folder(storage, location)
            if not (store := storage.open(location)).exists():
                store.put("_SUCCESS", b"")
            register(definition)
            return PlainTable(definition, partial(self._save, namespace, name))
        try:
            table = table_format(definition.format).create(definition, storage, replace=replace)
        except TableExists:
            # Another process made it, and may have died before it could name it.
            register(definition)
            raise TableExists(f"{namespace[0]}.{name}") from None
        register(definition)
        return table

    def save_view(self, namespace: Namespace, name: str, view: SavedView, *, replace: bool) -> None:
        new = self._as_entry(view.describe(), is_managed=False)
        new.query = SavedQuery.model_validate(view, from_attributes=True)

        def put(contents: Contents) -> None:
            tables = _existing(contents, namespace).tables
            if (old := tables.get(name.lower())) and not (replace and old.query):
                raise TableExists(view.name)
            tables[_valid(name)] = new

        self._change(put)

    def add_name(
        self, namespace: Namespace, name: str, format_name: str, location: str, *, is_managed: bool
    ) -> None:
        """Names a Delta or Iceberg table that is there, or that a sink is about to make."""
        old = self._entry(namespace, name)
        stale = old if old and not self._opened(namespace, name, old) else None
        definition = TableDefinition(format=format_name, location=location)
        self._register(namespace, name, definition, old=stale, is_managed=is_managed)

    def change_format(self, namespace: Namespace, name: str, format_name: str) -> None:
        """For a plain table whose folder has become a table of that format."""
        self._save(namespace, name, lambda table: replace(table, format=format_name))

    def place(self, namespace: Namespace, name: str) -> str:
        """Where a new managed table goes."""
        contents = self._ledger.read()
        own = _namespace(contents, _single(namespace)) or SavedNamespace()
        location = f"{self._folder_of(namespace, own)}/{_valid(name)}"
        entries = (e for each in contents.namespaces.values() for e in each.tables.values())
        others = {self._url(e.location) for e in entries if e is not own.tables.get(name.lower())}
        while location in others:  # A renamed table keeps its folder.
            location += "_"
        return location

    def require_free(self, location: str, format_name: str) -> None:
        """Dropping a managed table deletes its folder, so that may hold nothing else. A table that
        is in the warehouse already is one that Spark, or a process that died, has left there."""
        storage = self._storage_at(location)
        names = (entry.key for entry in storage.open(location).entries() if entry.size)
        may_adopt = format_name in TABLE_FORMATS and location.startswith(f"{self._warehouse}/")
        if any(not (may_adopt and key.startswith(_LOGS)) for key in names) and not (
            may_adopt and table_format(format_name).open(location, storage)
        ):
            raise QueryError(
                f"[LOCATION_ALREADY_EXISTS] {location} has files, which dropping the table would "
                "delete. Remove them, or give that folder as the table's LOCATION."
            )

    def drop_table(self, namespace: Namespace, name: str, *, purge: bool) -> None:
        """As in Spark, an external table keeps its files, even with PURGE."""
        if (entry := self._entry(namespace, name)) is None:
            return
        if entry.is_managed:
            # The files go first, or after a crash a new table of this name would find them.
            clear_folder(self._storage_at(url := self._url(entry.location)), url, and_itself=True)
        self._change(lambda contents: _existing(contents, namespace).tables.pop(name.lower(), None))

    def rename_table(
        self, namespace: Namespace, name: str, new_namespace: Namespace, new_name: str
    ) -> None:
        """The files stay where they are, since no object store can move them all at once."""

        def rename(contents: Contents) -> None:
            before, after = _existing(contents, namespace), _existing(contents, new_namespace)
            if new_name.lower() in after.tables:
                raise TableExists(new_name)
            if name.lower() not in before.tables:
                raise missing_table(name)
            after.tables[_valid(new_name)] = before.tables.pop(name.lower())

        self._change(rename)

    def _require_fit(self) -> None:
        if self._why_unfit:
            raise Refused(self._why_unfit)

    def _change(self, edit: Callable[[Contents], object]) -> None:
        self._require_fit()
        self._ledger.change(edit)

    def _entry(self, namespace: Namespace, name: str) -> Entry | None:
        found = _namespace(self._ledger.read(), namespace)
        return found.tables.get(name.lower()) if found else None

    def _opened(self, namespace: Namespace, name: str, entry: Entry) -> Table | None:
        if entry.query:
            table, query = self._definition(entry), entry.query.model_dump()
            whole = f"{SESSION_CATALOG}.{namespace[0]}.{name}".lower()
            return SavedView(name=whole, columns=table.columns, comment=table.comment, **query)
        if entry.format in TABLE_FORMATS:
            url = self._url(entry.location)
            return table_format(entry.format).open(url, self._storage_at(url))
        return PlainTable(self._definition(entry), partial(self._save, namespace, name))

    def _register(
        self,
        namespace: Namespace,
        name: str,
        definition: TableDefinition,
        *,
        old: Entry | None,
        is_managed: bool,
    ) -> None:
        new = self._as_entry(definition, is_managed)

        def put(contents: Contents) -> None:
            tables = _existing(contents, namespace).tables
            # For a table format, its own log has already decided who made the table.
            allowed = (None, old, new) if new.format in TABLE_FORMATS else (None, old)
            if tables.get(name.lower()) not in allowed:
                raise TableExists(f"{namespace[0]}.{name}")
            tables[_valid(name)] = new

        self._change(put)

    def _save(self, namespace: Namespace, name: str, edit: Edit) -> None:
        def put(contents: Contents) -> None:
            tables = _existing(contents, namespace).tables
            if (old := tables.get(name.lower())) is None:
                raise missing_table(name)
            tables[name.lower()] = self._as_entry(edit(self._definition(old)), old.is_managed)

        self._change(put)

    def _as_entry(self, table: TableDefinition, is_managed: bool) -> Entry:
        location = (table.location or "").removeprefix(f"{self._warehouse}/")
        entry = Entry(format=table.format, location=location, is_managed=is_managed)
        if table.format not in TABLE_FORMATS:
            pairs = zip(table.fields, table.columns, strict=True)
            entry.columns = [SavedColumn(ddl=as_ddl([f]), comment=c.comment) for f, c in pairs]
            entry.partition_by, entry.options = table.partition_columns, dict(table.options)
            entry.properties = {**table.properties}
            entry.properties |= {"comment": table.comment} if table.comment else {}
        return entry

    def _definition(self, entry: Entry) -> TableDefinition:
        fields = parse_schema(", ".join(each.ddl for each in entry.columns), computed=True)
        pairs, properties = zip(fields, entry.columns, strict=True), dict(entry.properties)
        return TableDefinition(
            format=entry.format,
            location=self._url(entry.location),
            columns=tuple(ColumnDefinition(f.name, f.type, comment=c.comment) for f, c in pairs),
            partitioning=tuple(map(PartitionField, entry.partition_by)),
            comment=properties.pop("comment", None),
            properties=properties,
            options=entry.options,
        )

    def _url(self, location: str) -> str:
        is_whole = location.startswith("/") or "://" in location
        return location if is_whole else f"{self._warehouse}/{location}"

    def _folder_of(self, namespace: Namespace, saved: SavedNamespace) -> str:
        name = namespace[0].lower()
        usual = self._warehouse if name == DEFAULT else f"{self._warehouse}/{name}.db"
        return saved.properties.get("location", usual)


def clear_folder(storage: Storage, location: str, *, and_itself: bool = False) -> None:
    """A table's log goes before its data, so that it never names a file that is gone."""
    store = storage.open(location)
    if isinstance(store, LocalStore):  # Unlike a listing, this does not follow symbolic links.
        store.delete_folders([*_LOGS, ""])
        if not and_itself:
            store.make_folder("")
        return
    keys = [entry.key for entry in store.entries() if not entry.key.startswith(FOLDER)]
    store.delete([key for key in keys if key.startswith(_LOGS)])
    store.delete(keys)


def _at(definition: TableDefinition, location: str) -> TableDefinition:
    return replace(definition, location=location)


def _single(namespace: Namespace) -> Namespace:
    if len(namespace) != 1:
        raise QueryError(
            f"[REQUIRES_SINGLE_PART_NAMESPACE] there is no catalog {namespace[0]}, and a database "
            f"of spark_catalog has no dots in its name. Set spark.sql.catalog.{namespace[0]}."
        )
    return namespace


def _valid(name: str) -> str:
    if not re.fullmatch(r"\w{1,128}", name, re.ASCII):
        raise QueryError(
            f"[INVALID_SCHEMA_OR_RELATION_NAME] {name!r} must be up to 128 letters, digits and _."
        )
    return name.lower()


def _namespace(contents: Contents, namespace: Namespace) -> SavedNamespace | None:
    return contents.namespaces.get(namespace[0].lower()) if len(namespace) == 1 else None


def _existing(contents: Contents, namespace: Namespace) -> SavedNamespace:
    if (found := _namespace(contents, _single(namespace))) is None:
        raise missing_namespace(namespace)
    return found
