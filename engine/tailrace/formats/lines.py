"""Formats with one record to a line."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.decoding import BadRecord, Chunk, Decoded, Request

BLOCK_BYTES = 4 << 20
"""Large enough to hide the fixed cost of decoding, and small enough for the processor's cache."""
MAX_RECORD_BYTES = 64 << 20
EXCERPT_BYTES = 1024
BREAK = re.compile(rb"\r\n?|\n")
_BINARY = pa.binary()
_LONE_RETURN = re.compile(rb"\r(?!\n)")


@dataclass(frozen=True)
class OversizedRecord:
    """Stands for a record that is too long to hold."""

    beginning: bytes
    size: int

    @classmethod
    def of(cls, data: bytes, size: int) -> "OversizedRecord":
        return cls(data[:EXCERPT_BYTES].decode(errors="ignore").encode(), size)

    def chunk(self, place: str, request: Request) -> Chunk:
        reason = (
            f"it has {self.size:,} bytes, over the limit of {MAX_RECORD_BYTES >> 20} MiB, so only "
            "its beginning is kept here. Look for a missing newline, quote or bracket"
        )
        rows = int(request.permissive)
        nulls = request.table([pa.nulls(rows, f.type.arrow()) for f in request.fields], rows)
        return Chunk(nulls, [BadRecord(place, self.beginning, reason)])


def place_of(name: str, line: int, byte: int) -> str:
    """The line is 0 where it is not known."""
    return f"{name}, {f'line {line}, ' if line else ''}byte {byte}"


def read_lines(
    file: BinaryIO,
    start: int,
    name: str,
    request: Request,
    decode: Callable[[bytes], tuple[Decoded, int]],
) -> Iterator[Chunk]:
    """`decode` gets whole lines, of which some may need `with_newlines`. It numbers its records
    by line, and also says how many lines there were."""
    line = 0 if start else 1
    for offset, block in _as_written(file, start):
        if isinstance(block, OversizedRecord):
            chunk, count = block.chunk(place_of(name, line, offset), request), 1
        else:
            decoded, count = decode(block)
            starts: Any = {r.index: r.start for r in decoded.rejects}
            if None in starts.values():
                starts = line_starts(with_newlines(block)).tolist()
            bad = [
                BadRecord(
                    place_of(name, line and line + r.index, offset + starts[r.index]),
                    r.raw,
                    r.reason,
                )
                for r in decoded.rejects
            ]
            chunk = Chunk(decoded.table, bad, passed_over=decoded.passed_over)
        line = line and line + count
        yield chunk


def skip_byte_order_mark(file: BinaryIO, start: int) -> int:
    """Go to `start`, or past the mark that Windows puts before UTF-8."""
    file.seek(start)
    if not start and file.read(3) == codecs.BOM_UTF8:
        start = 3
    return file.seek(start)


def blocks(file: BinaryIO, start: int) -> Iterator[tuple[int, bytes | OversizedRecord]]:
    for offset, block in _as_written(file, start):
        yield offset, with_newlines(block) if isinstance(block, bytes) else block


def _as_written(file: BinaryIO, start: int) -> Iterator[tuple[int, bytes | OversizedRecord]]:
    offset, rest = skip_byte_order_mark(file, start), b""
    while more := read_more(file, len(rest)):
        end = whole_lines_length(more)
        if end:
            block = b"".join([rest, memoryview(more)[:end]]) if rest else more[:end]
            yield offset, _ended(block)
            offset, rest = offset + len(block), b""
        rest += more[end:]
        if len(rest) > MAX_RECORD_BYTES:
            size = _length_of_line(file, rest)
            too_long = size > MAX_RECORD_BYTES
            yield offset, OversizedRecord.of(rest, size) if too_long else _ended(rest[:size])
            offset, rest = file.seek(offset + size), b""
    if rest:
        yield offset, rest + b"\n"


def read_more(file: BinaryIO, held: int) -> bytes:
    """Reads larger blocks as an unfinished record grows, up to just past the size limit."""
    return file.read(min(max(BLOCK_BYTES, held), MAX_RECORD_BYTES + 1 - held))


def _length_of_line(file: BinaryIO, data: bytes) -> int:
    size = 0
    while data:
        data += file.read(1) if data.endswith(b"\r") else b""
        if (b"\n" in data or b"\r" in data) and (found := BREAK.search(data)):
            return size + found.end()
        size, data = size + len(data), file.read(BLOCK_BYTES)
    return size


def whole_lines_length(data: bytes) -> int:
    """A final \\r may be the first half of \\r\\n, so it waits for the next read."""
    return (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)


def _ended(block: bytes) -> bytes:
    return block[:-1] + b"\n" if block.endswith(b"\r") else block


def with_newlines(block: bytes) -> bytes:
    """A \\r alone ends a line too."""
    if b"\r" not in block:
        return block
    data = np.frombuffer(block, np.uint8)
    followers = data.take(np.flatnonzero(data == ord("\r")) + 1, mode="clip")
    return block if (followers == ord("\n")).all() else _LONE_RETURN.sub(b"\n", block)


def count_bytes(data: bytes, value: int) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == value))


def line_starts(block: bytes) -> np.ndarray:
    """Where each line starts, and then where the last one ends."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    return np.concatenate([[0], ends])


def line_ends(block: bytes, starts: np.ndarray) -> np.ndarray:
    """Where each line's content ends, before its \\n or \\r\\n."""
    ends = starts[1:] - 1
    has_return = (ends > starts[:-1]) & (np.frombuffer(block, np.uint8)[ends - 1] == ord("\r"))
    return np.asarray(ends - has_return)


def cut(data: bytes, starts: np.ndarray, ends: np.ndarray, kind: pa.DataType = _BINARY) -> pa.Array:
    """The given ascending spans of the data, as a column."""
    offsets = np.empty(2 * len(starts), np.int32)
    offsets[0::2], offsets[1::2] = starts, ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    spans_and_gaps = pa.Array.from_buffers(kind, len(offsets) - 1, buffers)
    return pc.take(spans_and_gaps, pa.arange(0, len(offsets), 2), boundscheck=False)


def is_ascii(data: bytes | memoryview) -> bool:
    return bool(np.frombuffer(data, np.uint8).max(initial=0) < 0x80)


def is_utf8(data: bytes | memoryview) -> bool:
    if is_ascii(data):
        return True
    try:
        offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
        text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)])
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


NOT_UTF8 = "it is not UTF-8 text. Save the input as UTF-8"
