"""Messages to decoded chunks."""

from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.kafka.decoders import Decoders
from tailrace.connectors.kafka.topics import TopicPartitionKey, name_of
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.datatypes import Field
from tailrace.datatypes.changes import DELETED
from tailrace.errors import QueryError
from tailrace.formats.decoding import BadRecord, Chunk


class Columns(Protocol):
    """Of some messages of one partition."""

    def column(self, name: str) -> pa.Array:
        """`value`, or one of those that differ between messages. Times are in milliseconds."""

    def extra_bytes(self) -> int:
        """About how much their keys and headers take."""


class Chunks:
    def __init__(self, context: ReaderContext) -> None:
        self._context, self.decoders = context, Decoders(context)

    def decode(self, place: TopicPartitionKey, messages: Columns) -> Chunk:
        values = messages.column("value")
        decoded = self.decoders.decode(place[0], values, lambda: messages.column("key"))
        added = []
        for field in self._context.metadata:
            if field.name in ("topic", "partition"):
                same = pa.scalar(place[0 if field.name == "topic" else 1], field.type.arrow())
                added.append(pa.repeat(same, len(decoded.origins)))
            else:
                own = values.is_null() if field == DELETED else messages.column(field.name)
                column = _typed(own, field, place)
                is_in_line = np.array_equal(decoded.origins, np.arange(len(column)))
                added.append(column if is_in_line else column.take(decoded.origins))
        where = f"topic {place[0]}, partition {place[1]}"
        offsets = messages.column("offset") if decoded.rejects else []
        bad = [
            BadRecord(f"{where}, offset {offsets[reject.index]}", reject.raw, reject.reason)
            for reject in decoded.rejects
        ]
        size = len(values) + values.total_values_length + (messages.extra_bytes() if added else 0)
        table = self._joined(decoded.table, added)
        return Chunk(table, bad, name_of(place), size=size, passed_over=decoded.passed_over)

    def gap(self, offsets: int) -> Chunk:
        added = [pa.array([], field.type.arrow()) for field in self._context.metadata]
        return Chunk(self._joined(self._context.request.empty(), added), skipped=offsets)

    def _joined(self, table: pa.Table, added: list[pa.Array]) -> pa.Table:
        if added and not self._context.request.fields:
            table = table.select([])
        for field, column in zip(self._context.metadata, added, strict=True):
            table = table.append_column(field.name, column)
        return table


def _typed(column: pa.Array, field: Field, place: TopicPartitionKey) -> pa.Array:
    if field.name != "timestamp":
        return column
    try:
        return pc.multiply_checked(column, pa.scalar(1000, pa.int64())).view(field.type.arrow())
    except pa.ArrowInvalid:
        raise QueryError(
            f"A message of topic {place[0]}, partition {place[1]}, has a timestamp that no "
            "TIMESTAMP can hold. Kafka's are in milliseconds. Correct its producer, and leave the "
            "column timestamp out until the query is past it."
        ) from None
