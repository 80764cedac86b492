"""Columns as lines of CSV, by the rules of `to_csv`."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import Type, utf8
from tailrace.formats.by_column import bytes_of, validity
from tailrace.formats.pieces import joined
from tailrace.formats.printing import has_any, is_printable, printed

_BLANKS = "".join(map(chr, range(33)))
_TRIMS = {"leading": pc.ascii_ltrim, "trailing": pc.ascii_rtrim, "both": pc.ascii_trim}


def without(blanks: str, side: str, texts: pa.Array) -> pa.Array:
    texts = utf8.repaired(texts)
    return _TRIMS[side](texts, blanks) if _has_blank_ends(texts) else texts


def _has_blank_ends(texts: pa.Array) -> bool:
    """Whether a value may have one. Few columns do, and looking costs less than trimming."""
    data, ends = bytes_of(texts)
    return len(data) > 0 and bool(data.take([ends[:-1], ends[1:] - 1], mode="clip").min() <= 32)


@dataclass(frozen=True, kw_only=True)
class CsvWriter:
    kinds: tuple[Type, ...]
    """Each is printable, or STRING."""
    zone: str
    separator: str
    quote: str
    escape: str
    null_value: str
    empty_value: str
    quotes_all: bool
    trims_leading: bool
    trims_trailing: bool

    def write_fields(self, *columns: pa.Array) -> pa.Array:
        """An empty line is null."""
        fields = [
            self._field(kind, values, is_first=not n)
            for n, (kind, values) in enumerate(zip(self.kinds, columns, strict=True))
        ]
        pieces = [piece for field in fields for piece in (self.separator.encode(), field)]
        lines = joined(pieces[1:], len(columns[0])).view(pa.string())
        return lines if len(fields) > 1 else pc.if_else(pc.equal(lines, ""), None, lines)

    def _field(self, kind: Type, values: pa.Array, *, is_first: bool) -> pa.Array:
        is_text = not is_printable(kind)
        texts = utf8.repaired(values) if is_text else printed(kind, self.zone, values)
        started = trimmed = texts
        if is_text and _has_blank_ends(texts):
            started = pc.ascii_ltrim(texts, _BLANKS) if self.trims_leading else texts
            trimmed = pc.ascii_rtrim(started, _BLANKS) if self.trims_trailing else started
        fields = trimmed.fill_null(self.null_value) if texts.null_count else trimmed
        # Spark trims a line break at the end, but still quotes the field.
        tested = started.fill_null(self.null_value) if texts.null_count else started
        marks = (self.separator, self.quote, "\n", "\r")
        comment_mark, comment_pattern = (b"#", "|^#") if is_first else (b"", "")
        if self.quotes_all:
            fields = self._quoted(fields)
        elif has_any(tested, bytes(mark.encode()[0] for mark in marks) + comment_mark):
            special = "|".join(map(re.escape, marks)) + comment_pattern
            is_special = pc.match_substring_regex(tested, special)
            fields = pc.if_else(is_special, self._quoted(fields), fields)
        if is_text and (is_empty := (np.diff(bytes_of(trimmed)[1]) == 0) & validity(trimmed)).any():
            fields = pc.if_else(is_empty, self.empty_value, fields)
        return fields

    def _quoted(self, texts: pa.Array) -> pa.Array:
        for letter in dict.fromkeys([self.escape, self.quote]):
            if has_any(texts, letter.encode()[:1]):
                texts = pc.replace_substring(texts, letter, self.escape + letter)
        return pc.binary_join_element_wise(self.quote, texts, self.quote, "")
