"""Cheap facts about a Parquet file, by which two files are compared."""

import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.formats.parquet.footer import as_parquet

_PREFIX_BYTES = 8


def first_rows(file: BinaryIO, count: int) -> list[int]:
    """A checksum of each."""
    with as_parquet(""):
        batches = pq.ParquetFile(file, buffer_size=1 << 16).iter_batches(count, use_threads=False)
        columns = [_texts(values) for values in next(batches, pa.record_batch([])).columns]
    return [zlib.crc32(repr(row).encode()) for row in zip(*columns, strict=True)]


def _texts(values: pa.Array) -> list[Any]:
    try:
        return list(values.to_pylist())
    except (ValueError, OverflowError):  # Python has no such text or time.
        return [values[n : n + 1].to_string() for n in range(len(values))]


def ranges(file: BinaryIO) -> Iterator[tuple[str, Any, Any]]:
    """From the footer: a name for each column of whole numbers, times or text that has no null,
    with its least and its greatest value. The text comes last, and by its first bytes."""
    with as_parquet(""):
        footer = pq.read_metadata(file)
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    columns = [(n, footer.schema.column(n)) for n in range(footer.num_columns)]
    numbers = [each for each in columns if each[1].physical_type in ("INT32", "INT64")]
    texts = [each for each in columns if each[1].logical_type.type == "STRING"]
    for n, column in numbers + texts:
        facts = [group.column(n).statistics for group in groups]
        if facts and all(each and each.has_min_max and each.null_count == 0 for each in facts):
            ends = [_short(end) for each in facts for end in (each.min_raw, each.max_raw)]
            name = zlib.crc32(f"{column.path} {column.logical_type}".encode())
            yield f"{name:x}", min(ends), max(ends)


def _short(value: int | bytes) -> int | str:
    return value[:_PREFIX_BYTES].hex() if isinstance(value, bytes) else value
