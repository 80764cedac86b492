"""Small reads that check a file's identity, and find where a range of it may end."""

import io
import json
import re
import zlib
from typing import TYPE_CHECKING, BinaryIO, cast

from tailrace.connectors.files.compression import decompressed, is_compressed, plain_name
from tailrace.connectors.files.marks import Mark
from tailrace.connectors.files.views import DecompressedView, PrefetchedView
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import BadInput
from tailrace.formats import csv_header
from tailrace.formats.decoding import Request
from tailrace.formats.json import multiline
from tailrace.formats.lines import BLOCK_BYTES
from tailrace.spec.connectors.formats import JsonInput
from tailrace.spec.inputs import Input
from tailrace.storage import Store
from tailrace.storage.concurrency import map_concurrently
from tailrace.storage.file_reader import StoredFile

if TYPE_CHECKING:
    from tailrace.formats.parquet.footer import Footer

_FIRST_LINES = 6
SAMPLE_BYTES = 16 << 10
READ_AHEAD_BYTES = 16 << 20


class _LineAligned(StoredFile):
    """Ends each block after its last newline, so that no line has to be joined from two blocks."""

    def read(self, size: int = -1) -> bytes:
        if size >= BLOCK_BYTES and (end := self._position + size) < self._size:
            tail = self._store.get_range(self._key, end - SAMPLE_BYTES, end)
            size -= len(tail) - (tail.rfind(b"\n") + 1 or len(tail))
        return super().read(size)


def open_range(
    store: Store, key: str, start: int, end: int, *, sequential: bool = True
) -> tuple[BinaryIO, int]:
    """A file object for a range, and where in that object the range starts."""
    is_cheap = _is_cheap_to_read(store)
    if not is_compressed(key) and (is_cheap or not sequential):
        can_peek = sequential and not isinstance(store, DecompressedView)
        return cast(BinaryIO, (_LineAligned if can_peek else StoredFile)(store, key, end)), start
    # gzip asks for a few kilobytes at a time, and each request to S3 has a high fixed cost.
    size = min(BLOCK_BYTES if is_cheap else READ_AHEAD_BYTES, end + 1)
    buffered = io.BufferedReader(StoredFile(store, key, end), size)
    if not is_compressed(key):
        return buffered, start
    text_start = decompressed_length(store, key, start) if start else 0
    return decompressed(key, buffered), text_start


def _is_cheap_to_read(store: Store) -> bool:
    return isinstance(store, PrefetchedView) or not store.is_remote


def is_of_text(mark: Mark) -> bool:
    """Whether the mark's offset counts plain text rather than compressed bytes."""
    return mark.is_decompressed or not is_compressed(mark.key)


def location_for_mark(store: Store, key: str, mark: Mark) -> tuple[Store, str]:
    """The store and key that give the bytes which the mark's offset counts."""
    if is_compressed(key) and is_of_text(mark):
        return DecompressedView(store, key), plain_name(key)
    return store, key


def has_prefix(store: Store, key: str, mark: Mark) -> bool:
    """Whether the file starts with the bytes that the mark stands for."""
    try:
        return checksum(*location_for_mark(store, key, mark), mark.offset) == mark.checksum
    except FileNotFoundError:
        return False


def skip_late_newline(store: Store, key: str, offset: int, size: int) -> int:
    """If the last line was read before its newline was written, that newline starts no row."""
    if not 0 < offset < size or is_compressed(key):
        return offset
    ending = re.match(rb"[^\n](\r?\n)", store.get_range(key, offset - 1, min(size, offset + 2)))
    return offset + len(ending[1]) if ending else offset


def skip_leading_zeros(store: Store, key: str, size: int) -> int:
    """Skips the zeros left when a file is truncated under a writer that is not in append mode."""
    at, step = 0, SAMPLE_BYTES
    while at < size and (block := store.get_range(key, at, min(size, at + step))):
        rest = block.lstrip(b"\0")
        at, step = at + len(block) - len(rest), BLOCK_BYTES
        if rest:
            break
    return at


def checksum(store: Store, key: str, end: int) -> int:
    return zlib.crc32(b"".join(ends(store, key, end)))


def crc32(store: Store, key: str, span: range, value: int = 0) -> int:
    for at in span[::BLOCK_BYTES]:
        value = zlib.crc32(store.get_range(key, at, min(span.stop, at + BLOCK_BYTES)), value)
    return value


def ends(store: Store, key: str, end: int) -> tuple[bytes, bytes]:
    """The file's first bytes, and those just before `end`. For a short file, the second is
    empty."""
    if end <= 2 * SAMPLE_BYTES:
        head, tail = store.get_range(key, 0, end), b""
    else:
        head, tail = map_concurrently(
            lambda start: store.get_range(key, start, start + SAMPLE_BYTES),
            [0, end - SAMPLE_BYTES],
            is_remote=not _is_cheap_to_read(store),
        )
    if len(head) + len(tail) < min(end, 2 * SAMPLE_BYTES):
        raise FileNotFoundError(f"{key} has shrunk")
    return head, tail


def first_lines(store: Store, key: str, end: int) -> str:
    """A short checksum of each first line, to compare the file with a longer one that is gone."""
    head = store.get_range(key, 0, min(end, SAMPLE_BYTES))
    lines = head.split(b"\n", _FIRST_LINES)[:-1]
    if not lines and len(head) == SAMPLE_BYTES:
        lines = [head]
    return " ".join(f"{zlib.crc32(line) >> 8:06x}" for line in lines)


def next_line_start(store: Store, key: str, at: int, end: int) -> int:
    """The first line boundary from `at` on, or else `end`."""
    position, step = at - 1, SAMPLE_BYTES
    while position < end:
        found = store.get_range(key, position, min(end, position + step)).find(b"\n")
        if found >= 0:
            return position + found + 1
        position, step = position + step, min(2 * step, READ_AHEAD_BYTES)
    return end


def has_a_record_per_line(
    store: Store, key: str, end: int, format_name: str, options: JsonInput
) -> bool:
    """Whether the file can be split at any line end."""
    if format_name not in ("json", "text") or is_compressed(key):
        return False
    if format_name == "json" and options.multi_line is None:
        return not multiline.spans_lines(open_range(store, key, 0, end, sequential=False)[0])
    return format_name == "text" or not options.multi_line


def parquet_footer(store: Store, key: str, size: int) -> "Footer":
    from tailrace.formats.parquet.footer import Footer  # Importing Parquet slows every start.

    return Footer.read(open_range(store, key, 0, size, sequential=False)[0], f"{store.url}/{key}")


def header_layout(head: bytes, spec: Input) -> csv_header.CsvLayout | None:
    """None if these first bytes of a CSV file have no header that fits the schema."""
    schema = parse_schema(spec.columns) if spec.columns else ()
    try:
        return csv_header.by_header(head, Request(fields=(), schema=schema, csv=spec.csv), "")
    except BadInput:
        return None


def is_whole_json(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict | list)
    except (ValueError, RecursionError):
        return False


def decompressed_length(store: Store, key: str, end: int) -> int:
    return open_range(store, key, 0, end)[0].seek(0, io.SEEK_END)
