"""CSV files and messages. Arrow reads a clean block; `csv_columns` splits any other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tailrace.datatypes import STRING, Field
from tailrace.formats import csv_columns, csv_header, csv_values, lines
from tailrace.formats.by_column import bytes_of, validity
from tailrace.formats.csv_header import CsvLayout
from tailrace.formats.decoding import BadRecord, Chunk, Decoded, Reject, Request
from tailrace.formats.json.exact import CORRUPT_RECORD

_CORRUPT = Field(CORRUPT_RECORD, STRING)


class CsvFormat:
    def __init__(self, request: Request) -> None:
        self._whole = self._request = request
        self._expects_faults = False
        """Whether the last block had any. Arrow would then probably fail on the next one too."""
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
            if not self._expects_faults and (decoded := self._decode_block(block, layout)):
                yield Chunk(decoded.table)
            else:
                yield self._locate_faults(block, layout, name, offset, line)
            offset += len(block)
            line += lines.count_bytes(block, ord("\n")) if line else 0

    def decode_column(self, records: pa.Array) -> Decoded:
        layout, records = self._by_position, records.cast(pa.binary())
        if not (self._expects_faults or records.null_count):
            ended = pc.binary_join_element_wise(records, pa.scalar(b""), pa.scalar(b"\n"))
            block = bytes_of(ended)[0].tobytes()
            one_line_each = lines.count_bytes(block, ord("\n")) == len(records)
            decoded = self._decode_block(block, layout) if one_line_each else None
            if decoded is not None and decoded.table.num_rows == len(records):
                return decoded
        return self._decode_each(records, layout)

    def decode_records(self, records: Sequence[bytes | None]) -> Decoded:
        return self.decode_column(pa.array(records, pa.binary()))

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
        records, starts = layout.splitter.cut(block)
        decoded = self._decode_each(records, layout)
        bad, counted = [], 0
        for reject in decoded.rejects:
            start = int(starts[reject.index])
            line, counted = line and line + block.count(b"\n", counted, start), start
            place = lines.place_of(name, line, offset + start)
            bad.append(BadRecord(place, reject.raw, reject.reason))
        return Chunk(decoded.table, bad)

    def _decode_each(self, records: pa.Array, layout: CsvLayout) -> Decoded:
        texts, not_utf8 = _as_text(records)
        positions = sorted({*layout.columns, layout.width})
        split, counts = csv_columns.split(layout.splitter.tokenizer, texts, positions)
        fields = dict(zip(positions, split, strict=True))
        columns = [_without_nulls(fields[n], self._request.csv.null_value) for n in layout.columns]
        table, problems = self._typed(columns, len(records), layout)
        # Empty fields at the end do no harm.
        is_miscounted = (counts < layout.width) | validity(_without_nulls(fields[layout.width]))
        for index in np.flatnonzero(counts > layout.width + 1).tolist():
            is_miscounted[index] = any(
                layout.splitter.fields(records[index].as_py())[layout.width :]
            )
        for index in np.flatnonzero(is_miscounted).tolist():
            problems[index] = (
                f"it has {counts[index]} fields where {layout.width} are expected. Check its "
                "separators and quotes"
            )
        problems |= dict.fromkeys(np.flatnonzero(~validity(records)).tolist(), "the record is null")
        for index in not_utf8:
            if any("\ufffd" in (fields[n][index].as_py() or "") for n in layout.columns):
                problems[index] = lines.NOT_UTF8
        self._expects_faults = bool(problems)
        rejects = [Reject(i, records[i].as_py() or b"", problems[i]) for i in sorted(problems)]
        table, kept = self._with_rejects(table, rejects), np.arange(len(records))
        if problems and not self._request.permissive:
            table = table.take(kept := np.delete(kept, list(problems)))
        return Decoded(table, kept, rejects)

    def _with_rejects(self, table: pa.Table, rejects: Sequence[Reject]) -> pa.Table:
        """Spark puts a bad record's text in a column, if the schema has it."""
        if self._whole.fields == self._request.fields:
            return table
        raw = pa.array([None, *(each.raw.decode(errors="replace") for each in rejects)], "string")
        places = np.zeros(len(table), np.int64)
        places[[each.index for each in rejects]] = range(1, len(raw))
        texts = raw.take(places)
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


def _as_text(records: pa.Array) -> tuple[pa.Array, list[int]]:
    """The records as strings without a final line break, and which of them are not UTF-8."""
    records, not_utf8 = records.fill_null(b""), []
    try:
        texts = records.cast(pa.string())
    except pa.ArrowInvalid:
        raw = records.to_pylist()
        strings = [record.decode(errors="replace") for record in raw]
        suspects = (n for n, text in enumerate(strings) if "\ufffd" in text)
        texts, not_utf8 = pa.array(strings), [n for n in suspects if not lines.is_utf8(raw[n])]
    has_breaks = bytes_of(texts)[0].min(initial=32) <= ord("\r")
    return pc.ascii_rtrim(texts, "\r\n") if has_breaks else texts, not_utf8


def _without_nulls(text: pa.Array, null: str = "") -> pa.Array:
    is_null = pc.equal(pc.binary_length(text), pa.scalar(0, pa.int32()))
    is_null = pc.or_(is_null, pc.equal(text, null)) if null else is_null
    return pc.if_else(is_null, None, text) if is_null.true_count else text


def _has_blank_row(texts: list[pa.Array]) -> bool:
    """Whether some row is empty in every given column, as a spreadsheet's `,,,` rows are."""
    blank = np.arange(len(texts[0]))
    for text in texts:
        some = text if len(blank) == len(text) else text.take(blank)
        if not len(blank := blank[np.asarray(pc.utf8_is_space(some).fill_null(True))]):
            break
    return bool(len(blank))
