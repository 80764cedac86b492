"""What the engine asks of a static table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.protocols.sources import FindSchema, UserCode
from tailrace.errors import QueryError
from tailrace.formats.decoding import Request
from tailrace.spec.inputs import Table
from tailrace.storage import Storage

MAX_TABLE_BYTES = 1 << 30


class Split(Protocol):
    """A part of a table that any executor can read. It is pickled."""

    @property
    def size_bytes(self) -> int:
        """An estimate of its rows' size in memory, for the columns in use."""

    def read(self) -> Iterator[pa.Table]:
        """Its rows in order, a few megabytes at a time. Every call gives the same rows."""


@dataclass(frozen=True)
class TableVersion:
    rows: pa.Table
    """The rows, as `Request.table` builds them."""
    fingerprint: str
    """Changes when the rows may have."""


@dataclass(frozen=True, kw_only=True)
class TableConnector:
    """What an entry point in the group `tailrace.tables` names."""

    read: Callable[[Table, Storage, Request, TableVersion | None], TableVersion]
    """On a refresh it is given the version in use. If nothing has changed, it returns that, or
    another with the very same `rows`."""
    split: Callable[[Table, Storage, Request, int], Sequence[Split]] | None = None
    """The table as it is now, in order, in splits of about the given size. It reads only metadata.
    Without it, the driver reads the whole table with `read`."""
    look_up: Callable[[Table, Request, Sequence[int], Storage, pa.Table], pa.Table] | None = None
    """The rows whose fields at the given places have the given distinct keys."""
    find_schema: FindSchema | None = None
    user_code: UserCode = None


def prefers_whole_read(spec: Table, size_bytes: int) -> bool:
    """Whether to read the table whole with `read`, and not as splits.

    `read` can refresh a table incrementally, whereas splits are read again in full.
    """
    return bool(spec.refresh_interval) and size_bytes <= MAX_TABLE_BYTES // 4


def require_table_size(size_bytes: int) -> None:
    if size_bytes > MAX_TABLE_BYTES:
        raise QueryError(
            "the columns in use come to over 1 GiB, and every executor holds a copy. Use fewer "
            "columns or a smaller table."
        )


def key_texts(keys: pa.Table) -> pa.Array:
    """One text for each key. It is null if any part is."""
    texts = [column.cast(pa.string()).combine_chunks() for column in keys.columns]
    lengths = [pc.binary_length(text).cast(pa.string()) for text in texts[1:]]
    return pc.binary_join_element_wise(*texts, *lengths, ",")
