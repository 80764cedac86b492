"""Records that lie in one buffer, and their columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.kafka.columns import HEADERS
from tailrace.connectors.kafka.fetching import kernels as k
from tailrace.connectors.kafka.fetching.compression import Damaged
from tailrace.connectors.kafka.fetching.old_format import APPEND_TIME_BIT, NO_TIME_BIT
from tailrace.formats.text import as_text


@dataclass(frozen=True)
class Records:
    data: memoryview
    table: np.ndarray
    """As `split_records` fills it."""
    batches: np.ndarray
    counts: np.ndarray
    """How many of the records each batch has."""

    def __len__(self) -> int:
        return len(self.table)

    def part(self, start: int, stop: int) -> "Records":
        counts = counts_between(self.counts, start, stop)
        return Records(self.data, self.table[start:stop], self.batches, counts)

    def offsets(self) -> np.ndarray:
        return np.asarray(self._of_batch(k.FIRST_OFFSET) + self.table[:, k.OFFSET_DELTA])

    def column(self, name: str) -> pa.Array:
        """A timestamp is in milliseconds."""
        makers: dict[str, Callable[[], pa.Array | np.ndarray]] = {
            "value": lambda: _cut(self.data, self.table, k.VALUE),
            "key": lambda: _cut(self.data, self.table, k.KEY),
            "offset": self.offsets,
            "timestamp": self._times,
            "timestampType": self._time_types,
            "headers": self._headers,
        }
        return pa.array(made) if isinstance(made := makers[name](), np.ndarray) else made

    def extra_bytes(self) -> int:
        """Of the keys and headers."""
        headers = self.table[:, k.END] - self.table[:, k.HEADERS]
        return int(np.maximum(self.table[:, k.KEY_LENGTH], 0).sum() + headers.sum())

    def _of_batch(self, field: int) -> np.ndarray:
        return self.batches[:, field].repeat(self.counts)

    def _times(self) -> np.ndarray:
        created = self._of_batch(k.FIRST_TIME) + self.table[:, k.TIME_DELTA]
        is_appended = self._of_batch(k.ATTRIBUTES) & APPEND_TIME_BIT
        return np.where(is_appended, self._of_batch(k.LATEST_TIME), created)

    def _time_types(self) -> np.ndarray:
        """As Java numbers them."""
        flags = self.batches[:, k.ATTRIBUTES]
        kinds = np.select([flags & NO_TIME_BIT > 0, flags & APPEND_TIME_BIT > 0], [-1, 1], 0)
        return kinds.astype(np.int32).repeat(self.counts)

    def _headers(self) -> pa.Array:
        counts, kind = self.table[:, k.HEADER_COUNT], HEADERS.type.arrow()
        if not (total := counts.sum()):
            return pa.nulls(len(self), kind)
        found = np.empty((total, k.FIELDS_WIDTH), np.int64)
        if k.split_headers(self.data, self.table, found) == k.DAMAGED:
            raise Damaged("a record's headers do not fit in it")
        pairs = [as_text(_cut(self.data, found, k.KEY))[0], _cut(self.data, found, k.VALUE)]
        return pa.ListArray.from_arrays(
            np.append(0, counts.cumsum()).astype(np.int32),
            pa.StructArray.from_arrays(pairs, fields=list(kind.value_type)),
            kind,
            mask=pa.array(counts == 0),
        )


def counts_between(counts: np.ndarray, start: int, stop: int) -> np.ndarray:
    """How many of the records from `start` to `stop` each batch has."""
    ends = counts.cumsum()
    return np.asarray(np.maximum(np.minimum(ends, stop) - np.maximum(ends - counts, start), 0))


def _cut(data: memoryview, table: np.ndarray, field: int) -> pa.Array:
    starts, lengths = table[:, field], table[:, field + 1]
    offsets = np.empty(2 * len(table), np.int32)
    offsets[0::2], offsets[1::2] = starts, starts + np.maximum(lengths, 0)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    spans_and_gaps = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
    nulls = lengths < 0
    spans = pa.array(np.arange(0, len(offsets), 2), mask=nulls if nulls.any() else None)
    return pc.take(spans_and_gaps, spans, boundscheck=False)
