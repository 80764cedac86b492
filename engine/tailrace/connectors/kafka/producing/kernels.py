"""Loops that write Kafka's records, format 2, and hash their keys."""

from collections.abc import Callable
from typing import Any

from tailrace.native import kernel, run_loop
from tailrace.native.primitives import WIDTH, Bytes, Longs, put, window

KEY, KEY_LENGTH, VALUE, VALUE_LENGTH, FIELDS_WIDTH = range(5)
"""A header has these too. The length of a null is -1."""
HEADERS, HEADERS_LENGTH, HEADER_COUNT, PARTITION, RECORD_WIDTH = range(4, 9)
BATCH_PARTITION, COUNT, STOP, BATCH_WIDTH = range(4)
MOST_FRAMING_BYTES = 32
"""What a record or a header takes besides its fields."""
SPARE_BYTES = WIDTH
"""Copying may write this far past its end."""
_MOST_RECORDS = 10_000
_SEED, _MIXER, _32 = 0x9747B28C, 0x5BD1E995, 2**32 - 1
_COST_OF_A_BYTE = 4


def run(loop: Callable[..., int], size_bytes: int, *arguments: Any) -> int:
    return run_loop(loop, _COST_OF_A_BYTE * size_bytes, *arguments)


@kernel
def murmur2(data: Bytes, starts: Longs, hashes: Longs) -> int:
    """The hash that Java's client chooses a partition by. `starts` ends with the last end."""
    for row in range(len(hashes)):
        at, end = starts[row], starts[row + 1]
        state = _SEED ^ (end - at)
        while at + 4 <= end:
            word = data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24
            word = word * _MIXER & _32
            state, at = (state * _MIXER ^ (word ^ word >> 24) * _MIXER) & _32, at + 4
        if at < end:
            for n in range(end - at):
                state ^= data[at + n] << 8 * n
            state = state * _MIXER & _32
        state = (state ^ state >> 13) * _MIXER & _32
        hashes[row] = (state ^ state >> 15) & 0x7FFFFFFF
    return 0


def _varint_bytes(number: int) -> int:
    size = 1
    while number > 0x3F:
        size, number = size + 1, number >> 7
    return size


def _put_varint(out: Bytes, at: int, number: int) -> int:
    """Like the others that put, it returns where it has stopped."""
    rest = number << 1 ^ number >> 63
    while rest > 0x7F:
        out[at], at, rest = rest & 0x7F | 0x80, at + 1, rest >> 7
    out[at] = rest
    return at + 1


def _put_bytes(out: Bytes, at: int, data: Bytes, start: int, length: int) -> int:
    end = at + length if length > 0 else at
    while at < end:
        put(out, at, window(data, start))
        at, start = at + WIDTH, start + WIDTH
    return end


def _put_fields(out: Bytes, at: int, keys: Bytes, values: Bytes, table: Longs, row: int) -> int:
    at = _put_varint(out, at, table[row + KEY_LENGTH])
    at = _put_bytes(out, at, keys, table[row + KEY], table[row + KEY_LENGTH])
    at = _put_varint(out, at, table[row + VALUE_LENGTH])
    return _put_bytes(out, at, values, table[row + VALUE], table[row + VALUE_LENGTH])


def _field_bytes(length: int) -> int:
    return _varint_bytes(length) + length if length > 0 else 1


@kernel
def write_headers(keys: Bytes, values: Bytes, table: Longs, out: Bytes, starts: Longs) -> int:
    """`starts` gets each header's start, and the last end."""
    starts[0] = 0
    for n in range(len(starts) - 1):
        starts[n + 1] = _put_fields(out, starts[n], keys, values, table, n * FIELDS_WIDTH)
    return 0


@kernel
def write_records(
    keys: Bytes,
    values: Bytes,
    headers: Bytes,
    table: Longs,
    order: Longs,
    most_bytes: int,
    out: Bytes,
    batches: Longs,
) -> int:
    """Cuts them into batches, and returns how many. Only a lone record exceeds `most_bytes`."""
    at, start, count, made, partition = 0, 0, 0, 0, -1
    for n in range(len(order)):
        row = order[n] * RECORD_WIDTH
        # The attributes and the time take a byte each. All of a batch's records have one time.
        size = 2 + _field_bytes(table[row + KEY_LENGTH]) + _field_bytes(table[row + VALUE_LENGTH])
        size += _varint_bytes(table[row + HEADER_COUNT]) + table[row + HEADERS_LENGTH]
        length = size + _varint_bytes(count)
        is_full = count == _MOST_RECORDS or at + _varint_bytes(length) + length - start > most_bytes
        if is_full or table[row + PARTITION] != partition:
            start, count, made, partition = at, 0, made + 1, table[row + PARTITION]
            length = size + 1
        at = _put_varint(out, at, length)
        out[at], out[at + 1] = 0, 0
        at = _put_fields(out, _put_varint(out, at + 2, count), keys, values, table, row)
        at = _put_varint(out, at, table[row + HEADER_COUNT])
        at = _put_bytes(out, at, headers, table[row + HEADERS], table[row + HEADERS_LENGTH])
        count, batch = count + 1, (made - 1) * BATCH_WIDTH
        batches[batch + BATCH_PARTITION] = partition
        batches[batch + COUNT], batches[batch + STOP] = count, at
    return made
