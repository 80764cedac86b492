"""What a table and the statements ask of an Iceberg catalog."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.metadata import Metadata

Name = tuple[str, ...]


class CatalogClient(Protocol):
    """Any method may raise Unavailable, after which a commit may or may not have happened."""

    def load(self, name: Name, known: Metadata | None) -> Metadata | None:
        """None if the table is missing. It may return `known`, if that is still the newest."""

    def create(self, name: Name, request: Json) -> Metadata | None:
        """The request is that of the REST protocol. None if the table exists."""

    def commit(self, name: Name, base: Metadata, updates: Sequence[Json]) -> Metadata | None:
        """None if another writer came first, and nothing was committed."""

    def drop(self, name: Name, *, purge: bool) -> bool:
        """Returns whether the catalog has seen to the table's files."""

    def rename(self, name: Name, new_name: Name) -> None: ...

    def table_names(self, namespace: Name) -> list[str]: ...

    def namespaces(self, parent: Name) -> list[Name]: ...

    def namespace_properties(self, namespace: Name) -> Mapping[str, str] | None: ...

    def create_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        """It is no error if it exists."""

    def alter_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None: ...

    def drop_namespace(self, namespace: Name) -> None: ...

    def superseded(self, files: Sequence[str]) -> list[str]:
        """What to delete, in order, to be rid of these old metadata files."""
        return list(files)

    def close(self) -> None:
        return
