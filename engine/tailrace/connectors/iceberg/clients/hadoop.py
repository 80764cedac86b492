"""The Hadoop catalog: a table is a folder, and a commit creates its next `vN.metadata.json`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.clients.pointers import spelled
from tailrace.connectors.iceberg.clients.protocol import CatalogClient, Name
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.metadata import Metadata, Serializer, first_content, updated
from tailrace.errors import QueryError, Refused, Unavailable, excerpt
from tailrace.storage import FileStatus, Store
from tailrace.storage.local import LocalStore

_HINT = "version-hint.text"
_NAMESPACE = "_namespace"
"""An empty file that keeps a namespace in being where there are no empty folders."""
_ENDINGS = (".metadata.json", ".gz.metadata.json")
_VERSION = re.compile(r"(?:^|/)v(\d+)(?:\.gz)?\.metadata\.json$")


class Client(CatalogClient):
    def __init__(self, address: Address) -> None:
        self._io, self._root = FileIO(address), spelled(address, address.catalog.warehouse or "")
        self._serializer = Serializer()

    def load(self, name: Name, known: Metadata | None) -> Metadata | None:
        if self._root.endswith(_ENDINGS):  # Spark reads a table by its metadata file too.
            return known or Metadata.parse(self._io.get(self._root), self._root)
        store = self._metadata(name)
        found = (known and store.stat(known.file.rpartition("/")[2])) or _hinted(store)
        if not (found := found or self._listed(store)):
            return None
        while newer := _file_of(store, _number(found.key) + 1):
            found = newer
        file = f"{self._folder(name)}/metadata/{found.key}"
        if known and (known.file, known.token) == (file, found.version):
            return known
        return Metadata.parse(self._io.get(file), file, found.version)

    def create(self, name: Name, request: Json) -> Metadata | None:
        folder, resolve = self._folder(name), self._io.address.storage.resolve
        if request.get("location") and resolve(request["location"]) != resolve(folder):
            raise Refused(f"A Hadoop catalog keeps this table at {folder}. Remove its location.")
        if self.load(name, None):
            return None
        return self._write(name, 1, first_content(request | {"location": folder}))

    def commit(self, name: Name, base: Metadata, updates: Sequence[Json]) -> Metadata | None:
        if base.file == self._root:
            raise Refused(f"{base.file} is one version of a table. Write through its catalog.")
        store, key = self._metadata(name), base.file.rpartition("/")[2]
        # Old versions are deleted in order. So while the base is there, the next name is not one
        # that has been used and freed again.
        if not (found := store.stat(key)) or found.version != base.token:
            return None
        new = self._write(name, _number(key) + 1, updated(base, updates))
        if new and not store.stat(key):
            self._io.delete([new.file])
            raise Unavailable(f"The {self._io.address} went far ahead during a commit.")
        return new

    def superseded(self, files: Sequence[str]) -> list[str]:
        if not files:
            return []
        folder, number = files[0].rpartition("/")[0], max(map(_number, files))
        store, known, found = self._io.folder(folder), {_number(f): f for f in files}, []
        while file := known.get(number) or ((old := _file_of(store, number)) and old.key):
            found.append(f"{folder}/{file.rpartition('/')[2]}")
            number -= 1
        return found[::-1]

    def drop(self, name: Name, *, purge: bool) -> bool:
        store = self._io.folder(self._folder(name))
        keys = [entry.key for entry in store.entries()]
        store.delete(sorted(keys, key=lambda key: not _VERSION.search(key)))
        _remove_empty_folders(store)
        return True

    def rename(self, name: Name, new_name: Name) -> None:
        raise Refused("A Hadoop catalog cannot rename a table, because its name is its folder.")

    def table_names(self, namespace: Name) -> list[str]:
        return [each for each in self._subfolders(namespace) if self._is_table((*namespace, each))]

    def namespaces(self, parent: Name) -> list[Name]:
        names = ((*parent, each) for each in self._subfolders(parent))
        return [name for name in names if not self._is_table(name)]

    def namespace_properties(self, namespace: Name) -> Mapping[str, str] | None:
        is_there = not namespace or namespace[-1] in self._subfolders(namespace[:-1])
        return {"location": self._folder(namespace)} if is_there else None

    def create_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        self.alter_namespace(namespace, properties)
        if isinstance(store := self._io.folder(self._folder(namespace)), LocalStore):
            store.make_folder("")
        else:
            store.put(_NAMESPACE, b"")

    def alter_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        if properties:
            raise Refused("A Hadoop catalog keeps no location, comment or property of a namespace.")

    def drop_namespace(self, namespace: Name) -> None:
        (store := self._io.folder(self._folder(namespace))).delete([_NAMESPACE])
        _remove_empty_folders(store)

    def _folder(self, name: Name) -> str:
        if odd := next((part for part in name if "/" in part or part in ("", ".", "..")), None):
            raise Refused(f"A Hadoop catalog cannot have the name {excerpt(odd)}.")
        return "/".join([self._root, *name])

    def _metadata(self, name: Name) -> Store:
        return self._io.folder(f"{self._folder(name)}/metadata")

    def _is_table(self, name: Name) -> bool:
        return bool(_hinted(self._metadata(name)))

    def _subfolders(self, name: Name) -> list[str]:
        return sorted(self._io.folder(self._folder(name)).folders(""))

    def _listed(self, store: Store) -> FileStatus | None:
        entries = [e for e in store.entries() if e.key.endswith(_ENDINGS)]
        numbered = [entry for entry in entries if _VERSION.match(entry.key)]
        if not numbered and any(re.match(r"\d+-", entry.key) for entry in entries):
            raise Refused(
                f"The Iceberg table with its metadata in {store.url} belongs to a catalog, which "
                "alone knows its newest version. Name it through that catalog."
            )
        return max(numbered, key=lambda entry: _number(entry.key), default=None)

    def _write(self, name: Name, number: int, content: Json) -> Metadata | None:
        store, (ending, data) = self._metadata(name), self._serializer.serialized(content)
        if not store.create(key := f"v{number}{ending}", data):
            return None
        with suppress(QueryError):  # Readers look past the hint.
            store.put(_HINT, str(number).encode())
            if not store.is_remote:  # Hadoop would find its checksum of the old hint wrong.
                store.delete([f".{_HINT}.crc"])
        written = store.stat(key)
        return Metadata(
            content, f"{self._folder(name)}/metadata/{key}", written.version if written else ""
        )


def _number(key: str) -> int:
    return int(found[1]) if (found := _VERSION.search(key)) else 0


def _file_of(store: Store, number: int) -> FileStatus | None:
    return next(filter(None, (store.stat(f"v{number}{ending}") for ending in _ENDINGS)), None)


def _hinted(store: Store) -> FileStatus | None:
    with suppress(FileNotFoundError, ValueError):
        return _file_of(store, int(store.get(_HINT)))
    return None


def _remove_empty_folders(store: Store) -> None:
    if isinstance(store, LocalStore):
        for path in [*sorted(Path(store.url).rglob("*"), reverse=True), Path(store.url)]:
            with suppress(OSError):
                path.rmdir()
