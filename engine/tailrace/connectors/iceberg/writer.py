"""Writes one executor's Parquet files. Readers ignore them until a snapshot names them."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from urllib.parse import quote_plus

import pyarrow as pa

from tailrace.checkpoint.records import Json, Part
from tailrace.connectors.iceberg import metrics, values
from tailrace.connectors.iceberg.file_io import FileIO
from tailrace.connectors.iceberg.layout import WriteLayout
from tailrace.connectors.iceberg.manifests import Entry
from tailrace.connectors.row_buffer import RowBuffer, partitioned
from tailrace.errors import BadInput
from tailrace.formats import writers
from tailrace.storage.concurrency import map_concurrently

FILE_BYTES = 64 << 20
"""Of rows in memory."""
MERGEABLE = "-tailrace.parquet"
"""Ends the name of a file that compaction may take. One with many rows is full, however small."""
_FOLDER_CHARS = 100
_TIME_FOLDERS = {"day": ("days", "%Y-%m-%d"), "hour": ("hours", "%Y-%m-%d-%H")}


@contextmanager
def rejecting_rows(io: FileIO) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(
            f"The {io.address} {error} Nothing was committed. Filter out or fix such rows in the "
            "query, and run again."
        ) from None


class FileWriter:
    def __init__(
        self,
        io: FileIO,
        read_layout: Callable[[], WriteLayout],
        *,
        reports_nothing: bool = False,
        file_bytes: int = FILE_BYTES,
    ) -> None:
        """With `reports_nothing`, there is a part even if there are no rows, so that the batch is
        published."""
        self._io, self._read_layout, self._reports_nothing = io, read_layout, reports_nothing
        self._buffer = RowBuffer(file_bytes, self._store_files)
        self._files: list[Json] = []

    @cached_property
    def _layout(self) -> WriteLayout:
        return self._read_layout()

    def write(self, rows: pa.Table, kind: object = None) -> None:
        """It is a `RowWriter` too, to which all kinds of row are the same."""
        if len(rows):
            with rejecting_rows(self._io):
                self._buffer.add(self._layout.stored(rows))

    def finish(self) -> list[Part]:
        self._buffer.flush()
        if not (self._files or self._reports_nothing):
            return []
        return [Part(value={"files": self._files, "layout": self._layout.version})]

    def _store_files(self, rows: pa.Table) -> None:
        keys, width = self._layout.partition_columns(rows), rows.num_columns
        for n, key in enumerate(keys):
            rows = rows.append_column(f"\0{n}", key)

        def store(group: pa.Table) -> Json:
            partition = [column[0] for column in group.columns[width:]]
            return self._stored_file(group.select(range(width)), partition)

        groups = partitioned(rows, rows.columns[width:])
        is_remote = self._io.is_remote(self._layout.folder)
        self._files += map_concurrently(store, groups, is_remote=is_remote, most=4)

    def _stored_file(self, rows: pa.Table, partition: Sequence[pa.Scalar]) -> Json:
        layout = self._layout
        fields = list(zip(layout.spec, partition, layout.partition_types, strict=True))
        folders = "".join(f"{_shown(f['name'])}={_shown(_text(f, v))}/" for f, v, _ in fields)
        ending = MERGEABLE if rows.nbytes < FILE_BYTES // 2 else ".parquet"
        path = f"{layout.folder}/{folders}{uuid.uuid4()}{ending}"
        self._io.put(path, data := writers.parquet(rows, layout.codec, store_schema=False))
        stored = (values.scalar_bytes(value, kind) for _, value, kind in fields)
        return {
            "path": path,
            "rows": len(rows),
            "size": len(data),
            "spec": layout.spec_id,
            "partition": [None if each is None else each.hex() for each in stored],
        } | metrics.of_file(data, rows, layout.paths, layout.metric_modes)


def entries_of(parts: Sequence[Part]) -> list[Entry]:
    return [
        Entry(
            {
                "file_path": file["path"],
                "file_format": "PARQUET",
                "record_count": file["rows"],
                "file_size_in_bytes": file["size"],
            }
            | metrics.as_fields(file),
            file["spec"],
            tuple(None if each is None else bytes.fromhex(each) for each in file["partition"]),
        )
        for part in parts
        for file in part.value["files"]
    ]


def _text(field: Json, value: pa.Scalar) -> str:
    """Only people read a folder's name. Readers take the values from the manifest."""
    if not value.is_valid:
        return "null"
    try:
        if form := _TIME_FOLDERS.get(transform := field["transform"]):
            return f"{datetime(1970, 1, 1) + timedelta(**{form[0]: value.as_py()}):{form[1]}}"
        if transform in ("year", "month"):
            year, month = divmod(value.as_py(), 12 if transform == "month" else 1)
            return f"{1970 + year}" + (f"-{month + 1:02}" if transform == "month" else "")
        plain = value.as_py()
    except (OverflowError, ValueError):
        return "far"
    if isinstance(plain, bool | bytes):
        return plain.hex() if isinstance(plain, bytes) else str(plain).lower()
    return str(plain)


def _shown(text: str) -> str:
    # Hadoop and object stores disagree on whether a % in a path is an escape.
    return quote_plus(text).replace("%", "_")[:_FOLDER_CHARS]
