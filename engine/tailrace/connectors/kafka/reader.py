"""Reading ranges of offsets, committed records only."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka import cluster
from tailrace.connectors.kafka.blocks import Blocks, offset_of
from tailrace.connectors.kafka.security import security_settings
from tailrace.connectors.kafka.throttle import Throttle
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.errors import QueryError
from tailrace.formats.decoding import Chunk
from tailrace.spec.connectors.kafka import KafkaSource

_LEAST_SILENCE_S = 2.0
# Kafka 3.6 and 3.7 cancel a read from tiered storage when the fetch's wait is over.
_FETCH_WAITS_MS = (cluster.RANGE_READING["fetch.wait.max.ms"], 500, 2_000, 8_000)


class KafkaReader:
    """A consumer that gets no answer is replaced by one whose fetches wait longer. That also finds
    the new leader if the old one has hung."""

    def __init__(self, reading: ReaderContext) -> None:
        self._options, self._blocks = reading.spec.options_as(KafkaSource), Blocks(reading)
        self._security = security_settings(reading.spec.name, self._options, reading.storage)
        self._servers, self._wait_level = self._options.bootstrap_servers, 0
        self._throttle = Throttle()
        self._fetch_bytes: int | None = None
        self._consumer = self._connect()

    def read(self, share: Json) -> Iterator[Chunk]:
        self._servers = share.get("servers", self._servers)
        self._blocks.decoders.follow(share)
        if share.get("fetchBytes") != self._fetch_bytes:
            self._fetch_bytes = share.get("fetchBytes")
            self._reconnect(self._wait_level)
        for topic, ranges in groupby(share["read"], key=lambda each: each[0]):
            try:
                yield from self._read_topic(topic, {r[1]: range(r[2], r[3]) for r in ranges})
            except KafkaException as error:
                self._reconnect(wait_level=0)
                brokers = cluster.Cluster(self._options.bootstrap_servers, self._security)
                raise brokers.explained(error.args[0], [topic]) from None
            if self._wait_level:  # A fetch that waits at the topic's end would hold up the next.
                self._reconnect(self._wait_level if share.get("isBacklog") else 0)

    def close(self) -> None:
        self._consumer.close()

    def _connect(self) -> Consumer:
        own = {
            "fetch.wait.max.ms": _FETCH_WAITS_MS[self._wait_level],
            "throttle_cb": self._throttle,
        }
        own |= cluster.fetch_limit(self._fetch_bytes)
        return Consumer(
            cluster.client_settings(self._servers) | self._security | cluster.RANGE_READING | own
        )

    def _reconnect(self, wait_level: int) -> None:
        self._consumer.close()
        self._wait_level = wait_level
        self._consumer = self._connect()

    def _read_topic(self, topic: str, unread: dict[int, range]) -> Iterator[Chunk]:
        self._blocks.discard()
        yield from self._read_until_silence(topic, unread)
        while unread:
            if self._wait_level == len(_FETCH_WAITS_MS) - 1:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "No message came"))
            self._reconnect(self._wait_level + 1)
            yield from self._read_until_silence(topic, unread)
        yield from self._blocks.flush()

    def _read_until_silence(self, topic: str, unread: dict[int, range]) -> Iterator[Chunk]:
        self._consumer.assign([TopicPartition(topic, p, r.start) for p, r in unread.items()])
        silence_s = _LEAST_SILENCE_S + 2 * _FETCH_WAITS_MS[self._wait_level] / 1000
        heard_at = time.monotonic()
        while unread and self._throttle.silence_s(since=heard_at) < silence_s:
            wanted = min(self._blocks.messages_per_call, sum(map(len, unread.values())))
            messages = self._consumer.consume(wanted, timeout=0.01)
            for partition, run in groupby(messages, key=Message.partition):
                if partition in unread:
                    yield from self._take(topic, partition, list(run), unread)
                    heard_at = time.monotonic()

    def _take(
        self, topic: str, partition: int, run: list[Message], unread: dict[int, range]
    ) -> Iterator[Chunk]:
        """Markers and aborted records take offsets but never arrive. So a range is finished by
        any record or end of partition from its end on, and never by waiting for its last offset."""
        position, end = unread[partition].start, unread[partition].stop
        events = [m for m in run if m.error()] if any(map(Message.error, run)) else []
        records = [m for m in run if not m.error()] if events else run
        if records:
            position = offset_of(records[-1]) + 1
            if position > end:
                records = records[: bisect_left(records, end, key=offset_of)]
        if records:
            yield from self._blocks.add(topic, partition, records)
        for event in events:
            error = event.error()
            if error is None or position >= end:
                break
            if error.code() == KafkaError._PARTITION_EOF:
                position = max(position, offset_of(event))
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                first = self._skip_missing(topic, partition, range(position, end))
                yield self._blocks.gap(first - position)
                position = first
            elif error.code() != cluster.UNUSED_GROUP_REFUSED:
                raise KafkaException(error)
        unread[partition] = range(position, end)
        if position >= end:
            del unread[partition]
            self._consumer.incremental_unassign([TopicPartition(topic, partition)])

    def _skip_missing(self, topic: str, partition: int, unread: range) -> int:
        place = TopicPartition(topic, partition)
        low, high = self._consumer.get_watermark_offsets(place, timeout=cluster.TIMEOUT_S)
        if low <= unread.start <= high:
            raise KafkaException(KafkaError(KafkaError.OFFSET_OUT_OF_RANGE))
        first = low if low > unread.start else unread.stop
        if self._options.fail_on_data_loss:
            raise QueryError(
                f"Offsets {unread.start} to {first - 1} of topic {topic}, partition {partition}, "
                "were removed before they were read, most likely by retention. Set "
                "the source's failOnDataLoss to false to go on without them, or use a new "
                "checkpoint location with new or emptied sinks."
            )
        self._consumer.incremental_unassign([place])
        self._consumer.incremental_assign([TopicPartition(topic, partition, first)])
        return min(first, unread.stop)
