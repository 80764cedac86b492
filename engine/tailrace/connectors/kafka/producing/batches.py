"""A table of messages as record batches."""

import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.kafka.producing import kernels as k
from tailrace.connectors.kafka.producing.compression import Compression
from tailrace.formats.by_column import bytes_of, validity

_BEFORE_CHECKSUM, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")
HEADER_BYTES = _BEFORE_CHECKSUM.size + _CHECKED.size
_UNCOUNTED_BYTES = 12  # A batch's length leaves out the offset and itself.
_FORMAT, _NO_LEADER_EPOCH, _TRANSACTIONAL_BIT = 2, -1, 0x10
_NO_BYTES = np.empty(0, np.uint8)


class Stamp(NamedTuple):
    """By this, a broker knows a batch that it has been sent before, and a fenced producer's."""

    producer_id: int
    epoch: int
    sequence: int
    is_transactional: bool


class Batch(NamedTuple):
    partition: int
    records: int
    unpacked_bytes: int
    time_ms: int
    codec: int
    body: bytes

    def stamped(self, stamp: Stamp) -> bytes:
        """As it is sent."""
        attributes = self.codec | _TRANSACTIONAL_BIT * stamp.is_transactional
        times, producer = (self.time_ms, self.time_ms), stamp[:3]
        checked = _CHECKED.pack(attributes, self.records - 1, *times, *producer, self.records)
        checksum = google_crc32c.extend(google_crc32c.value(checked), self.body)
        length = HEADER_BYTES - _UNCOUNTED_BYTES + len(self.body)
        start = _BEFORE_CHECKSUM.pack(0, length, _NO_LEADER_EPOCH, _FORMAT, checksum)
        return b"".join([start, checked, self.body])


def batches_of(
    rows: pa.Table, partitions: np.ndarray, most_bytes: int, compression: Compression
) -> Iterator[Batch]:
    """Each partition's rows keep their order. `most_bytes` is a whole batch's, uncompressed."""
    given = dict(zip(rows.column_names, rows.columns, strict=True))
    table = np.zeros((len(rows), k.RECORD_WIDTH), np.int64)
    keys = _field(given.get("key"), table[:, k.KEY :])
    values = _field(given["value"], table[:, k.VALUE :])
    headers = _headers(given["headers"], table) if "headers" in given else _NO_BYTES
    table[:, k.PARTITION] = partitions
    # NumPy sorts narrow integers by counting.
    order = partitions.astype(np.min_scalar_type(partitions.max())).argsort(kind="stable")
    out = _room_for(len(rows), keys, values, headers)
    cuts = np.empty((len(rows), k.BATCH_WIDTH), np.int64)
    arguments = keys, values, headers, table, order, most_bytes - HEADER_BYTES, out, cuts
    made = k.run(k.write_records, len(out), *arguments)
    start, now_ms = 0, time.time_ns() // 1_000_000
    for partition, records, stop in cuts[:made].tolist():
        codec, body = compression.packed(out.data[start:stop])
        yield Batch(partition, records, stop - start, now_ms, codec, body)
        start = stop


def _field(column: pa.ChunkedArray | None, spans: np.ndarray) -> np.ndarray:
    """Returns its bytes, and puts each row's start and length in `spans`."""
    if column is None:
        spans[:, 1] = -1
        return _NO_BYTES
    data, starts = bytes_of(whole := column.cast(pa.large_binary()).combine_chunks())
    spans[:, 0], spans[:, 1] = starts[:-1], np.diff(starts)
    if whole.null_count:
        spans[~validity(whole), 1] = -1
    return data


def _headers(column: pa.ChunkedArray, records: np.ndarray) -> np.ndarray:
    """Returns them as records hold them, and notes in `records` where each row's are."""
    counts = pc.list_value_length(column).fill_null(0).to_numpy()
    if not counts.any():
        return _NO_BYTES
    names, contents = pc.list_flatten(column).flatten()
    table = np.empty((len(names), k.FIELDS_WIDTH), np.int64)
    keys, values = _field(names, table[:, k.KEY :]), _field(contents, table[:, k.VALUE :])
    out, starts = _room_for(len(table), keys, values), np.empty(len(table) + 1, np.int64)
    k.run(k.write_headers, len(out), keys, values, table, out, starts)
    bounds = starts[np.concatenate([[0], counts.cumsum()])]
    records[:, k.HEADERS], records[:, k.HEADERS_LENGTH] = bounds[:-1], np.diff(bounds)
    records[:, k.HEADER_COUNT] = counts
    return out[: starts[-1]]


def _room_for(count: int, *fields: np.ndarray) -> np.ndarray:
    size = sum(map(len, fields)) + count * k.MOST_FRAMING_BYTES + k.SPARE_BYTES
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)
