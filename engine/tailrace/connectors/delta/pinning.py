"""While a table is being changed, a source that reads it gets the version that is changed.

A newer one would have rows from a plain append, which the change counts as coming after it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import Snapshot, existing

_PINNED: ContextVar[Snapshot | None] = ContextVar("pinned", default=None)


@contextmanager
def pinned(snapshot: Snapshot) -> Iterator[None]:
    token = _PINNED.set(snapshot)
    try:
        yield
    finally:
        _PINNED.reset(token)


def pinned_or_newest(folder: TableFolder) -> Snapshot:
    return own if (own := _PINNED.get()) and own.folder == folder else existing(folder)
