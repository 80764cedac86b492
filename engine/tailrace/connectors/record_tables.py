"""Records that are not decoded yet, as a table: `value`, and the connector's metadata columns."""

from collections.abc import Callable

import pyarrow as pa

from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.formats import record_format
from tailrace.formats.decoding import BadRecord, Chunk


class TableDecoder:
    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._decoder = record_format(context.spec.format_name, context.request)

    def decode(self, records: pa.Table, place: Callable[[int], str], partition: str = "") -> Chunk:
        """`place` says where the record with an index came from."""
        decoded = self._decoder.decode_records(records["value"].to_pylist())
        table = decoded.table
        if self._context.metadata and not self._context.request.fields:
            table = table.select([])
        for field in self._context.metadata:
            table = table.append_column(field.name, records[field.name].take(decoded.origins))
        bad = [BadRecord(place(each.index), each.raw, each.reason) for each in decoded.rejects]
        return Chunk(table, bad, partition, size=records["value"].nbytes)
