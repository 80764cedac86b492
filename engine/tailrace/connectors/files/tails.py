"""The bytes that a batch takes from live files, kept in the checkpoint until it has committed."""

import zlib
from itertools import islice

from tailrace.checkpoint.blobs import leading_number, unique_name
from tailrace.checkpoint.cleanup import delete_through
from tailrace.checkpoint.records import Blob
from tailrace.connectors.files import content
from tailrace.connectors.files.marks import FileRange
from tailrace.connectors.files.views import LoggedView
from tailrace.formats import csv_header
from tailrace.formats.json import multiline
from tailrace.spec.inputs import Source
from tailrace.storage import Store

BATCH_BYTES = 32 << 20


class TailLog:
    def __init__(self, checkpoint: Store, spec: Source, number: int) -> None:
        self._checkpoint, self._spec, self._folder = checkpoint, spec, f"tails/{spec.name}"
        self.number = self._cleaned = number
        self._data = bytearray()

    @property
    def room(self) -> int:
        return BATCH_BYTES - len(self._data)

    def add(self, store: Store, taken: FileRange) -> FileRange | None:
        """Copies the range into the log. None if the file no longer holds it."""
        start, mark, _ = taken
        try:
            head = self._head(store, mark.key, start)
            data = store.get_range(mark.key, start, mark.offset)
        except FileNotFoundError:
            return None
        if len(data) < taken.length or not content.has_prefix(store, mark.key, mark):
            return None
        self._data += head
        at = len(self._data)
        self._data += data
        return taken._replace(logged=(at, len(head)))

    def write(self) -> Blob | None:
        data, self._data = bytes(self._data), bytearray()
        if not data:
            return None
        key = f"{self._folder}/{unique_name(self.number + 1)}"
        self._checkpoint.put(key, data)
        return Blob(key=key, size=len(data), crc32=zlib.crc32(data))

    def advance(self, blob: Blob) -> None:
        self.number = leading_number(blob.key) or 0

    def clean(self) -> None:
        if self._cleaned < self.number:
            delete_through(self._checkpoint, self._folder, self.number - 1)
            self._cleaned = self.number

    def _head(self, store: Store, key: str, start: int) -> bytes:
        """As much as a reader needs to find the header, or to tell the kind of JSON."""
        if self._spec.format_name != "csv":
            return store.get_range(key, 0, min(start, multiline.HEAD_BYTES))
        head = store.get_range(key, 0, min(start, csv_header.HEAD_BYTES))
        ends = (
            row.end
            for splitter in csv_header.splitters(self._spec.csv)
            for row in islice(csv_header.first_rows(head, splitter), csv_header.TITLE_LINES)
        )
        return head[: max(ends, default=0)]


def logged_file(url: str, log: bytes, taken: FileRange) -> LoggedView:
    assert taken.logged
    at, head = taken.logged
    return LoggedView(url, log[at - head : at], taken.start, log[at : at + taken.length])
