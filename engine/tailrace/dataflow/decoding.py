"""The program of a step that decodes records."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.errors import Message, QueryError, handling_records
from tailrace.expressions.decoding import Decoder, Wanted, decode_rows
from tailrace.formats.lines import BLOCK_BYTES
from tailrace.operators.base import side_by_side
from tailrace.operators.python.base import CallContext


@dataclass(frozen=True)
class Decoding:
    """Its input has the records and then the columns to carry. Its output ends with the values."""

    decoder: Decoder
    wanted: Wanted
    is_iterator = False

    def __call__(self, tables: Iterator[pa.Table], place: CallContext) -> Iterator[pa.Table]:
        for rows in tables:
            yield from self.decode(rows)

    def decode(self, rows: pa.Table) -> Iterator[pa.Table]:
        for block in _blocks(rows):
            records, *carried = block.columns
            values, kept = self._values(records)
            if kept is not None:
                carried = [column.take(kept) for column in carried]
            yield side_by_side(*carried, values.view(self.decoder.result.internal()))

    def _values(self, records: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray | None]:
        column = records.chunk(0) if records.num_chunks == 1 else records.combine_chunks()
        with handling_records():
            try:
                return decode_rows(self.decoder, column, self.wanted)
            except QueryError as error:  # As if a statement had raised it.
                raise QueryError(Message(str(error), place="spec.sql").all_detail()) from None


def _blocks(rows: pa.Table) -> Iterator[pa.Table]:
    """Slices that fit the processor's cache. Only small chunks are joined, as that copies them."""
    start = end = size = 0
    for chunk in rows.column(0).chunks:
        if (chunk_bytes := chunk.nbytes) < BLOCK_BYTES // 8:
            end, size = end + len(chunk), size + chunk_bytes
            if size >= BLOCK_BYTES:
                yield rows.slice(start, end - start)
                start, size = end, 0
            continue
        if start < end:
            yield rows.slice(start, end - start)
        step = -(-len(chunk) // max(1, chunk_bytes // BLOCK_BYTES))
        for at in range(0, len(chunk), step):
            yield rows.slice(end + at, min(step, len(chunk) - at))
        start, end, size = end + len(chunk), end + len(chunk), 0
    if start < end:
        yield rows.slice(start, end - start)
