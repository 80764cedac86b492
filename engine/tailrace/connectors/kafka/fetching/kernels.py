"""Loops over Kafka's record batches, format 2. Each fills a table, row after row."""

from collections.abc import Callable
from typing import Any

from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Longs, apart

START, STOP, FIRST_OFFSET, LAST_OFFSET, LEADER_EPOCH, ATTRIBUTES = range(6)
FIRST_TIME, LATEST_TIME, PRODUCER, COUNT, BATCH_WIDTH = range(6, 11)
KEY, KEY_LENGTH, VALUE, VALUE_LENGTH, FIELDS_WIDTH = range(5)
"""A header has these too. The length of a null is -1."""
OFFSET_DELTA, TIME_DELTA, HEADERS, HEADER_COUNT, END, RECORD_WIDTH = range(4, 10)
PREFIX_BYTES, MAGIC_AT, HEADER_BYTES = 12, 16, 61
DAMAGED = -1
_POSITIVE = (1 << 63) - 1
_INTERPRETED_BYTES = 512 << 10


class _Loop:
    """Runs as Python until it has met so much data that compiling pays."""

    def __init__(self, function: Callable[..., int]) -> None:
        self._function, self._compiled, self.seen_bytes = function, kernel(function), 0

    def __call__(self, data: memoryview, *arrays: Any) -> int:
        self.seen_bytes += len(data)
        try:
            if self.seen_bytes > _INTERPRETED_BYTES:
                return self._compiled(data, *arrays)
            return self._function(data, *(memoryview(each.reshape(-1)) for each in arrays))
        except IndexError:
            return DAMAGED


@apart
def _integer(data: Bytes, at: int, size: int) -> int:
    number = (data[at] ^ 0x80) - 0x80
    for n in range(size - 1):
        number = number << 8 | data[at + 1 + n]
    return number


def _after_varint(data: Bytes, at: int) -> int:
    """Past the data's end, if the number is cut off."""
    while at < len(data) and data[at] > 0x7F:
        at += 1
    return at + 1


def _varint(data: Bytes, at: int) -> int:
    byte = data[at]
    sign, magnitude, shift = -(byte & 1), (byte & 0x7F) >> 1, 6
    while byte > 0x7F and shift < 63:
        at += 1
        byte = data[at]
        magnitude |= (byte & 0x7F) << shift
        shift += 7
    return (magnitude & _POSITIVE) ^ sign


def _key_and_value(data: Bytes, at: int, end: int, table: Longs, row: int) -> int:
    """Returns where they end."""
    for n in range(2):
        length, at = _varint(data, at), _after_varint(data, at)
        if length < -1 or at > end or length > end - at:
            return DAMAGED
        table[row + 2 * n], table[row + 2 * n + 1] = at, length
        if length > 0:
            at += length
    return at


@_Loop
def list_batches(data: Bytes, table: Longs) -> int:
    """Stops at a batch that is cut off, or of another format."""
    at, count = 0, 0
    while at + HEADER_BYTES <= len(data) and data[at + MAGIC_AT] == 2:
        row, stop = count * BATCH_WIDTH, at + PREFIX_BYTES + _integer(data, at + 8, 4)
        if stop > len(data):
            break
        first, delta = _integer(data, at, 8), _integer(data, at + 23, 4)
        records = _integer(data, at + 57, 4)
        if stop < at + HEADER_BYTES or records < 0 or not 0 <= first < 1 << 62 or delta < 0:
            return DAMAGED
        table[row + START], table[row + STOP] = at + HEADER_BYTES, stop
        table[row + FIRST_OFFSET], table[row + LAST_OFFSET] = first, first + delta
        table[row + LEADER_EPOCH] = _integer(data, at + 12, 4)
        table[row + ATTRIBUTES] = _integer(data, at + 21, 2)
        table[row + FIRST_TIME] = _integer(data, at + 27, 8)
        table[row + LATEST_TIME] = _integer(data, at + 35, 8)
        table[row + PRODUCER], table[row + COUNT] = _integer(data, at + 43, 8), records
        at, count = stop, count + 1
    return count


@_Loop
def split_records(data: Bytes, spans: Longs, table: Longs) -> int:
    """`spans` has starts and stops in turn. Stops at a record that is cut off or has no room."""
    count = 0
    for n in range(len(spans) >> 1):
        start, stop = spans[2 * n], spans[2 * n + 1]
        while start < stop:
            row, at = count * RECORD_WIDTH, _after_varint(data, start)
            if at > stop or row == len(table):
                return count
            length = _varint(data, start)
            if length < 0:
                return DAMAGED
            if length > stop - at:
                return count
            end = at + length
            table[row + TIME_DELTA], at = _varint(data, at + 1), _after_varint(data, at + 1)
            table[row + OFFSET_DELTA], at = _varint(data, at), _after_varint(data, at)
            at = _key_and_value(data, at, end, table, row)
            if at == DAMAGED:
                return DAMAGED
            headers, at = _varint(data, at), _after_varint(data, at)
            if not 0 <= headers <= end - at or (headers == 0 and at != end):
                return DAMAGED
            table[row + HEADERS], table[row + HEADER_COUNT], table[row + END] = at, headers, end
            start, count = end, count + 1
    return count


@_Loop
def split_headers(data: Bytes, records: Longs, table: Longs) -> int:
    record, row = 0, 0
    while record < len(records):
        at, end = records[record + HEADERS], records[record + END]
        for _ in range(records[record + HEADER_COUNT]):
            at = _key_and_value(data, at, end, table, row)
            if at == DAMAGED:
                return DAMAGED
            row += FIELDS_WIDTH
        record += RECORD_WIDTH
    return 0
