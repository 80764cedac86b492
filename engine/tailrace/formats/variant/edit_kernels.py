"""Kernels over the JSON that `walk_kernels` writes, which is well formed and has no blanks."""

from tailrace.formats.json.tokens import length_of, start_of
from tailrace.native import kernel
from tailrace.native.primitives import Bytes, Longs, Offsets

ELSEWHERE, FOUND, NEXT = range(3)
"""What a path leads to. NEXT is a member that could be added just before its container's end."""


def _opens(byte: int) -> int:
    return byte == ord("[") or byte == ord("{")


def _closes(byte: int) -> int:
    return byte == ord("]") or byte == ord("}")


def _after_string(text: Bytes, at: int) -> int:
    at += 1
    while text[at] != ord('"'):
        at += 1 + (text[at] == ord("\\"))
    return at + 1


def _after_value(text: Bytes, at: int, end: int) -> int:
    depth = 0
    while at < end and (depth or not (text[at] == ord(",") or _closes(text[at]))):
        depth += _opens(text[at]) - _closes(text[at])
        at = _after_string(text, at) if text[at] == ord('"') else at + 1
    return at


def _is_at(text: Bytes, at: int, names: Bytes, name: int) -> int:
    size = 0
    while size < length_of(name) and text[at + size] == names[start_of(name) + size]:
        size += 1
    return size == length_of(name)


@kernel
def locate(
    text: Bytes,
    ends: Offsets,
    steps: Longs,
    names: Bytes,
    found: Bytes,
    starts: Offsets,
    stops: Offsets,
) -> int:
    """Where the member at a path lies, with its key. A step is a token for a quoted key and its
    colon in `names`, or an index's complement."""
    for row in range(len(found)):
        member, at, end = ends[row], ends[row], ends[row + 1]
        state = FOUND if at < end else ELSEWHERE
        for n in range(len(steps)):
            step, count = steps[n], 0
            if state != FOUND or text[at] != (ord("[") if step < 0 else ord("{")):
                state = ELSEWHERE
                break
            at += 1
            while not _closes(text[at]):
                if count == ~step if step < 0 else _is_at(text, at, names, step):
                    break
                at, count = _after_value(text, at, end), count + 1
                at += text[at] == ord(",")
            member = at
            if _closes(text[at]):
                state = NEXT if step >= 0 or count == ~step else ELSEWHERE
            elif step >= 0:
                at += length_of(step)
        found[row], starts[row] = state, member
        stops[row] = _after_value(text, member, end)
    return 0


@kernel
def drop_nulls(text: Bytes, ends: Offsets, in_arrays: int, kept: Bytes, kept_ends: Offsets) -> int:
    size = 0
    for row in range(len(ends) - 1):
        at, end, member = ends[row], ends[row + 1], size
        while at < end:
            byte = text[at]
            if byte == ord("n") and at > ends[row] and (in_arrays or text[at - 1] == ord(":")):
                at, size = at + 4, member
                if text[at] == ord(","):
                    at += 1
                else:
                    size -= kept[size - 1] == ord(",")
                continue
            stop = _after_string(text, at) if byte == ord('"') else at + 1
            while at < stop:
                kept[size] = text[at]
                at, size = at + 1, size + 1
            if byte == ord(",") or _opens(byte):
                member = size
        kept_ends[row + 1] = size
    return size


@kernel
def blank_values(text: Bytes, ends: Offsets, kept: Bytes, kept_ends: Offsets) -> int:
    """Replaces strings and numbers by others of the same type, so that many rows become equal."""
    size = 0
    for row in range(len(ends) - 1):
        at, end = ends[row], ends[row + 1]
        while at < end:
            byte, stop = text[at], at + 1
            if byte == ord('"'):
                stop = _after_string(text, at)
                if stop == end or text[stop] != ord(":"):
                    kept[size], at, size = byte, stop - 1, size + 1
            elif byte == ord("-") or ord("0") <= byte <= ord("9"):
                stop = _after_value(text, at, end)
                at, size = stop, _blank_number(text, at + (byte == ord("-")), stop, kept, size)
            while at < stop:
                kept[size] = text[at]
                at, size = at + 1, size + 1
        kept_ends[row + 1] = size
    return size


def _blank_number(text: Bytes, at: int, stop: int, kept: Bytes, size: int) -> int:
    """A decimal's type depends on its number of digits, without the zeros at either end."""
    point, is_double = 0, False
    for n in range(stop - at):
        point = n if text[at + n] == ord(".") else point
        is_double |= text[at + n] == ord("e")
    kept[size] = ord("0") if text[at] == ord("0") and point and not is_double else ord("1")
    if is_double:
        kept[size + 1], kept[size + 2] = ord("e"), ord("0")
    if is_double or not point:
        return size + 1 + 2 * is_double
    while text[stop - 1] == ord("0") and stop - at > point + 2:
        stop -= 1
    for n in range(stop - at - 1):
        kept[size + 1 + n] = ord(".") if n + 1 == point else ord("1")
    if text[stop - 1] == ord("0"):
        kept[size + stop - at - 1] = ord("0")
    return size + stop - at
