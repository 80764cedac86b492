"""A kernel that encodes strict JSON, to the same bytes as `binary.encode`."""

from tailrace.formats.json.split_kernels import copy
from tailrace.formats.json.tokens import (
    ESCAPED,
    INVALID,
    KIND,
    after_plain_text,
    after_space,
    end_of,
    length_of,
    peek,
    string_at,
    token_for,
)
from tailrace.formats.variant import MAX_BYTES, MAX_DEPTH
from tailrace.formats.variant.key_kernels import (
    DOUBLES,
    ID,
    begin_row,
    key_for,
    list_keys,
    unescaped,
    width_for,
)
from tailrace.formats.variant.layout import (
    ARRAY,
    DECIMAL4,
    DOUBLE,
    FALSE,
    INT8,
    NULL,
    OBJECT,
    SHORT_TEXT,
    TEXT,
    TRUE,
    precedes,
    put_number,
)
from tailrace.native import kernel
from tailrace.native.primitives import (
    WIDTH,
    Bytes,
    Longs,
    Offsets,
    apart,
    put,
    window,
)

GROWTH = 6
"""A value and its metadata each take at most so many bytes for a byte of JSON."""
_MOST_MEMBERS = 1024  # Sorting them takes quadratic time.
_LONGEST_NUMBER = 64
_NULL, _TRUE, _FALSE = (int.from_bytes(word) for word in (b"null", b"true", b"false"))

_KEY_BITS = 16
_KEY = (1 << _KEY_BITS) - 1


@kernel
def encode_rows(
    data: Bytes,
    ends: Offsets,
    odd: Bytes,
    values: Bytes,
    value_ends: Offsets,
    metadata: Bytes,
    metadata_ends: Offsets,
    keys: Longs,
    pool: Bytes,
    stack: Longs,
    doubles: Longs,
) -> int:
    """Kernels have no floats. So `doubles` gets a token for each, and the place of its eight
    bytes. Returns how many words of it are used."""
    for row in range(len(odd)):
        begin_row(keys)
        earlier = keys[DOUBLES]
        start, listed = value_ends[row], metadata_ends[row]
        size = _encode(data, ends[row], ends[row + 1], values, start, keys, pool, stack, doubles)
        if size == INVALID or size - start > MAX_BYTES or ends[row + 1] - ends[row] > MAX_BYTES:
            odd[row], size, keys[DOUBLES] = True, start, earlier
        else:
            listed = list_keys(keys, pool, metadata, listed)
        value_ends[row + 1], metadata_ends[row + 1] = size, listed
    return keys[DOUBLES]


def _encode(
    data: Bytes,
    at: int,
    end: int,
    values: Bytes,
    size: int,
    keys: Longs,
    pool: Bytes,
    stack: Longs,
    doubles: Longs,
) -> int:
    """For each open container, the stack has its parent's frame, its closing bracket and its start,
    and from its frame on a word for each member: where that starts, and its key."""
    frame, top, depth, closing = 0, 0, 0, 0
    at = _skip(data, at, end)
    while True:
        letter = peek(data, at, end)
        is_new = letter | 32 == ord("{")
        if is_new:
            if depth == MAX_DEPTH:
                return INVALID
            stack[top], stack[top + 1], stack[top + 2] = frame, closing, size
            at, frame, top, depth, closing = at + 1, top + 3, top + 3, depth + 1, letter + 2
        else:
            if letter == ord('"'):
                done = _string(data, at, end, values, size)
            elif letter <= ord("9"):
                done = _number(data, at, end, values, size, keys, doubles)
            else:
                done = _word(data, at, end, values, size)
            if done == INVALID:
                return INVALID
            at, size = done >> 32, done & 0xFFFFFFFF
        at = _skip(data, at, end)
        while depth and peek(data, at, end) == closing:
            is_object = closing == ord("}")
            if is_object and not _sort(stack, frame, top, keys, pool):
                return INVALID
            size = _close(is_object, stack, frame, top, values, size, keys, doubles)
            top, closing, frame = frame - 3, stack[frame - 2], stack[frame - 3]
            at, depth, is_new = _skip(data, at + 1, end), depth - 1, False
        if not depth:
            return size if at == end else INVALID
        if not is_new:
            if peek(data, at, end) != ord(","):
                return INVALID
            at = _skip(data, at + 1, end)
        key = 0
        if closing == ord("}"):
            token = _token_at(data, at, end) if peek(data, at, end) == ord('"') else INVALID
            if token == INVALID:
                return INVALID
            at, key = _skip(data, end_of(token), end), key_for(data, token, keys, pool)
            if key == INVALID or peek(data, at, end) != ord(":"):
                return INVALID
            at = _skip(data, at + 1, end)
        stack[top] = size << _KEY_BITS | key
        top += 1


def _skip(data: Bytes, at: int, end: int) -> int:
    return at if peek(data, at, end) > 32 else after_space(data, at, end)


def _token_at(data: Bytes, at: int, end: int) -> int:
    stop = after_plain_text(data, at + 1, end)
    if peek(data, stop, end) == ord('"'):
        return token_for(at, stop + 1, 0)
    return string_at(data, at, end)


