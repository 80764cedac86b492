"""Kernels that take a column of tokens apart: text into lines, and containers into their values."""

from tailrace.formats.json.tokens import (
    INVALID,
    KIND,
    OBJECT,
    PLAIN,
    WHOLE,
    after_colon,
    after_digits,
    after_plain_text,
    after_space,
    end_of,
    key_at,
    length_of,
    peek,
    skip_space,
    start_of,
    token_for,
    valid_value_at,
    value_at,
)
from tailrace.native import kernel
from tailrace.native.primitives import (
    WIDTH,
    Bytes,
    Longs,
    Offsets,
    apart,
    equal,
    first,
    put,
    unlike,
    window,
)

UNUSED = -1
BUCKETS = 1 << 12
MAX_KEYS = BUCKETS // 2
_MAX_PROBES = 32
_NO_ROOM = -2
_GUESS = 3
"""Words for each member of the object before: its lead-in's start and length, and its column."""


@kernel
def split_lines(data: Bytes, lines: Longs) -> int:
    """Returns how many there are, even if not all fit."""
    count, start, at = 0, 0, 0
    while at < len(data):
        near, far = window(data, at), window(data, at + WIDTH)
        breaks = equal(near, 10) | equal(near, 13) | (equal(far, 10) | equal(far, 13)) << WIDTH
        while breaks:
            end = at + first(breaks)
            breaks &= breaks - 1
            if end >= start:  # Or else it is the second half of \r\n.
                if count < len(lines):
                    lines[count] = token_for(start, end, OBJECT)
                count += 1
                start = end + 1 + (data[end] == 13 and peek(data, end + 1, len(data)) == 10)
        at += 2 * WIDTH
    return count


@kernel
def split_objects(
    data: Bytes,
    objects: Longs,
    members: Longs,
    odd: Bytes,
    keys: Longs,
    pool: Bytes,
    guesses: Longs,
) -> int:
    """`members` starts empty, and gets a row of tokens for each column that `keys` names.

    Most objects have the keys of the one before. So all from one value to the next, its lead-in, is
    first compared with what stood there, and is parsed only if it differs."""
    for row in range(len(objects)):
        if not objects[row]:
            continue
        at, end, guess = start_of(objects[row]), end_of(objects[row]), 0
        is_good = 0
        while at < end:
            if at == end - 1:
                is_good = guess and data[at] == ord("}")
                break
            size = guesses[guess + 1]
            if size and is_repeated(data, at, data, guesses[guess], size):
                column = guesses[guess + 2]
                at += size
            else:
                lead_in, at = at, after_space(data, at, end)
                if guess and peek(data, at, end) == ord("}"):
                    is_good = after_space(data, at + 1, end) == end
                    break
                if peek(data, at, end) != (ord(",") if guess else ord("{")):
                    break
                at = after_space(data, at + 1, end)
                key = key_at(data, at, end)
                if key == INVALID:
                    is_empty = not guess and peek(data, at, end) == ord("}")
                    is_good = is_empty and after_space(data, at + 1, end) == end
                    break
                at, column = after_colon(data, key, end), _column_of(data, key, keys, pool)
                if at == end or column == _NO_ROOM:
                    break
                guesses[guess], guesses[guess + 1], guesses[guess + 2] = (
                    lead_in,
                    at - lead_in,
                    column,
                )
            start, letter = at, peek(data, at, end)
            if letter == ord('"'):
                at, kind = after_plain_text(data, at + 1, end) + 1, PLAIN
                is_usual = at <= end and data[at - 1] == ord('"')
            else:
                at, kind = after_digits(data, at), WHOLE
                is_usual = at > start and letter > ord("0") and _is_closing(peek(data, at, end))
            if not is_usual:
                value = value_at(data, skip_space(data, start, end), end)
                if value == INVALID:
                    break
                start, at, kind = start_of(value), end_of(value), value & KIND
            if column != UNUSED:
                if members[column * len(objects) + row]:
                    break
                members[column * len(objects) + row] = token_for(start, at, kind)
            if guess + _GUESS < len(guesses):
                guess += _GUESS
        if not is_good:
            odd[row] = True
    return 0


def _is_closing(letter: int) -> bool:
    return letter == ord(",") or letter == ord("}")


def is_repeated(data: Bytes, at: int, other: Bytes, other_at: int, size: int) -> int:
    while size > WIDTH:
        if unlike(window(data, at), window(other, other_at)):
            return False
        at, other_at, size = at + WIDTH, other_at + WIDTH, size - WIDTH
    return first(unlike(window(data, at), window(other, other_at))) >= size


@apart
def _column_of(data: Bytes, key: int, keys: Longs, pool: Bytes) -> int:
    """`keys` is a hash table of spellings. It has a token into the pool for each bucket, then a
    column for each, then the count of spellings and the pool's length. A new one has no column."""
    start, size, bucket = start_of(key), length_of(key), 0
    for n in range(size):
        bucket = (bucket * 167 + data[start + n]) & BUCKETS - 1
    for probe in range(_MAX_PROBES):
        bucket = (bucket + probe) & BUCKETS - 1
        known = keys[bucket]
        if length_of(known) == size and is_repeated(data, start, pool, start_of(known), size):
            return keys[BUCKETS + bucket]
        if not known:
            filled = keys[2 * BUCKETS + 1]
            if keys[2 * BUCKETS] == MAX_KEYS or filled + size + WIDTH > len(pool):
                break
            copy(data, start, size, pool, filled)
            keys[bucket], keys[BUCKETS + bucket] = token_for(filled, filled + size, 0), UNUSED
            keys[2 * BUCKETS] += 1
            keys[2 * BUCKETS + 1] += size
            return UNUSED
    return _NO_ROOM


def copy(data: Bytes, start: int, size: int, target: Bytes, at: int) -> int:
    """It may write up to a window more. Returns where the copy ends."""
    done = 0
    while done < size:
        put(target, at + done, window(data, start + done))
        done += WIDTH
    return at + size


@kernel
def split_items(data: Bytes, containers: Longs, offsets: Offsets, keys: Longs, items: Longs) -> int:
    """Of containers known to be valid. Returns how many items there are, even if not all fit."""
    count = 0
    for row in range(len(containers)):
        container = containers[row]
        end = end_of(container)
        at = skip_space(data, start_of(container) + 1, end)
        while at < end - 1:
            key = key_at(data, at, end) if container & KIND == OBJECT else 0
            item = valid_value_at(data, after_colon(data, key, end) if key else at, end)
            if count < len(items):
                keys[count], items[count] = key, item
            count += 1
            if item == INVALID:
                return INVALID
            at = skip_space(data, skip_space(data, end_of(item), end) + 1, end)
        offsets[row + 1] = count
    return count


@kernel
def rule_out(data: Bytes, strings: Longs, texts: Bytes, unwanted: Bytes) -> int:
    """Marks the strings that plainly start like none of the texts. Each of those fills a window:
    in quotes, and then with zeros."""
    for row in range(len(strings)):
        token = strings[row]
        content, is_other = window(data, start_of(token)), token & KIND == PLAIN
        at = 0
        while at < len(texts):
            text, at = window(texts, at), at + WIDTH
            is_other &= unlike(content, text) & ~equal(text, 0) != 0
        unwanted[row] |= is_other
    return 0
