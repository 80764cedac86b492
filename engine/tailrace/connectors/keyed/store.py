"""What a keyed sink asks of its store.

Rows are encoded before their batch commits, and sent after it. A request may be sent any number of
times, so sending it again must change nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tailrace.datatypes import SECOND_US
from tailrace.errors import Unavailable

KEY = "key"
"""The column of encoded rows that identifies a row, as text or bytes. It may be null."""
ID_BYTES = 12
SALT_BITS = 44


class Limits(NamedTuple):
    """A row's size is that of its encoded text and binary columns."""

    request_rows: int
    request_bytes: int
    """A larger row is sent alone."""
    row_bytes: int
    """A larger row stops the query before its batch commits."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """Rows to be applied in order."""

    rows: pa.RecordBatch
    """As `encode` gave them, perhaps in an earlier run."""
    is_deleted: np.ndarray
    """For each row, whether to delete its key."""
    versions: np.ndarray
    """For each row, about the time of its commit in microseconds. It is the same on every replay,
    and greater than that of every earlier row."""
    salt: int
    """Random for each batch, since another query may use the same versions."""
    is_repeat: bool = False
    """Whether these rows, or earlier ones of the batch, may have been sent before."""
    deadline: float = float("inf")
    """By `time.monotonic`. A request that takes effect later might undo a newer batch."""

    def __len__(self) -> int:
        return len(self.versions)

    def ids(self) -> pa.Array:
        """For rows with no key: unique bytes, the same on every replay. As in an ObjectId, they
        begin with the time in seconds."""
        ids = np.empty(len(self), [("seconds", ">u4"), ("rest", ">u8")])
        ids["seconds"], micros = np.divmod(self.versions.astype(np.uint64), SECOND_US)
        ids["rest"] = micros << SALT_BITS | self.salt
        return pa.Array.from_buffers(pa.binary(ID_BYTES), len(ids), [None, pa.py_buffer(ids)])

    def hex_ids(self) -> pa.Array:
        text = pa.py_buffer(self.ids().buffers()[1].hex().lower())
        return pa.Array.from_buffers(pa.binary(2 * ID_BYTES), len(self), [None, text]).cast(
            pa.string()
        )

    def only(self, rows: slice | np.ndarray) -> "Request":
        return replace(
            self,
            rows=self.rows[rows] if isinstance(rows, slice) else self.rows.take(rows),
            is_deleted=self.is_deleted[rows],
            versions=self.versions[rows],
        )


class Failure(NamedTuple):
    """A row that the store has not applied."""

    row: int
    """Its index in the request."""
    reason: str
    """It may quote the row."""
    is_transient: bool


class TooLarge(Unavailable):
    """The server has refused a request for its size. Its halves are sent instead."""


class KeyedStore(Protocol):
    """Subclass it to get the defaults. Making one must not connect."""

    place: str
    """Names the destination in messages, such as `the MongoDB collection shop.orders`."""
    limits: Limits
    replaces_rows: bool = True
    """Whether a row leaves nothing of an earlier one with its `KEY`, which then need not be
    sent."""
    needs_deadline: bool = True
    """False if a late request is harmless, since the server compares `versions`, or the rows have
    only `ids`. Otherwise the server should turn away a request that comes after its `deadline`."""

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        """One row for each that is given, with columns of the store's choice and perhaps `KEY`.

        Raise BadInput for a row that the server would reject. Only the key of a deleted row counts.
        """

    def send(self, request: Request) -> Sequence[Failure]:
        """Raise Unavailable, or TooLarge, if any or all of the rows may not have been applied.

        A row that is older than the server's, or the delete of a missing key, is no failure.
        """

    def clear(self, version: int, deadline: float) -> None:
        """Removes all rows, in complete mode and for an overwrite. `version` is below the batch's
        own, and above all earlier ones."""

    def published(self) -> None:
        """This process has sent all of its rows of a batch."""
        return

    def close(self) -> None:
        return
