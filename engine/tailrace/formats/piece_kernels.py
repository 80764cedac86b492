"""Kernels that write a column of records or of numbers. `out` needs a window to spare."""

from tailrace.formats.json.writer_kernels import write_decimal
from tailrace.native import kernel
from tailrace.native.primitives import WIDTH, Bytes, Longs, Offsets, put, window


@kernel
def interleave(
    data: Bytes, starts: Offsets, layout: Longs, masks: Bytes, out: Bytes, ends: Offsets
) -> int:
    """`layout` has three numbers for each piece: its first place in `starts`, 1 for a column or 0
    for a constant, and its first place in `masks`."""
    size = 0
    for row in range(len(ends) - 1):
        piece = 0
        while piece < len(layout):
            if masks[layout[piece + 2] + row]:
                place = layout[piece] + layout[piece + 1] * row
                at, end = starts[place], starts[place + 1]
                put(out, size, window(data, at))
                while end - at > WIDTH:
                    at, size = at + WIDTH, size + WIDTH
                    put(out, size, window(data, at))
                size += end - at
            piece += 3
        ends[row + 1] = size
    return size


@kernel
def write_decimals(unscaled: Longs, scale: int, fewest: int, out: Bytes, ends: Offsets) -> int:
    size = 0
    for row in range(len(unscaled)):
        size = write_decimal(unscaled[row], scale, fewest, out, size)
        ends[row + 1] = size
    return size


@kernel
def write_varints(numbers: Longs, out: Bytes, ends: Offsets) -> int:
    """Seven bits to a byte, from the lowest on, with the sign in the very lowest."""
    size = 0
    for row in range(len(numbers)):
        number = numbers[row]
        rest = number ^ number >> 63
        byte, rest = (rest & 0x3F) << 1 | (number < 0), rest >> 6
        while rest:
            out[size] = byte | 0x80
            byte, rest, size = rest & 0x7F, rest >> 7, size + 1
        out[size] = byte
        size += 1
        ends[row + 1] = size
    return size
