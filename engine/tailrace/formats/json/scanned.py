"""The fastest JSON decoder. Compiled loops find the values, and convert them a column at a time."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tailrace.datatypes import Type, struct_of
from tailrace.formats import lines
from tailrace.formats.by_column import bytes_of
from tailrace.formats.decoding import DecodedPart, Request
from tailrace.formats.json import tokens
from tailrace.formats.json.keys import Keys
from tailrace.formats.json.record_kernels import check_containers, mark_invalid_utf8
from tailrace.formats.json.split_kernels import rule_out, split_lines
from tailrace.formats.json.values import Values, surely_fit
from tailrace.native.primitives import WIDTH

_MOST_TEXTS = 8
_SHORT_LINE = 32


class Block:
    """Records that lie in one buffer, with a token for each."""

    def __init__(self, data: np.ndarray, spans: np.ndarray) -> None:
        self.data, self.spans = data, spans

    @classmethod
    def of_lines(cls, text: bytes) -> "Block":
        data, count, room = np.frombuffer(text, np.uint8), len(text) // _SHORT_LINE, -1
        while count > room:
            spans = np.empty(room := count, np.int64)
            count = split_lines(data, spans)
        return cls(data, spans[:count])

    @classmethod
    def of_column(cls, records: pa.Array) -> "Block":
        """Of binary or strings, with no more than `tokens.MAX_BYTES`."""
        text, ends = bytes_of(records)
        ends = ends.astype(np.int64, copy=False)
        return cls(text, tokens.token_for(ends[:-1], ends[1:], tokens.OBJECT))  # type: ignore[arg-type]

    def start_of(self, number: int) -> int:
        return tokens.start_of(int(self.spans[number]))

    def not_utf8(self) -> np.ndarray:
        """A flag for each record."""
        flags = np.zeros(len(self.spans), bool)
        if not lines.is_ascii(self.data.data):
            mark_invalid_utf8(self.data, self.spans, flags)
        return flags

    def values(self, odd: np.ndarray) -> np.ndarray:
        """A token for each record that is one object or array of strict JSON. Others are odd."""
        found = self.spans.copy()
        odd |= self.not_utf8()
        check_containers(self.data, found, odd)
        return found

    def records(self, numbers: np.ndarray) -> list[bytes]:
        text, spans = self.data.data, self.spans[numbers].tolist()
        return [bytes(text[tokens.start_of(span) : tokens.end_of(span)]) for span in spans]


class ScannedDecoder:
    def __init__(self, request: Request) -> None:
        self._request, self._row = request, struct_of(request.fields)
        self._keys: dict[Type, Keys] = {}
        self._wanted = [
            (request.fields.index(field), texts)
            for field, texts in request.wanted
            if field in request.fields and field.type.kind == "string"
        ]

    def decode(self, block: Block, selects: bool = False) -> DecodedPart:
        """Decodes the records that it can. If it `selects`, it skips unwanted ones."""
        values, places = Values(block.data, self._request, self._keys), np.arange(len(block.spans))
        odd = block.not_utf8()
        members = values.members(np.where(odd, 0, block.spans), self._row, odd)
        if odd.any():
            members[:, np.flatnonzero(odd)] = 0
        types = [field.type for field in self._request.fields]
        choices = [(members[column], texts) for column, texts in self._wanted if selects]
        unwanted = ruled_out(block.data, choices, len(places))
        if not unwanted.any():
            columns = [values.field(*pair, odd) for pair in zip(members, types, strict=True)]
            return DecodedPart(places, columns).without(odd)
        # An unwanted record must still be found bad if it is.
        checked = {
            n: values.column(members[n], kind, odd)
            for n, kind in enumerate(types)
            if self._request.finds_mismatches and not surely_fit(members[n], kind)
        }
        rows, passed_over = np.flatnonzero(~(unwanted | odd)), places.compress(unwanted & ~odd)
        odd = np.zeros(len(rows), bool)
        columns = [
            checked[n].take(rows)
            if n in checked
            else values.field(members[n].take(rows), kind, odd)
            for n, kind in enumerate(types)
        ]
        return DecodedPart(places.take(rows), columns, passed_over).without(odd)

    def decode_values(self, block: Block) -> DecodedPart:
        """For records that are each the value of the request's one field."""
        [field], odd = self._request.fields, np.zeros(len(block.spans), bool)
        values = Values(block.data, self._request, self._keys)
        column = values.column(block.values(odd), field.type, odd)
        return DecodedPart(np.arange(len(odd)), [column]).without(odd)


def ruled_out(
    data: np.ndarray, choices: Sequence[tuple[np.ndarray, tuple[str, ...]]], count: int
) -> np.ndarray:
    """Flags the rows in which a column of tokens plainly has none of its texts."""
    unwanted = np.zeros(count, bool)
    for column, texts in choices:
        if len(texts) <= _MOST_TEXTS:
            rule_out(data, column, _as_windows(texts), unwanted)
    return unwanted


@lru_cache(256)
def _as_windows(texts: tuple[str, ...]) -> np.ndarray:
    quoted = [b'"%b"' % text.encode(errors="surrogatepass") for text in texts]
    return np.array(quoted, f"S{WIDTH}").view(np.uint8)
