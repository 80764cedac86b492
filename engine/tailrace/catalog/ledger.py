"""The embedded catalog's record: numbered versions, each made by one create-only write.

Of two processes that change the same version, one makes the next, and the other starts again from
that. So there is no lock to be left behind, and a bucket serves as well as a disk.
"""

import uuid
from collections.abc import Callable
from itertools import count

from pydantic import BaseModel, ValidationError

from tailrace.errors import QueryError
from tailrace.storage import Store

FOLDER = "_tailrace.catalog"
"""No table or namespace can have this name."""
_KEPT_VERSIONS = 10


class SavedColumn(BaseModel):
    ddl: str
    comment: str | None = None


class SavedQuery(BaseModel):
    sql: str
    selected: list[str]
    tables: dict[str, list[str]]


class Entry(BaseModel):
    """A Delta or Iceberg table keeps its own definition, so it has only the first three."""

    format: str
    location: str
    """Relative to the warehouse if it is inside, so that the warehouse can be moved."""
    is_managed: bool
    columns: list[SavedColumn] = []
    partition_by: list[str] = []
    properties: dict[str, str] = {}
    options: dict[str, str] = {}
    query: SavedQuery | None = None
    """Of a view."""


class SavedNamespace(BaseModel):
    properties: dict[str, str] = {}
    tables: dict[str, Entry] = {}


class Contents(BaseModel, extra="forbid"):
    namespaces: dict[str, SavedNamespace] = {"default": SavedNamespace()}
    writer: str = ""
    """Differs for each write, so that two processes cannot both take a version for their own."""


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store, self._seen = store, 0

    def read(self) -> Contents:
        return self._newest()[1]

    def change(self, edit: Callable[[Contents], object]) -> None:
        """`edit` changes the contents in place, or raises. It may be called more than once."""
        while True:
            version, before = self._newest()
            edit(after := before.model_copy(deep=True))
            if after == before:
                return
            after.writer = uuid.uuid4().hex
            if self._store.create(_key(version + 1), after.model_dump_json(indent=1).encode()):
                break
        # An old version is emptied and not deleted, or a slow writer could make it again.
        if version >= _KEPT_VERSIONS:
            self._store.put(_key(version + 1 - _KEPT_VERSIONS), b"")

    def _newest(self) -> tuple[int, Contents]:
        emptied = None
        while version := self._last_version():
            if (data := self._store.get(_key(version))) or version == emptied:
                try:
                    return version, Contents.model_validate_json(data)
                except ValidationError:
                    raise QueryError(
                        f"{self._store.url}/{_key(version)} is damaged, or of a newer release. "
                        "Deleting it undoes the catalog's last change, and deletes no rows."
                    ) from None
            emptied = version
        return 0, Contents()

    def _last_version(self) -> int:
        """The numbers have no gaps, so a search needs no listing."""
        last = self._seen if self._seen and self._has(self._seen) else 0
        step = next(1 << n for n in count() if not self._has(last + (1 << n)))
        while step := step // 2:
            last += step if self._has(last + step) else 0
        self._seen = last
        return last

    def _has(self, version: int) -> bool:
        return self._store.stat(_key(version)) is not None


def _key(version: int) -> str:
    return f"{FOLDER}/{version:010}.json"
