"""Spark's generators of random numbers. Each gives the first values that follow from a seed."""

import numpy as np

from tailrace.expressions.functions.strict_maths import log
from tailrace.native import kernel, run_loop
from tailrace.native.primitives import Longs

_U = np.uint64
_MASK, _WORD = 2**32 - 1, 2**64 - 1
_COST_OF_A_WORD = 20


def words(seed: int, count: int) -> np.ndarray:
    """The states of XORShiftRandom."""
    states = np.full(count + 1, _scrambled(seed), _U)
    run_loop(_shift, _COST_OF_A_WORD * count, states)
    return states[1:]


@kernel
def _shift(states: Longs) -> int:
    """Each state from the one before it."""
    state = states[0]
    for n in range(len(states) - 1):
        state ^= state << 21 & _WORD
        state ^= state >> 35 & (1 << 29) - 1
        state ^= state << 4 & _WORD
        states[n + 1] = state
    return 0


def doubles(seed: int, count: int) -> np.ndarray:
    high, low = words(seed, 2 * count).reshape(-1, 2).T
    return np.asarray((((high & _U(2**26 - 1)) << _U(27)) + (low & _U(2**27 - 1))) / 2**53)


def gaussians(seed: int, count: int) -> np.ndarray:
    """Java's polar method, which rejects about a fifth of the points."""
    points = 2 * doubles(seed, 2 * count + 200).reshape(-1, 2) - 1
    squares = points[:, 0] ** 2 + points[:, 1] ** 2
    inside = (squares > 0) & (squares < 1)
    scales = np.sqrt(-2 * log(squares[inside]) / squares[inside])
    return np.asarray((points[inside] * scales[:, None]).ravel()[:count])


def twisted(seed: int, count: int) -> np.ndarray:
    """32-bit words from the Mersenne Twister, seeded as Commons Math seeds it."""
    generator = np.random.RandomState([seed >> 32 & _MASK, seed & _MASK])
    return generator.randint(0, 2**32, count, np.uint32)


def _scrambled(seed: int) -> int:
    data = (seed % 2**64).to_bytes(8, "big")
    low = _murmur3(data, 0x3C074A61)
    return _murmur3(data, low) << 32 | low


def _murmur3(data: bytes, state: int) -> int:
    def rotated(value: int, bits: int) -> int:
        return (value << bits | (value & _MASK) >> (32 - bits)) & _MASK

    for word in np.frombuffer(data, "<u4").tolist():
        state ^= rotated(word * 0xCC9E2D51, 15) * 0x1B873593 & _MASK
        state = (rotated(state, 13) * 5 + 0xE6546B64) & _MASK
    state ^= len(data)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & _MASK
    return state
