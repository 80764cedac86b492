"""Rows that outlive a task. They stay in the process that made them, and others fetch them."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from tailrace.dataflow import flight
from tailrace.errors import ExecutorLost
from tailrace.spill import slices
from tailrace.state.rows import from_bytes, to_buffer

_BLOCK_BYTES = 4 << 20
_RELEASE_S = 5.0


class TableSource(Protocol):
    def read(self, start: int, stop: int) -> Iterator[pa.Table]:
        """The rows of a range of its parts. Several threads may read at once."""


_sources: dict[str, TableSource] = {}


@dataclass(frozen=True)
class SharedTables:
    """A small handle, which can be pickled and then used in any process of the session."""

    key: str
    address: str = ""
    """Filled in by pickling, so that no server starts for rows that never leave their process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedTables, (self.key, self.address or flight.address())

    def read(self, start: int, stop: int) -> Iterator[pa.Table]:
        """Raises ExecutorLost if the rows or their process are gone."""
        if self.key in _sources or not self.address:
            return _source(self.key).read(start, stop)
        return map(from_bytes, flight.call(self.address, "read", self.key, start, stop))

    def release(self) -> None:
        if _sources.pop(self.key, None) is None and self.address:
            with suppress(ExecutorLost):
                list(flight.call(self.address, "release", self.key, timeout_s=_RELEASE_S))


def share(source: TableSource) -> SharedTables:
    """Keeps and serves the source until the handle is released."""
    _sources[key := uuid.uuid4().hex] = source
    return SharedTables(key)


def _source(key: str) -> TableSource:
    if (source := _sources.get(key)) is None:
        raise ExecutorLost("The rows that an executor held are gone.")
    return source


def _read(body: pa.Buffer, key: str, start: int, stop: int) -> Iterator[pa.Buffer]:
    for rows in _source(key).read(start, stop):
        yield from map(to_buffer, slices(rows, _BLOCK_BYTES))


def _release(body: pa.Buffer, key: str) -> list[pa.Buffer]:
    _sources.pop(key, None)
    return []


flight.actions.update(read=_read, release=_release)
