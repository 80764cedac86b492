"""Iceberg's JDBC catalog: two tables in SQLite, PostgreSQL or MySQL."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.clients.databases import Database, Rejected
from tailrace.connectors.iceberg.clients.pointers import PointerClient
from tailrace.connectors.iceberg.clients.protocol import Name
from tailrace.connectors.iceberg.metadata import Metadata
from tailrace.errors import Refused, excerpt

_TABLES, _NAMESPACES = "iceberg_tables", "iceberg_namespace_properties"
_KEY = "catalog_name VARCHAR(255) NOT NULL, {0} VARCHAR(255) NOT NULL, {1} VARCHAR(255) NOT NULL"
_DEFINITIONS = {
    _TABLES: (
        ("table_namespace", "table_name"),
        "metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000)",
    ),
    _NAMESPACES: (("namespace", "property_key"), "property_value VARCHAR(1000)"),
}
_THE_TABLE = "catalog_name = ? AND table_namespace = ? AND table_name = ?"
_THE_NAMESPACE = "catalog_name = ? AND namespace = ?"
_EXISTS = "exists"
"""The property by which a namespace with no other is known."""


class Client(PointerClient):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._database, self._catalog = Database(address), address.catalog.name
        self._is_set_up = self._has_types = False

    def drop(self, name: Name, *, purge: bool) -> bool:
        self._database.change(f"DELETE FROM {_TABLES} WHERE {_THE_TABLE}", *self._key(name))
        return False

    def rename(self, name: Name, new_name: Name) -> None:
        statement = f"UPDATE {_TABLES} SET table_namespace = ?, table_name = ? WHERE {_THE_TABLE}"
        self._database.change(statement, *self._key(new_name)[1:], *self._key(name))

    def table_names(self, namespace: Name) -> list[str]:
        condition = "catalog_name = ? AND table_namespace = ?"
        return self._of_tables("table_name", condition, self._catalog, _joined(namespace))

    def namespaces(self, parent: Name) -> list[Name]:
        depth = len(parent)
        below = (name for name in self._all_namespaces() if name[:depth] == parent and name[depth:])
        return sorted({name[: depth + 1] for name in below})

    def namespace_properties(self, namespace: Name) -> Mapping[str, str] | None:
        if not any(name[: len(namespace)] == namespace for name in self._all_namespaces()):
            return None
        query = f"SELECT property_key, property_value FROM {_NAMESPACES} WHERE {_THE_NAMESPACE}"
        rows = self._database.rows(query, self._catalog, _joined(namespace))
        return {key: value for key, value in rows if key != _EXISTS}

    def create_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        self.alter_namespace(namespace, {**properties, _EXISTS: "true"})

    def alter_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        self._set_up(creating=True)
        change, own = self._database.change, (self._catalog, _joined(namespace))
        for key, value in properties.items():
            if not change(f"INSERT INTO {_NAMESPACES} VALUES (?, ?, ?, ?)", *own, key, value):
                setting = f"SET property_value = ? WHERE {_THE_NAMESPACE} AND property_key = ?"
                change(f"UPDATE {_NAMESPACES} {setting}", value, *own, key)

    def drop_namespace(self, namespace: Name) -> None:
        statement = f"DELETE FROM {_NAMESPACES} WHERE {_THE_NAMESPACE}"
        self._database.change(statement, self._catalog, _joined(namespace))

    def close(self) -> None:
        self._database.close()

    def _pointer(self, name: Name) -> str | None:
        return next(iter(self._of_tables("metadata_location", _THE_TABLE, *self._key(name))), None)

    def _swap(self, name: Name, base: Metadata | None, new: Metadata) -> bool:
        self._set_up(creating=True)
        if base:
            statement = (
                f"UPDATE {_TABLES} SET metadata_location = ?, previous_metadata_location = ? "
                f"WHERE {_THE_TABLE} AND metadata_location = ?"
            )
            values = [new.file, base.file, *self._key(name), base.file]
            return self._database.change(statement, *values)
        column, value = (", iceberg_type", ", 'TABLE'") if self._has_types else ("", "")
        statement = (
            f"INSERT INTO {_TABLES} (catalog_name, table_namespace, table_name, metadata_location"
            f"{column}) VALUES (?, ?, ?, ?{value})"
        )
        return self._database.change(statement, *self._key(name), new.file)

    def _folder_names(self, name: Name) -> Sequence[str]:
        return name

    def _key(self, name: Name) -> tuple[str, str, str]:
        return self._catalog, _joined(name[:-1]), name[-1]

    def _of_tables(self, column: str, condition: str, *values: str) -> list[str]:
        if not self._set_up(creating=False):
            return []
        no_views = " AND COALESCE(iceberg_type, 'TABLE') = 'TABLE'" if self._has_types else ""
        query = f"SELECT DISTINCT {column} FROM {_TABLES} WHERE {condition}{no_views} ORDER BY 1"
        return [row[0] for row in self._database.rows(query, *values)]

    def _all_namespaces(self) -> list[Name]:
        names = self._of_tables("table_namespace", "catalog_name = ?", self._catalog)
        if self._is_set_up:
            query = f"SELECT DISTINCT namespace FROM {_NAMESPACES} WHERE catalog_name = ?"
            names += [row[0] for row in self._database.rows(query, self._catalog)]
        return [tuple(name.split(".")) for name in names]

    def _set_up(self, *, creating: bool) -> bool:
        """Whether the catalog's tables are there. Only a write makes them."""
        if self._is_set_up:
            return True
        for table, (key, rest) in _DEFINITIONS.items():
            if self._database.has_table(table):
                continue
            if not creating:
                return False
            columns = f"{_KEY.format(*key)}, {rest}, PRIMARY KEY (catalog_name, {', '.join(key)})"
            self._database.change(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        with suppress(Rejected):  # A catalog that has never had views lacks the column.
            self._database.rows(f"SELECT iceberg_type FROM {_TABLES} WHERE 1 = 0")
            self._has_types = True
        self._is_set_up = True
        return True


def _joined(namespace: Name) -> str:
    if odd := next((part for part in namespace if "." in part), None):
        raise Refused(f"A JDBC catalog cannot have a dot in the namespace {excerpt(odd)}.")
    return ".".join(namespace)
