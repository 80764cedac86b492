"""The binary encoding: a value, and metadata that lists the keys of its objects."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Context, Decimal
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

import numpy as np

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.formats.variant import MAX_BYTES, MAX_DEPTH, Temporal, VariantTooLarge
from tailrace.formats.variant.layout import (
    ARRAY,
    BYTES,
    DATE,
    DECIMAL4,
    DECIMAL8,
    DECIMAL16,
    DOUBLE,
    FALSE,
    FLOAT,
    INT8,
    NULL,
    OBJECT,
    PRIMITIVE,
    SHORT_TEXT,
    TEXT,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    TRUE,
    UUID_BYTES,
)

Encoded = tuple[bytes, bytes]
MISSING: Any = object()
EXACT = Context(prec=80)
_CONSTANTS = {NULL: None, TRUE: True, FALSE: False}
_INTEGER_BYTES = {INT8 + n: 1 << n for n in range(4)}
_DECIMALS = {DECIMAL4: (9, 4), DECIMAL8: (18, 8), DECIMAL16: (38, 16)}  # Digits and bytes.
_MOMENTS = {DATE: (dt.DATE, 4), TIMESTAMP: (dt.TIMESTAMP, 8), TIMESTAMP_NTZ: (dt.TIMESTAMP_NTZ, 8)}


class Malformed(QueryError):
    def __init__(self) -> None:
        super().__init__("[MALFORMED_VARIANT] A VARIANT is damaged. Filter with is_valid_variant.")


def encode(tree: Any) -> Encoded:
    keys: dict[str, int] = {}
    value = _encoded(tree, keys, 0)
    if len(value) > MAX_BYTES:
        raise VariantTooLarge
    return value, metadata_of(tuple(keys))


@lru_cache(64)
def metadata_of(keys: tuple[str, ...]) -> bytes:
    texts = [key.encode() for key in keys]
    ends = [*accumulate(map(len, texts), initial=0)]
    if ends[-1] > MAX_BYTES:
        raise VariantTooLarge
    width = width_of(max(len(keys), ends[-1]))
    return b"".join([bytes([1 | width - 1 << 6]), _packed([len(keys), *ends], width), *texts])


def width_of(greatest: int) -> int:
    return (greatest.bit_length() + 7) // 8 or 1


def _packed(numbers: Sequence[int], width: int) -> bytes:
    return bytes(numbers) if width == 1 else b"".join(n.to_bytes(width, "little") for n in numbers)


def _encoded(tree: Any, keys: dict[str, int], depth: int) -> bytes:
    if (kind := type(tree)) is not dict and kind is not list:
        return _scalar(tree)
    if depth >= MAX_DEPTH:
        raise VariantTooLarge
    parts, is_large = [], len(tree) > 255
    for item in tree:
        if kind is dict:
            keys.setdefault(item, len(keys))
        parts.append(_encoded(tree[item] if kind is dict else item, keys, depth + 1))
    starts = [*accumulate(map(len, parts), initial=0)]
    width, ids = width_of(starts[-1]), b""
    head = ARRAY | width - 1 << 2 | is_large << 4
    if kind is dict:
        members = sorted(zip(tree, starts, strict=False))
        numbers = [keys[key] for key, _ in members]
        starts[:-1] = [start for _, start in members]
        ids = _packed(numbers, id_width := width_of(max(numbers, default=0)))
        head = OBJECT | width - 1 << 2 | id_width - 1 << 4 | is_large << 6
    count = _packed([len(tree)], 4 if is_large else 1)
    return b"".join([bytes([head]), count, ids, _packed(starts, width), *parts])


def _primitive(code: int, number: int, size: int, between: bytes = b"") -> bytes:
    return bytes([code << 2]) + between + number.to_bytes(size, "little", signed=True)


def _scalar(value: Any) -> bytes:
    match value:
        case str():
            if len(data := value.encode()) < 64:
                return bytes([len(data) << 2 | SHORT_TEXT]) + data
            return _primitive(TEXT, len(data), 4) + data
        case None | bool():
            return b"\0" if value is None else b"\4" if value else b"\10"
        case int():
            bits = (~value if value < 0 else value).bit_length()
            code = INT8 + (bits > 7) + (bits > 15) + (bits > 31)
            return _primitive(code, value, _INTEGER_BYTES[code])
        case Decimal():
            _, digits, exponent = value.as_tuple()
            scale = -int(exponent)
            code = DECIMAL4 + ((most := max(len(digits), scale)) > 9) + (most > 18)
            unscaled = int(value.scaleb(scale, EXACT))
            return _primitive(code, unscaled, _DECIMALS[code][1], bytes([scale]))
        case float():
            return struct.pack("<Bd", DOUBLE << 2, value)
        case np.floating():
            return struct.pack("<Bf", FLOAT << 2, value)
        case bytes():
            return _primitive(BYTES, len(value), 4) + value
        case UUID():
            return bytes([UUID_BYTES << 2]) + value.bytes
    code = next(code for code, (kind, _) in _MOMENTS.items() if kind == value.type)
    return _primitive(code, value.number, _MOMENTS[code][1])


def decode(variant: Encoded, path: Sequence[str | int] = ()) -> Any:
    """Only what the path leads to, or MISSING."""
    with _reading():
        data = _follow(variant[0], keys := _keys(variant[1]), path)
        return MISSING if data is None else _decoded(data, keys, 0)


def is_object(variant: Encoded, path: Sequence[str | int]) -> bool:
    with _reading():
        data = _follow(variant[0], _keys(variant[1]), path)
        return data is not None and data[0] & 3 == OBJECT


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, struct.error):
        raise Malformed from None


def _follow(data: bytes, keys: list[str], path: Sequence[str | int]) -> bytes | None:
    """As in Spark, damage that is off the path goes unnoticed."""
    for step in path:
        if data[0] & 3 != (OBJECT if isinstance(step, str) else ARRAY):
            return None
        ids, starts, at = _header(data)
        names = (keys[n] for n in ids) if isinstance(step, str) else ids
        if (member := next((n for n, name in enumerate(names) if name == step), None)) is None:
            return None
        data = data[at + starts[member] :]
    return data


def _taken(data: bytes, start: int, size: int) -> bytes:
    if len(piece := data[start : start + size]) < size:
        raise ValueError
    return piece


def _unpacked(data: bytes, start: int, count: int, width: int) -> Sequence[int]:
    piece = _taken(data, start, count * width)
    if width == 1:
        return piece
    return [int.from_bytes(piece[at : at + width], "little") for at in range(0, len(piece), width)]


@lru_cache(64)
def _keys(metadata: bytes) -> list[str]:
    if metadata[0] & 15 != 1:
        raise ValueError
    (count,) = _unpacked(metadata, 1, 1, width := (metadata[0] >> 6) + 1)
    ends, texts = _unpacked(metadata, 1 + width, count + 1, width), 1 + (count + 2) * width
    if list(ends) != sorted(ends):
        raise ValueError
    return [_taken(metadata, texts + a, b - a).decode(errors="replace") for a, b in pairwise(ends)]


def _header(data: bytes) -> tuple[Sequence[int], Sequence[int], int]:
    """A container's ids of keys, or else its indexes; its offsets; and where they count from."""
    head, is_object = data[0], data[0] & 3 == OBJECT
    at, width = 5 if head & (64 if is_object else 16) else 2, (head >> 2 & 3) + 1
    (count,) = _unpacked(data, 1, 1, at - 1)
    ids: Sequence[int] = range(count)
    if is_object:
        ids = _unpacked(data, at, count, id_width := (head >> 4 & 3) + 1)
        at += count * id_width
    return ids, _unpacked(data, at, count + 1, width), at + (count + 1) * width


