"""Reading ranges of offsets, committed records only."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import OffsetSpec

from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka.chunks import Chunks
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.security import own_settings
from tailrace.connectors.kafka.topics import TopicPartitionKey
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.errors import QueryError
from tailrace.formats.decoding import Chunk
from tailrace.spec.connectors.kafka import KafkaInput

if TYPE_CHECKING:
    from tailrace.connectors.kafka.fetching.fetcher import Fetcher


class KafkaReader:
    def __init__(self, context: ReaderContext) -> None:
        self._options, self._chunks = context.spec.options_as(KafkaInput), Chunks(context)
        self._settings = own_settings(context.spec.name, self._options, context.storage)
        self._servers = self._options.bootstrap_servers
        self._idle: Fetcher | None = None

    def read(self, share: Json) -> Iterator[Chunk]:
        # Imported late, because the driver has no use for it.
        from tailrace.connectors.kafka.fetching.fetcher import Fetcher, reporting_damage

        self._servers = share.get("servers", self._servers)
        self._chunks.decoders.follow(share)
        ranges = {(topic, n): range(start, end) for topic, n, start, end in share["read"]}
        fetcher = self._idle or Fetcher(self._servers, self._settings, self._skip_missing)
        self._idle = None
        try:
            for place, offsets, batches in fetcher.fetch(ranges):
                if batches is None:
                    yield self._chunks.gap(len(offsets))
                    continue
                with reporting_damage(place, offsets):
                    for records in batches.records(offsets):
                        yield self._chunks.decode(place, records)
            self._idle = fetcher
        except KafkaException as error:
            brokers = Cluster(self._options.bootstrap_servers, self._settings)
            raise brokers.explained(error.args[0], [topic for topic, _ in ranges]) from None
        finally:
            if self._idle is not fetcher:
                fetcher.close()

    def close(self) -> None:
        fetcher, self._idle = self._idle, None
        if fetcher:
            fetcher.close()

    def _skip_missing(self, place: TopicPartitionKey, unread: range) -> int:
        brokers = Cluster(self._servers, self._settings)
        ends = (OffsetSpec.earliest(), OffsetSpec.latest())
        low, high = (brokers.look_up({place: each})[place] for each in ends)
        if low <= unread.start <= high:
            raise KafkaException(KafkaError(KafkaError.OFFSET_OUT_OF_RANGE))
        first = low if low > unread.start else unread.stop
        if self._options.fail_on_data_loss:
            raise QueryError(
                f"Offsets {unread.start} to {first - 1} of topic {place[0]}, partition {place[1]}, "
                "were removed before they were read, most likely by retention. Set "
                "the source's failOnDataLoss to false to go on without them, or use a new "
                "checkpoint location with new or emptied sinks."
            )
        return first
