"""Strings whose bytes are not UTF-8.

Spark keeps such bytes, but DuckDB needs valid text. So each invalid byte is escaped as four
characters: the greatest character that sorts before the bytes from there on, the two noncharacters
of MARK, and the character whose code is the byte. Escaped strings then compare and sort as their
bytes do, and valid text is unchanged.

State holds strings in this form, so it is part of the checkpoint format.
"""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

MARK = "\U0010ffff\ufdd0"
_MARK_BYTES = MARK.encode()
_ESCAPE = re.compile(f"(?s).{MARK}([\x80-\xff])")
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")  # Java replaces these bytes as one.

Values = TypeVar("Values", pa.Array, pa.ChunkedArray, pa.Table)


def escape(data: bytes) -> str:
    parts = [part.decode(errors=__name__) for part in data.split(_MARK_BYTES)]
    return parts[0] if len(parts) == 1 else _ESCAPED_MARK.join(parts)


def unescape(text: str) -> bytes:
    halves = _ESCAPE.sub(lambda found: chr(0xDC00 + ord(found[1])), text)
    return halves.encode(errors="surrogateescape")


def java_string(data: bytes) -> str:
    """Decodes as Java does, with a replacement character for each invalid sequence."""
    return _SURROGATE.sub(b"\xff", data).decode(errors="replace")


def repair(text: str) -> str:
    return java_string(unescape(text)) if MARK in text else text


@lru_cache(1 << 16)
def _escape_first(data: bytes) -> str:
    count = bisect_right(range(0x10FFFF), data, key=lambda n: chr(n).encode(errors="surrogatepass"))
    return f"{chr(0xD7FF if 0xD800 < count <= 0xE000 else count - 1)}{MARK}{chr(data[0])}"


def _on_fault(error: Any) -> tuple[str, int]:
    return _escape_first(error.object[error.start : error.end + 1]), error.start + 1


codecs.register_error(__name__, _on_fault)
_ESCAPED_MARK = "".join(_escape_first(_MARK_BYTES[n:]) for n in range(4)) + MARK[1]


def decoded(decode: Callable[[bytes], str], values: pa.Array) -> pa.Array:
    """Binary values as strings. `decode` is needed only if some are not plain UTF-8."""
    if not _has_mark(values):
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:
            pass
    return pa.array([v if v is None else decode(v) for v in values.to_pylist()], pa.string())


def escaped(values: Values) -> Values:
    """Escapes the bytes that are not UTF-8, in strings at any depth."""
    return _each_string(lambda texts: decoded(escape, texts.view(pa.binary())), values)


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
    _, offsets, buffer = values.buffers()
    if not (len(values) and buffer):
        return False
    ends = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
    data = np.frombuffer(buffer, np.uint8)[ends[0] : ends[-1]]
    return bool(data.max(initial=0) >= _MARK_BYTES[0]) and _MARK_BYTES in data.tobytes()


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
