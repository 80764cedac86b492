"""Sketches of frequent items, each followed by Spark's count of nulls. The layout of an item is
Spark's own, so it is kept here as those bytes."""

import math
import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.formats.sketches import expect, reading

# The mark that comes before an item, and its layout. A string's is that of its length.
LAYOUTS = {
    "tinyint": (b"\2", "<b"),
    "smallint": (b"\3", "<h"),
    "int": (b"\11", "<i"),
    "bigint": (b"", "<q"),
    "float": (b"\6", "<f"),
    "double": (b"", "<d"),
    "string": (b"", "<I"),
}
_FAMILY, _EMPTY, _LOAD = 10, 5, 0.75


class Sketch(NamedTuple):
    bits: int
    counts: dict[bytes, int]
    total: int = 0
    taken: int = 0
    """What was subtracted from every count to make room."""
    nulls: int = 0


def bits_for(items: int) -> int:
    return max(3, (math.ceil(items / _LOAD) - 1).bit_length())


def item_of(kind: str, value: Any) -> bytes:
    mark, layout = LAYOUTS[kind]
    text = value.encode() if kind == "string" else b""
    return mark + struct.pack(layout, len(text) if kind == "string" else value) + text


def value_of(kind: str, item: bytes) -> Any:
    mark, layout = LAYOUTS[kind]
    if kind == "string":
        return item[4:].decode(errors="replace")
    return struct.unpack_from(layout, item, len(mark))[0]


def merged(bits: int, sketches: Sequence[Sketch]) -> Sketch:
    counts, room = Counter[bytes](), int(_LOAD * 2**bits)
    for sketch in sketches:
        counts.update(sketch.counts)
    cut = sorted(counts.values())[-room - 1] if len(counts) > room else 0
    kept = {item: count - cut for item, count in sorted(counts.items()) if count > cut}
    total, taken, nulls = map(sum, zip(*(sketch[2:] for sketch in sketches), strict=True))
    return Sketch(bits, kept, total, taken + cut, nulls)


def read(kind: str, data: bytes) -> Sketch:
    (mark, layout), counts = LAYOUTS[kind], {}
    with reading("approx_top_k"):
        _, version, family, bits, _, flags = struct.unpack_from("6B", data)
        expect((version, family) == (1, _FAMILY) and 3 <= bits <= 26)
        size, total, taken = (0, 0, 0) if flags & _EMPTY else struct.unpack_from("<I4x2q", data, 8)
        at = 8 if flags & _EMPTY else 32 + 8 * size
        for count in struct.unpack_from(f"<{size}q", data, at - 8 * size):
            end = at + len(mark) + struct.calcsize(layout)
            end += struct.unpack_from(layout, data, at)[0] if kind == "string" else 0
            counts[data[at:end]], at = count, end
        return Sketch(bits, counts, total, taken, *struct.unpack(">q", data[at:]))


def write(sketch: Sketch) -> bytes:
    bits, counts, total, taken, nulls = sketch
    size = len(counts)
    head = bytes([4 if size else 1, 1, _FAMILY, bits, bits_for(size), 0 if size else _EMPTY, 0, 0])
    numbers = struct.pack(f"<I4x{size + 2}q", size, total, taken, *counts.values()) if size else b""
    return b"".join([head, numbers, *counts, struct.pack(">q", nulls)])
