"""Columns as JSON text, as Spark writes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type, utf8
from tailrace.formats.by_column import bytes_of, validity
from tailrace.formats.pieces import Piece, items_of, joined, listed, null_where_null, only_where
from tailrace.formats.printing import has_any, is_printable, printed

_ESCAPES = {"\\": "\\\\", '"': '\\"'} | {chr(code): f"\\u{code:04X}" for code in range(32)}
_ESCAPES |= {"\b": "\\b", "\t": "\\t", "\n": "\\n", "\f": "\\f", "\r": "\\r"}


@dataclass(frozen=True)
class JsonWriter:
    """Some values must have been made strings already: the keys of maps, variants as their JSON,
    and other values that are neither nested nor printable."""

    kind: Type
    zone: str
    keeps_nulls: bool

    def write(self, values: pa.Array) -> pa.Array:
        return joined(self._pieces(self.kind, values), len(values)).view(pa.string())

    def write_fields(self, *columns: pa.Array) -> pa.Array:
        """Takes a column for each field of a struct that is never null."""
        pieces = self._object(self.kind.fields, columns, 0)
        return joined(pieces, len(columns[0])).view(pa.string())

    def _pieces(self, kind: Type, values: pa.Array) -> list[Piece]:
        """Joined, they are null where the value is."""
        if kind.kind == "struct":
            pieces = self._object(kind.fields, values.flatten(), values.null_count)
            return pieces + null_where_null(values)
        if kind.is_nested:
            offsets, items = items_of(values)
            if kind.kind == "array":
                brackets, pieces = b"[]", self._or_null(kind.element, items)
            else:
                keys, items = items.flatten()
                pieces = [*quoted(keys), b":", *self._or_null(kind.fields[1].type, items)]
                brackets = b"{}"
            inside = listed(values, offsets, joined(pieces, len(items)), b",")
            return [brackets[:1], inside, brackets[1:]]
        if not is_printable(kind):
            return [values] if kind == dt.VARIANT else quoted(values)
        texts = printed(kind, self.zone, values)
        if kind.is_float and has_any(texts, b"NI"):  # NaN and the infinities are in quotes.
            quotes = pc.if_else(pc.is_finite(values), "", '"')
            return [quotes, texts, quotes]
        return [b'"', texts, b'"'] if kind.is_datetime else [texts]

    def _or_null(self, kind: Type, values: pa.Array, hidden: int = 0) -> list[Piece]:
        pieces = self._pieces(kind, values)
        if values.null_count == hidden:
            return pieces
        is_valid = validity(values)
        return [*only_where(is_valid, *pieces), *only_where(~is_valid, b"null")]

    def _object(
        self, fields: Sequence[Field], columns: Sequence[pa.Array], hidden: int
    ) -> list[Piece]:
        """`hidden` rows are null in each column because their struct is."""
        pieces: list[Piece] = [b"{"]
        has_members = np.zeros(len(columns[0]), bool)
        every_row = ~has_members
        for field, values in zip(fields, columns, strict=True):
            if self.keeps_nulls or values.null_count == hidden:
                is_present, value = every_row, self._or_null(field.type, values, hidden)
            else:
                is_present, value = validity(values), self._pieces(field.type, values)
            comma: list[Piece] = [b","]
            if has_members is not every_row and (is_present > has_members).any():
                comma = only_where(has_members, *comma)
            pieces += only_where(is_present, *comma, _key(field.name), *value)
            has_members = every_row if is_present is every_row else has_members | is_present
        return [*pieces, b"}"]


@lru_cache(1 << 14)
def _key(name: str) -> bytes:
    return f'"{utf8.repair(name).translate(str.maketrans(_ESCAPES))}":'.encode()


def quoted(texts: pa.Array) -> list[Piece]:
    data = bytes_of(texts := utf8.repaired(texts))[0]
    special = data[(data < 32) | (data == ord('"')) | (data == ord("\\"))]
    # The backslash goes first, since the other escapes have one.
    for letter in map(chr, np.flatnonzero(np.bincount(special))[::-1]):
        texts = pc.replace_substring(texts, letter, _ESCAPES[letter])
    return [b'"', texts, b'"']
