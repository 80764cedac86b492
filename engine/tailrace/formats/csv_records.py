"""Where the records of a CSV file begin and end.

By default quotes are doubled and quoted fields may span lines, as in RFC 4180. A field that is not
properly quoted is plain text, so a stray quote spoils no more than its own line.
"""

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ParseOptions

from tailrace.formats import lines
from tailrace.formats.csv_tokenizer import Tokenizer, regex_for
from tailrace.formats.lines import OversizedRecord
from tailrace.native import WORTH_COMPILING_BYTES
from tailrace.spec.connectors.formats import CsvInput

_BREAK = r"(?:\r\n|\r|\n)"
_BLANK = r"[\x00-\x09\x0b\x0c\x0e-\x20]"
_EDGES = {
    "none": "",
    "leading": f"^{_BLANK}+",
    "trailing": f"{_BLANK}+$",
    "both": f"^{_BLANK}+|{_BLANK}+$",
}


class Splitter:
    def __init__(self, separator: str, options: CsvInput, *, like_spark: bool = False) -> None:
        """`like_spark` counts only where each line is a record, so it moves no record's end."""
        self.separator, self._quote = separator, options.quote.encode()
        self._escape = "" if options.escape == options.quote else options.escape
        self.edges = _EDGES[options.trim]
        """The white space to take off a field that is not quoted, as a regex."""
        self._comment = options.comment.encode()
        self._blank = f" \t\r\n{options.quote}{separator}".encode()
        self.tokenizer = tokenizer = Tokenizer(
            separator,
            options.quote,
            options.escape or options.quote,
            trims_leading=options.trim in ("leading", "both"),
            trims_trailing=options.trim in ("trailing", "both"),
            multi_line=options.multi_line,
            like_spark=like_spark and not options.multi_line,
        )
        (q, e), (plain, pair) = tokenizer.signs, tokenizer.quoted_units
        mark, pad, inside = regex_for(separator), tokenizer.padding, tokenizer.quoted_body
        end = rf"{mark}\r\n"
        quoted = rf"{pad}{q}{inside}{q}{pad}(?![^{end}])"
        field = rf"(?:{quoted}|[^{end}]*+)"
        # Matches up to a quote that is still open at the end of the data.
        closed = rf"(?:{quoted}|(?!{pad}{q}{inside}\Z)[^{end}]*+)"
        comment = rf"{regex_for(options.comment)}[^\r\n]*+|" if options.comment else ""
        self._record = re.compile(rf"(?:{comment}{field}(?:{mark}{field})*+){_BREAK}".encode())
        self._closed = re.compile(
            rf"(?:(?:{comment}{closed}(?:{mark}{closed})*+){_BREAK})*+".encode()
        )
        self._quoted = re.compile(quoted.encode())
        self._whole_fields = re.compile(rf"(?:{closed}{mark})*+".encode())
        lone = rf"|{e}(?!\Z)" if self._escape else ""
        self._open = re.compile(rf"{pad}{q}(?:{plain}++|{pair}{lone})*+".encode())
        self._padded = rf"(^|[{end}]){_BLANK}|{_BLANK}[{end}]"
        self._blank_line = rf"(^|[\r\n])[ \t{q}{mark}]+[\r\n]"
        bare = f"{end}{e}" if self._escape else end
        self._tidy = (
            rf"^(?:(?:{q}(?:{plain}|{pair})*{q}|{pad}(?:[^ {q}{bare}][^{bare}]*)?)[{end}])*$"
        )
        self._tidy_lines = self._tidy.replace(plain, rf"[^{q}{e}\r\n]", 1)
        blanks = "".join(rf"\x{byte:02x}" for byte in self._blank)
        self._skipped = f"^[{blanks}]*$" + "".join(rf"|^\x{byte:02x}" for byte in self._comment)

    def blocks(self, file: BinaryIO, offset: int) -> Iterator[bytes | OversizedRecord]:
        """The rest of the file in pieces that end where a record does."""
        rest = b""
        while more := lines.read_more(file, len(rest)):
            data = rest + more
            end = self.closed_length(data[: lines.whole_lines_length(data)])
            if end:
                yield data[:end]
            offset, rest = offset + end, data[end:]
            if len(rest) > lines.MAX_RECORD_BYTES:
                size = self._length_of_long(file, rest)
                too_long = size > lines.MAX_RECORD_BYTES
                yield OversizedRecord.of(rest, size) if too_long else rest[:size]
                offset, rest = file.seek(offset + size), b""
        if rest:
            yield rest if rest.endswith(b"\n") else rest + b"\n"

    def _length_of_long(self, file: BinaryIO, data: bytes) -> int:
        """Measures a record that starts in `data` and goes on in the file, in bounded memory."""
        size, line_end, more = len(data), 0, data  # It ends with the line if a quote proves stray.
        while more:
            if line_end and self._still_open(data, 0) is None and not self._quoted.match(data):
                return line_end
            fields = self._whole_fields.match(data)
            at, before = fields.end() if fields else 0, size - len(data)
            if at or not line_end:
                found = lines.BREAK.search(data, at)
                line_end = before + found.end() if found else 0
            if (held := self._still_open(data, at)) is None:
                quoted = self._quoted.match(data, at)
                if found := lines.BREAK.search(data, quoted.end() if quoted else at):
                    return before + found.end()
                held = b"x" if at < len(data) else b""
            more = file.read(lines.BLOCK_BYTES)
            data, size = held + more, size + len(more)
        return size if data == self._quote * 2 else line_end or size

    def _still_open(self, data: bytes, at: int) -> bytes | None:
        """A short stand-in for a quoted field that runs from `at` to the end of the data."""
        opened = self._open.match(data, at)
        if opened and (last := data[opened.end() :]) in (b"", self._quote, self._escape.encode()):
            return self._quote + last
        return None

    def closed_length(self, block: bytes) -> int:
        """How much of some whole lines comes before a record whose quote is still open."""
        may_be_open = self._may_span_lines(block) and not self._is_tidy(block)
        closed = self._closed.match(block) if may_be_open else None
        return closed.end() if closed else len(block)

    def arrow_options(self, block: bytes) -> ParseOptions | None:
        """None if Arrow might misread the block."""
        has_quotes = bool(self._quote) and self._quote in block
        if has_quotes and not self.tokenizer.multi_line and len(block) >= WORTH_COMPILING_BYTES:
            return None  # To check its quotes costs as much as Arrow would save.
        if not self._is_tidy(block):
            return None
        if self.edges and has_quotes and _matches(block, self._padded):
            return None
        return ParseOptions(
            delimiter=self.separator,
            quote_char=has_quotes and self._quote.decode(),
            escape_char=(has_quotes and self._escape) or False,
            newlines_in_values=True,
        )

    def _is_tidy(self, block: bytes) -> bool:
        """Whether every quoted field is closed and stands alone, and there is no comment."""
        if self._comment and _matches(block, rf"(^|[\r\n])\x{self._comment[0]:02x}"):
            return False
        return not self._quote or self._quote not in block or _matches(block, self._tidy)

    def records(self, block: bytes) -> Iterator[re.Match[bytes]]:
        return self._record.finditer(block)

    def cut(self, block: bytes) -> tuple[pa.Array, np.ndarray]:
        """The records that are not skipped, and where each starts."""
        if self._may_span_lines(block) and not _matches(block, self._tidy_lines):
            found = list(self.records(block))
            records = pa.array([match[0].rstrip(b"\r\n") for match in found], pa.binary())
            starts = np.array([match.start() for match in found], np.int64)
        else:
            bounds = lines.line_starts(block := lines.with_newlines(block))
            records = lines.cut(block, starts := bounds[:-1], lines.line_ends(block, bounds))
        if not (is_skipped := pc.match_substring_regex(records, self._skipped)).true_count:
            return records, starts
        is_kept = ~np.asarray(is_skipped)
        return records.filter(is_kept), starts[is_kept]

    def _may_span_lines(self, block: bytes) -> bool:
        return self.tokenizer.multi_line and bool(self._quote) and self._quote in block

    def has_blank_line(self, block: bytes) -> bool:
        return _matches(block, self._blank_line)

    def is_skipped(self, record: bytes) -> bool:
        return not record.strip(self._blank) or record[:1] == self._comment

    def fields(self, record: bytes) -> list[str]:
        text = record.decode(errors="replace").rstrip("\r\n")
        return [field or "" for field in self.tokenizer.fields(text)]


def _matches(block: bytes, regex: str) -> bool:
    return bool(pc.match_substring_regex(pa.array([block], pa.binary()), regex)[0].as_py())
