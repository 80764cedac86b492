"""The loop that escapes bytes that are not UTF-8. `utf8` describes the escapes."""

from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Offsets

MARK = "\U0010ffff\ufdd0"
_MARK_SIZE = len(MARK.encode())
_MARK_WORD = int.from_bytes(MARK.encode(), "little")
GROWTH = 4 + _MARK_SIZE + 2
"""The most bytes that one escape takes."""
_BEFORE_MARK = 0x10FFFE


def _is_mark(data: Bytes, at: int, end: int) -> int:
    if data[at] != _MARK_WORD & 0xFF or at + _MARK_SIZE > end:
        return False
    word = 0
    for n in range(_MARK_SIZE):
        word |= data[at + n] << 8 * n
    return word == _MARK_WORD


def _size(lead: int) -> int:
    return 2 + (lead >= 0xE0) + (lead >= 0xF0)


def _character_before(data: Bytes, at: int, end: int) -> int:
    """The greatest character that sorts before the bytes from here, or -1 if they start with a
    character. The first is not ASCII."""
    lead = data[at]
    if lead < 0xC2:
        return 0x7F
    if lead > 0xF4 or _is_mark(data, at, end):
        return _BEFORE_MARK
    left = _size(lead) - 1
    point = lead & 0x3F >> left
    low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    while left:
        at, left = at + 1, left - 1
        byte = data[at] if at < end and not _is_mark(data, at, end) else 0
        if not low <= byte <= high:
            beyond = (point << 6) + (low if byte < low else high + 1) - 0x80 << 6 * left
            return 0xD7FF if beyond == 0xE000 else _BEFORE_MARK if beyond > 0x10FFFF else beyond - 1
        point, low, high = point << 6 | byte & 0x3F, 0x80, 0xBF
    return -1


def _put_character(text: Bytes, at: int, point: int) -> int:
    left = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    text[at] = (0xFF80 >> left | point >> 6 * left) & 0xFF if left else point
    for n in range(left):
        text[at + left - n] = 0x80 | point >> 6 * n & 0x3F
    return at + left + 1


@kernel
def escape_rows(data: Bytes, ends: Offsets, text: Bytes, text_ends: Offsets) -> int:
    size = 0
    for row in range(len(ends) - 1):
        at, end = ends[row], ends[row + 1]
        while at < end:
            byte = data[at]
            before = -1 if byte < 0x80 else _character_before(data, at, end)
            if before < 0:
                for _ in range(1 if byte < 0x80 else _size(byte)):
                    text[size] = data[at]
                    at, size = at + 1, size + 1
            else:
                size = _put_character(text, size, before)
                for n in range(_MARK_SIZE):
                    text[size + n] = _MARK_WORD >> 8 * n & 0xFF
                at, size = at + 1, _put_character(text, size + _MARK_SIZE, byte)
        text_ends[row + 1] = size
    return size
