"""JSON records, by Spark's rules.

Three decoders give the same answers. Each takes the records that it is sure of, and leaves the rest
to the next. The last, `exact`, reads anything, and alone decides what is bad.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tailrace.formats import lines
from tailrace.formats.decoding import (
    BadRecord,
    Chunk,
    Decoded,
    DecodedPart,
    Reject,
    Request,
    merged,
    undecoded,
)
from tailrace.formats.json import multiline, tokens
from tailrace.formats.json.exact import decode_exact
from tailrace.formats.json.parsed import ParsedDecoder
from tailrace.formats.json.scanned import Block, ScannedDecoder

FEW_BYTES = 64 << 10
"""Up to this much is parsed in well under a millisecond, so no scanner is compiled for it."""
_WORTH_PARSING = 32
"""For fewer records than this, a decoder between the other two costs more than it saves."""
Records = Sequence[bytes | None]
_Pick = Callable[[np.ndarray], Records]


class JsonFormat:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._scanned, self._parsed = ScannedDecoder(request), ParsedDecoder(request)

    def read(self, file: BinaryIO, start: int, name: str) -> Iterator[Chunk]:
        if self._request.json.multi_line:
            return self._read_objects(file, start, name)
        return lines.read_lines(file, start, name, self._request, self._decode_lines)

    def decode_records(self, records: Records) -> Decoded:
        parts = self.decode_plain(pa.array(records, pa.large_binary()))
        return self._finished(parts, len(records), partial(_picked, records))

    def decode_column(self, records: pa.Array) -> Decoded:
        """As `decode_records`, but it may pass over records that are not wanted."""
        parts = self.decode_plain(records, selects=True)
        return self._finished(parts, len(records), partial(_as_bytes, records))

    def decode_plain(self, records: pa.Array, selects: bool = False) -> list[DecodedPart]:
        """Rows for the records that do not need the exact decoder."""
        if FEW_BYTES < records.nbytes <= tokens.MAX_BYTES:
            return self._scan(Block.of_column(records), selects)
        raw = records if records.type == pa.binary() else records.cast(pa.large_binary())
        return [self._parsed.decode(raw.to_pylist())]

    def decode_plain_values(self, records: pa.Array) -> list[DecodedPart]:
        """The same, where each record is the array or map of the request's one field."""
        if FEW_BYTES < records.nbytes <= tokens.MAX_BYTES:
            return [self._scanned.decode_values(Block.of_column(records))]
        return []

    def _read_objects(self, file: BinaryIO, start: int, name: str) -> Iterator[Chunk]:
        for found in multiline.records(file, start):
            places, records = [], []
            for each in found:
                if isinstance(each.content, bytes):
                    places.append(each.offset)
                    records.append(each.content)
                else:
                    yield each.content.chunk(lines.place_of(name, 0, each.offset), self._request)
            decoded = self.decode_records(records)
            bad = [
                BadRecord(lines.place_of(name, 0, places[r.index]), r.raw, r.reason)
                for r in decoded.rejects
            ]
            yield Chunk(decoded.table, bad)

    def _decode_lines(self, text: bytes) -> tuple[Decoded, int]:
        if len(text) <= FEW_BYTES:
            records = text.splitlines()
            parts, count = [self._parsed.decode(records)], len(records)
            return self._finished(parts, count, partial(_picked, records), skips_blanks=True), count
        block = Block.of_lines(text)
        parts, count = self._scan(block, selects=True), len(block.spans)
        decoded = self._finished(parts, count, block.records, skips_blanks=True)
        rejects = [replace(r, start=block.start_of(r.index)) for r in decoded.rejects]
        return replace(decoded, rejects=rejects), count

    def _scan(self, block: Block, selects: bool = False) -> list[DecodedPart]:
        parts = [self._scanned.decode(block, selects)]
        if len(block.spans) - len(parts[0].places) - len(parts[0].passed_over) > _WORTH_PARSING:
            rest = undecoded(parts, len(block.spans))
            last = self._parsed.decode(block.records(rest))
            parts.append(replace(last, places=rest[last.places]))
        return parts

    def _finished(
        self, parts: list[DecodedPart], count: int, pick: _Pick, skips_blanks: bool = False
    ) -> Decoded:
        """Joins the parts, and gives the remaining records to the exact decoder."""
        rejects: Sequence[Reject] = ()
        unwanted = 0
        if len(rest := undecoded(parts, count)):
            if skips_blanks:
                rest = rest[[bool(record and record.strip(b" \t")) for record in pick(rest)]]
            exact = decode_exact(pick(rest), self._request).renumbered(rest)
            if len(parts[0].passed_over) and self._has_no_wanted_row(exact.table):
                unwanted = len(exact.origins)  # It spares copying the other rows to merge them.
            elif len(exact.origins):  # A record may give any number of rows.
                columns = exact.table.columns[: len(self._request.fields)]
                parts = [*parts, DecodedPart(exact.origins, [c.chunk(0) for c in columns])]
            rejects = exact.rejects
        whole = merged(parts)
        table = self._request.table(whole.columns, len(whole.places))
        return Decoded(table, whole.places, rejects, len(whole.passed_over) + unwanted)

    def _has_no_wanted_row(self, rows: pa.Table) -> bool:
        fields = self._request.fields
        return any(
            set(texts).isdisjoint(rows.column(fields.index(field)).to_pylist())
            for field, texts in self._request.wanted
            if field in fields and field.type.kind == "string"
        )


def _picked(records: Records, numbers: np.ndarray) -> Records:
    return [records[n] for n in numbers.tolist()]


def _as_bytes(records: pa.Array, numbers: np.ndarray) -> Records:
    return list(records.take(numbers).cast(pa.large_binary()).to_pylist())
