"""What all of the user's Python has in common."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

import pyarrow as pa

from tailrace.errors import QueryError, UserCodeError
from tailrace.storage import Storage

T = TypeVar("T")
BATCH_ROWS = 10_000


@dataclass(frozen=True)
class CallContext:
    """Where and when a function is called."""

    folder: Path
    batch: int = 0
    """0 for static rows."""
    executor: int = 0
    storage: Storage | None = field(default=None, compare=False, kw_only=True)
    enter: Callable[[str], None] = field(default=lambda function: None, compare=False)
    """For timing. It is told the name of each function that starts or resumes, and an empty
    one when that pauses."""


class PythonRunner(Protocol):
    """Runs between two statements. Columns are matched by position."""

    @property
    def is_iterator(self) -> bool:
        """Whether it must be given all of a task's rows in one call."""

    def __call__(self, tables: Iterator[pa.Table], place: CallContext) -> Iterator[pa.Table]: ...


@contextmanager
def user_code() -> Iterator[None]:
    try:
        yield
    except QueryError:
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError.of(error) from None


def timed_as(function: str, results: Iterable[T], place: CallContext) -> Iterator[T]:
    """The time that goes into making each result is counted as the function's."""
    place.enter(function)
    for each in results:
        place.enter("")
        yield each
        place.enter(function)
    place.enter("")


def in_batches(tables: Iterable[pa.Table], most: int = BATCH_ROWS) -> Iterator[pa.Table]:
    for rows in tables:
        for start in range(0, len(rows), most):
            yield rows.slice(start, most)
