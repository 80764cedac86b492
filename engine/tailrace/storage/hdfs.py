"""A folder on HDFS, through hdfs-native. A file is written under another name, then renamed."""

import posixpath
import re
import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

from hdfs_native import Client
from hdfs_native import FileStatus as HdfsStatus

from tailrace.errors import QueryError, Unavailable
from tailrace.storage.concurrency import map_concurrently
from tailrace.storage.store import Enter, FileStatus

T = TypeVar("T")

TIMEOUT_S = 60.0
_SMALLEST_BLOCK = 512
_LASTING_FAULTS = {
    "AccessControlException": "permission was denied. Check the folder's owner and mode, and "
    "HADOOP_USER_NAME or the Kerberos ticket",
    "GSSAPI|SASL": "the login failed. Check the Kerberos ticket and HADOOP_CONF_DIR",
    "QuotaExceeded": "a quota is used up. Raise it, or free space",
    "No NameNode hosts|UrlParse": "its NameNode is not known. Give a host and port, or set "
    "HADOOP_CONF_DIR to where the name service is defined",
    "InvalidPath|Invalid (file|path|dir)": "HDFS does not allow the name. It may not hold a colon",
    "NotDirectory|not a directory|IsADirectory": "a file and a folder have the same name",
}
# The default would be silent for minutes. The batch loop retries, and says so.
_RETRIES = {"dfs.client.failover.max.attempts": "6", "dfs.client.failover.sleep.max.millis": "100"}
_client = cache(partial(Client, config=_RETRIES))  # Each has threads and connections of its own.


class HdfsStore:
    is_remote, is_object_store = True, False

    def __init__(self, url: str) -> None:
        self.url = url
        server, _, folder = url.removeprefix("hdfs://").partition("/")
        self._server, self._root = f"hdfs://{server}", f"/{folder}"

    def exists(self) -> bool:
        return bool((status := self._status("")) and status.isdir)

    def get(self, key: str) -> bytes:
        return self._call("read", key, lambda hdfs, path: hdfs.read(path).readall())

    def get_range(self, key: str, start: int, end: int) -> bytes:
        def read(hdfs: Client, path: str) -> bytes:
            size = min(end, (file := hdfs.read(path)).size) - start
            return file.read_range(start, size) if size > 0 else b""

        return self._call("read", key, read)

    def put(self, key: str, data: bytes | memoryview) -> None:
        self._call("write", key, partial(_write, data, replace=True))

    def create(self, key: str, data: bytes) -> bool:
        """A conflict may come from our own retried rename, so the content decides."""
        if self._call("write", key, partial(_write, data, replace=False)):
            return True
        try:
            return self.get(key) == data
        except FileNotFoundError:
            raise Unavailable(
                f"{self.url}/{key} was removed as it was written.", self.url
            ) from None

    def move(self, key: str, new_key: str) -> None:
        def rename(hdfs: Client, path: str) -> None:
            hdfs.mkdirs(posixpath.dirname(path), create_parent=True)
            hdfs.rename(self._path(key), path, overwrite=True)

        with suppress(FileNotFoundError):
            self._call("write", new_key, rename)

    def delete(self, keys: Iterable[str]) -> None:
        map_concurrently(lambda key: self._call("delete", key, Client.delete), keys, is_remote=True)

    def stat(self, key: str) -> FileStatus | None:
        status = self._status(key)
        return _entry(key, status) if status and not status.isdir else None

    def birth(self, key: str) -> str:
        return ""

    def is_open(self, entry: FileStatus) -> bool | None:
        """A reader does not see an open file's last block, and a listing may not either."""
        size = self._call("read", entry.key, lambda hdfs, path: hdfs.read(path).size)
        status = self._status(entry.key) if size and not size % _SMALLEST_BLOCK else None
        return size != entry.size or bool(status and not size % (status.blocksize or 1)) or None

    def entries(self, folder: str = "", enter: Enter | None = None) -> list[FileStatus]:
        found, waiting = [], [folder]
        while waiting:
            parent = waiting.pop()
            with suppress(FileNotFoundError):
                for child in self._call("list", parent, lambda hdfs, p: list(hdfs.list_status(p))):
                    key = posixpath.join(parent, posixpath.basename(child.path))
                    if not child.isdir:
                        found.append(_entry(key, child))
                    elif enter is None or enter(key):
                        waiting.append(key)
        return found

    def folders(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            found = self._call("list", folder, lambda hdfs, p: list(hdfs.list_status(p)))
            return [posixpath.join(folder, posixpath.basename(c.path)) for c in found if c.isdir]
        return []

    def make_folder(self, key: str) -> None:
        self._call("write", key, partial(Client.mkdirs, create_parent=True))

    def delete_folders(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._call("delete", key, partial(Client.delete, recursive=True))

    def _status(self, key: str) -> HdfsStatus | None:
        with suppress(FileNotFoundError):
            return self._call("read", key, Client.get_file_info)
        return None

    def _path(self, key: str) -> str:
        return f"{self._root.rstrip('/')}/{key}" if key else self._root

    def _call(self, verb: str, key: str, action: Callable[[Client, str], T]) -> T:
        """Runs on a thread, because the library would wait for ever on an unresponsive server."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(action(_client(self._server), self._path(key)))
            except BaseException as error:  # A panic in the library is no Exception.
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            if (error := outcome.exception(TIMEOUT_S)) is None:
                return outcome.result()
        except TimeoutError:
            error = TimeoutError(f"no answer in {TIMEOUT_S:.0f} s")
            _client.cache_clear()
        if isinstance(error, FileNotFoundError):
            raise error
        attempt = f"Cannot {verb} {self.url}/{key}".rstrip("/")
        # Java's stack trace follows the first line.
        cause = re.split(r"\\n|\n", f"{type(error).__name__}: {error}")[0][:300]
        for signs, advice in _LASTING_FAULTS.items():
            if re.search(signs, cause.replace(self._path(key), "")):
                raise QueryError(f"{attempt}: {advice}.")
        raise Unavailable(
            f"{attempt}: {cause}. Check that the NameNode and the DataNodes are up and can be "
            "reached from here.",
            self.url,
        )


def _write(data: bytes | memoryview, hdfs: Client, path: str, *, replace: bool) -> bool:
    # Named after its target, so that cleanup also removes one that a crash has left.
    temp = f"{path}.{uuid.uuid4().hex}.draft"
    try:
        with hdfs.create(temp) as file:
            file.write(data)
            with suppress(NotImplementedError):  # Erasure-coded files cannot be synced.
                file.hsync()
        hdfs.rename(temp, path, overwrite=replace)
    except (FileExistsError, FileNotFoundError) as error:
        hdfs.delete(temp)
        if replace:
            raise OSError(str(error)) from None
        return False
    return True


def _entry(key: str, status: HdfsStatus) -> FileStatus:
    version = f"{status.length}:{status.modification_time}"
    return FileStatus(key, status.length, status.modification_time / 1000, version)
