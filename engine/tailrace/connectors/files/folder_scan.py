"""Lists a local folder repeatedly, at little more than the cost of the system calls."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import filterfalse
from pathlib import Path

from tailrace.errors import QueryError
from tailrace.storage import FileStatus, Store
from tailrace.storage.store import Enter


class FolderScanner:
    """Lists like `Store.entries`, but returns the same object for an unchanged file."""

    def __init__(self, store: Store, enter: Enter) -> None:
        self._store, self._enter = store, enter
        self._folders: dict[str, _Folder] = {}

    def entries(self) -> list[FileStatus]:
        before, self._folders = self._folders, {}
        waiting, visited, found = [""], set(), list[FileStatus]()
        while waiting:
            key = waiting.pop()
            path = f"{self._store.url}/{key}"
            try:
                with ExitStack() as stack, suppress(FileNotFoundError):
                    # Names that are relative to an open folder are found faster.
                    stack.callback(os.close, opened := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
                    # Symbolic links may form a cycle.
                    if (real := os.fstat(opened)[1:3]) in visited:
                        continue
                    visited.add(real)
                    folder = before.get(key) or _Folder(self._store, key)
                    for each in filter(self._enter, folder.scan(opened)):
                        # Links go last, so that a folder is first found under its real name.
                        is_link = Path(self._store.url, each).is_symlink()
                        waiting.insert(0 if is_link else len(waiting), f"{each}/")
                    self._folders[key] = folder
                    found += folder.entries.values()
            except OSError as error:
                raise QueryError(
                    f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
                ) from None
        return found


class _Folder:
    """Known files are visited in the order of their inodes, and never looked up by name. In a large
    folder, the cache misses would cost a third as much as the system calls."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self._names: list[str] = []
        self._stamps: dict[str, tuple[int, int, int]] = {}
        self.entries: dict[str, FileStatus] = {}

    def scan(self, opened: int) -> list[str]:
        """Brings the entries up to date, and returns the subfolders."""
        names = os.listdir(opened)
        changed = set(self._changed(opened))
        for name in changed:
            del self._stamps[name], self.entries[name]
        unknown = [name for name in self._not_as_before(names, changed) if name not in self._stamps]
        stamps, folders = {}, []
        for name in unknown:
            with suppress(FileNotFoundError):
                if stat.S_ISDIR((facts := os.stat(name, dir_fd=opened)).st_mode):
                    folders.append(self._key + name)
                else:
                    stamps[name] = facts.st_ino, facts.st_ctime_ns, facts.st_size
        for name in sorted(stamps, key=stamps.__getitem__):
            if entry := self._store.stat(self._key + name):
                self._stamps[name], self.entries[name] = stamps[name], entry
        others = {name for name in unknown if name not in self._stamps}
        self._names = _without(names, others)
        return folders

    def _changed(self, opened: int) -> Iterator[str]:
        """The names whose ctime has changed. That also catches renames and forged times."""
        for name, (inode, changed_ns, size) in self._stamps.items():
            try:
                facts = os.stat(name, dir_fd=opened)
                if (
                    facts.st_ctime_ns == changed_ns
                    and facts.st_ino == inode
                    and facts.st_size == size
                ):
                    continue
            except FileNotFoundError:
                pass
            yield name

    def _not_as_before(self, names: list[str], changed: set[str]) -> Iterator[str]:
        """The names that need a lookup: those that are new, changed, or out of their previous
        order."""
        expected = iter(_without(self._names, changed))
        upcoming = next(expected, None)
        for name in names:
            if name == upcoming:
                upcoming = next(expected, None)
            else:
                yield name


def _without(names: list[str], unwanted: set[str]) -> list[str]:
    return list(filterfalse(unwanted.__contains__, names)) if unwanted else names
