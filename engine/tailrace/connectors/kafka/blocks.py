"""Messages to decoded chunks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
from confluent_kafka import Message

from tailrace.connectors.kafka.decoders import Decoders
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.formats.decoding import BadRecord, Chunk
from tailrace.formats.lines import BLOCK_BYTES

_MOST_MESSAGES = 500  # More at once would wake the garbage collector, and cost twice as much.
_BLOCK_MESSAGES = 16_000
_MOST_HELD_BYTES = 16 << 20
_OVERHEAD_BYTES = 100  # Of a message's Python objects.
_METADATA: dict[str, Callable[[Message], Any]] = {
    "key": Message.key,
    "topic": Message.topic,
    "partition": Message.partition,
    "offset": Message.offset,
    "timestamp": lambda message: message.timestamp()[1] * 1000,
    "timestampType": lambda message: message.timestamp()[0] - 1,  # As Java numbers them.
    "headers": Message.headers,
}


@dataclass
class _Block:
    """What has been taken from messages of one partition, to be decoded together."""

    topic: str = ""
    partition: int = 0
    values: list[bytes | None] = field(default_factory=list)
    offsets: list[Sequence[int]] = field(default_factory=list)
    metadata: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    size: int = 0

    @property
    def is_full(self) -> bool:
        return self.size >= BLOCK_BYTES or len(self.values) >= _BLOCK_MESSAGES


class Blocks:
    """One for each partition, since a block costs less for each row the larger it is."""

    def __init__(self, reading: ReaderContext) -> None:
        self._reading, self.decoders = reading, Decoders(reading)
        self._blocks: dict[tuple[str, int], _Block] = {}
        self._held_bytes = 0
        self._size_of = size_of if reading.metadata else lambda message: 1 + len(message)
        self.messages_per_call = 100
        """How many to ask the client for at once."""

    def add(self, topic: str, partition: int, messages: list[Message]) -> Iterator[Chunk]:
        """Gives what is then large enough."""
        if (block := self._blocks.get((topic, partition))) is None:
            block = self._blocks[topic, partition] = _Block(topic, partition)
        values = list(map(Message.value, messages))
        span = range(offset_of(messages[0]), offset_of(messages[-1]) + 1)
        block.values += values
        block.offsets.append(span if len(span) == len(values) else list(map(offset_of, messages)))
        for column in self._reading.metadata:
            block.metadata[column.name] += map(_METADATA[column.name], messages)
        sample = messages[:: 1 + len(messages) // 8]
        record_bytes = sum(map(self._size_of, sample)) // len(sample)
        block.size += record_bytes * len(values)
        self._held_bytes += (record_bytes + _OVERHEAD_BYTES) * len(values)
        self.messages_per_call = max(10, min(_MOST_MESSAGES, BLOCK_BYTES // record_bytes))
        if self._held_bytes >= _MOST_HELD_BYTES:
            yield from self.flush()
        elif block.is_full:
            yield self._take(block)

    def flush(self) -> Iterator[Chunk]:
        return map(self._take, list(self._blocks.values()))

    def discard(self) -> None:
        self._blocks, self._held_bytes = {}, 0

    def gap(self, offsets: int) -> Chunk:
        return Chunk(self._chunk(_Block()).table, skipped=offsets)

    def _take(self, block: _Block) -> Chunk:
        del self._blocks[block.topic, block.partition]
        self._held_bytes -= block.size + _OVERHEAD_BYTES * len(block.values)
        return self._chunk(block)

    def _chunk(self, block: _Block) -> Chunk:
        decoded = self.decoders.decode(block.topic, block.values)
        table = decoded.table
        if self._reading.metadata and not self._reading.request.fields:
            table = table.select([])
        for column in self._reading.metadata:
            values = pa.array(block.metadata[column.name], column.type.arrow())
            table = table.append_column(column.name, values.take(decoded.origins))
        place = f"topic {block.topic}, partition {block.partition}"
        offsets = list(chain(*block.offsets)) if decoded.rejects else []
        bad = [
            BadRecord(f"{place}, offset {offsets[reject.index]}", reject.raw, reject.reason)
            for reject in decoded.rejects
        ]
        return Chunk(table, bad, f"{block.topic}-{block.partition}", size=block.size)


def size_of(message: Message) -> int:
    headers: Any = message.headers() or ()
    parts = (message.value(), message.key(), *(value for _, value in headers))
    return 1 + sum(len(part or b"") for part in parts)


def offset_of(message: Message) -> int:
    return message.offset() or 0
