"""Builds records by column. A record is a row of pieces, each a constant or a binary column."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.by_column import array_of, validity
from tailrace.formats.piece_kernels import interleave
from tailrace.native import is_worth_compiling
from tailrace.native.primitives import WIDTH

Piece: TypeAlias = "bytes | pa.Array | _Masked"
_MOST_BYTES = (1 << 31) - 1


class _Masked(NamedTuple):
    mask: np.ndarray
    pieces: Sequence[Piece]


def only_where(mask: np.ndarray, *pieces: Piece) -> list[Piece]:
    """The other rows get no bytes from these pieces, which may be null only there."""
    count = np.count_nonzero(mask)
    return list(pieces) if count == len(mask) else [_Masked(mask, pieces)] if count else []


def joined(pieces: Sequence[Piece], count: int) -> pa.Array:
    """A row is null if one of its pieces is."""
    pieces = list(_merged(pieces))
    is_whole = len(pieces) == 1 and isinstance(pieces[0], pa.Array)
    size = 0 if is_whole else _size(pieces, count)
    if count and 0 < size < _MOST_BYTES and is_worth_compiling(interleave, size):
        return _interleaved(pieces, count, size)
    whole = _joined_by_arrow(pieces)
    return pa.repeat(whole, count) if isinstance(whole, pa.Scalar) else whole


def _merged(pieces: Sequence[Piece]) -> Iterator[Piece]:
    for is_constant, group in groupby(pieces, lambda piece: isinstance(piece, bytes)):
        run: list[Any] = list(group)
        yield from [b"".join(run)] if is_constant else run


def _size(pieces: Sequence[Piece], count: int) -> int:
    """At least that of the records."""
    return sum(
        len(piece) * count
        if isinstance(piece, bytes)
        else (_size(piece.pieces, count) if isinstance(piece, _Masked) else piece.nbytes)
        for piece in pieces
    )


def _joined_by_arrow(pieces: Sequence[Piece]) -> pa.Array | pa.Scalar:
    nothing, parts = _scalar(b""), []
    for piece in _merged(pieces or [b""]):
        if isinstance(piece, _Masked):
            parts.append(pc.if_else(piece.mask, _joined_by_arrow(piece.pieces), nothing))
        else:
            parts.append(_scalar(piece) if isinstance(piece, bytes) else piece.view(pa.binary()))
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, nothing)


def _interleaved(pieces: Sequence[Piece], count: int, size: int) -> pa.Array:
    is_valid = np.ones(count, bool)
    for piece in pieces:
        if isinstance(piece, pa.Array) and piece.null_count:
            is_valid &= validity(piece)
    masks: list[np.ndarray] = []
    constants: list[bytes] = []
    columns: list[pa.Array] = []
    places: list[tuple[int, int, int]] = []

    def add(mask: np.ndarray, group: Sequence[Piece]) -> None:
        mask_start = len(masks) * count
        masks.append(mask)
        for piece in _merged(group):
            if isinstance(piece, _Masked):
                add(mask & piece.mask, piece.pieces)
            elif isinstance(piece, bytes):
                places.append((len(constants), 0, mask_start))
                constants.append(piece)
            else:
                places.append((len(columns) * count, 1, mask_start))
                columns.append(piece.view(pa.binary()))

    add(is_valid, pieces)
    layout = np.array(places, np.int64)
    layout[:, 0] += layout[:, 1] * len(constants)
    _, starts, data = pa.concat_arrays([pa.array(constants, pa.binary()), *columns]).buffers()
    return written_by(interleave, is_valid, size, data, starts, layout, np.concatenate(masks))


def written_by(
    kernel: Callable[..., int], is_valid: np.ndarray, most_bytes: int, *arguments: Any
) -> pa.Array:
    """The binary column that one of `piece_kernels` writes."""
    out = np.frombuffer(pa.allocate_buffer(most_bytes + WIDTH), np.uint8)
    ends = np.zeros(len(is_valid) + 1, np.int32)
    size = kernel(*arguments, out, ends)
    return array_of(pa.binary(), is_valid, ends, out[:size])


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
