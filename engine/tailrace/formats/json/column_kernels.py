"""Kernels that fill the buffers of an Arrow column from a column of tokens."""

from tailrace.formats.json.split_kernels import copy
from tailrace.formats.json.tokens import (
    ABSENT,
    ESCAPED,
    KIND,
    NULL,
    PLAIN,
    end_of,
    hexadecimal,
    length_of,
    start_of,
    unescaped,
)
from tailrace.native import kernel
from tailrace.native.primitives import WIDTH, Bytes, Longs, Offsets, equal, first, put, window

_TENTH_OF_LARGEST = (2**63 - 1) // 10


@kernel
def sift(tokens: Longs, kinds: int, odd: Bytes) -> int:
    """Clears the tokens that are not of the kinds, which has a bit for each. Those that are not
    null are odd. Returns the length of the others."""
    size = 0
    for row in range(len(tokens)):
        token = tokens[row]
        if kinds >> (token & KIND) & 1:
            size += length_of(token)
        else:
            tokens[row] = 0
            odd[row] |= token & KIND > NULL
    return size


@kernel
def count_others(tokens: Longs, kinds: int, longest: int) -> int:
    """Those that are not null, and are of another kind or longer."""
    count, kinds = 0, kinds | 1 << ABSENT | 1 << NULL
    for row in range(len(tokens)):
        token = tokens[row]
        count += (token & KIND > NULL) & (length_of(token) > longest) | ~kinds >> (token & KIND) & 1
    return count


@kernel
def gather_text(data: Bytes, tokens: Longs, offsets: Offsets, text: Bytes) -> int:
    """A string gives its value, and anything else its spelling."""
    size = 0
    for row in range(len(tokens)):
        token = tokens[row]
        if token & KIND == ESCAPED:
            size = unescape(data, start_of(token) + 1, end_of(token) - 1, text, size)
        else:
            quote = token & KIND == PLAIN
            size = copy(data, start_of(token) + quote, length_of(token) - 2 * quote, text, size)
        offsets[row + 1] = size
    return size


def unescape(data: Bytes, at: int, end: int, text: Bytes, size: int) -> int:
    while at < end:
        content = window(data, at)
        put(text, size, content)
        run = first(equal(content, ord("\\")) | 1 << WIDTH)
        if at + run >= end:
            return size + end - at
        at, size = at + run, size + run
        if run == WIDTH:
            continue
        if data[at + 1] != ord("u"):
            text[size] = unescaped(data[at + 1])
            at, size = at + 2, size + 1
            continue
        code, at = hexadecimal(data, at + 2), at + 6
        if code >> 10 == 0xD800 >> 10 and data[at] == ord("\\") and data[at + 1] == ord("u"):
            low = hexadecimal(data, at + 2)
            if low >> 10 == 0xDC00 >> 10:
                code, at = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), at + 6
        # UTF-8 cannot hold half of a surrogate pair. Java writes `?`.
        size = _encode(ord("?") if 0xD800 <= code <= 0xDFFF else code, text, size)
    return size


def _encode(code: int, text: Bytes, at: int) -> int:
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    text[at] = (0xFF80 >> more & 0xFF if more else 0) | code >> 6 * more
    for n in range(more):
        text[at + more - n] = 0x80 | code >> 6 * n & 0x3F
    return at + more + 1


@kernel
def gather_decimals(data: Bytes, tokens: Longs, scale: int, tenth: int, words: Longs) -> int:
    """Fills two words for each number, and `tenth` is of the limit on its digits. Returns false at
    the first that needs rounding, is too large, or is not just digits with a sign and a point."""
    for row in range(len(tokens)):
        at, end = start_of(tokens[row]), end_of(tokens[row])
        is_negative = at < end and data[at] == ord("-")
        at, number, missing = at + is_negative, 0, scale
        while at < end:
            if data[at] == ord("."):
                missing -= end - at - 1
            elif number < tenth and ord("0") <= data[at] <= ord("9"):
                number = number * 10 + data[at] - ord("0")
            else:
                return False
            at += 1
        while missing:
            if missing < 0 or number >= tenth:
                return False
            number, missing = number * 10, missing - 1
        words[2 * row] = -number if is_negative else number
        words[2 * row + 1] = words[2 * row] >> 63
    return True


@kernel
def gather_integers(data: Bytes, tokens: Longs, largest: int, values: Longs, odd: Bytes) -> int:
    """Those further from zero than `largest` are odd."""
    for row in range(len(tokens)):
        at, end, number = start_of(tokens[row]), end_of(tokens[row]), 0
        is_negative = at < end and data[at] == ord("-")
        at += is_negative
        while at < end:
            digit = data[at] - ord("0")
            if number >= _TENTH_OF_LARGEST and (number > _TENTH_OF_LARGEST or digit > 7):
                break
            at, number = at + 1, number * 10 + digit
        if at < end or number > largest:
            odd[row], number = True, 0
        values[row] = -number if is_negative else number
    return 0
