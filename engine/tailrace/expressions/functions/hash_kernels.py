"""Hashes of many byte strings. Each loop replaces a string's seed in `states` by its hash.

The loops mask their results, so they mean the same when Python runs them for a few rows.
"""

import zlib
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tailrace.native import kernel, run_loop
from tailrace.native.primitives import Bytes, Longs

_32, _64 = 2**32 - 1, 2**64 - 1
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_C1, _C2 = 0x87C37B91114253D5, 0x4CF5AD432745937F
_COST_OF_A_BYTE, _COST_OF_A_ROW = 8, 200


class Strings(NamedTuple):
    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def hashes(
    loop: Callable[..., int], strings: Strings, seeds: np.ndarray, *tables: np.ndarray
) -> np.ndarray:
    """The result has the seeds' type."""
    states = seeds.astype(np.uint64)
    bounds = (np.ascontiguousarray(each, np.int64) for each in strings[1:])
    cost = _COST_OF_A_BYTE * len(strings.data) + _COST_OF_A_ROW * len(strings.ends)
    run_loop(loop, cost, strings.data, *bounds, states, *tables)
    return states.astype(seeds.dtype, copy=False)


def _four(data: Bytes, at: int) -> int:
    return data[at] | data[at + 1] << 8 | data[at + 2] << 16 | data[at + 3] << 24


def _eight(data: Bytes, at: int) -> int:
    return _four(data, at) | _four(data, at + 4) << 32


def _shifted(word: int, bits: int) -> int:
    """Java's `>>>`."""
    return word >> bits & (1 << 64 - bits) - 1


def _rotated(word: int, bits: int) -> int:
    return (word << bits | _shifted(word, 64 - bits)) & _64


def _rotated32(word: int, bits: int) -> int:
    return (word << bits | (word & _32) >> 32 - bits) & _32


def _murmur_round(state: int, word: int) -> int:
    return _rotated32(state ^ _rotated32(word * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64


@kernel
def murmur3(data: Bytes, starts: Longs, ends: Longs, states: Longs) -> int:
    for row in range(len(ends)):
        at, end, state = starts[row], ends[row], states[row]
        while at + 4 <= end:
            at, state = at + 4, _murmur_round(state, _four(data, at))
        while at < end:  # Unlike the standard, Spark gives each last byte a round, with its sign.
            at, state = at + 1, _murmur_round(state, (data[at] ^ 0x80) - 0x80)
        state = (state ^ end - starts[row]) & _32
        state = (state ^ state >> 16) * 0x85EBCA6B & _32
        state = (state ^ state >> 13) * 0xC2B2AE35 & _32
        states[row] = state ^ state >> 16
    return 0


def _round(lane: int, word: int) -> int:
    return _rotated(lane + word * _P2, 31) * _P1


def _merged(state: int, lane: int) -> int:
    return (state ^ _round(0, lane)) * _P1 + _P4


@kernel
def xxhash64(data: Bytes, starts: Longs, ends: Longs, states: Longs) -> int:
    for row in range(len(ends)):
        at, end, seed = starts[row], ends[row], states[row]
        state = seed + _P5
        if at + 32 <= end:
            a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
            while at + 32 <= end:
                a, b = _round(a, _eight(data, at)), _round(b, _eight(data, at + 8))
                c, d = _round(c, _eight(data, at + 16)), _round(d, _eight(data, at + 24))
                at += 32
            state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
            state = _merged(_merged(_merged(_merged(state, a), b), c), d)
        state += end - starts[row]
        while at + 8 <= end:
            at, state = at + 8, _rotated(state ^ _round(0, _eight(data, at)), 27) * _P1 + _P4
        if at + 4 <= end:
            at, state = at + 4, _rotated(state ^ _four(data, at) * _P1, 23) * _P2 + _P3
        while at < end:
            at, state = at + 1, _rotated(state ^ data[at] * _P5, 11) * _P1
        state = (state ^ _shifted(state, 33)) * _P2
        state = (state ^ _shifted(state, 29)) * _P3
        states[row] = (state ^ _shifted(state, 32)) & _64
    return 0


@cache
def crc32_table() -> np.ndarray:
    """What each byte adds to the remainder."""
    return np.array([zlib.crc32(bytes([byte]), _32) ^ _32 for byte in range(256)], np.int64)


@kernel
def crc32(data: Bytes, starts: Longs, ends: Longs, states: Longs, table: Longs) -> int:
    for row in range(len(ends)):
        at, end, state = starts[row], ends[row], states[row] ^ _32
        while at < end:
            at, state = at + 1, table[(state ^ data[at]) & 0xFF] ^ state >> 8
        states[row] = state ^ _32
    return 0


def _scattered(word: int) -> int:
    word = (word ^ _shifted(word, 33)) * 0xFF51AFD7ED558CCD
    word = (word ^ _shifted(word, 33)) * 0xC4CEB9FE1A85EC53
    return word ^ _shifted(word, 33)


@kernel
def murmur128(data: Bytes, starts: Longs, ends: Longs, states: Longs) -> int:
    """`states` has the first halves of all rows, and then the second halves."""
    for row in range(len(ends)):
        at, end, a, b = starts[row], ends[row], states[row], states[len(ends) + row]
        while at + 16 <= end:
            a ^= _rotated(_eight(data, at) * _C1, 31) * _C2
            a = ((_rotated(a, 27) + b) * 5 + 0x52DCE729) & _64
            b ^= _rotated(_eight(data, at + 8) * _C2, 33) * _C1
            b = ((_rotated(b, 31) + a) * 5 + 0x38495AB5) & _64
            at += 16
        low, high = 0, 0
        for n in range(end - at):
            if n < 8:
                low |= data[at + n] << 8 * n
            else:
                high |= data[at + n] << 8 * (n - 8)
        a ^= _rotated(low * _C1, 31) * _C2 ^ end - starts[row]
        b ^= _rotated(high * _C2, 33) * _C1 ^ end - starts[row]
        a, b = _scattered(a + b), _scattered(a + b + b)
        states[row], states[len(ends) + row] = (a + b) & _64, (a + b + b) & _64
    return 0
