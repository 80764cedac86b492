"""Kernels that write JSON's strings and numbers, as Jackson does. Each returns where it ends."""

from tailrace.native.primitives import WIDTH, Bytes, apart, below, equal, first, put, window

LONGEST_ESCAPE = 6
NUMBER_BYTES = 48
_HEXADECIMAL = int.from_bytes(b"01234567", "little"), int.from_bytes(b"89ABCDEF", "little")
_LOW_DIGITS, _HIGH_DIGITS = _HEXADECIMAL
_SHORT_ESCAPES = int.from_bytes(b"btnufr", "little")  # From backspace on.
_U00 = int.from_bytes(b"u00", "little")


def write_word(word: int, text: Bytes, size: int) -> int:
    """Up to seven letters, of which the first is the lowest byte."""
    while word:
        text[size] = word & 0xFF
        word, size = word >> 8, size + 1
    return size


@apart
def write_string(data: Bytes, at: int, end: int, text: Bytes, size: int) -> int:
    """It may write up to a window more."""
    text[size] = ord('"')
    size += 1
    while at < end:
        content = window(data, at)
        put(text, size, content)
        stops = equal(content, ord('"')) | equal(content, ord("\\")) | below(content, 32)
        run = first(stops | 1 << WIDTH)
        if at + run >= end:
            size += end - at
            break
        at, size = at + run, size + run
        if run < WIDTH:
            at, size = at + 1, _write_escape(data[at], text, size)
    text[size] = ord('"')
    return size + 1


def _write_escape(letter: int, text: Bytes, size: int) -> int:
    if 8 <= letter <= 13 and letter != 11:
        letter = _SHORT_ESCAPES >> 8 * (letter - 8) & 0xFF
    elif letter < 32:
        last = (_HIGH_DIGITS if letter & 8 else _LOW_DIGITS) >> 8 * (letter & 7) & 0xFF
        letter = _U00 | ord("0") + (letter >> 4) << 24 | last << 32
    return write_word(ord("\\") | letter << 8, text, size)


def tenth(number: int) -> int:
    """`number // 10`, for one that is not negative. Kernels cannot divide."""
    if number < 1 << 31:
        return number * 0xCCCCCCCD >> 35
    part = (number >> 1) + (number >> 2)
    part += part >> 4
    part += part >> 8
    part += part >> 16
    part = part + (part >> 32) >> 3
    return part + (number - part * 10 > 9)


@apart
def write_decimal(unscaled: int, scale: int, fewest: int, text: Bytes, size: int) -> int:
    """Zeros at the end are left out, down to the `fewest` places. The number is above -2**63."""
    if unscaled < 0:
        text[size] = ord("-")
        unscaled, size = -unscaled, size + 1
    while scale > fewest and tenth(unscaled) * 10 == unscaled:
        unscaled, scale = tenth(unscaled), scale - 1
    digits, limit = 1, 10
    while digits < 19 and unscaled >= limit:
        digits, limit = digits + 1, limit * 10
    if digits <= scale:
        digits = scale + 1
    end = size + digits + (scale > 0)
    at = end
    for place in range(digits):
        if place == scale and place:
            at -= 1
            text[at] = ord(".")
        rest, at = tenth(unscaled), at - 1
        text[at], unscaled = ord("0") + unscaled - rest * 10, rest
    return end
