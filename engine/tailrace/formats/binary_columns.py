"""Numbers as columns of bytes, for the writers of binary formats."""

import numpy as np
import pyarrow as pa

from tailrace.formats.by_column import array_of

_DECIMAL_BYTES = 16


def numbers_of(values: pa.Array) -> np.ndarray:
    """With 0 for a null."""
    return np.asarray(values.fill_null(0) if values.null_count else values)


def packed(numbers: np.ndarray, layout: str) -> pa.Array:
    """`layout` is a NumPy type with its byte order, such as `>i4`."""
    fitted = np.ascontiguousarray(numbers, layout)
    return cut(fitted.view(np.uint8).reshape(len(fitted), fitted.itemsize))


def cut(rows: np.ndarray, sizes: np.ndarray | None = None) -> pa.Array:
    """Each row of bytes as a value, or else its last `sizes` bytes."""
    count, width = rows.shape
    if sizes is None:
        offsets, data = np.arange(count + 1, dtype=np.int32) * width, rows.ravel()
    else:
        offsets = np.zeros(count + 1, np.int32)
        np.cumsum(sizes, out=offsets[1:])
        data = rows[np.arange(width, 0, -1) <= sizes[:, None]]
    return array_of(pa.binary(), np.ones(count, bool), offsets, data)


def unscaled_bytes(decimals: pa.Array) -> np.ndarray:
    """A row of 16 bytes for each decimal, in two's complement with the lowest byte first."""
    data = np.frombuffer(decimals.buffers()[1], np.uint8)[_DECIMAL_BYTES * decimals.offset :]
    return data[: _DECIMAL_BYTES * len(decimals)].reshape(-1, _DECIMAL_BYTES)


def significant_bytes(digits: np.ndarray) -> np.ndarray:
    """How many bytes each row needs, if the highest comes first. A byte can be left out if it only
    repeats the sign of the next."""
    is_needed = digits[:, :-1] != (digits[:, 1:].view(np.int8) >> 7).view(np.uint8)
    return np.where(is_needed.any(axis=1), digits.shape[1] - is_needed.argmax(axis=1), 1)
