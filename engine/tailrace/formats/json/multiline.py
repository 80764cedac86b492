"""JSON files that are one array, or pretty-printed. Each outermost object is a record."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from tailrace.formats import lines
from tailrace.formats.json.structure import BracketScanner
from tailrace.formats.lines import OversizedRecord

HEAD_BYTES = 16 << 10
_BETWEEN = b"[], \t\r\n"
_PREAMBLE = re.compile(rb"\A(?:[^\[{\n]*+\n)++")  # A comment, say.
_ARRAY = re.compile(rb"\s*+\[\s*+(?:[{\]]|\Z)")
_LINE_OF_ITS_OWN = re.compile(rb"\s*+\[[^\r\n]*\][ \t]*[\r\n]\s*+[^\s,\]}]")
_OPEN_LINE = re.compile(rb"""\s*+(\{[^\r\n]*+)[\r\n]++(?:\s*+["}\],]|[ \t]++\S)""")
_WHOLE_LINE = re.compile(rb"\s*+\{[^\r\n]*\}\r?\n\{")


@dataclass(frozen=True)
class MultilineRecord:
    offset: int
    content: bytes | OversizedRecord
    """The record, with spaces for its line breaks."""
    is_unclosed: bool = False


def spans_lines(file: BinaryIO, start: int = 0) -> bool:
    """Whether records span lines, judged by the lines at `start` or else the file's first."""
    if start:
        file.seek(start)
        if _WHOLE_LINE.match(file.read(HEAD_BYTES)):
            return False
    file.seek(0)
    head = file.read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    head = _PREAMBLE.sub(b"", head, count=1)
    if _ARRAY.match(head):
        return not _LINE_OF_ITS_OWN.match(head)
    first = _OPEN_LINE.match(head)
    return bool(first and BracketScanner(b"{", b"}").brackets(first[1])[1].sum() > 0)


def records(file: BinaryIO, start: int) -> Iterator[list[MultilineRecord]]:
    """A block's worth at a time. Stray text between objects is a record too, and a bad one."""
    offset = lines.skip_byte_order_mark(file, start)
    scanner, depth, held = BracketScanner(b"{", b"}"), 0, _Held(offset)
    while block := file.read(lines.BLOCK_BYTES):
        found, at = [], 0
        places, steps = scanner.brackets(block)
        for place, step in zip(places.tolist(), steps.tolist(), strict=True):
            if (depth, step) in ((0, 1), (1, -1)):
                found += held.take(block[at : place + depth])
                at = place + depth
            depth = max(0, depth + step)
        held.add(block[at:])
        yield found
    yield held.take(b"", is_unclosed=depth > 0)


class _Held:
    """The text since the last cut, or its beginning if it is too long."""

    def __init__(self, offset: int) -> None:
        self._offset, self._size, self._parts = offset, 0, list[bytes]()

    def add(self, text: bytes) -> None:
        if not self._size:
            self._offset += len(text) - len(text := text.lstrip(_BETWEEN))
        if text and self._size <= lines.MAX_RECORD_BYTES:
            self._parts.append(text)
        self._size += len(text)

    def take(self, last: bytes, is_unclosed: bool = False) -> list[MultilineRecord]:
        self.add(last)
        if not self._size:
            return []
        offset, size, text = self._offset, self._size, b"".join(self._parts)
        self._offset, self._size, self._parts = offset + size, 0, []
        if size > lines.MAX_RECORD_BYTES:
            return [MultilineRecord(offset, OversizedRecord.of(text, size), is_unclosed)]
        line = text.rstrip(_BETWEEN).replace(b"\n", b" ").replace(b"\r", b" ")
        return [MultilineRecord(offset, line, is_unclosed)]
