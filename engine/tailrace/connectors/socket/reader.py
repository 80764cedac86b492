"""Reading blocks of whole lines."""

import io
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.connectors.pushed.blocks import BlockLog
from tailrace.formats import record_format
from tailrace.formats.decoding import Chunk

TIMESTAMP = dt.Field("timestamp", dt.TIMESTAMP)


class SocketReader:
    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._log = BlockLog(context.storage.open(context.checkpoint), context.spec.name)
        headless = context.request.csv.model_copy(update={"header": False})
        self._decoder = record_format(
            context.spec.format_name, replace(context.request, csv=headless)
        )

    def read(self, share: Json) -> Iterator[Chunk]:
        for number in range(share["start"], share["end"]):
            chunks = self._decoder.read(io.BytesIO(self._log.read(number)), 0, f"block {number}")
            yield from self._stamped(chunks, number) if self._context.metadata else chunks

    def close(self) -> None:
        pass

    def _stamped(self, chunks: Iterator[Chunk], number: int) -> Iterator[Chunk]:
        time = pa.scalar(int(self._log.logged_at_s(number) * 1000) * 1000, TIMESTAMP.type.arrow())
        for chunk in chunks:
            decoded = chunk.table.columns if self._context.request.fields else []
            columns = [*decoded, pa.repeat(time, chunk.table.num_rows)]
            yield replace(chunk, table=pa.table(columns, [f"f{n}" for n in range(len(columns))]))
