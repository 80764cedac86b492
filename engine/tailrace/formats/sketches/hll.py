"""HLL sketches. The `datasketches` package does the work, but takes values one at a time and no
bytes, so a first sketch is laid out here from hashes."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.errors import QueryError
from tailrace.formats.sketches import expect, library, reading

LEAST_BITS, MOST_BITS, USUAL_BITS = 4, 21, 12
_SLOT_BITS = 26
_COMPACT, _EMPTY, _BYTE_REGISTERS = 8, 4, 8


def coupons(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> Any:
    """From the halves of a hash: a register, and one more than the leading zeros of the other."""
    _, length = np.frexp(second & ~(second >> 1))  # Sparse bits cannot round up.
    return np.minimum(65 - length, 63).astype(np.uint64) << _SLOT_BITS | first % (1 << _SLOT_BITS)


def empty(bits: int) -> bytes:
    return of_coupons(bits, np.zeros(0))


def of_coupons(bits: int, given: NDArray[Any]) -> bytes:
    found = given[np.sort(np.unique(given, return_index=True)[1])].astype("<u4")
    most_listed = 3 << bits - 5 if bits >= 8 else 7
    sketch = _listing(bits, found[:most_listed])
    if len(found) > most_listed:
        sketch = _in_registers(bits, found, most_listed + 1, sketch.get_estimate() + 1)
    return bytes(sketch.serialize_updatable())


def _listing(bits: int, found: NDArray[Any]) -> Any:
    if (count := len(found)) < 8:
        flags = _COMPACT if count else _COMPACT | _EMPTY
        head = bytes([2, 1, 7, bits, 3, flags, count, _BYTE_REGISTERS])
    else:
        head = struct.pack("<8BI", 3, 1, 7, bits, 0, _COMPACT, 0, _BYTE_REGISTERS | 1, count)
    return _read(head + found.tobytes())


def _in_registers(bits: int, found: NDArray[Any], counted: int, so_far: float) -> Any:
    """Each later coupon that raises its register adds the inverse of the chance of that."""
    slots, values = found.astype(int) % (1 << bits), found.astype(int) >> _SLOT_BITS
    order, before = np.argsort(slots, kind="stable"), np.zeros(len(found), int)
    floors = slots[order] << 6
    before[order] = np.maximum(
        np.r_[0, np.maximum.accumulate(floors | values[order])[:-1]] - floors, 0
    )
    drops = np.maximum(0.5**before - 0.5**values, 0)
    chances = 1 - (drops.cumsum() - drops) / (1 << bits)
    total = so_far + np.sum(1 / chances[counted:][drops[counted:] > 0])
    registers = np.zeros(1 << bits, np.uint8)
    np.maximum.at(registers, slots, values.astype(np.uint8))
    weights, is_low = 0.5 ** registers.astype(float), registers < 32
    sums = total, weights[is_low].sum(), weights[~is_low].sum(), np.sum(registers == 0), 0
    head = struct.pack("<8B3d2i", 10, 1, 7, bits, 0, 0, 0, _BYTE_REGISTERS | 2, *sums)
    return _read(head + registers.tobytes())


def _read(data: bytes) -> Any:
    with reading("hll"):
        expect(len(data) >= 8 and LEAST_BITS <= data[3] <= MOST_BITS and data[4] <= data[3])
        expect(data[7] & 3 or data[6] <= 8)
        return library().hll_sketch.deserialize(data)


def union(may_differ: bool, sketches: Sequence[bytes]) -> bytes:
    parts = [_read(data) for data in sketches]
    sizes = sorted({part.lg_config_k for part in parts})
    if len(sizes) > 1 and not may_differ:
        raise QueryError(
            f"[HLL_UNION_DIFFERENT_LG_K] The sketches have lgConfigK {sizes[0]} and {sizes[-1]}. "
            "Set allowDifferentLgConfigK to true to unite them."
        )
    united = library().hll_union(sizes[0])
    with reading("hll"):
        for part in parts:
            united.update(part)
        return bytes(united.get_result(library().HLL_8).serialize_updatable())


def estimate(data: bytes) -> int:
    with reading("hll"):
        value = _read(data).get_estimate()
        expect(0 <= value < 2**63)
    return int(value + 0.5)
