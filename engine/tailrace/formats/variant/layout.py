"""The binary encoding's codes, and what the kernels that read and write it have in common."""

from tailrace.formats.json.tokens import length_of, start_of
from tailrace.native.primitives import Bytes

PRIMITIVE, SHORT_TEXT, OBJECT, ARRAY = range(4)
NULL, TRUE, FALSE, INT8, INT16, INT32, INT64, DOUBLE, DECIMAL4, DECIMAL8, DECIMAL16 = range(11)
DATE, TIMESTAMP, TIMESTAMP_NTZ, FLOAT, BYTES, TEXT = range(11, 17)
UUID_BYTES = 20


def number_at(data: Bytes, at: int, width: int) -> int:
    """Without a sign, unless it has eight bytes."""
    number = data[at]
    for n in range(width - 1):
        number |= data[at + n + 1] << 8 * (n + 1)
    return number


def put_number(data: Bytes, at: int, width: int, number: int) -> int:
    data[at] = number & 0xFF
    for n in range(width - 1):
        data[at + n + 1] = number >> 8 * (n + 1) & 0xFF
    return at + width


def precedes(data: Bytes, one: int, other: int) -> int:
    """Whether one token's bytes sort before the other's."""
    at, other_at, size, other_size = (
        start_of(one),
        start_of(other),
        length_of(one),
        length_of(other),
    )
    for n in range(size if size < other_size else other_size):
        if data[at + n] != data[other_at + n]:
            return data[at + n] < data[other_at + n]
    return size < other_size
