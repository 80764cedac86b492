"""Kernels that check whole records, and mark those that are left to another decoder."""

from tailrace.formats.json.tokens import (
    INVALID,
    KIND,
    OBJECT,
    after_space,
    end_of,
    peek,
    start_of,
    value_at,
)
from tailrace.native import kernel
from tailrace.native.primitives import WIDTH, Bytes, Longs, below, first, window


@kernel
def check_containers(data: Bytes, records: Longs, odd: Bytes) -> int:
    """Replaces each record's token by that of the object or array that fills it, or clears it."""
    for row in range(len(records)):
        end = end_of(records[row])
        value = value_at(data, after_space(data, start_of(records[row]), end), end)
        if value == INVALID or value & KIND < OBJECT or after_space(data, end_of(value), end) < end:
            odd[row] = True
        records[row] = 0 if odd[row] else value
    return 0


@kernel
def mark_invalid_utf8(data: Bytes, records: Longs, odd: Bytes) -> int:
    for row in range(len(records)):
        at, end = start_of(records[row]), end_of(records[row])
        while at < end:
            others = below(window(data, at), 0x80) ^ (1 << WIDTH) - 1
            if not others:  # A branch, so that the next load need not wait for this one.
                at += WIDTH
                continue
            at += first(others)
            if at >= end:
                break
            size = _size_of_character(data, at, end)
            if not size:
                odd[row] = True
                break
            at += size
    return 0


def _size_of_character(data: Bytes, at: int, end: int) -> int:
    """Of one that is not ASCII. It is 0 for a surrogate, or a spelling that is too long or cut."""
    lead, second = data[at], peek(data, at + 1, end)
    least = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    most = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    if lead < 0xC2 or lead > 0xF4 or second < least or second > most:
        return 0
    if lead < 0xE0:
        return 2
    if peek(data, at + 2, end) >> 6 != 2:
        return 0
    if lead < 0xF0:
        return 3
    return 4 if peek(data, at + 3, end) >> 6 == 2 else 0
