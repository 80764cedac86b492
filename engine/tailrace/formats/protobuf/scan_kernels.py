"""A kernel that reads the fields of messages of one type. It does not enter nested messages.

A message may come in several segments, which are merged. A field's last value goes into its slot,
which has a word for each message. Values that add up, such as a list's, become items instead.
"""

from tailrace.formats.avro.scan_kernels import is_utf8
from tailrace.formats.json.tokens import INVALID, end_of, start_of, token_for
from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Longs, apart

VARINT, FIXED_64, DELIMITED, GROUP, GROUP_END, FIXED_32 = range(6)
NUMBER, WIRE, FLAGS, SLOT, ONEOF, SYMBOLS, ENTRY_WORDS = range(7)
"""The words of a field's entry. A oneof has two slots: the number of the field that is set, and
where in the data it took over. SYMBOLS leads to the count and the numbers of a closed enum."""
IS_ITEM, IS_TEXT, MAY_BE_PACKED, MUST_FIT = 1, 2, 4, 8
NONE = -1
ITEM_WORDS = 3
"""An item has its field's slot, its message's row and its value."""
MALFORMED, NOT_UTF8, MISFIT = 1, 2, 3


@kernel
def scan(
    data: Bytes,
    segments: Longs,
    rows: Longs,
    entry_of: Longs,
    entries: Longs,
    symbols: Longs,
    words: Longs,
    is_set: Bytes,
    items: Longs,
    faults: Bytes,
) -> int:
    """`entry_of` is for low field numbers. Returns how many words the items need."""
    size, count = 0, len(faults)
    for segment in range(len(segments)):
        at, end, row = start_of(segments[segment]), end_of(segments[segment]), rows[segment]
        entry, wire, packed_end = NONE, 0, 0
        while at < end:
            start = at
            if at >= packed_end:
                at = _after_varint(data, at, end)
                if at == INVALID:
                    break
                tag = _varint(data, start, at) & 0xFFFFFFFF
                if tag < 8:
                    at = INVALID
                    break
                wire, start = tag & 7, at
                entry = entry_of[tag >> 3] if tag >> 3 < len(entry_of) else _find(entries, tag >> 3)
            limit = packed_end if at < packed_end else end
            if wire == VARINT:
                at = _after_varint(data, at, limit)
                value = 0 if at == INVALID else _varint(data, start, at)
            elif wire == GROUP:
                value = _group(data, at, limit, tag >> 3)
                at = INVALID if value == INVALID else _after_varint(data, end_of(value), limit)
            else:
                value = _sized(data, at, limit, wire)
                at = INVALID if value == INVALID else end_of(value)
                if wire != DELIMITED and at != INVALID:
                    value = _fixed(data, start, at)
            if at == INVALID:
                break
            if entry == NONE:
                continue
            flags, slot = entries[entry + FLAGS], entries[entry + SLOT]
            if wire == DELIMITED and flags & MAY_BE_PACKED:
                at, packed_end, wire = start_of(value), at, entries[entry + WIRE]
                continue
            known = entries[entry + SYMBOLS]
            if wire != entries[entry + WIRE] or (known != NONE and _lacks(symbols, known, value)):
                if flags & MUST_FIT:
                    faults[row] = MISFIT
                continue
            if flags & IS_TEXT and not is_utf8(data, start_of(value), at):
                faults[row] = NOT_UTF8
                continue
            oneof = entries[entry + ONEOF]
            if oneof != NONE and words[oneof * count + row] != entries[entry + NUMBER]:
                words[oneof * count + row] = entries[entry + NUMBER]
                words[(oneof + 1) * count + row] = start
            if flags & IS_ITEM:
                if size < len(items):
                    items[size], items[size + 1], items[size + 2] = slot, row, value
                size += ITEM_WORDS
            elif slot != NONE:
                words[slot * count + row], is_set[slot * count + row] = value, 1
        if at == INVALID:
            faults[row] = MALFORMED
    return size


def _after_varint(data: Bytes, at: int, end: int) -> int:
    last = at + 10 if at + 10 < end else end
    while at < last:
        at += 1
        if data[at - 1] < 0x80:
            return at
    return INVALID


def _varint(data: Bytes, start: int, end: int) -> int:
    """Its highest bit counts as negative, so that Python gives what 64 bits do."""
    number = data[start] & 0x7F
    for n in range(end - start - 1):
        byte = data[start + n + 1]
        number |= (byte & 0x7F) << 7 * n + 7 if n < 8 else -(byte & 1) << 63
    return number


def _fixed(data: Bytes, start: int, end: int) -> int:
    number = (data[end - 1] ^ 0x80) - 0x80
    for n in range(end - start - 1):
        number = number << 8 | data[end - 2 - n]
    return number


def _sized(data: Bytes, at: int, end: int, wire: int) -> int:
    """The token of a value whose size is fixed, or comes before it."""
    start, size = at, 8 if wire == FIXED_64 else 4
    if wire == DELIMITED:
        start = _after_varint(data, at, end)
        size = INVALID if start == INVALID else _varint(data, at, start) & 0xFFFFFFFF
    elif wire != FIXED_64 and wire != FIXED_32:
        return INVALID
    return token_for(start, start + size, 1) if 0 <= size <= end - start else INVALID


@apart
def _group(data: Bytes, start: int, end: int, number: int) -> int:
    """The token of what lies before the group's closing tag."""
    at, depth = start, 0
    while at != INVALID:
        after = _after_varint(data, at, end)
        tag = 0 if after == INVALID else _varint(data, at, after) & 0xFFFFFFFF
        if tag < 8:
            return INVALID
        if tag & 7 == GROUP_END and not depth:
            return token_for(start, at, 1) if tag >> 3 == number else INVALID
        if tag & 7 == GROUP or tag & 7 == GROUP_END:
            at, depth = after, depth + (1 if tag & 7 == GROUP else -1)
        elif tag & 7 == VARINT:
            at = _after_varint(data, after, end)
        else:
            value = _sized(data, after, end, tag & 7)
            at = INVALID if value == INVALID else end_of(value)
    return INVALID


@apart
def _find(entries: Longs, number: int) -> int:
    entry = 0
    while entry < len(entries):
        if entries[entry + NUMBER] == number:
            return entry
        entry += ENTRY_WORDS
    return NONE


@apart
def _lacks(symbols: Longs, at: int, value: int) -> int:
    for n in range(symbols[at]):  # noqa: SIM110
        if not (symbols[at + 1 + n] ^ value) & 0xFFFFFFFF:
            return False
    return True
