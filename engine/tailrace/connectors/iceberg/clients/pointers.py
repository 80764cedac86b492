"""Catalogs that keep only the name of each table's newest metadata file."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.clients.protocol import CatalogClient, Name
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.metadata import Metadata, Serializer, first_content, updated
from tailrace.errors import Refused
from tailrace.spec.paths import is_remote


def spelled(address: Address, folder: str) -> str:
    """A folder as the metadata names it. Spark reaches `s3a://` and `s3://` in different ways."""
    return folder.rstrip("/") if is_remote(folder) else address.storage.resolve(folder)


class PointerClient(CatalogClient, ABC):
    def __init__(self, address: Address) -> None:
        self._address, self._io, self._serializer = address, FileIO(address), Serializer()

    @abstractmethod
    def _pointer(self, name: Name) -> str | None: ...

    @abstractmethod
    def _swap(self, name: Name, base: Metadata | None, new: Metadata) -> bool:
        """Points to `new` only if the table is still at `base`, or missing if that is None."""

    @abstractmethod
    def _folder_names(self, name: Name) -> Sequence[str]:
        """The way from the warehouse to a new table."""

    def load(self, name: Name, known: Metadata | None) -> Metadata | None:
        if (file := self._pointer(name)) is None:
            return None
        return known if known and known.file == file else Metadata.parse(self._io.get(file), file)

    def create(self, name: Name, request: Json) -> Metadata | None:
        location = spelled(self._address, request.get("location") or self._new_location(name))
        return self._write(name, None, first_content(request | {"location": location}))

    def commit(self, name: Name, base: Metadata, updates: Sequence[Json]) -> Metadata | None:
        return self._write(name, base, updated(base, updates))

    def _new_location(self, name: Name) -> str:
        if folder := (self.namespace_properties(name[:-1]) or {}).get("location"):
            return f"{folder.rstrip('/')}/{name[-1]}"
        if not (warehouse := self._address.catalog.warehouse):
            raise Refused(f"The catalog has no folder for {'.'.join(name)}. Set its warehouse.")
        return "/".join([warehouse.rstrip("/"), *self._folder_names(name)])

    def _write(self, name: Name, base: Metadata | None, content: Json) -> Metadata | None:
        numbered = base and re.search(r"/(\d+)-[^/]+$", base.file)
        number, (ending, data) = (
            int(numbered[1]) + 1 if numbered else 0,
            self._serializer.serialized(content),
        )
        folder = Metadata(content, "").folder("metadata")
        new = Metadata(content, f"{folder}/{number:05}-{uuid.uuid4()}{ending}")
        self._io.put(new.file, data)
        if self._swap(name, base, new):
            return new
        self._io.delete([new.file])
        return None
