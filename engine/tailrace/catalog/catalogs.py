"""What the statements ask of a catalog."""

from collections.abc import Mapping
from typing import Any, Protocol

import pyarrow as pa

from tailrace.catalog.definitions import TableDefinition
from tailrace.catalog.tables import Table
from tailrace.errors import QueryError, Refused

Namespace = tuple[str, ...]


class Catalog(Protocol):
    """Callers look before they act, and word the errors for what is missing or already there."""

    default_format: str | None
    """For a table that names none. None leaves it to `spark.sql.sources.default`."""
    default_namespace: Namespace

    def namespaces(self, parent: Namespace) -> list[Namespace]:
        """Those directly below `parent`, with their whole names."""

    def namespace_properties(self, namespace: Namespace) -> Mapping[str, str] | None:
        """None if there is no such namespace. `location` and `comment` are properties."""

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        """It is no error if another process has just made it."""

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        """Sets these properties, and keeps the others."""

    def drop_namespace(self, namespace: Namespace) -> None:
        """It has no tables by then."""

    def table_names(self, namespace: Namespace) -> list[str]: ...

    def table(self, namespace: Namespace, name: str) -> Table | None:
        """None if the table or its namespace is missing."""

    def create_table(
        self, namespace: Namespace, name: str, definition: TableDefinition, *, replace: bool
    ) -> Table:
        """As `TableFormat.create`. It refuses a missing namespace if Spark's catalog would."""

    def drop_table(self, namespace: Namespace, name: str, *, purge: bool) -> None: ...

    def rename_table(
        self, namespace: Namespace, name: str, new_namespace: Namespace, new_name: str
    ) -> None: ...

    def call(self, procedure: str, positional: list[Any], named: dict[str, Any]) -> pa.Table:
        """Runs `CALL system.procedure(...)`. A timestamp has its zone, and a map is a dict."""
        raise Refused("CALL is supported only in a catalog of Iceberg tables.")


def missing_table(name: str, advice: str = "") -> QueryError:
    return QueryError(
        f"[TABLE_OR_VIEW_NOT_FOUND] the table or view {name} cannot be found.{advice}"
    )


def missing_namespace(namespace: Namespace) -> QueryError:
    name = ".".join(namespace)
    return QueryError(
        f"[SCHEMA_NOT_FOUND] there is no database {name}. Correct the name, or CREATE DATABASE it."
    )
