"""Temporary files, in a private folder of this process.

A process locks its folder for as long as it lives. So a later one can tell which folders were left
by a killed run, and systemd's cleanup skips those in use.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from tailrace.errors import QueryError

_PREFIX = "tailrace-"
_MARKER = "removed-when-unlocked"

_lock = threading.Lock()
_own: dict[str, tuple[Path, int]] = {}
"""Each folder with the descriptor that locks it, by its parent."""


def folder(parent: str | None = None) -> Path:
    """This process's folder, by default in TMPDIR. It is recreated if it has been deleted."""
    with _lock, translating_errors():
        parent = parent or tempfile.gettempdir()
        if parent not in _own or not _own[parent][0].is_dir():
            if parent in _own:
                os.close(_own.pop(parent)[1])
            _remove_abandoned(parent)
            _own[parent] = _new(parent)
        return _own[parent][0]


def directory(prefix: str) -> tempfile.TemporaryDirectory[str]:
    with translating_errors():
        return tempfile.TemporaryDirectory(prefix=f"{prefix}-", dir=folder())


@contextmanager
def file_of(data: bytes | memoryview) -> Iterator[str]:
    """The path of a file that holds the data until the block ends."""
    with translating_errors():
        descriptor, path = tempfile.mkstemp(dir=folder())
    try:
        with translating_errors(), os.fdopen(descriptor, "wb") as file:
            file.write(data)
        yield path
    finally:
        Path(path).unlink(missing_ok=True)


def mapped(data: bytes | memoryview) -> pa.Buffer:
    """Maps the data from an unlinked file, which nothing can truncate."""
    with file_of(data) as path, translating_errors(), pa.memory_map(path) as file:
        return file.read_buffer()


@contextmanager
def translating_errors() -> Iterator[None]:
    """Wraps code that writes temporary files, so that a failure names their folder."""
    try:
        yield
    except OSError as error:
        raise folder_error(error.strerror or str(error)) from None


def folder_error(cause: str) -> QueryError:
    place = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")
    return QueryError(
        f"Cannot keep temporary files in {place}: {cause}. Make room there, or set TMPDIR to a "
        "folder on a disk that has room and is not emptied, and start Tailrace again."
    )


def remove_abandoned() -> None:
    """Removes the folders that dead processes, such as executors, have left."""
    for parent in list(_own):
        _remove_abandoned(parent)


def _new(parent: str) -> tuple[Path, int]:
    Path(parent).mkdir(0o700, parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    descriptor = os.open(path, os.O_RDONLY)
    with suppress(OSError):  # Where folders cannot be locked, no other process removes it.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (path / _MARKER).touch()
    atexit.register(_remove_own, path, os.getpid())
    return path, descriptor


def _remove_own(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves the folder alone.
        shutil.rmtree(path, ignore_errors=True)


def _remove_abandoned(parent: str) -> None:
    for path in Path(parent).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.geteuid() and (path / _MARKER).exists():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)
