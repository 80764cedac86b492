"""Plain text: each line or message is a row with one column, `value`."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tailrace.datatypes import utf8
from tailrace.formats import lines
from tailrace.formats.decoding import Chunk, Decoded, Reject, Request


class TextFormat:
    _is_text = True

    def __init__(self, request: Request) -> None:
        self._request = request

    def read(self, file: BinaryIO, start: int, name: str) -> Iterator[Chunk]:
        return lines.read_lines(file, start, name, self._request, self._decode_lines)

    def decode_records(self, records: Sequence[bytes | None]) -> Decoded:
        return self.decode_column(pa.array(records, pa.binary()))

    def _decode_lines(self, block: bytes) -> tuple[Decoded, int]:
        starts = lines.line_starts(block := lines.with_newlines(block))
        records = lines.cut(block, starts[:-1], lines.line_ends(block, starts))
        if self._is_text and lines.is_ascii(block):  # It spares a look at each line.
            records = records.view(pa.string())
        return self.decode_column(records), len(records)

    def decode_column(self, records: pa.Array) -> Decoded:
        text, bad = as_text(records)
        rejects = [Reject(index, records[index].as_py(), lines.NOT_UTF8) for index in bad]
        kept = np.arange(len(text))
        if bad and not self._request.permissive:
            kept = np.delete(kept, bad)
            text = text.take(kept)
        return Decoded(self._request.table([text], len(text)), kept, rejects)


class BinaryFormat(TextFormat):
    """The same, but `value` is the bytes as they came, so no record is bad."""

    _is_text = False

    def decode_column(self, records: pa.Array) -> Decoded:
        return Decoded.clean(self._request.table([records], len(records)))


def as_text(values: pa.Array) -> tuple[pa.Array, list[int]]:
    """The values as strings, and which of them are not UTF-8."""
    try:
        return values.cast(pa.string()), []
    except pa.ArrowInvalid:
        raw = values.to_pylist()
        bad = [index for index, value in enumerate(raw) if value and not lines.is_utf8(value)]
        return utf8.from_bytes(values.cast(pa.binary())), bad