def _string(data: Bytes, at: int, end: int, values: Bytes, size: int) -> int:
    """Like `_number` and `_word`, it returns where the JSON ends, above where the value does."""
    token = _token_at(data, at, end)
    if token == INVALID:
        return INVALID
    length = length_of(token) - 2
    if token & KIND == ESCAPED:
        length = unescaped(data, token, values, size + 1)
        if length == INVALID:
            return INVALID
        if length >= 64:
            _move(values, size + 1, length, 4)
    else:
        copy(data, at + 1, length, values, size + (1 if length < 64 else 5))
    if length < 64:
        values[size] = length << 2 | SHORT_TEXT
        return end_of(token) << 32 | size + 1 + length
    return end_of(token) << 32 | put_number(values, size, 5, length << 8 | TEXT << 2) + length


def _word(data: Bytes, at: int, end: int, values: Bytes, size: int) -> int:
    word = 0
    for _ in range(5 if data[at] == ord("f") else 4):
        word, at = word << 8 | peek(data, at, end), at + 1
    if word != _NULL and word != _TRUE and word != _FALSE:
        return INVALID
    values[size] = (NULL if word == _NULL else TRUE if word == _TRUE else FALSE) << 2
    return at << 32 | size + 1


def _number(
    data: Bytes, start: int, end: int, values: Bytes, size: int, keys: Longs, doubles: Longs
) -> int:
    is_negative = peek(data, start, end) == ord("-")
    whole = start + is_negative
    at, number, digits, point = whole, 0, 0, 0
    while True:
        letter = peek(data, at, end)
        if ord("0") <= letter <= ord("9"):
            number = number * 10 + letter - ord("0")
            digits += digits > 0 or number > 0
        elif letter == ord(".") and not point and at > whole:
            point = at + 1
        else:
            break
        at += 1
    wholes, scale = (point - 1 if point else at) - whole, at - point if point else 0
    if not wholes or at == point or (wholes > 1 and data[whole] == ord("0")):
        return INVALID
    if letter | 32 == ord("e"):
        at = _after_exponent(data, at + 1, end)
        if at == INVALID or at - start > _LONGEST_NUMBER:
            return INVALID
        used = keys[DOUBLES]
        doubles[used], doubles[used + 1] = token_for(start, at, 0), size + 1
        values[size], keys[DOUBLES] = DOUBLE << 2, used + 2
        return at << 32 | size + 9
    if digits > 19 or number < 0 or scale > 38:
        return INVALID
    number = -number if is_negative else number
    if not point:
        bits = ~number if number < 0 else number
        step = (bits >= 1 << 7) + (bits >= 1 << 15) + (bits >= 1 << 31)
        values[size] = INT8 + step << 2
        return at << 32 | put_number(values, size + 1, 1 << step, number)
    most = digits if digits > scale else scale
    step = (most > 9) + (most > 18)
    values[size], values[size + 1] = DECIMAL4 + step << 2, scale
    size = put_number(values, size + 2, 8 if step else 4, number)
    return at << 32 | (put_number(values, size, 8, number >> 63) if step == 2 else size)


@apart
def _after_exponent(data: Bytes, at: int, end: int) -> int:
    at += peek(data, at, end) == ord("+") or peek(data, at, end) == ord("-")
    start = at
    while ord("0") <= peek(data, at, end) <= ord("9"):
        at += 1
    return at if 0 < at - start <= 3 else INVALID


def _sort(stack: Longs, frame: int, top: int, keys: Longs, pool: Bytes) -> int:
    """Sorts an object's members by key. False if it has a key twice, or too many."""
    if top - frame > _MOST_MEMBERS:
        return False
    for n in range(top - frame):
        at, member = frame + n, stack[frame + n]
        while at > frame and precedes(pool, keys[member & _KEY], keys[stack[at - 1] & _KEY]):
            stack[at], at = stack[at - 1], at - 1
        if at > frame and stack[at - 1] & _KEY == member & _KEY:
            return False
        stack[at] = member
    return True


def _close(
    is_object: int,
    stack: Longs,
    frame: int,
    top: int,
    values: Bytes,
    size: int,
    keys: Longs,
    doubles: Longs,
) -> int:
    """Puts a container's header in front of its members."""
    start, count, greatest = stack[frame - 1], top - frame, 0
    for n in range(count if is_object else 0):
        greatest |= keys[(stack[frame + n] & _KEY) + ID]
    width, id_width, is_large = width_for(size - start), width_for(greatest), count > 255
    head = ARRAY | width - 1 << 2 | is_large << 4
    header = (5 if is_large else 2) + (count + 1) * width
    if is_object:
        head = OBJECT | width - 1 << 2 | id_width - 1 << 4 | is_large << 6
        header += count * id_width
    _move(values, start, size - start, header)
    used = keys[DOUBLES]
    while used and doubles[used - 1] > start:
        doubles[used - 1] += header
        used -= 2
    at = put_number(values, start, 5 if is_large else 2, count << 8 | head)
    for n in range(count if is_object else 0):
        at = put_number(values, at, id_width, keys[(stack[frame + n] & _KEY) + ID])
    for n in range(count):
        at = put_number(values, at, width, (stack[frame + n] >> _KEY_BITS) - start)
    put_number(values, at, width, size - start)
    return size + header


def _move(values: Bytes, start: int, length: int, by: int) -> int:
    at = start + (length - 1 & -WIDTH)
    while at >= start:
        put(values, at + by, window(values, at))
        at -= WIDTH
    return 0
