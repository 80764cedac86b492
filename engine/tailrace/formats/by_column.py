"""What the compiled decoders and writers share: when to compile, and how to fill in odd rows.

An odd row is one that a kernel cannot handle, and leaves to Python.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa


class Warmup:
    """Compiling a kernel takes as long as Python takes for some thousand rows. So Python does
    the work until it has spent about that long on it."""

    ROWS = 2000

    def __init__(self) -> None:
        self._rows = 0

    def is_over(self, rows: int) -> bool:
        """Counts the rows that are about to be handled."""
        self._rows += rows
        return self._rows > self.ROWS


def bytes_of(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a string or binary column, and each value's start followed by the last end."""
    _, offsets, data = column.buffers()
    is_large = pa.types.is_large_binary(column.type) or pa.types.is_large_string(column.type)
    kind = np.dtype(np.int64 if is_large else np.int32)
    ends = np.frombuffer(offsets, kind, len(column) + 1, kind.itemsize * column.offset)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], ends - ends[0]


def validity(column: pa.Array) -> np.ndarray:
    if not column.null_count:
        return np.ones(len(column), bool)
    return np.asarray(column.is_valid())


def array_of(
    kind: pa.DataType,
    is_valid: np.ndarray,
    *parts: np.ndarray,
    children: list[pa.Array] | None = None,
) -> pa.Array:
    """An array over these buffers. A row is null where `is_valid` is zero."""
    nulls = len(is_valid) - np.count_nonzero(is_valid)
    bits = pa.py_buffer(np.packbits(is_valid != 0, bitorder="little")) if nulls else None
    buffers = [bits, *map(pa.py_buffer, parts)]
    return pa.Array.from_buffers(kind, len(is_valid), buffers, nulls, children=children)


def decimals_of(kind: pa.DataType, is_valid: np.ndarray, unscaled: np.ndarray) -> pa.Array:
    words = np.empty((len(unscaled), 2), np.int64)
    words[:, 0], words[:, 1] = unscaled, unscaled >> 63
    return array_of(kind, is_valid, words)


def filled_in(
    found: pa.Array, odd: np.ndarray, exact: Callable[[np.ndarray], pa.Array]
) -> pa.Array:
    """`found`, with each odd row replaced by what `exact` gives for that row's index."""
    if not len(rows := np.flatnonzero(odd)):
        return found
    others = exact(rows).view(found.type)
    if others.null_count == len(rows) and not validity(found)[rows].any():
        return found
    places = np.arange(len(found))
    places[rows] = len(found) + np.arange(len(rows))
    return pa.concat_arrays([found, others]).take(places)
