"""The binary encoding: a value, and metadata that lists the keys of its objects."""

import struct
from collections.abc import Sequence
from decimal import Context, Decimal
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any
from uuid import UUID

import numpy as np

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.formats.variant import MAX_BYTES, MAX_DEPTH, Temporal, VariantTooLarge

Encoded = tuple[bytes, bytes]
MISSING: Any = object()
EXACT = Context(prec=80)
_PRIMITIVE, _SHORT_TEXT, _OBJECT, _ARRAY = range(4)
_CONSTANTS = {0: None, 1: True, 2: False}
_INTEGER_BYTES = {3: 1, 4: 2, 5: 4, 6: 8}
_DECIMALS = {8: (9, 4), 9: (18, 8), 10: (38, 16)}  # Digits and bytes.
_MOMENTS = {11: (dt.DATE, 4), 12: (dt.TIMESTAMP, 8), 13: (dt.TIMESTAMP_NTZ, 8)}
_DOUBLE, _FLOAT, _BYTES, _TEXT, _UUID = 7, 14, 15, 16, 20


class Malformed(QueryError):
    def __init__(self) -> None:
        super().__init__("[MALFORMED_VARIANT] A VARIANT is damaged. Filter with is_valid_variant.")


def encode(tree: Any) -> Encoded:
    keys: dict[str, int] = {}
    value = _encoded(tree, keys, 0)
    if len(value) > MAX_BYTES:
        raise VariantTooLarge
    return value, _metadata(tuple(keys))


@lru_cache(64)
def _metadata(keys: tuple[str, ...]) -> bytes:
    texts = [key.encode() for key in keys]
    ends = [*accumulate(map(len, texts), initial=0)]
    if ends[-1] > MAX_BYTES:
        raise VariantTooLarge
    width = _width(max(len(keys), ends[-1]))
    return b"".join([bytes([1 | width - 1 << 6]), _packed([len(keys), *ends], width), *texts])


def _width(greatest: int) -> int:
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
    width, ids = _width(starts[-1]), b""
    head = _ARRAY | width - 1 << 2 | is_large << 4
    if kind is dict:
        members = sorted(zip(tree, starts, strict=False))
        numbers = [keys[key] for key, _ in members]
        starts[:-1] = [start for _, start in members]
        ids = _packed(numbers, id_width := _width(max(numbers, default=0)))
        head = _OBJECT | width - 1 << 2 | id_width - 1 << 4 | is_large << 6
    count = _packed([len(tree)], 4 if is_large else 1)
    return b"".join([bytes([head]), count, ids, _packed(starts, width), *parts])


def _primitive(code: int, number: int, size: int, between: bytes = b"") -> bytes:
    return bytes([code << 2]) + between + number.to_bytes(size, "little", signed=True)


def _scalar(value: Any) -> bytes:
    match value:
        case str():
            if len(data := value.encode()) < 64:
                return bytes([len(data) << 2 | _SHORT_TEXT]) + data
            return _primitive(_TEXT, len(data), 4) + data
        case None | bool():
            return b"\0" if value is None else b"\4" if value else b"\10"
        case int():
            bits = (~value if value < 0 else value).bit_length()
            code = 3 + (bits > 7) + (bits > 15) + (bits > 31)
            return _primitive(code, value, _INTEGER_BYTES[code])
        case Decimal():
            _, digits, exponent = value.as_tuple()
            scale = -int(exponent)
            code = 8 + ((most := max(len(digits), scale)) > 9) + (most > 18)
            unscaled = int(value.scaleb(scale, EXACT))
            return _primitive(code, unscaled, _DECIMALS[code][1], bytes([scale]))
        case float():
            return struct.pack("<Bd", _DOUBLE << 2, value)
        case np.floating():
            return struct.pack("<Bf", _FLOAT << 2, value)
        case bytes():
            return _primitive(_BYTES, len(value), 4) + value
        case UUID():
            return bytes([_UUID << 2]) + value.bytes
    code = next(code for code, (kind, _) in _MOMENTS.items() if kind == value.type)
    return _primitive(code, value.number, _MOMENTS[code][1])


def decode(variant: Encoded, path: Sequence[str | int] = ()) -> Any:
    """Only what the path leads to, or MISSING."""
    data, metadata = variant
    try:
        keys = _keys(metadata)
        for step in path:
            if data[0] & 3 != (_OBJECT if isinstance(step, str) else _ARRAY):
                return MISSING
            if (part := _parts(data, keys).get(step)) is None:
                return MISSING
            data = data[part]
        return _decoded(data, keys, 0)
    except (ValueError, LookupError, struct.error):
        raise Malformed from None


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
    return [_taken(metadata, texts + a, b - a).decode() for a, b in pairwise(ends)]


def _parts(data: bytes, keys: list[str]) -> dict[Any, slice]:
    """Where each member is. They may not overlap, or a few bytes could stand for very many."""
    head, is_object = data[0], data[0] & 3 == _OBJECT
    at, width = 5 if head & (64 if is_object else 16) else 2, (head >> 2 & 3) + 1
    (count,) = _unpacked(data, 1, 1, at - 1)
    names: Sequence[Any] = range(count)
    if is_object:
        id_width = (head >> 4 & 3) + 1
        names = [keys[n] for n in _unpacked(data, at, count, id_width)]
        at += count * id_width
    starts = _unpacked(data, at, count + 1, width)
    at += (count + 1) * width
    if len(ends := dict(pairwise(sorted(set(starts))))) < count:
        raise ValueError
    return {name: slice(at + n, at + ends[n]) for name, n in zip(names, starts, strict=False)}


def _number(data: bytes, start: int, size: int) -> int:
    return int.from_bytes(_taken(data, start, size), "little", signed=True)


def _decoded(data: bytes, keys: list[str], depth: int) -> Any:
    kind, code = data[0] & 3, data[0] >> 2
    if kind == _SHORT_TEXT:
        return _taken(data, 1, code).decode(errors="replace")
    if kind != _PRIMITIVE:
        if depth >= MAX_DEPTH:
            raise VariantTooLarge
        members = {k: _decoded(data[at], keys, depth + 1) for k, at in _parts(data, keys).items()}
        return members if kind == _OBJECT else list(members.values())
    if code in _INTEGER_BYTES:
        return _number(data, 1, _INTEGER_BYTES[code])
    if code in _DECIMALS:
        digits, size = _DECIMALS[code]
        if abs(unscaled := _number(data, 2, size)) >= 10**digits or data[1] > digits:
            raise ValueError
        return Decimal(unscaled).scaleb(-data[1], EXACT)
    if code in _MOMENTS:
        return Temporal(_MOMENTS[code][0], _number(data, 1, _MOMENTS[code][1]))
    if code in (_BYTES, _TEXT):
        content = _taken(data, 5, _unpacked(data, 1, 1, 4)[0])
        return content if code == _BYTES else content.decode(errors="replace")
    if code == _DOUBLE:
        return struct.unpack_from("<d", data, 1)[0]
    if code == _FLOAT:
        return np.float32(struct.unpack_from("<f", data, 1)[0])
    return UUID(bytes=data[1:17]) if code == _UUID else _CONSTANTS[code]
