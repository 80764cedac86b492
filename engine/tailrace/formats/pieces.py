"""Builds records by column. A record is a row of pieces, each a constant or a binary column."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.by_column import array_of, validity

Piece: TypeAlias = bytes | pa.Array


def joined(pieces: Sequence[Piece], count: int) -> pa.Array:
    """A row is null if one of its pieces is."""
    parts: list[pa.Scalar | pa.Array] = []
    for is_constant, group in groupby(pieces, lambda piece: isinstance(piece, bytes)):
        run: list[Any] = list(group)
        parts += [_scalar(b"".join(run))] if is_constant else [a.view(pa.binary()) for a in run]
    whole = parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, _scalar(b""))
    return pa.repeat(whole, count) if isinstance(whole, pa.Scalar) else whole


def if_present(pieces: Sequence[Piece], count: int) -> pa.Array:
    """A row is empty if one of its pieces is null."""
    whole = joined([*pieces, b""] if len(pieces) == 1 else pieces, count)
    # Arrow's join gives a null no bytes.
    return pa.Array.from_buffers(pa.binary(), count, [None, *whole.buffers()[1:]], 0, whole.offset)


def null_where_null(values: pa.Array) -> list[Piece]:
    if not values.null_count:
        return []
    offsets = np.zeros(len(values) + 1, np.int32)
    return [array_of(pa.binary(), validity(values), offsets, offsets[:0])]


def items_of(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The offsets of lists or maps, counted from 0, and the items that they cover."""
    offsets = np.frombuffer(lists.buffers()[1], np.int32, len(lists) + 1, 4 * lists.offset)
    return offsets - offsets[0], lists.values[int(offsets[0]) : int(offsets[-1])]


def listed(lists: pa.Array, offsets: np.ndarray, items: pa.Array, separator: bytes) -> pa.Array:
    """Joins the items of each list. `offsets` are those from `items_of`."""
    nested = array_of(pa.list_(pa.binary()), validity(lists), offsets, children=[items])
    return pc.binary_join(nested, _scalar(separator))


def _scalar(constant: bytes) -> pa.Scalar:
    return pa.scalar(constant, pa.binary())
