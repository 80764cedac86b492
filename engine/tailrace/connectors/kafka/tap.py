"""Taking committed records as they arrive, for continuous mode.

They come a few at a time, so librdkafka's consumer, whose own thread fetches, is the quickest.
"""

from collections.abc import Iterator
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tailrace.connectors.kafka import cluster
from tailrace.connectors.kafka.chunks import Chunks
from tailrace.connectors.kafka.failures import failure
from tailrace.connectors.kafka.polled import Polled, offset_of
from tailrace.connectors.kafka.security import own_settings
from tailrace.connectors.kafka.topics import TopicPartitionKey, name_of, place_named
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.connectors.protocols.taps import TapStart
from tailrace.errors import Unavailable
from tailrace.formats.decoding import Chunk
from tailrace.formats.lines import BLOCK_BYTES
from tailrace.spec.connectors.kafka import KafkaSource

_MOST_CALLS = 16
_MOST_MESSAGES = 500  # More at once would wake the garbage collector, and cost twice as much.
_WAITING = {
    "fetch.wait.max.ms": 500,  # A waiting fetch is answered as soon as there is data.
    "socket.timeout.ms": int(cluster.TIMEOUT_S * 1000),  # Only this finds that a leader has hung.
}


class KafkaTap:
    def __init__(self, context: ReaderContext, start: TapStart) -> None:
        options = context.spec.options_as(KafkaSource)
        self._servers = options.bootstrap_servers
        self._chunks, self._messages_per_call = Chunks(context), 100
        self._chunks.decoders.follow(start.position)
        self.marks = dict(start.marks)
        self._held: list[Message] = []
        self._consumer = Consumer(
            cluster.client_settings(self._servers)
            | own_settings(context.spec.name, options, context.storage)
            | cluster.RANGE_READING
            | cluster.fetch_limit(start.position.get("fetchBytes"))
            | _WAITING
            | options.properties
        )
        places = (TopicPartition(*place_named(name), n) for name, n in self.marks.items())
        self._consumer.assign(list(places))

    def wait(self, seconds: float) -> bool:
        if not self._held and (message := self._consumer.poll(seconds)) is not None:
            self._held = [message]
        return bool(self._held)

    def take(self) -> Iterator[Chunk]:
        messages, self._held = self._held, []
        for _ in range(_MOST_CALLS):
            messages += (more := self._consumer.consume(self._messages_per_call, 0))
            if len(more) < self._messages_per_call:
                break
        by_place: dict[TopicPartitionKey, list[Message]] = {}
        for partition, run in groupby(messages, Message.partition):
            for topic, part in groupby(run, Message.topic):
                by_place.setdefault((topic or "", partition or 0), []).extend(part)
        for place, own in by_place.items():
            yield from self._take(place, own)

    def close(self) -> None:
        self._consumer.close()

    def _take(self, place: TopicPartitionKey, messages: list[Message]) -> Iterator[Chunk]:
        name = name_of(place)
        for is_event, run in groupby(messages, lambda message: message.error() is not None):
            if is_event:
                for event in run:
                    self._note(name, event)
            else:
                yield from self._decode(place, records := list(run))
                self.marks[name] = offset_of(records[-1]) + 1

    def _decode(self, place: TopicPartitionKey, records: list[Message]) -> Iterator[Chunk]:
        in_block = max(10, int(BLOCK_BYTES / Polled(records).mean_bytes()))
        self._messages_per_call = min(_MOST_MESSAGES, in_block)
        for start in range(0, len(records), in_block):
            yield self._chunks.decode(place, Polled(records[start : start + in_block]))

    def _note(self, name: str, event: Message) -> None:
        error = event.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:  # It passes markers and aborted rows.
            self.marks[name] = max(self.marks[name], offset_of(event))
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            # Recovery begins with a batch, which fails or skips as the manifest says.
            raise Unavailable(f"Offset {self.marks[name]} of {name} is no longer there.")
        elif error.code() != cluster.UNUSED_GROUP_REFUSED:
            raise failure(self._servers, error)
