"""A compiled kernel does what its Python does."""

import random

import numpy as np
import pytest
from tailrace.native import kernel
from tailrace.native.primitives import (
    WIDTH,
    Bytes,
    Longs,
    Offsets,
    apart,
    below,
    equal,
    first,
    put,
    unlike,
    window,
)

LIMIT = 90


@apart
def middle(a: int, b: int, c: int) -> int:
    return b if a <= b <= c or c < b < a else -a ^ ~c


@kernel
def mixture(data: Bytes, small: Offsets, found: Longs, seed: int) -> int:
    total, other = seed, 1
    for n in range(len(data)):
        if data[n] > LIMIT and not n & 1:
            continue
        if data[n] == ord("\n"):
            break
        total, other = other - small[n] * 3, (total >> 2 | data[n] << 9) + (total != other)
        while other >= 1000:
            other >>= 1
        found[n] += middle(total, other, seed)
        small[n] = total & 0xFFFF
    return total


@kernel
def windows(data: Bytes, at: int, found: Longs, target: Bytes) -> int:
    content = window(data, at)
    found[0], found[1] = equal(content, 200), below(content, 130)
    found[2] = unlike(content, window(data, 1))
    put(target, 3, content)
    return first(found[0])


@kernel
def element(data: Longs, at: int) -> int:
    return data[at]


@kernel
def store(data: Offsets, at: int) -> int:
    data[at] = 1
    return 0


@kernel
def store_window(data: Bytes, at: int) -> int:
    return put(data, at, window(data, 0))


def assert_agrees(function, *arguments):
    copies = [each if isinstance(each, int) else memoryview(each.copy()) for each in arguments]
    assert function(*arguments) == function.__wrapped__(*copies)
    assert all(np.array_equal(*pair) for pair in zip(arguments, copies, strict=True))


def test_statements_and_arithmetic():
    chance = np.random.default_rng(1)
    for size in range(200):
        data, small = chance.integers(0, 256, size, np.uint8), chance.integers(-99, 99, size, "i4")
        assert_agrees(mixture, data, small, chance.integers(-99, 99, size), size - 100)


def test_windows_have_zeros_outside_the_data():
    chance = random.Random(2)
    for size in range(0, 70, 3):
        data = np.array(chance.choices([0, 129, 130, 200], k=size + WIDTH), np.uint8)[:size]
        for at in range(-2, size + 3):
            assert_agrees(windows, data, at, np.zeros(3, np.int64), np.ones(WIDTH + 3, np.uint8))


@pytest.mark.parametrize(
    ("function", "kind", "last"), [(element, "i8", 39), (store, "i4", 39), (store_window, "u1", 8)]
)
def test_an_index_outside_an_array_is_an_error(function, kind, last):
    around = np.zeros(120, kind)
    for at in (-1, last + 1, 1 << 62):
        with pytest.raises(IndexError, match=function.__name__):
            function(around[40:80], at)
    assert not around.any()
    assert function(around[40:80], last) == 0


def test_what_cannot_be_compiled_is_named():
    @kernel
    def halved(number: int) -> int:
        return number // 2

    @kernel
    def mistaken(data: Bytes) -> int:
        return element(data, 0)

    with pytest.raises(SyntaxError, match="halved cannot be compiled at `number // 2`"):
        halved(4)
    with pytest.raises(SyntaxError, match="mistaken cannot be compiled at `data`"):
        mistaken(b"")
