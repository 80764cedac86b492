"""Helpers with which string functions take and give bytes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import BINARY, STRING, VOID
from tailrace.expressions.coercion import coerce, mismatch
from tailrace.expressions.decoding import Decoder
from tailrace.expressions.tree import Expr, in_python


@dataclass(frozen=True, kw_only=True)
class Slicer(Decoder):
    """The same bytes of each record, such as all that follow a schema registry's header."""

    start: int
    stop: int
    is_light: bool = True

    def decode(self, records: pa.Array) -> pa.Array:
        return pc.binary_slice(records, self.start, self.stop)


def bytes_of(value: Expr) -> Expr:
    return coerce(value, BINARY)


def only_text(value: Expr) -> Expr:
    """For the functions that do not turn a number or a time into text."""
    if value.type not in (STRING, BINARY, VOID):
        raise mismatch(value, "string")
    return coerce(value, STRING)


def as_latin1(value: Expr) -> Expr:
    """The bytes as text, with one character for each."""
    return in_python(STRING, _widened, value)


def from_latin1(text: Expr) -> Expr:
    return in_python(BINARY, _narrowed, text)


def bytewise(rule: Callable[..., Expr], *args: Expr) -> Expr:
    """A string function, applied to the bytes of its binary arguments."""
    result = rule(*(as_latin1(arg) if arg.type == BINARY else arg for arg in args))
    return from_latin1(result) if result.type == STRING else result


def spans(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a string or binary column, and the offsets of its values among them."""
    _, offsets, data = column.buffers()
    ends = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset).astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], ends - ends[0]


def _widened(column: pa.Array) -> pa.Array:
    data, offsets = spans(column)
    offsets += np.searchsorted(np.flatnonzero(data >= 0x80), offsets)
    return column_of(pa.string(), data.tobytes().decode("latin-1").encode(), offsets, column)


def _narrowed(column: pa.Array) -> pa.Array:
    data, offsets = spans(column)
    offsets -= np.searchsorted(np.flatnonzero(data >= 0xC0), offsets)
    return column_of(pa.binary(), data.tobytes().decode().encode("latin-1"), offsets, column)


def column_of(
    kind: pa.DataType, data: bytes | np.ndarray, offsets: np.ndarray, like: pa.Array
) -> pa.Array:
    """The reverse of `spans`. It has the nulls of `like`."""
    buffers = [like.is_valid().buffers()[1], pa.py_buffer(offsets.astype(np.int32))]
    return pa.Array.from_buffers(kind, len(like), [*buffers, pa.py_buffer(data)])
