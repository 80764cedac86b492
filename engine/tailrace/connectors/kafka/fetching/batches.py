"""What one fetch has brought of one partition, and the committed records in it."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from tailrace.connectors.kafka.fetching import kernels as k
from tailrace.connectors.kafka.fetching import old_format
from tailrace.connectors.kafka.fetching.compression import CODEC_BITS, Damaged, unpacked
from tailrace.connectors.kafka.fetching.records import Records, counts_between
from tailrace.formats.lines import BLOCK_BYTES

MOST_RECORDS = 16_000
_TRANSACTIONAL_BIT, _CONTROL_BIT = 0x10, 0x20
_ABORT = b"\0\0"
_MOST_BYTES = 2**31 - 1 - BLOCK_BYTES
_MISFIT = "its records do not fit its length"


class Batches:
    def __init__(self, data: bytes | memoryview, aborted: Iterable[tuple[int, int]] = ()) -> None:
        """`aborted` has the first offset and the producer of each aborted transaction."""
        self._data, self._aborted = memoryview(data), sorted(aborted)
        if old_format.is_old(self._data):
            self._data = old_format.converted(self._data)
        elif len(data) > k.MAGIC_AT and data[k.MAGIC_AT] != 2:
            raise Damaged(f"its format, number {data[k.MAGIC_AT]}, is unknown")
        table = np.empty((len(self._data) // k.HEADER_BYTES, k.BATCH_WIDTH), np.int64)
        if (count := k.list_batches(self._data, table)) == k.DAMAGED:
            raise Damaged("its header is not valid")
        self._table = table[:count].copy()

    def __len__(self) -> int:
        return len(self._table)

    @property
    def next_offset(self) -> int:
        """Markers, aborted records and those that compaction has removed take offsets too."""
        return int(self._table[-1, k.LAST_OFFSET]) + 1

    @property
    def leader_epoch(self) -> int:
        return int(self._table[-1, k.LEADER_EPOCH])

    @property
    def offset_bytes(self) -> float:
        """The mean."""
        offsets = self.next_offset - int(self._table[0, k.FIRST_OFFSET])
        return int(self._table[-1, k.STOP]) / max(1, offsets)

    @property
    def largest_bytes(self) -> int:
        return int((self._table[:, k.STOP] - self._table[:, k.START]).max()) + k.HEADER_BYTES

    def records(self, wanted: range) -> Iterator[Records]:
        """A few megabytes at a time."""
        table = self._table
        kept = (table[:, k.ATTRIBUTES] & _CONTROL_BIT == 0) & (table[:, k.COUNT] > 0)
        kept &= (table[:, k.LAST_OFFSET] >= wanted.start) & (table[:, k.FIRST_OFFSET] < wanted.stop)
        if self._aborted:
            kept[list(self._aborted_rows())] = False
        codecs = (table := table[kept])[:, k.ATTRIBUTES] & CODEC_BITS
        changes = np.flatnonzero(codecs[1:] != codecs[:-1]) + 1
        for start, stop in pairwise([0, *changes, len(table)]) if len(table) else ():
            for records in self._split(table[start:stop], int(codecs[start])):
                low, high = records.offsets().searchsorted([wanted.start, wanted.stop])
                if low < high:
                    yield records if high - low == len(records) else records.part(low, high)
                if high < len(records):
                    return

    def _aborted_rows(self) -> Iterator[int]:
        """A producer's batches are aborted from such a first offset up to its abort marker."""
        table, coming, aborting = self._table, deque(self._aborted), set()
        is_suspect = np.isin(table[:, k.PRODUCER], [producer for _, producer in coming])
        rows = np.flatnonzero(is_suspect & (table[:, k.ATTRIBUTES] & _TRANSACTIONAL_BIT > 0))
        for row, batch in zip(rows.tolist(), table[rows].tolist(), strict=True):
            while coming and coming[0][0] <= batch[k.LAST_OFFSET]:
                aborting.add(coming.popleft()[1])
            if batch[k.PRODUCER] not in aborting:
                continue
            if not batch[k.ATTRIBUTES] & _CONTROL_BIT:
                yield row
            elif batch[k.COUNT] and _is_abort(self._data[batch[k.START] : batch[k.STOP]]):
                aborting.remove(batch[k.PRODUCER])

    def _split(self, batches: np.ndarray, codec: int) -> Iterator[Records]:
        counts, spans = batches[:, k.COUNT], np.ascontiguousarray(batches[:, k.START : k.STOP + 1])
        taken, total = 0, int(counts.sum())
        room = min(total, MOST_RECORDS)
        if codec:
            found = _unpacked_tables(self._data, spans, codec, room)
        else:
            found = _stored_tables(self._data, spans, room)
        for data, table in found:
            if (first := taken) + len(table) > total:
                raise Damaged(_MISFIT)
            taken += len(table)
            yield Records(data, table, batches, counts_between(counts, first, taken))
        if taken < total:
            raise Damaged(_MISFIT)


_Tables = Iterator[tuple[memoryview, np.ndarray]]


def _stored_tables(data: memoryview, spans: np.ndarray, room: int) -> _Tables:
    while len(spans):
        if not len(table := _table(data, spans, room)):
            raise Damaged(_MISFIT)
        yield data, table
        end = table[-1, k.END]
        spans = np.maximum(spans[spans[:, 1] > end], end)


def _unpacked_tables(packed: memoryview, spans: np.ndarray, codec: int, room: int) -> _Tables:
    pieces = unpacked(codec, (packed[start:stop] for start, stop in spans.tolist()))
    rest = memoryview(b"")
    while more := _at_least(max(BLOCK_BYTES, len(rest)), pieces):
        parts = [rest, *more] if rest else more
        if sum(map(len, parts)) > _MOST_BYTES:
            raise Damaged("a record in it is too large to hold")
        data, at = memoryview(b"".join(parts) if len(parts) > 1 else parts[0]).cast("B"), 0
        while at < len(data) and len(table := _table(data, np.array([at, len(data)]), room)):
            yield data, table
            at = table[-1, k.END]
        rest = data[at:]
    if rest:
        raise Damaged(_MISFIT)


def _at_least(size: int, pieces: Iterator[memoryview]) -> list[memoryview]:
    taken = []
    while size > 0 and (piece := next(pieces, None)) is not None:
        taken.append(piece)
        size -= len(piece)
    return taken


def _table(data: memoryview, spans: np.ndarray, room: int) -> np.ndarray:
    table = np.empty((room, k.RECORD_WIDTH), np.int64)
    if (count := k.split_records(data, spans, table)) == k.DAMAGED:
        raise Damaged(_MISFIT)
    return table[:count]


def _is_abort(marker: memoryview) -> bool:
    """Its key is a version and a type, of two bytes each."""
    if not len(table := _table(marker, np.array([0, len(marker)]), 1)):
        raise Damaged(_MISFIT)
    return bool(marker[table[0, k.KEY] :][2:4] == _ABORT)
