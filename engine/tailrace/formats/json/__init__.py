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
from tailrace.formats.decoding import BadRecord, Chunk, Decoded, DecodedPart, Request
from tailrace.formats.json import multiline, tokens
from tailrace.formats.json.exact import decode_exact
from tailrace.formats.json.parsed import ParsedDecoder
from tailrace.formats.json.scanned import Block, ScannedDecoder

FEW_BYTES = 64 << 10
"""Up to this much is parsed in well under a millisecond, so no scanner is compiled for it."""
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
        parts = self._plain_records(pa.array(records, pa.large_binary()), lambda: records)
        return self._finished(parts, len(records), partial(_picked, records))

    def decode_together(self, records: pa.Array) -> pa.Table | None:
        """One row for each record, or None if any of them needs the exact decoder."""
        parts = self._plain_records(column := records.cast(pa.large_binary()), column.to_pylist)
        if sum(len(part.places) for part in parts) < len(records):
            return None
        return self._finished(parts, len(records), lambda _: []).table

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
        pick: _Pick
        if len(text) > FEW_BYTES:
            block = Block.of_lines(text)
            parts, count, pick = self._scan(block, selects=True), len(block.spans), block.records
        else:
            records = text.splitlines()
            parts, count = [self._parsed.decode(records)], len(records)
            pick = partial(_picked, records)
        decoded = self._finished(parts, count, pick, skips_blanks=True)
        return replace(decoded, passed_over=sum(len(part.passed_over) for part in parts)), count

    def _plain_records(self, column: pa.Array, as_list: Callable[[], Records]) -> list[DecodedPart]:
        if FEW_BYTES < column.total_values_length <= tokens.MAX_BYTES:
            return self._scan(Block.of_column(column))
        return [self._parsed.decode(as_list())]

    def _scan(self, block: Block, selects: bool = False) -> list[DecodedPart]:
        parts = [self._scanned.decode(block, selects)]
        if len(rest := _others(parts, len(block.spans))):
            last = self._parsed.decode(block.records(rest))
            parts.append(replace(last, places=rest[last.places]))
        return parts

    def _finished(
        self, parts: list[DecodedPart], count: int, pick: _Pick, skips_blanks: bool = False
    ) -> Decoded:
        """Joins the parts, and gives the remaining records to the exact decoder."""
        found = [
            Decoded(self._request.table(part.columns, len(part.places)), part.places)
            for part in parts
        ]
        if len(rest := _others(parts, count)):
            if skips_blanks:
                rest = rest[[bool(record and record.strip(b" \t")) for record in pick(rest)]]
            found.append(decode_exact(pick(rest), self._request).renumbered(rest))
        if len(filled := [each for each in found if len(each.origins)] or found[:1]) == 1:
            return replace(filled[0], rejects=found[-1].rejects)
        # A record may give any number of rows.
        origins = np.concatenate([each.origins for each in filled])
        order = np.argsort(origins, kind="stable")
        table = pa.concat_tables([each.table for each in filled]).take(order)
        return Decoded(table, origins[order], found[-1].rejects)


def _picked(records: Records, numbers: np.ndarray) -> Records:
    return [records[n] for n in numbers.tolist()]


def _others(parts: list[DecodedPart], count: int) -> np.ndarray:
    if sum(len(part.places) + len(part.passed_over) for part in parts) == count:
        return np.arange(0)
    is_left = np.ones(count, bool)
    for part in parts:
        is_left[part.places] = is_left[part.passed_over] = False
    return np.flatnonzero(is_left)
