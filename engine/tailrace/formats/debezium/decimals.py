"""Debezium's decimals: the bytes of the unscaled number, a text, or a double."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats import numbers
from tailrace.formats.by_column import array_of, bytes_of, filled_in, validity
from tailrace.formats.debezium.encodings import Hint
from tailrace.formats.framing import by_value

_BYTES = 16
_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_SIX_BITS = np.zeros(256, np.uint32)
_SIX_BITS[list(_LETTERS)] = range(64)
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)$"
_VARIABLE = r'^\{\s*"scale"\s*:\s*(?P<scale>-?\d{1,4})\s*,\s*"value"\s*:\s*"(?P<value>[^"]*)"\s*\}$'


def to_number(
    raw: pa.Array, hint: Hint, kind: Type, mode: str | None, are_bare: Callable[[], np.ndarray]
) -> pa.Array:
    """Null where it does not fit. `are_bare` tells which texts were JSON numbers."""
    scale = kind.scale if hint.scale is None else hint.scale
    if pa.types.is_struct(raw.type):
        return _variable(raw.flatten()[0], raw.flatten()[1], kind)
    if raw.type == pa.binary():
        return _scaled(raw, scale, kind)
    if raw.type != pa.string() or hint.stored not in ("", "bytes", "struct"):
        return _parsed(raw.cast(pa.string()), kind)
    is_coded = _matches(raw, _BASE64) & (mode != "string")
    if (is_either := is_coded & _matches(raw, r"^\d+(E\d+)?$")).any():
        is_either &= ~(is_bare := are_bare())
        is_coded &= ~is_bare
        if not (hint.stored or mode):
            raw, is_coded = pc.if_else(is_either, None, raw), is_coded & ~is_either
    is_variable = np.asarray(pc.starts_with(raw, "{").fill_null(False))

    def variable(rows: np.ndarray) -> pa.Array:
        scales, texts = pc.extract_regex(raw.take(rows), _VARIABLE).flatten()
        coded = pc.if_else(_matches(texts, _BASE64), texts, None)
        return _variable(scales.cast(pa.int32()), _from_base64(coded), kind)

    found = _scaled(_from_base64(pc.if_else(is_coded, raw, None)), scale, kind)
    is_text = validity(raw) & ~is_coded & ~is_variable
    found = filled_in(found, is_text, lambda rows: _parsed(raw.take(rows), kind))
    return filled_in(found, is_variable, variable)


def _parsed(text: pa.Array, kind: Type) -> pa.Array:
    return text if kind == dt.STRING else numbers.parse(text, kind)


def _variable(scales: pa.Array, unscaled: pa.Array, kind: Type) -> pa.Array:
    groups = list(by_value(scales))
    parts = [_scaled(unscaled.take(own), n if isinstance(n, int) else 0, kind) for n, own in groups]
    if not parts:
        return pa.nulls(0, kind.arrow())
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate([own for _, own in groups])))


def _scaled(unscaled: pa.Array, scale: int, kind: Type) -> pa.Array:
    """From two's complement with the highest byte first."""
    data, ends = bytes_of(unscaled)
    sizes, data = np.diff(ends), np.append(data, np.uint8(0))
    is_valid = validity(unscaled) & (sizes > 0) & (sizes <= _BYTES)
    signs = (data[ends[:-1]].view(np.int8) >> 7).view(np.uint8)
    digits = np.repeat(signs, _BYTES).reshape(-1, _BYTES)
    for n in range(min(int(sizes.max(initial=0)), _BYTES)):
        digits[:, n] = np.where(sizes > n, data[np.maximum(ends[1:] - 1 - n, 0)], signs)
    exact = array_of(pa.decimal128(dt.MAX_PRECISION, scale), is_valid, digits)
    if kind.kind != "decimal" or kind.scale != scale:
        return _parsed(exact.cast(pa.string()), kind)
    most = pa.scalar("9" * kind.precision).cast(pa.decimal128(dt.MAX_PRECISION, 0))
    fits = pc.less_equal(pc.abs(exact.view(most.type)), most)
    return pc.if_else(fits, exact, None).view(kind.arrow())


def _from_base64(texts: pa.Array) -> pa.Array:
    """Each is valid base64, or null."""
    filled = texts.fill_null("")
    data, ends = bytes_of(filled)
    six = _SIX_BITS[data].reshape(-1, 4)
    words = (six[:, 0] << 18 | six[:, 1] << 12 | six[:, 2] << 6 | six[:, 3]).astype(">u4")
    is_real = (data != ord("=")).reshape(-1, 4)[:, 1:]
    offsets = np.concatenate([[0], np.cumsum(is_real.sum(axis=1))])[ends // 4].astype(np.int32)
    decoded = words.view(np.uint8).reshape(-1, 4)[:, 1:][is_real]
    return array_of(pa.binary(), validity(texts), offsets, decoded)


def _matches(texts: pa.Array, regex: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(texts, regex).fill_null(False))
