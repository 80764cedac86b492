"""Kernels that read the binary encoding. What is damaged or rare makes its row odd.

A span is a token for where a value starts and where it must end, or 0 if there is no value. Its
dictionary is a token for its metadata.
"""

from tailrace.formats.json.split_kernels import is_repeated
from tailrace.formats.json.tokens import INVALID, end_of, length_of, start_of, token_for
from tailrace.formats.variant.layout import (
    ARRAY,
    DATE,
    DECIMAL4,
    DECIMAL8,
    DECIMAL16,
    DOUBLE,
    FALSE,
    INT8,
    INT64,
    NULL,
    OBJECT,
    PRIMITIVE,
    SHORT_TEXT,
    TEXT,
    TIMESTAMP_NTZ,
    TRUE,
    number_at,
)
from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Longs, apart

AN_OBJECT, AN_ARRAY = 64 + OBJECT, 64 + ARRAY
"""The kinds of values are these two and the codes of primitives."""
_LOWEST = -(1 << 63)


@kernel
def follow(
    data: Bytes,
    spans: Longs,
    metadata: Bytes,
    dictionaries: Longs,
    steps: Longs,
    names: Bytes,
    odd: Bytes,
) -> int:
    """Moves each span along a path. A step is a token into `names`, or an index's complement."""
    checked = 0
    for row in range(len(spans)):
        span, dictionary = spans[row], dictionaries[row]
        size = length_of(dictionary)
        is_known = checked and size == length_of(checked)
        if span and not (
            is_known
            and is_repeated(metadata, start_of(dictionary), metadata, start_of(checked), size)
        ):
            if _is_sound(metadata, dictionary):
                checked = dictionary
            else:
                span = INVALID
        for n in range(len(steps)):
            if span > 0:
                span = _step(data, span, metadata, dictionary, steps[n], names)
        if span == INVALID:
            odd[row], span = True, 0
        spans[row] = span
    return 0


def _is_sound(metadata: Bytes, dictionary: int) -> int:
    at, end = start_of(dictionary), end_of(dictionary)
    if at == end or metadata[at] & 15 != 1:
        return False
    width, last = (metadata[at] >> 6) + 1, 0
    count = number_at(metadata, at + 1, width) if at + 1 + width <= end else 0
    texts = at + 1 + (count + 2) * width
    if texts > end:
        return False
    for n in range(count + 1):
        offset = number_at(metadata, at + 1 + (n + 1) * width, width)
        if offset < last:
            return False
        last = offset
    return texts + last <= end


def key_of(data: Bytes, at: int, member: int, metadata: Bytes, dictionary: int) -> int:
    """The token of the key of a member of the object that starts there."""
    id_width = (data[at] >> 4 & 3) + 1
    number = number_at(data, _after_count(data, at) + member * id_width, id_width)
    start = start_of(dictionary)
    width = (metadata[start] >> 6) + 1
    count = number_at(metadata, start + 1, width)
    if number >= count:
        return INVALID
    texts, start = start + 1 + (count + 2) * width, start + 1 + (number + 1) * width
    end = texts + number_at(metadata, start + width, width)
    return token_for(texts + number_at(metadata, start, width), end, 1)


def _after_count(data: Bytes, at: int) -> int:
    return at + (5 if data[at] & (64 if data[at] & 3 == OBJECT else 16) else 2)


def _offset_place(data: Bytes, at: int, count: int, member: int) -> int:
    ids = count * ((data[at] >> 4 & 3) + 1) if data[at] & 3 == OBJECT else 0
    return _after_count(data, at) + ids + member * ((data[at] >> 2 & 3) + 1)


def member_start(data: Bytes, at: int, count: int, member: int) -> int:
    offset = number_at(data, _offset_place(data, at, count, member), (data[at] >> 2 & 3) + 1)
    return _offset_place(data, at, count, count + 1) + offset


def count_of(data: Bytes, at: int, end: int) -> int:
    """Of a container's members, if its header is whole."""
    if _after_count(data, at) > end:
        return INVALID
    count = number_at(data, at + 1, _after_count(data, at) - at - 1)
    return count if _offset_place(data, at, count, count + 1) <= end else INVALID


def _step(data: Bytes, span: int, metadata: Bytes, dictionary: int, step: int, names: Bytes) -> int:
    at, end = start_of(span), end_of(span)
    if at == end:
        return INVALID
    if data[at] & 3 != (ARRAY if step < 0 else OBJECT):
        return 0
    count, member = count_of(data, at, end), ~step if step < 0 else 0
    if count == INVALID:
        return INVALID
    while step >= 0 and member < count:
        key, size = key_of(data, at, member, metadata, dictionary), length_of(step)
        if key == INVALID:
            return INVALID
        if length_of(key) == size and is_repeated(
            metadata, start_of(key), names, start_of(step), size
        ):
            break
        member += 1
    if member >= count:
        return 0
    start = member_start(data, at, count, member)
    return token_for(start, end, 1) if start < end else INVALID


@kernel
def read_scalars(
    data: Bytes, spans: Longs, kinds: Bytes, numbers: Longs, scales: Bytes, odd: Bytes
) -> int:
    """A kind is the widest of its family."""
    for row in range(len(spans)):
        kind = kind_of(data, start_of(spans[row]), end_of(spans[row])) if spans[row] else NULL
        if kind == INVALID:
            odd[row], kind = True, NULL
        kinds[row], numbers[row], scales[row] = kind, kind == TRUE, 0
        if FALSE < kind < TEXT:
            numbers[row] = number_of(data, start_of(spans[row]))
        if kind == DECIMAL16:
            scales[row] = data[start_of(spans[row]) + 1]
    return 0


def _number_bytes(code: int) -> int:
    if code <= INT64:
        return 1 << code - INT8
    return 4 if 1 << code & (1 << DECIMAL4 | 1 << DATE) else 8


def number_of(data: Bytes, at: int) -> int:
    code = data[at] >> 2
    size = _number_bytes(code)
    number = number_at(data, at + 1 + (DECIMAL4 <= code <= DECIMAL16), size)
    return number << 64 - 8 * size >> 64 - 8 * size


@apart
def kind_of(data: Bytes, at: int, end: int) -> int:
    """INVALID unless a primitive is whole, of a usual type, and fits in 64 bits."""
    if at >= end:
        return INVALID
    basic, code = data[at] & 3, data[at] >> 2
    if basic == SHORT_TEXT:
        return TEXT if at + code < end else INVALID
    if basic != PRIMITIVE:
        return 64 + basic
    if code == TEXT:
        return TEXT if at + 5 <= end and at + 5 + number_at(data, at + 1, 4) <= end else INVALID
    if code <= FALSE:
        return code
    is_decimal = DECIMAL4 <= code <= DECIMAL16
    size = 16 if code == DECIMAL16 else _number_bytes(code)
    if code > TIMESTAMP_NTZ or at + is_decimal + size >= end:
        return INVALID
    number = number_of(data, at)
    if number == _LOWEST and code != DOUBLE:
        return INVALID
    if not is_decimal:
        return INT64 if code <= INT64 else code
    if code == DECIMAL16:
        fits = data[at + 1] <= 38 and number_at(data, at + 10, 8) == number >> 63
    else:
        limit = 1_000_000_000_000_000_000 if code == DECIMAL8 else 1_000_000_000
        fits = data[at + 1] <= (18 if code == DECIMAL8 else 9) and -limit < number < limit
    return DECIMAL16 if fits else INVALID
