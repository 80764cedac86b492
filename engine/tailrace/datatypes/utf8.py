"""Strings whose bytes are not UTF-8.

Spark keeps such bytes, but DuckDB needs valid text. So each invalid byte is escaped as four
characters: the greatest character that sorts before the bytes from there on, the two noncharacters
of MARK, and the character whose code is the byte. Escaped strings then compare and sort as their
bytes do, and valid text is unchanged.

State holds strings in this form, so it is part of the checkpoint format.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.datatypes import utf8_kernels
from tailrace.native import run_loop

MARK = utf8_kernels.MARK
_COST_OF_A_BYTE = 20
_MARK_BYTES = MARK.encode()
_ESCAPE = re.compile(f"(?s).{MARK}([\x80-\xff])")
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")  # Java replaces these bytes as one.

Values = TypeVar("Values", pa.Array, pa.ChunkedArray, pa.Table)


def escape(data: bytes) -> str:
    return str(from_bytes(pa.array([data], pa.binary()))[0])


def unescape(text: str) -> bytes:
    halves = _ESCAPE.sub(lambda found: chr(0xDC00 + ord(found[1])), text)
    return halves.encode(errors="surrogateescape")


def java_string(data: bytes) -> str:
    """Decodes as Java does, with a replacement character for each invalid sequence."""
    return _SURROGATE.sub(b"\xff", data).decode(errors="replace")


def repair(text: str) -> str:
    return java_string(unescape(text)) if MARK in text else text


def from_bytes(values: pa.Array) -> pa.Array:
    """Binary values as strings, with escapes."""
    if (texts := _if_plain(values)) is not None:
        return texts
    data, ends = _spans(values)
    text, text_ends = np.empty(utf8_kernels.GROWTH * len(data), np.uint8), np.zeros_like(ends)
    cost = _COST_OF_A_BYTE * len(data)
    size = run_loop(utf8_kernels.escape_rows, cost, data, ends, text, text_ends)
    if size != text_ends[-1]:
        raise pa.ArrowCapacityError("Strings that are not UTF-8 take over 2 GiB once escaped.")
    buffers = [values.is_valid().buffers()[1], *map(pa.py_buffer, (text_ends, text[:size].copy()))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def decoded(decode: Callable[[bytes], str], values: pa.Array) -> pa.Array:
    """Binary values as strings. `decode` is needed only if some are not plain UTF-8."""
    if (texts := _if_plain(values)) is not None:
        return texts
    return pa.array([v if v is None else decode(v) for v in values.to_pylist()], pa.string())


def _if_plain(values: pa.Array) -> pa.Array | None:
    try:
        return None if _has_mark(values) else values.cast(pa.string())
    except pa.ArrowInvalid:
        return None


def escaped(values: Values) -> Values:
    """Escapes the bytes that are not UTF-8, in strings at any depth."""
    return _each_string(lambda texts: from_bytes(texts.view(pa.binary())), values)


def unescaped(values: Values) -> Values:
    """Restores the strings' bytes, for a file. Arrow's text functions must not get the result."""
    return _each_string(partial(_changed, unescape), values)


def repaired(values: Values) -> Values:
    """Replaces escaped bytes by U+FFFD, as Spark does for whatever needs valid text."""
    return _each_string(partial(_changed, repair), values)


def _changed(change: Callable[[str], str | bytes], texts: pa.Array) -> pa.Array:
    if not _has_mark(texts):
        return texts
    values = [text and (change(text) if MARK in text else text) for text in texts.to_pylist()]
    return pa.array(values, pa.binary()).view(pa.string())


def _has_mark(values: pa.Array) -> bool:
    if not (len(values) and values.buffers()[2]):
        return False
    data, _ = _spans(values)
    return bool(data.max(initial=0) >= _MARK_BYTES[0]) and _MARK_BYTES in data.tobytes()


def _spans(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, buffer = values.buffers()
    ends = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
    return np.frombuffer(buffer, np.uint8)[ends[0] : ends[-1]], ends - ends[0]


def _each_string(change: Callable[[pa.Array], pa.Array], values: Any) -> Any:
    inner = partial(_each_string, change)
    if isinstance(values, pa.Table):
        columns = list(map(inner, values.columns))
        return pa.Table.from_arrays(columns, schema=values.schema) if columns else values
    if not _holds_strings(kind := values.type):
        return values
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(inner, values.chunks), kind)
    if kind == pa.string():
        return change(values)
    if pa.types.is_struct(kind):
        members = [inner(values.field(n)) for n in range(kind.num_fields)]
        mask = values.is_null() if values.null_count else None
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=mask)
    buffers = values.buffers()[:2]
    return pa.Array.from_buffers(
        kind, len(values), buffers, -1, values.offset, [inner(values.values)]
    )


def _holds_strings(kind: pa.DataType) -> bool:
    members = (kind.field(n).type for n in range(kind.num_fields))
    return kind == pa.string() or any(map(_holds_strings, members))
