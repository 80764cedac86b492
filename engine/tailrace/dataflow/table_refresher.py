"""Refreshing static rows that a job holds itself, such as a cache's, while a query runs."""

import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from tailrace.dataflow.splits import StaticRows


class TableRefresher:
    """Pickled as a reference, which resolves only in the job's process, where the driver runs."""

    def __init__(self, rows: Callable[[], StaticRows]) -> None:
        self.rows, self._key = rows, uuid.uuid4().hex
        _REFRESHERS[self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _found, (self._key,)


def _found(key: str) -> TableRefresher | None:
    return _REFRESHERS.get(key)


_REFRESHERS: WeakValueDictionary[str, TableRefresher] = WeakValueDictionary()
