"""The columns of CSV files. The first file names them, and all give their types."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice
from typing import BinaryIO

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Field
from tailrace.errors import BadInput
from tailrace.formats import csv_header, lines
from tailrace.formats.csv import CsvFormat
from tailrace.formats.csv_header import Row
from tailrace.formats.decoding import Request
from tailrace.formats.inference import texts
from tailrace.spec.connectors.formats import CsvInput

_ROWS = 4 * csv_header.TITLE_LINES
_KEPT_BYTES = 16 << 20
_VALUE = re.compile(r"[\d\s.,:/+-]*\d[\d\s.,:/+-]*")


class CsvInference:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._names: list[str] = []
        self._texts: dict[int, dict[object, pa.Array]] = defaultdict(dict)
        """By column. Past `_KEPT_BYTES`, one chunk stands for all that have its type."""
        self._bytes = 0

    def add(self, file: BinaryIO, name: str, most_bytes: int) -> None:
        self._names = self._names or self._names_in(file.read(csv_header.HEAD_BYTES), name)
        fields = tuple(Field(each, dt.STRING) for each in self._names)
        request = replace(self._request, fields=fields, schema=fields, permissive=False)
        end = max(lines.MAX_RECORD_BYTES, most_bytes)
        for chunk in CsvFormat(request).read(file, 0, name) if fields else ():
            size = chunk.table.nbytes + 1
            rows = chunk.table.slice(
                0, min(len(chunk.table) * most_bytes // size + 1, len(chunk.table))
            )
            self._note(rows)
            if (most_bytes := most_bytes - size) <= 0 or file.tell() > end:
                return

    def fields(self) -> list[Field]:
        fields, options = [], self._request.csv
        is_by_name = options.header and not options.by_position
        for n, name in enumerate(self._names):
            column = pa.chunked_array([*self._texts[n].values()], pa.string()).combine_chunks()
            # Spreadsheets save empty columns beside a table.
            if not (is_by_name and name == f"_c{n}" and 0 < column.null_count == len(column)):
                fields.append(Field(name, self._type(column)))
        return fields

    def _note(self, rows: pa.Table) -> None:
        self._bytes += rows.nbytes + 1
        for n, chunks in enumerate(rows.columns):
            column = chunks.combine_chunks()
            key: object = self._bytes
            if self._bytes > _KEPT_BYTES:
                key = self._type(column), column.null_count == len(column)
            self._texts[n].setdefault(key, column)

    def _type(self, column: pa.Array) -> dt.Type:
        return (
            texts.of_fields(column, self._request) if self._request.csv.infer_types else dt.STRING
        )

    def _names_in(self, head: bytes, name: str) -> list[str]:
        options = self._request.csv
        if not (rows := first_rows(head, options)):
            return []
        header = rows[0] if options.by_position or not options.header else _header(rows)
        if not lines.is_utf8(header.text) or b"\0" in header.text:
            raise BadInput(f"Cannot read {name}: {lines.NOT_UTF8}.")
        if not options.header:
            width = len(header.fields) if options.by_position else _usual_width(rows)[0]
            return csv_header.column_names([""] * width)
        is_exact = self._request.permissive
        return csv_header.column_names([n if is_exact else n.strip() for n in header.fields])


def first_rows(head: bytes, options: CsvInput) -> list[Row]:
    """Cut by the separator that fits them best."""
    splitters = csv_header.splitters(options)
    readings = [list(islice(csv_header.first_rows(head, each), _ROWS)) for each in splitters]
    return max(readings, key=_regularity)


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it."""
    counts = Counter(len(row.fields) for row in rows)
    return max(counts.items(), key=lambda each: each[::-1], default=(0, 0))


def _regularity(rows: list[Row]) -> tuple[bool, int, int]:
    """The right separator cuts the header, and most rows, into one number of fields."""
    width, count = _usual_width(rows)
    return width > 1 and _filled_width(_header(rows)) > 1, count if width > 1 else 0, width


def _header(rows: list[Row]) -> Row:
    """The first row, unless it is a title: one that is narrower than a row of names below it."""
    widths = sorted(map(_filled_width, rows))
    usual = widths[len(widths) // 2]
    wide = next(row for row in rows if _filled_width(row) >= usual)
    is_names = not any(map(_VALUE.fullmatch, wide.fields))
    return wide if is_names and rows.index(wide) < csv_header.TITLE_LINES else rows[0]


def _filled_width(row: Row) -> int:
    return max((n for n, field in enumerate(row.fields, 1) if field.strip()), default=0)
