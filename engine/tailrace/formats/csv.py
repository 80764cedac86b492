"""CSV files and messages. Arrow reads a clean block; any other is read record by record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tailrace.datatypes import STRING, Field
from tailrace.formats import csv_header, csv_values, lines
from tailrace.formats.csv_header import CsvLayout
from tailrace.formats.decoding import BadRecord, Chunk, Decoded, Reject, Request
from tailrace.formats.json.exact import CORRUPT_RECORD
from tailrace.formats.text import as_text

_CORRUPT = Field(CORRUPT_RECORD, STRING)


class CsvFormat:
    def __init__(self, request: Request) -> None:
        self._whole = self._request = request
        if request.permissive and _CORRUPT in request.schema:
            fields, schema = (
                tuple(f for f in each if f != _CORRUPT) for each in (request.fields, request.schema)
            )
            self._request = replace(request, fields=fields, schema=schema)

    @cached_property
    def _by_position(self) -> CsvLayout:
        return csv_header.by_position(self._request)

    def read(self, file: BinaryIO, start: int, name: str) -> Iterator[Chunk]:
        layout: CsvLayout | None = self._by_position
        if self._request.csv.header:
            file.seek(0)
            layout = csv_header.by_header(file.read(csv_header.HEAD_BYTES), self._request, name)
        if layout is None:
            return
        line = 0 if start else layout.header_lines + 1
        offset = lines.skip_byte_order_mark(file, max(start, layout.data_start))
        for block in layout.splitter.blocks(file, offset):
            if isinstance(block, lines.OversizedRecord):
                yield block.chunk(lines.place_of(name, line, offset), self._request)
                offset, line = offset + block.size, 0  # Its lines were not counted.
                continue
            if (decoded := self._decode_block(block, layout)) is not None:
                yield Chunk(decoded.table)
            else:
                yield self._locate_faults(block, layout, name, offset, line)
            offset += len(block)
            line += lines.count_bytes(block, ord("\n")) if line else 0

    def decode_column(self, records: pa.Array) -> Decoded:
        return self.decode_records(records.to_pylist())

    def decode_records(self, records: Sequence[bytes | None]) -> Decoded:
        layout = self._by_position
        if None not in records:
            block = b"\n".join([*records, b""])  # type: ignore[list-item]
            one_line_each = lines.count_bytes(block, ord("\n")) == len(records)
            decoded = self._decode_block(block, layout) if one_line_each else None
            if decoded is not None and decoded.table.num_rows == len(records):
                return decoded
        return self._decode_each(records, layout)

    def _decode_block(self, block: bytes, layout: CsvLayout) -> Decoded | None:
        """None if any record is bad or blank, or has a quote that Arrow might misread."""
        if (parsing := layout.splitter.arrow_options(block)) is None:
            return None
        names = [str(n) for n in range(layout.width)]
        wanted = [names[n] for n in layout.columns] or names[:1]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(block),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=names
                ),
                parsing,
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=["", self._request.csv.null_value],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        texts = [column.combine_chunks() for column in table.columns]
        if layout.splitter.edges and not parsing.quote_char:
            nulls = pa.array(["", self._request.csv.null_value])
            texts = [pc.replace_substring_regex(t, layout.splitter.edges, "") for t in texts]
            texts = [pc.if_else(pc.is_in(t, nulls), None, t) for t in texts]
        if _has_blank_row(texts) and layout.splitter.has_blank_line(block):
            return None
        typed, problems = self._typed(texts, table.num_rows, layout)
        return None if problems else Decoded.clean(self._with_rejects(typed, []))

    def _locate_faults(
        self, block: bytes, layout: CsvLayout, name: str, offset: int, line: int
    ) -> Chunk:
        records, places = [], []
        for match in layout.splitter.records(block):
            if not layout.splitter.is_skipped(match[0]):
                records.append(match[0].rstrip(b"\r\n"))
                places.append((line, offset + match.start()))
            line += match[0].count(b"\n") if line else 0
        decoded = self._decode_each(records, layout)
        bad = [
            BadRecord(lines.place_of(name, *places[r.index]), r.raw, r.reason)
            for r in decoded.rejects
        ]
        return Chunk(decoded.table, bad)

    def _decode_each(self, records: Sequence[bytes | None], layout: CsvLayout) -> Decoded:
        problems, rows = {}, []
        not_utf8 = as_text(pa.array(records, pa.binary()))[1]
        for index, record in enumerate(records):
            fields = layout.splitter.fields(record or b"")
            if record is None:
                problems[index] = "the record is null"
            elif len(fields) < layout.width or any(fields[layout.width :]):
                problems[index] = (
                    f"it has {len(fields)} fields where {layout.width} are expected. Check its "
                    "separators and quotes"
                )
            rows.append([fields[n] if n < len(fields) else "" for n in layout.columns])
        nulls = ("", self._request.csv.null_value)
        columns = [
            pa.array([None if row[n] in nulls else row[n] for row in rows], pa.string())
            for n in range(len(layout.columns))
        ]
        table, mismatches = self._typed(columns, len(rows), layout)
        mangled = [i for i in not_utf8 if "\ufffd" in "".join(rows[i])]
        problems = mismatches | problems | dict.fromkeys(mangled, lines.NOT_UTF8)
        rejects = [Reject(i, records[i] or b"", problems[i]) for i in sorted(problems)]
        kept = np.delete(np.arange(len(rows)), [] if self._request.permissive else list(problems))
        return Decoded(self._with_rejects(table, rejects).take(kept), kept, rejects)

    def _with_rejects(self, table: pa.Table, rejects: Sequence[Reject]) -> pa.Table:
        """Spark puts a bad record's text in a column, if the schema has it."""
        if self._whole.fields == self._request.fields:
            return table
        raw = {each.index: each.raw.decode(errors="replace") for each in rejects}
        texts = pa.array(map(raw.get, range(len(table))) if raw else [None] * len(table), "string")
        columns = [texts if f == _CORRUPT else table[f.name] for f in self._whole.fields]
        return self._whole.table(columns, len(table))

    def _typed(
        self, texts: list[pa.Array], rows: int, layout: CsvLayout
    ) -> tuple[pa.Table, dict[int, str]]:
        columns, problems = [], dict[int, str]()
        for field, text in zip(self._request.fields, texts, strict=False):
            if layout.padded:
                text = pc.replace_substring_regex(text, "^ ", "", max_replacements=1)
                text = pc.if_else(pc.equal(text, ""), None, text)
            values, mismatches = csv_values.convert(text, field.type, self._request)
            columns.append(values)
            for index in np.flatnonzero(mismatches).tolist() if mismatches.true_count else ():
                reason = csv_values.conversion_error(text[index].as_py(), field.type)
                problems.setdefault(index, f"in column {field.name}, {reason}")
        return self._request.table(columns, rows), problems


def _has_blank_row(texts: list[pa.Array]) -> bool:
    """Whether some row is empty in every given column, as a spreadsheet's `,,,` rows are."""
    blank = np.arange(len(texts[0]))
    for text in texts:
        some = text if len(blank) == len(text) else text.take(blank)
        if not len(blank := blank[np.asarray(pc.utf8_is_space(some).fill_null(True))]):
            break
    return bool(len(blank))
