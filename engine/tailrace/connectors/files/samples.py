"""Checksums of a file's first and last records, by which an edited file is told from a new one."""

import codecs
import io
import json
import zlib
from contextlib import suppress
from itertools import accumulate, islice
from typing import NamedTuple

from tailrace.connectors.files import compression, content
from tailrace.connectors.files.marks import Mark
from tailrace.errors import BadInput
from tailrace.formats import csv_header
from tailrace.formats.csv_records import Splitter
from tailrace.formats.decoding import Request
from tailrace.formats.json import multiline
from tailrace.spec.inputs import Source
from tailrace.storage import Store

FIRST_RECORDS, LAST_RECORDS = 8, 4
_LINES_AT_AN_END = 32
_RANGES = 6
_WHOLLY_SUMMED_BYTES = 256 << 10


class Sample(NamedTuple):
    first: list[int]
    last: list[int]
    """Empty where the end is not cheap to get at."""
    note: str = ""
    """Of gzip, its trailer. Of Parquet that is too large to sample, some columns' ranges."""
    middle: str = ""
    """A checksum of all between the ends, if the file is small."""

    def dump(self) -> str:
        sums = (" ".join(f"{each:x}" for each in end) for end in (self.first, self.last))
        return "|".join([*sums, self.note, self.middle])

    @classmethod
    def load(cls, text: str) -> "Sample":
        *ends, note, middle = text.split("|")
        first, last = ([int(each, 16) for each in end.split()] for end in ends)
        return cls(first, last, note, middle)


class Record(NamedTuple):
    checksum: int
    end: int
    is_ended: bool = True


def has_same_middle(store: Store, key: str, mark: Mark) -> bool:
    """As far as the mark knows it."""
    middle = mark.sample and Sample.load(mark.sample).middle
    return not middle or middle == _middle(*content.as_marked(store, key, mark), mark.offset)


def _middle(store: Store, key: str, end: int) -> str:
    return f"{zlib.crc32(store.get_range(key, content.SAMPLE_BYTES, end - content.SAMPLE_BYTES)):x}"


def _of_parquet(store: Store, key: str, end: int, whole: bytes | None) -> Sample:
    """To unpack a large file's first rows would cost the driver as much as the executors."""
    from tailrace.formats.parquet import summary

    with suppress(BadInput, compression.NotWhole):  # The reader reports it.
        if whole is not None:
            return Sample(summary.first_rows(io.BytesIO(whole), FIRST_RECORDS), [])
        found = summary.ranges(content.open_range(store, key, 0, end, sequential=False)[0])
        return Sample([], [], json.dumps(list(islice(found, _RANGES)), separators=(",", ":")))
    return Sample([], [])


