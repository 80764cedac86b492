"""An open table: its newest known metadata, and commits on top of that."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from weakref import WeakValueDictionary

from tailrace.catalog.definitions import TableDefinition
from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import schema, transforms
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.clients.protocol import CatalogClient
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.manifests import Manifests
from tailrace.connectors.iceberg.metadata import NEWEST_FORMAT, Metadata
from tailrace.errors import Refused, Unavailable, excerpt

_ATTEMPTS = 30
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 1.0
_NEW_PROPERTIES = {"format-version": "2", "write.parquet.compression-codec": "zstd"}
_COMMITTING: dict[str, Lock] = defaultdict(Lock)
"""By the table's UUID. Without it, a busy sink would starve its own compaction."""
_PINNED: ContextVar[Metadata | None] = ContextVar("pinned", default=None)
_NEWEST: WeakValueDictionary[object, Metadata] = WeakValueDictionary()
"""So that the users of a table in one process need not parse each other's commits."""


@contextmanager
def naming(address: Address) -> Iterator[None]:
    """For refusals that are worded as the rest of a sentence about the table."""
    try:
        yield
    except Refused as error:
        raise Refused(f"The {address} {error}") from None


@contextmanager
def pinned(metadata: Metadata) -> Iterator[None]:
    """While rows are being changed, a source that reads the same table gets the same version."""
    token = _PINNED.set(metadata)
    try:
        yield
    finally:
        _PINNED.reset(token)


class IcebergTable:
    metadata: Metadata
    """Set once `load` has found the table."""

    def __init__(self, address: Address, client: CatalogClient | None = None) -> None:
        self.address, self.io = address, FileIO(address)
        self.client, self.manifests = client or address.client(), Manifests(self.io)
        self._identity = address.catalog.model_dump_json(), address.name, address.storage.folder

    def load(self) -> bool:
        """Looks for the newest version. False if there is no such table."""
        known = _NEWEST.get(self._identity) or getattr(self, "metadata", None)
        found = self.client.load(self.address.name, known)
        if found is None:
            return False
        with naming(self.address):
            _require_readable(found)
        self.metadata = _NEWEST[self._identity] = found
        return True

    def refresh(self) -> Metadata:
        if not self.load():
            raise Refused(
                f"[TABLE_OR_VIEW_NOT_FOUND] there is no {self.address}. Check its name and its "
                "catalog."
            )
        return self.metadata

    def for_reading(self) -> Metadata:
        newest, own = self.refresh(), _PINNED.get()
        if own and (own.uuid, own.location) == (newest.uuid, newest.location):
            self.metadata = own
        return self.metadata

    def create(self, request: Json) -> bool:
        """Its namespace is made too. False if another writer has made the table first."""
        namespace = self.address.name[:-1]
        if namespace and self.client.namespace_properties(namespace) is None:
            self.client.create_namespace(namespace, {})
        if created := self.client.create(self.address.name, request):
            self.metadata = created
        return created is not None

    def commit(self, updates_for: Callable[[Metadata], Sequence[Json]]) -> None:
        """Asks for the updates again whenever another writer comes first. With none, it is done."""
        for attempt in range(_ATTEMPTS):
            with _COMMITTING[self.metadata.uuid]:
                is_behind = (
                    attempt or _NEWEST.get(self._identity, self.metadata) is not self.metadata
                )
                base = self.refresh() if is_behind else self.metadata
                if not (updates := updates_for(base)):
                    return
                if new := self.client.commit(self.address.name, base, updates):
                    self.metadata = _NEWEST[self._identity] = new
                    return
            if attempt:
                time.sleep(random.uniform(0, min(_FIRST_PAUSE_S * 2**attempt, _LONGEST_PAUSE_S)))
        raise Unavailable(f"Other writers of the {self.address} came first {_ATTEMPTS} times.")

    def close(self) -> None:
        self.client.close()


def _require_readable(metadata: Metadata) -> None:
    if metadata.format_version > NEWEST_FORMAT:
        raise Refused(f"has format version {metadata.format_version}, which is not supported.")
    if "encryption.key-id" in metadata.properties or metadata.content.get("encryption-keys"):
        raise Refused("is encrypted (encryption.key-id), which is not supported.")


def new_properties(definition: TableDefinition) -> Mapping[str, str]:
    comment = {"comment": definition.comment} if definition.comment else {}
    properties = {**_NEW_PROPERTIES, **definition.properties, **comment}
    if (version := properties["format-version"]) not in map(str, range(1, NEWEST_FORMAT + 1)):
        raise Refused(f"cannot have format-version {excerpt(version)}. Use 1, 2 or 3.")
    return properties


def new_struct(definition: TableDefinition) -> Json:
    struct = schema.new_struct(definition.fields)
    for field, column in zip(struct["fields"], definition.columns, strict=True):
        if column.generated:
            raise Refused(f"cannot have the generated column {column.name}. Iceberg has none.")
        field["required"] = not column.nullable
        field |= {"doc": column.comment} if column.comment else {}
    return struct


def creation_request(definition: TableDefinition) -> Json:
    """Its refusals need `naming`."""
    struct = new_struct(definition)
    spec = transforms.new_spec(definition.partitioning, struct)
    return {
        "schema": struct | {"schema-id": 0},
        "partition-spec": {"spec-id": 0, "fields": spec},
        "properties": new_properties(definition),
    } | ({"location": definition.location} if definition.location else {})
