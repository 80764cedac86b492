"""Builds records by column. A record is a row of pieces, each a constant or a binary column."""

from collections.abc import Callable, Sequence
from inspect import unwrap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.binary_columns import cut
from tailrace.formats.by_column import array_of, validity
from tailrace.formats.piece_kernels import interleave, write_varints
from tailrace.native import is_worth_compiling
from tailrace.native.primitives import WIDTH

Piece: TypeAlias = "bytes | pa.Array | _Masked"
FEWEST_ROWS = 256
_VARINT_BYTES = 10
_MOST_BYTES = (1 << 31) - 1


class _Masked(NamedTuple):
    mask: np.ndarray
    pieces: Sequence[Piece]


def only_where(mask: np.ndarray, *pieces: Piece) -> list[Piece]:
    """The other rows get no bytes from these pieces, which may be null only there."""
    count = np.count_nonzero(mask)
    return list(pieces) if count == len(mask) else [_Masked(mask, _merged(pieces))] if count else []


def suits_kernel(kernel: Callable[..., int], rows: int, values_in_row: int = 1) -> bool:
    """Arrow is quicker for a few rows, as in a step of continuous mode."""
    return rows >= FEWEST_ROWS and is_worth_compiling(kernel, 8 * rows * values_in_row)


def joined(pieces: Sequence[Piece], count: int) -> pa.Array:
    """A row is null if one of its pieces is."""
    pieces = _merged(pieces)
    is_whole = len(pieces) == 1 and not isinstance(pieces[0], _Masked)
    if not is_whole and suits_kernel(interleave, count, len(pieces)):
        return _interleaved(pieces, count)
    whole = _joined_by_arrow(pieces)
    return pa.repeat(whole, count) if isinstance(whole, pa.Scalar) else whole


def _merged(pieces: Sequence[Piece]) -> list[Piece]:
    """With no constant next to another."""
    merged: list[Piece] = []
    for piece in pieces:
        if type(piece) is bytes and merged and type(merged[-1]) is bytes:
            merged[-1] += piece
        else:
            merged.append(piece)
    return merged or [b""]


def _joined_by_arrow(pieces: Sequence[Piece]) -> pa.Array | pa.Scalar:
    nothing, parts = _scalar(b""), []
    for piece in pieces:
        if isinstance(piece, _Masked):
            parts.append(pc.if_else(piece.mask, _joined_by_arrow(piece.pieces), nothing))
        else:
            parts.append(_scalar(piece) if isinstance(piece, bytes) else piece.view(pa.binary()))
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, nothing)


def _interleaved(pieces: Sequence[Piece], count: int) -> pa.Array:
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
        for piece in group:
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
    size = len(data) + count * sum(map(len, constants))
    return written_by(interleave, is_valid, size, data, starts, layout, np.concatenate(masks))


def written_by(
    kernel: Callable[..., int], is_valid: np.ndarray, most_bytes: int, *arguments: Any
) -> pa.Array:
    """The binary column that one of `piece_kernels` writes."""
    out = np.frombuffer(pa.allocate_buffer(most_bytes + WIDTH), np.uint8)
    ends = np.zeros(len(is_valid) + 1, np.int32)
    size = kernel(*arguments, out, ends)
    if size > _MOST_BYTES:
        raise pa.ArrowCapacityError(f"{size} bytes are too many for one column.")
    return array_of(pa.binary(), is_valid, ends, out[:size])


def zigzag_varints(numbers: np.ndarray) -> pa.Array:
    numbers, count = np.ascontiguousarray(numbers, np.int64), len(numbers)
    if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < 64:
        return cut((numbers << 1).astype(np.uint8)[:, None])
    is_worth_it = is_worth_compiling(write_varints, numbers.nbytes)
    write = write_varints if is_worth_it else unwrap(write_varints)
    return written_by(write, np.ones(count, bool), _VARINT_BYTES * count, numbers)


def varints(numbers: np.ndarray) -> pa.Array:
    """Of their 64 bits, with no sign."""
    bits = numbers.astype(np.int64, copy=False).view(np.uint64)
    if bits.max(initial=0) < 128:
        return cut(bits.astype(np.uint8)[:, None])
    return zigzag_varints((bits >> 1).view(np.int64) ^ -(bits & 1).view(np.int64))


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
