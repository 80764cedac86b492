"""Between a column of strings or bytes and a token for each, for kernels of any format."""

import numpy as np
import pyarrow as pa

from tailrace.formats.by_column import array_of
from tailrace.formats.json import tokens
from tailrace.formats.json.column_kernels import gather_text
from tailrace.formats.json.split_kernels import split_items
from tailrace.native.primitives import WIDTH


def tokens_of(ends: np.ndarray, skipped: int = 0) -> np.ndarray:
    """For the bytes between each two ends, less the first `skipped`. None of them is 0."""
    wide = ends.astype(np.int64)
    return tokens.token_for(wide[:-1] + skipped, wide[1:], 1)  # type: ignore[arg-type, return-value]


def gathered(data: np.ndarray, found: np.ndarray) -> pa.Array:
    """As strings, which are not checked."""
    text = np.empty((found >> 4 & tokens.MAX_BYTES).sum() + WIDTH, np.uint8)
    size = gather_text(data, found, offsets := np.zeros(len(found) + 1, np.int32), text)
    return array_of(pa.string(), found, offsets, text[:size])


def as_written(data: np.ndarray, found: np.ndarray) -> pa.Array:
    """The same, but a JSON string keeps its quotes and escapes."""
    return gathered(data, np.where(found, found & ~tokens.KIND | tokens.WHOLE, 0))


def items_in(data: np.ndarray, containers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of valid JSON arrays and objects: the offsets of their items, the keys, and the items."""
    offsets, count, room = np.zeros(len(containers) + 1, np.int32), 8 * len(containers), -1
    while count > room:
        room = count
        keys, items = np.empty((2, room), np.int64)
        count = split_items(data, containers, offsets, keys, items)
    return offsets, keys[:count], items[:count]
