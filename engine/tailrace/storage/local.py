"""A folder on a local or mounted disk. obstore's own local store never calls fsync."""

import fcntl
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tailrace.errors import QueryError
from tailrace.storage.exclusive import place
from tailrace.storage.open_files import is_open_for_writing
from tailrace.storage.store import Enter, FileStatus

_GET_INODE_GENERATION = 0x80087601  # FS_IOC_GETVERSION


class LocalStore:
    is_remote = is_object_store = False

    def __init__(self, url: str) -> None:
        self.url = url
        self._root = Path(url)

    def exists(self) -> bool:
        return self._root.is_dir()

    def get(self, key: str) -> bytes:
        with self._reading(key) as path:
            return path.read_bytes()

    def get_range(self, key: str, start: int, end: int) -> bytes:
        # Avoids Path, which is slow. Each small file needs several of these calls.
        try:
            with open(f"{self.url}/{key}", "rb") as file:  # noqa: PTH123
                file.seek(start)
                return file.read(end - start)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise _failure("read", self._root / key, error) from None

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._writing(key) as path, _temp_file(path, data) as temp:
            temp.replace(path)

    def put_scratch(self, key: str, data: memoryview) -> None:
        """For a file that nothing reads after a crash, so that it need not reach the disk."""
        with self._writing(key) as path:
            path.write_bytes(data)

    def create(self, key: str, data: bytes) -> bool:
        with self._writing(key) as path, _temp_file(path, data) as temp:
            return place(temp, path)

    def move(self, key: str, new_key: str) -> None:
        with self._writing(new_key) as path, suppress(FileNotFoundError):
            (self._root / key).replace(path)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            try:
                (self._root / key).unlink(missing_ok=True)
            except OSError as error:
                raise _failure("delete", self._root / key, error) from None

    def stat(self, key: str) -> FileStatus | None:
        with suppress(FileNotFoundError), self._reading(key) as path:
            facts = path.stat()
            return _entry(key, facts) if stat.S_ISREG(facts.st_mode) else None
        return None

    def birth(self, key: str) -> str:
        with self._reading(key) as path, path.open("rb") as file:
            if sys.platform == "linux":
                with suppress(OSError):
                    return fcntl.ioctl(file, _GET_INODE_GENERATION, bytes(8)).strip(b"\0").hex()
            return str(getattr(os.fstat(file.fileno()), "st_birthtime", ""))

    def is_open(self, entry: FileStatus) -> bool | None:
        is_open = is_open_for_writing(f"{self.url}/{entry.key}")
        # Its writer may have finished just now, after the entry was made.
        return is_open if is_open is not False else self.stat(entry.key) != entry

    def entries(self, folder: str = "", enter: Enter | None = None) -> list[FileStatus]:
        found, waiting, visited = [], [folder], set()
        while waiting:
            parent = waiting.pop()
            with suppress(FileNotFoundError), self._reading(parent) as path:
                if (real := path.resolve()) in visited:  # Symbolic links may form a cycle.
                    continue
                visited.add(real)
                with os.scandir(path) as children:
                    for child in children:
                        key = f"{parent}/{child.name}" if parent else child.name
                        with suppress(FileNotFoundError):
                            if child.is_file():
                                found.append(_entry(key, child.stat()))
                            elif child.is_dir() and (enter is None or enter(key)):
                                waiting.append(key)
        return found

    def folders(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError), self._reading(folder) as path, os.scandir(path) as found:
            return [f"{folder}/{child.name}".lstrip("/") for child in found if child.is_dir()]
        return []

    def make_folder(self, key: str) -> None:
        with self._writing(key) as path:
            path.mkdir(exist_ok=True)

    def delete_folders(self, keys: Iterable[str]) -> None:
        for key in keys:
            shutil.rmtree(self._root / key, ignore_errors=True)

    @contextmanager
    def _reading(self, key: str) -> Iterator[Path]:
        try:
            yield self._root / key
        except FileNotFoundError:
            raise
        except OSError as error:
            raise _failure("read", self._root / key, error) from None

    @contextmanager
    def _writing(self, key: str) -> Iterator[Path]:
        path = self._root / key
        try:
            _make_folder(path.parent)
            yield path
            _sync_folder(path.parent)
        except OSError as error:
            raise _failure("write", path, error) from None


def _failure(verb: str, path: Path, error: OSError) -> QueryError:
    return QueryError(
        f"Cannot {verb} {path}: {error.strerror}. Check the path, its permissions and the free "
        "space, then run again."
    )


def _entry(key: str, facts: os.stat_result) -> FileStatus:
    version = f"{facts.st_size}:{facts.st_mtime_ns}:{facts.st_ino}"
    return FileStatus(key, facts.st_size, facts.st_mtime, version, str(facts.st_ino))


@contextmanager
def _temp_file(path: Path, data: bytes | memoryview) -> Iterator[Path]:
    # Named after its target, so that cleanup also removes one that a crash has left.
    temp = path.with_name(f"{path.name}.{uuid.uuid4().hex}.draft")
    try:
        with temp.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temp
    finally:
        temp.unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
