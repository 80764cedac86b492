"""Rows as BSON documents, made a column at a time, with the types of Spark's connector."""

import decimal
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import Decimal128

from tailrace import datatypes as dt
from tailrace.connectors.keyed.times import epoch_millis
from tailrace.connectors.mongodb.json_strings import converted
from tailrace.datatypes import Field, Type
from tailrace.errors import BadInput, Refused
from tailrace.formats.binary_columns import cut, numbers_of, packed, unscaled_bytes
from tailrace.formats.by_column import filled_in, validity
from tailrace.formats.pieces import Piece, items_of, joined, listed, only_where
from tailrace.formats.printing import has_any

DOUBLE, STRING, DOCUMENT, ARRAY, BINARY = (bytes([n]) for n in range(1, 6))
OBJECT_ID, BOOLEAN, DATETIME, NULL = (bytes([n]) for n in range(7, 11))
INT32, INT64, DECIMAL = b"\x10", b"\x12", b"\x13"
_NUMBERS = {
    "boolean": (BOOLEAN, "u1"),
    **dict.fromkeys(("tinyint", "smallint", "int"), (INT32, "<i4")),
    "bigint": (INT64, "<i8"),
    **dict.fromkeys(("float", "double"), (DOUBLE, "<f8")),
}
_OTHERS = ("void", "string", "binary", "decimal", "array", "map", "struct")
_EXPONENT_BIAS, _EXPONENT_SHIFT = 6176, 49
_HIGH_WORD_OF_35_DIGITS = 10**34 >> 64


def require_storable(name: str, kind: Type) -> None:
    if kind.kind == "map" and kind.fields[0].type != dt.STRING:
        raise Refused(f"{name} is {kind}, but MongoDB needs keys that are strings. Cast them.")
    if not (kind.kind in (*_NUMBERS, *_OTHERS) or kind.is_datetime):
        raise Refused(f"{name} is {kind}, which MongoDB has no type for. Cast it, as to STRING.")
    if "\0" in name:
        raise Refused(f"MongoDB does not allow the name {name!r}. Rename it.")
    for field in kind.fields:
        require_storable(f"{name}.{field.name}", field.type)


def document_of(elements: Sequence[Piece], count: int) -> pa.Array:
    return joined(_framed(joined(elements, count)), count)


def _framed(elements: pa.Array) -> list[Piece]:
    return [packed(numbers_of(pc.binary_length(elements)) + 5, "<i4"), elements, b"\0"]


@dataclass(frozen=True, kw_only=True)
class BsonWriter:
    """The fields are as in the sink's options."""

    zone: tzinfo
    omit_nulls: str = "none"
    convert_json: str = "none"

    def elements(self, fields: Sequence[Field], columns: Sequence[pa.Array]) -> list[Piece]:
        keeps_nulls = self.omit_nulls == "none"
        return [
            piece
            for field, values in zip(fields, columns, strict=True)
            for piece in self.element(field.name.encode(), field.type, values, keeps_nulls)
        ]

    def element(self, name: Piece, kind: Type, values: pa.Array, keeps_nulls: bool) -> list[Piece]:
        is_valid = validity(values)
        nulls = only_where(~is_valid, NULL, name, b"\0") if keeps_nulls else []
        if not is_valid.any():
            return nulls
        tag, *value = self._value(kind, values)
        return [*only_where(is_valid, tag, name, b"\0", *value), *nulls]

    def _value(self, kind: Type, values: pa.Array) -> list[Piece]:
        """The byte for its type, and then the value."""
        if kind.kind in _NUMBERS:
            tag, layout = _NUMBERS[kind.kind]
            numbers = values.cast(pa.uint8()) if kind == dt.BOOLEAN else values
            return [tag, packed(numbers_of(numbers), layout)]
        if kind.is_datetime:
            return [DATETIME, packed(epoch_millis(values, kind, self.zone), "<i8")]
        if kind.kind == "decimal":
            return [DECIMAL, _decimals(values, kind.scale)]
        if kind.kind == "struct":
            elements = self.elements(kind.fields, values.flatten())
            return [DOCUMENT, *_framed(joined(elements, len(values)))]
        if kind.is_nested:
            return [ARRAY if kind.kind == "array" else DOCUMENT, *self._entries(kind, values)]
        sizes = numbers_of(pc.binary_length(values))
        if kind == dt.BINARY:
            return [BINARY, packed(sizes, "<i4"), b"\0", values]
        text: list[Piece] = [packed(sizes + 1, "<i4"), values, b"\0"]
        if self.convert_json == "none":
            return [STRING, *text]
        return [*converted(values, joined([STRING, *text], len(values)), self.convert_json)]

    def _entries(self, kind: Type, values: pa.Array) -> list[Piece]:
        offsets, items = items_of(values)
        keeps_nulls = self.omit_nulls != "all"
        if kind.kind == "map":
            names, items = items.flatten()
            if has_any(names, b"\0"):
                raise BadInput(
                    "A map has a key with a NUL character, which MongoDB cannot store. Remove it "
                    "with transform_keys and replace.",
                    detail="",
                )
        else:
            is_kept = validity(items) | keeps_nulls
            before = np.append(0, np.cumsum(is_kept))
            indexes = before[:-1] - np.repeat(before[offsets[:-1]], np.diff(offsets))
            names = pa.array(indexes).cast(pa.string())
        elements = self.element(names, kind.fields[-1].type, items, keeps_nulls)
        return _framed(listed(values, offsets, joined(elements, len(items)), b""))


def _decimals(values: pa.Array, scale: int) -> pa.Array:
    """IEEE 754's decimal128: a sign, an exponent, and a whole number of up to 34 digits."""
    is_negative = unscaled_bytes(values)[:, -1] >> 7
    words = unscaled_bytes(pc.abs(values)).view("<u8").copy()
    is_long = validity(values) & (words[:, 1] >= _HIGH_WORD_OF_35_DIGITS)
    words[:, 1] |= is_negative.astype(np.uint64) << 63 | (_EXPONENT_BIAS - scale) << _EXPONENT_SHIFT

    def shortened(rows: np.ndarray) -> pa.Array:
        try:
            return pa.array([Decimal128(each).bid for each in values.take(rows).to_pylist()])
        except decimal.Inexact:
            raise BadInput(
                "A decimal has over 34 significant digits, which MongoDB cannot store. Round it, "
                "or cast it to STRING.",
                detail="",
            ) from None

    return filled_in(cut(words.view(np.uint8)), is_long, shortened)