class Sampler:
    def __init__(self, spec: Source) -> None:
        self._spec, self._format = spec, spec.format_name
        self._header: tuple[bytes, Splitter] | None = None

    def ending_at(self, store: Store, key: str, end: int, mark: Mark) -> Mark:
        """The mark, moved to stand for the file's bytes up to `end`."""
        head, tail = content.ends(store, key, end)
        if self._format == "parquet":
            sample = _of_parquet(
                store, key, end, None if tail or compression.is_packed(key) else head
            )
        elif compression.is_packed(key):
            sample = self._of_packed(store, key, end, head, tail)
        else:
            sample = self._of_text(head, tail)
        is_cheap = (
            tail and end <= _WHOLLY_SUMMED_BYTES and not (store.is_remote or mark.is_unpacked)
        )
        if is_cheap and not mark.has_grown:
            sample = sample._replace(middle=_middle(store, key, end))
        return mark._replace(offset=end, checksum=zlib.crc32(head + tail), sample=sample.dump())

    def records(self, head: bytes, data: bytes, start: int) -> list[Record]:
        """Those in `data`, which lies at `start` in a file that begins with `head`. Titles, the
        header and blank lines are left out, since files that are not related share them too."""
        if self.spans_lines(head):
            return [
                Record(zlib.crc32(text), each.offset + len(text), not each.is_unclosed)
                for found in ([] if start else multiline.records(io.BytesIO(data), 0))
                for each in found
                if isinstance(text := each.content, bytes)
            ]
        skipped, splitter = self._layout(head)
        if start:
            skipped = data.find(b"\n") + 1 or len(data)
        data = data[skipped:]
        if splitter and (quote := self._spec.csv.quote) and quote.encode() in data:
            closed = splitter.closed_length(data[: data.rfind(b"\n") + 1])
            pieces = [match[0] for match in splitter.records(data[:closed])]
            pieces.append(data[sum(map(len, pieces)) :].rstrip(b"\r\n"))
        else:
            pieces = data.splitlines(keepends=True)
        return [
            Record(zlib.crc32(text), start + skipped + end, self._is_ended(piece))
            for piece, end in zip(pieces, accumulate(map(len, pieces)), strict=True)
            if (text := piece.strip(b"\0\r\n")).strip(b" \t,;")
        ]

    def spans_lines(self, head: bytes) -> bool:
        said = self._spec.json_options.multi_line
        return self._format == "json" and (
            multiline.spans_lines(io.BytesIO(head)) if said is None else said
        )

    def _of_text(self, head: bytes, tail: bytes | None) -> Sample:
        """The tail is empty if the head is all there is, and None if it is not known."""
        if self.spans_lines(head):
            found = self.records(head, head, 0)
            first = [each for each in found if each.is_ended]
            last = first * (tail == b"")
        else:
            body = head[(skipped := self._layout(head)[0]) :]
            unused = sum(map(len, body.split(b"\n", _LINES_AT_AN_END)[_LINES_AT_AN_END:]))
            found = self.records(head, head[: len(head) - unused], 0)
            first = [each for each in found if each.is_ended or tail == b""]
            if tail or (tail == b"" and unused):
                lines = (tail or body).rsplit(b"\n", _LINES_AT_AN_END)[-_LINES_AT_AN_END:]
                last = self.records(head, b"\n".join(lines), skipped + 1)
            else:
                last = first * (tail == b"")
        return Sample(
            [each.checksum for each in first[:FIRST_RECORDS]],
            [each.checksum for each in last[-LAST_RECORDS:]],
        )

    def _of_packed(self, store: Store, key: str, end: int, head: bytes, tail: bytes) -> Sample:
        # bzip2 and zstd give no text until they have a whole block.
        is_gzip, text = compression.codec_of(key) == "gzip", b""
        if is_gzip:
            file = compression.unpacked(key, io.BytesIO(head))
        else:
            file = content.open_range(store, key, 0, end)[0]
        note = (head + tail)[-8:].hex() * is_gzip
        with suppress(compression.NotWhole):
            while len(text) < 2 * content.SAMPLE_BYTES:
                if not (more := file.read(io.DEFAULT_BUFFER_SIZE)):
                    return self._of_text(text, None if tail else b"")._replace(note=note)
                text += more
        return self._of_text(text, None)._replace(note=note)

    def _is_ended(self, line: bytes) -> bool:
        return line.endswith((b"\n", b"\r")) or (
            self._format == "json" and content.is_whole_json(line)
        )

    def _layout(self, head: bytes) -> tuple[int, Splitter | None]:
        """Where the records begin, and what splits them if they are CSV."""
        start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        if self._format != "csv":
            return start, None
        if (known := self._header) and head.startswith(known[0]):
            return len(known[0]) or start, known[1]
        layout = csv_header.by_position(Request(fields=(), csv=self._spec.csv))
        if self._spec.csv.header:
            found = content.header_layout(head, self._spec)
            if found is None or not head[: found.data_start].endswith((b"\n", b"\r")):
                return len(head), layout.splitter
            layout = found
        self._header = head[: layout.data_start], layout.splitter
        return layout.data_start or start, layout.splitter
