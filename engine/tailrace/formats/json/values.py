"""Columns of tokens, made into Arrow columns of the declared types."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import INTEGER_BITS, SECOND_US, Type
from tailrace.formats import numbers
from tailrace.formats.decoding import Request
from tailrace.formats.json.column_kernels import (
    count_others,
    gather_decimals,
    gather_integers,
    gather_text,
    sift,
)
from tailrace.formats.json.compact import as_strings
from tailrace.formats.json.keys import Keys
from tailrace.formats.json.spans import items_in
from tailrace.formats.json.tokens import (
    ARRAY,
    ESCAPED,
    FALSE,
    FRACTION,
    KIND,
    MAX_BYTES,
    OBJECT,
    PLAIN,
    TRUE,
    WHOLE,
)
from tailrace.native.primitives import WIDTH

_LONG_DIGITS = 18
_QUOTED = 1 << PLAIN | 1 << ESCAPED
_NUMBERS = 1 << WHOLE | 1 << FRACTION
_TRUTHS = 1 << TRUE | 1 << FALSE
_SPELT_ONE_WAY = _QUOTED | _TRUTHS | 1 << WHOLE
_ANYTHING = _SPELT_ONE_WAY | _NUMBERS | 1 << OBJECT | 1 << ARRAY
_MAY_FIT = {"boolean": _TRUTHS, "struct": 1 << OBJECT, "map": 1 << OBJECT, "array": 1 << ARRAY}


class Values:
    """Each method may change its tokens, and marks in `odd` the rows that it leaves to another
    decoder. What it gives for those is of no meaning."""

    def __init__(self, data: np.ndarray, request: Request, keys: dict[Type, Keys]) -> None:
        self._data, self._request, self._keys = data, request, keys

    def members(self, objects: np.ndarray, target: Type, odd: np.ndarray) -> np.ndarray:
        if target not in self._keys:
            names = [field.name for field in target.fields]
            self._keys[target] = Keys(names, self._request.permissive)
        return self._keys[target].members(self._data, objects, odd)

    def field(self, tokens: np.ndarray, target: Type, odd: np.ndarray) -> pa.Array:
        """A struct's field. One that plainly does not fit is null, unless that must be found."""
        if self._request.finds_mismatches or target.kind == "string":
            return self.column(tokens, target, odd)
        ignored = np.zeros(len(tokens), bool)
        if target.is_datetime and not count_others(tokens, _QUOTED, MAX_BYTES):
            return self.column(tokens, target, ignored)
        if kinds := _NUMBERS if target.is_integer else _MAY_FIT.get(target.kind):
            sift(tokens, kinds, ignored)
        return self.column(tokens, target, odd)

    def column(self, tokens: np.ndarray, target: Type, odd: np.ndarray) -> pa.Array:
        if target.kind == "string":
            if self._request.exact_text or not count_others(tokens, _SPELT_ONE_WAY, MAX_BYTES):
                return self._text(tokens, _ANYTHING, odd)
            sift(tokens, _ANYTHING, odd)
            return as_strings(self._data, tokens)
        if target.is_integer:
            values = self._integers(tokens, (1 << INTEGER_BITS[target.kind] - 1) - 1, odd)
            return _array(target.arrow(), tokens, values.astype(f"i{target.arrow().byte_width}"))
        if target.is_datetime:
            return self._times(tokens, target, odd)
        if target.kind == "decimal" and target.precision <= _LONG_DIGITS:
            sift(tokens, _NUMBERS | _QUOTED, odd)
            words, tenth = np.empty(2 * len(tokens), np.int64), 10 ** (target.precision - 1)
            if gather_decimals(self._data, tokens, target.scale, tenth, words):
                return _array(target.arrow(), tokens, words)
        if target.is_numeric:
            text = self._text(tokens, _NUMBERS if target.is_float else _NUMBERS | _QUOTED, odd)
            if target.is_float:
                with suppress(pa.ArrowInvalid):
                    return text.cast(target.arrow())
            return _noting_lost(text, numbers.parse(text, target), odd)
        if target.kind == "boolean":
            sift(tokens, _TRUTHS, odd)
            return _array(pa.bool_(), tokens, np.packbits(tokens & KIND == TRUE, bitorder="little"))
        if target.kind in ("struct", "array", "map") and target.fields:
            sift(tokens, 1 << (ARRAY if target.kind == "array" else OBJECT), odd)
            return (self._struct if target.kind == "struct" else self._items)(tokens, target, odd)
        sift(tokens, 0, odd)
        return pa.nulls(len(tokens), target.arrow())

    def _text(self, tokens: np.ndarray, kinds: int, odd: np.ndarray) -> pa.Array:
        text = np.empty(sift(tokens, kinds, odd) + WIDTH, np.uint8)
        offsets = np.zeros(len(tokens) + 1, np.int32)
        size = gather_text(self._data, tokens, offsets, text)
        return _array(pa.string(), tokens, offsets, text[:size])

    def _integers(self, tokens: np.ndarray, largest: int, odd: np.ndarray) -> np.ndarray:
        sift(tokens, 1 << WHOLE, odd)
        values = np.empty(len(tokens), np.int64)
        gather_integers(self._data, tokens, largest, values, odd)
        return values

    def _times(self, tokens: np.ndarray, target: Type, odd: np.ndarray) -> pa.Array:
        if target.kind == "timestamp" and (is_whole := tokens & KIND == WHOLE).any():
            whole = np.where(is_whole, tokens, 0)
            seconds = self._integers(whole, (1 << 63) // SECOND_US, odd)
            times = _array(target.arrow(), whole, seconds * SECOND_US)
            others = tokens - whole
            return pc.coalesce(times, self._times(others, target, odd)) if others.any() else times
        text = self._text(tokens, _QUOTED, odd)
        return _noting_lost(text, self._request.times(text, target), odd)

    def _struct(self, objects: np.ndarray, target: Type, odd: np.ndarray) -> pa.Array:
        members = zip(self.members(objects, target, odd), target.fields, strict=True)
        children = [self.field(tokens, field.type, odd) for tokens, field in members]
        return _array(target.arrow(), objects, children=children)

    def _items(self, containers: np.ndarray, target: Type, odd: np.ndarray) -> pa.Array:
        offsets, keys, items = items_in(self._data, containers)
        odd_items = np.zeros(len(items), bool)
        child = self.column(items, target.fields[-1].type, odd_items)
        rows = np.repeat(np.arange(len(containers)), np.diff(offsets))
        odd[rows[odd_items]] = True
        if target.kind == "map":
            names = self._text(keys, _QUOTED, odd_items)
            pairs = np.sort(rows << 32 | np.asarray(names.dictionary_encode().indices))
            odd[pairs[1:][pairs[1:] == pairs[:-1]] >> 32] = True  # A key that is given twice.
            child = pa.StructArray.from_arrays([names, child], type=target.arrow().field(0).type)
        return _array(target.arrow(), containers, offsets, children=[child])


def surely_fit(tokens: np.ndarray, target: Type) -> bool:
    """Whether that shows without converting them."""
    if target.is_integer:
        return not count_others(
            tokens, 1 << WHOLE, len(str(1 << INTEGER_BITS[target.kind] - 1)) - 1
        )
    if target.is_float or target.kind == "boolean":
        return not count_others(tokens, _NUMBERS if target.is_float else _TRUTHS, MAX_BYTES)
    return target.kind == "string"


def _array(
    kind: pa.DataType,
    tokens: np.ndarray,
    *parts: np.ndarray,
    children: list[pa.Array] | None = None,
) -> pa.Array:
    nulls = len(tokens) - np.count_nonzero(tokens)
    validity = pa.py_buffer(np.packbits(tokens != 0, bitorder="little")) if nulls else None
    buffers = [validity, *map(pa.py_buffer, parts)]
    return pa.Array.from_buffers(kind, len(tokens), buffers, nulls, children=children)


def _noting_lost(text: pa.Array, values: pa.Array, odd: np.ndarray) -> pa.Array:
    if values.null_count > text.null_count:
        odd |= np.asarray(pc.and_(values.is_null(), text.is_valid()))
    return values
