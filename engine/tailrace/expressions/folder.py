"""The folder that a path in SQL starts from, while a query is compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_FOLDER: ContextVar[Path | None] = ContextVar("folder", default=None)


def working_folder() -> Path:
    return _FOLDER.get() or Path.cwd()


@contextmanager
def in_folder(folder: Path) -> Iterator[None]:
    token = _FOLDER.set(folder)
    try:
        yield
    finally:
        _FOLDER.reset(token)
