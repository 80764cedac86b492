"""The keys that the parsing kernel meets, and the metadata that lists those of one row."""

from tailrace.formats.json.column_kernels import unescape
from tailrace.formats.json.split_kernels import copy, is_repeated
from tailrace.formats.json.tokens import (
    ESCAPED,
    INVALID,
    KIND,
    end_of,
    length_of,
    start_of,
    token_for,
)
from tailrace.formats.variant.layout import (
    put_number,
)
from tailrace.native.primitives import (
    WIDTH,
    Bytes,
    Longs,
    apart,
    equal,
    first,
    window,
)

_BUCKETS = 1 << 12
_MOST_KEYS = _BUCKETS * 3 // 4
# The words of `keys`: some counts, then the row's keys in order, and then a hash table.
_KNOWN, _POOL_SIZE, _ROW, _LISTED, _LATEST, DOUBLES, _LIST = range(7)
_TABLE = _LIST + _MOST_KEYS
# A key's words: its token into the pool, the key that last followed it, its last row, its id there.
_FOLLOWER, _LAST_ROW, ID = 1, 2, 3
KEYS_WORDS = _TABLE + 4 * _BUCKETS


def begin_row(keys: Longs) -> int:
    if keys[_KNOWN] > _MOST_KEYS >> 1:
        keys[_KNOWN] = 0
        for n in range(4 * _BUCKETS):
            keys[_TABLE + n] = 0
    keys[_ROW], keys[_LISTED] = keys[_ROW] + 1, 0
    return 0


def key_for(data: Bytes, token: int, keys: Longs, pool: Bytes) -> int:
    """Its place in `keys`. Most keys follow the same one as they did before."""
    latest, length = keys[_LATEST] if keys[_LATEST] else _TABLE, length_of(token) - 2
    key = keys[latest + _FOLLOWER]
    if (
        not key
        or token & KIND == ESCAPED
        or length_of(keys[key]) != length
        or not is_repeated(data, start_of(token) + 1, pool, start_of(keys[key]), length)
    ):
        key = _look_up(data, token, keys, pool)
        if key == INVALID:
            return INVALID
        keys[latest + _FOLLOWER] = key
    keys[_LATEST] = key
    if keys[key + _LAST_ROW] != keys[_ROW]:
        listed = keys[_LISTED]
        keys[key + _LAST_ROW], keys[key + ID], keys[_LIST + listed] = keys[_ROW], listed, key
        keys[_LISTED] = listed + 1
    return key


@apart
def _look_up(data: Bytes, token: int, keys: Longs, pool: Bytes) -> int:
    start, bucket = keys[_POOL_SIZE], 0
    length = unescaped(data, token, pool, start)
    if length == INVALID:
        return INVALID
    for n in range(length):
        bucket = (bucket * 167 + pool[start + n]) & _BUCKETS - 1
    probe = 0
    while keys[_TABLE + 4 * bucket]:
        known = keys[_TABLE + 4 * bucket]
        if length_of(known) == length and is_repeated(pool, start, pool, start_of(known), length):
            return _TABLE + 4 * bucket
        probe += 1
        bucket = (bucket + probe) & _BUCKETS - 1
    if keys[_KNOWN] == _MOST_KEYS:
        return INVALID
    keys[_TABLE + 4 * bucket] = token_for(start, start + length, 1)
    keys[_KNOWN], keys[_POOL_SIZE] = keys[_KNOWN] + 1, start + length
    return _TABLE + 4 * bucket


@apart
def unescaped(data: Bytes, token: int, text: Bytes, size: int) -> int:
    """Returns the length. Half of a surrogate pair is INVALID, and shows as one more `?`."""
    end = unescape(data, start_of(token) + 1, end_of(token) - 1, text, size)
    is_whole = _questions(text, size, end) == _questions(data, start_of(token), end_of(token))
    return end - size if is_whole else INVALID


def _questions(data: Bytes, at: int, end: int) -> int:
    count = 0
    while at < end:
        marks = equal(window(data, at), ord("?"))
        while marks:
            count, marks = count + (at + first(marks) < end), marks & marks - 1
        at += WIDTH
    return count


def width_for(greatest: int) -> int:
    return 1 + (greatest >= 1 << 8) + (greatest >= 1 << 16) + (greatest >= 1 << 24)


def list_keys(keys: Longs, pool: Bytes, metadata: Bytes, at: int) -> int:
    count, total = keys[_LISTED], 0
    for n in range(count):
        total += length_of(keys[keys[_LIST + n]])
    width = width_for(count | total)
    at = put_number(metadata, at, 1 + width, count << 8 | 1 | width - 1 << 6)
    at = put_number(metadata, at, width, 0)
    texts, total = at + count * width, 0
    for n in range(count):
        token = keys[keys[_LIST + n]]
        copy(pool, start_of(token), length_of(token), metadata, texts + total)
        total += length_of(token)
        at = put_number(metadata, at, width, total)
    return texts + total