def _parts(data: bytes, keys: list[str]) -> dict[Any, slice]:
    """Where each member is. They may not overlap, or a few bytes could stand for very many."""
    ids, starts, at = _header(data)
    names: Sequence[Any] = [keys[n] for n in ids] if data[0] & 3 == OBJECT else ids
    if len(ends := dict(pairwise(sorted(set(starts))))) < len(ids):
        raise ValueError
    return {name: slice(at + n, at + ends[n]) for name, n in zip(names, starts, strict=False)}


def _number(data: bytes, start: int, size: int) -> int:
    return int.from_bytes(_taken(data, start, size), "little", signed=True)


def _decoded(data: bytes, keys: list[str], depth: int) -> Any:
    kind, code = data[0] & 3, data[0] >> 2
    if kind == SHORT_TEXT:
        return _taken(data, 1, code).decode(errors="replace")
    if kind != PRIMITIVE:
        if depth >= MAX_DEPTH:
            raise VariantTooLarge
        members = {k: _decoded(data[at], keys, depth + 1) for k, at in _parts(data, keys).items()}
        return members if kind == OBJECT else list(members.values())
    if code in _INTEGER_BYTES:
        return _number(data, 1, _INTEGER_BYTES[code])
    if code in _DECIMALS:
        digits, size = _DECIMALS[code]
        if abs(unscaled := _number(data, 2, size)) >= 10**digits or data[1] > digits:
            raise ValueError
        return Decimal(unscaled).scaleb(-data[1], EXACT)
    if code in _MOMENTS:
        return Temporal(_MOMENTS[code][0], _number(data, 1, _MOMENTS[code][1]))
    if code in (BYTES, TEXT):
        content = _taken(data, 5, _unpacked(data, 1, 1, 4)[0])
        return content if code == BYTES else content.decode(errors="replace")
    if code == DOUBLE:
        return struct.unpack_from("<d", data, 1)[0]
    if code == FLOAT:
        return np.float32(struct.unpack_from("<f", data, 1)[0])
    return UUID(bytes=data[1:17]) if code == UUID_BYTES else _CONSTANTS[code]
