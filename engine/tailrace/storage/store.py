"""What the engine needs from a folder, whether it is on a disk, in a bucket or on HDFS."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class FileStatus:
    key: str
    size: int
    modified_s: float
    version: str
    """Changes whenever the content does."""
    identity: str = ""
    """An id that survives a rename, such as an inode, if the store has one."""


Enter = Callable[[str], bool]


class Store(Protocol):
    """Keys are paths below `url`. A write is atomic, and durable on return.

    A missing key raises FileNotFoundError. Any other failure is a QueryError, or Unavailable if it
    may be transient.
    """

    url: str
    is_remote: bool
    """Each call is a request with a high fixed cost, and every machine sees the same files."""
    is_object_store: bool
    """It has no real folders, and a file appears whole and neither grows nor is renamed."""

    def exists(self) -> bool:
        """Whether the folder is there. In an object store, every one is."""

    def get(self, key: str) -> bytes: ...

    def get_range(self, key: str, start: int, end: int) -> bytes:
        """Fewer bytes than asked for mean that the file ends there."""

    def put(self, key: str, data: bytes | memoryview) -> None: ...

    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it now holds this data."""

    def move(self, key: str, new_key: str) -> None:
        """Safe to repeat: a key that is already gone is no error. A store that can only copy, and
        refuses to delete, keeps the old key too."""

    def delete(self, keys: Iterable[str]) -> None:
        """A key that is already gone is no error."""

    def stat(self, key: str) -> FileStatus | None: ...

    def birth(self, key: str) -> str:
        """Distinguishes a file from an earlier one with the same identity. Empty if the store
        cannot."""

    def is_open(self, entry: FileStatus) -> bool | None:
        """Whether a writer has had the file open since it was listed. None if that is unknown."""

    def entries(self, folder: str = "", enter: Enter | None = None) -> list[FileStatus]:
        """Every file below the folder, in no order. `enter` may rule out subfolders, as a hint."""

    def folders(self, folder: str) -> list[str]:
        """The keys of the folder's direct subfolders."""
