"""Kernels that visit each member of a container: to list them, or to write them as JSON."""

from tailrace.formats.json.split_kernels import copy
from tailrace.formats.json.tokens import INVALID, end_of, length_of, start_of, token_for
from tailrace.formats.json.writer_kernels import (
    LONGEST_ESCAPE,
    NUMBER_BYTES,
    write_decimal,
    write_string,
    write_word,
)
from tailrace.formats.variant import MAX_DEPTH
from tailrace.formats.variant.layout import (
    DECIMAL16,
    DOUBLE,
    FALSE,
    NULL,
    OBJECT,
    SHORT_TEXT,
    TEXT,
    TRUE,
    number_at,
    precedes,
)
from tailrace.formats.variant.read_kernels import (
    AN_OBJECT,
    count_of,
    key_of,
    kind_of,
    member_start,
    number_of,
)
from tailrace.native import kernel
from tailrace.native.primitives import WIDTH, Bytes, Longs, Offsets, apart, equal, first, window

JSON, BARE, LOSSLESS = range(3)
"""How to write: as to_json does, as a cast to STRING does, or so that parsing gives it back."""
NO_ROOM = -2
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))


@apart
def _open(data: Bytes, at: int, end: int, metadata: Bytes, dictionary: int, marks: Bytes) -> int:
    """Checks a container and returns its count. It marks where each member starts and the last
    ends, since each must end by the next mark."""
    count, before = count_of(data, at, end), 0
    if count == INVALID:
        return INVALID
    last = member_start(data, at, count, count)
    if last > end:
        return INVALID
    marks[last] = True
    for member in range(count):
        start = member_start(data, at, count, member)
        if start >= last or marks[start]:
            return INVALID
        marks[start] = True
        if data[at] & 3 == OBJECT:
            key = key_of(data, at, member, metadata, dictionary)
            if key == INVALID or (member and not precedes(metadata, before, key)):
                return INVALID
            before = key
    return count


def _next_mark(marks: Bytes, at: int) -> int:
    run = WIDTH
    while run == WIDTH:
        run = first(equal(window(marks, at + 1), 1) | 1 << WIDTH)
        at += run
    return at + 1


@kernel
def split_members(
    data: Bytes,
    spans: Longs,
    metadata: Bytes,
    dictionaries: Longs,
    marks: Bytes,
    offsets: Offsets,
    keys: Longs,
    members: Longs,
    odd: Bytes,
) -> int:
    """Each span must be 0 or a container's. Returns how many members they have."""
    total = 0
    for row in range(len(spans)):
        at, end, dictionary = start_of(spans[row]), end_of(spans[row]), dictionaries[row]
        count = _open(data, at, end, metadata, dictionary, marks) if spans[row] else 0
        odd[row] |= count == INVALID
        for member in range(count):
            start = member_start(data, at, count, member)
            members[total] = token_for(start, _next_mark(marks, start), 1)
            keys[total] = (
                key_of(data, at, member, metadata, dictionary) if data[at] & 3 == OBJECT else 0
            )
            total += 1
        offsets[row + 1] = total
    return total


@kernel
def write_rows(
    data: Bytes,
    spans: Longs,
    metadata: Bytes,
    dictionaries: Longs,
    marks: Bytes,
    doubles: Longs,
    printed: Bytes,
    manner: int,
    text: Bytes,
    offsets: Offsets,
    odd: Bytes,
) -> int:
    """Kernels have no floats. So `doubles` gets their count and then the bits of each. If there
    are any, it must be called again, with their texts in `printed` and tokens for the bits."""
    for row in range(len(spans)):
        at, end, size = start_of(spans[row]), end_of(spans[row]), offsets[row]
        if spans[row]:
            size = _write(
                data,
                at,
                end,
                metadata,
                dictionaries[row],
                marks,
                doubles,
                printed,
                manner,
                text,
                size,
                0,
            )
        if size == NO_ROOM:
            return NO_ROOM
        if size == INVALID:
            odd[row], size = True, offsets[row]
        offsets[row + 1] = size
    return offsets[len(spans)]


@apart
def _write(
    data: Bytes,
    at: int,
    end: int,
    metadata: Bytes,
    dictionary: int,
    marks: Bytes,
    doubles: Longs,
    printed: Bytes,
    manner: int,
    text: Bytes,
    size: int,
    depth: int,
) -> int:
    kind, room = kind_of(data, at, end), len(text) - NUMBER_BYTES - WIDTH - MAX_DEPTH
    if size > room:
        return NO_ROOM
    if kind == TEXT:
        is_short = data[at] & 3 == SHORT_TEXT
        length = data[at] >> 2 if is_short else number_at(data, at + 1, 4)
        at += 1 if is_short else 5
        if size + LONGEST_ESCAPE * length > room:
            return NO_ROOM
        if manner == BARE and not depth:
            return copy(data, at, length, text, size)
        return write_string(data, at, at + length, text, size)
    if kind < AN_OBJECT:
        return _write_other(data, at, kind, doubles, printed, manner, text, size)
    count = _open(data, at, end, metadata, dictionary, marks) if depth < MAX_DEPTH else INVALID
    if count == INVALID:
        return INVALID
    bracket = ord("{") if kind == AN_OBJECT else ord("[")
    text[size] = bracket
    for member in range(count):
        size += 1
        if kind == AN_OBJECT:
            key = key_of(data, at, member, metadata, dictionary)
            if size + LONGEST_ESCAPE * length_of(key) > room:
                return NO_ROOM
            size = write_word(
                ord(":"), text, write_string(metadata, start_of(key), end_of(key), text, size)
            )
        start = member_start(data, at, count, member)
        stop = _next_mark(marks, start)
        size = _write(
            data,
            start,
            stop,
            metadata,
            dictionary,
            marks,
            doubles,
            printed,
            manner,
            text,
            size,
            depth + 1,
        )
        if size < 0:
            return size
        text[size] = ord(",")
    return write_word(bracket + 2, text, size if count else size + 1)


def _write_other(
    data: Bytes,
    at: int,
    kind: int,
    doubles: Longs,
    printed: Bytes,
    manner: int,
    text: Bytes,
    size: int,
) -> int:
    if kind == INVALID or kind > DECIMAL16:
        return INVALID
    if kind <= FALSE:
        return write_word(_NULL if kind == NULL else _TRUE if kind == TRUE else _FALSE, text, size)
    if kind == DOUBLE:
        doubles[0] += 1
        if not len(printed):
            doubles[doubles[0]] = number_of(data, at)
            return size
        token = doubles[doubles[0]]
        return copy(printed, start_of(token), length_of(token), text, size)
    scale = data[at + 1] if kind == DECIMAL16 else 0
    if manner == LOSSLESS and kind == DECIMAL16 and not scale:
        return INVALID  # It would be parsed as an integer.
    return write_decimal(number_of(data, at), scale, scale if manner == LOSSLESS else 0, text, size)
