"""Tables of messages, and what their topics allow."""

import re
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.row_buffer import partitioned
from tailrace.errors import QueryError, excerpt
from tailrace.spec.connectors.kafka import TOPIC_NAME, KafkaSink

BATCH_BYTES = 1_000_000
_FRAMING_BYTES = 70  # The least that a message takes besides its key and value, if sent alone.


def require_topic_name(topic: str | None) -> None:
    if topic is None or not re.fullmatch(TOPIC_NAME, topic) or topic in (".", ".."):
        raise QueryError(
            f"A row's topic is {'null' if topic is None else excerpt(topic)}, which is not a "
            "valid Kafka topic name. Filter such rows out, or give them a topic."
        )


class Messages:
    def __init__(self, options: KafkaSink, brokers: Cluster) -> None:
        self._topic, self._brokers = options.topic, brokers
        self._is_compressed = options.properties.get("compression.type", "none") != "none"
        self._batch_bytes = options.properties.get("batch.size")
        self._setting = cache(brokers.setting)
        self.partitions: dict[str, int] = {}
        """How many each topic has, of those met so far."""

    def by_topic(self, rows: pa.Table) -> list[tuple[str, pa.Table]]:
        """Raises if a row cannot be a message."""
        names = rows.column_names
        if "headers" in names and pc.list_flatten(rows["headers"]).flatten()[0].null_count:
            raise QueryError("A row has a header whose key is null, which Kafka does not allow.")
        found: list[tuple[Any, pa.Table]] = [(self._topic, rows)]
        if "topic" in names:
            found = [(own["topic"][0].as_py(), own) for own in partitioned(rows, [rows["topic"]])]
        for topic, own in found:
            if topic not in self.partitions:
                self._meet(topic)
            if "partition" in names:
                self._check_partitions(topic, own)
        return found

    def check(self, rows: pa.Table) -> None:
        """Raises what sending would, as far as the topics' settings tell."""
        for name, own in self.by_topic(rows):
            keys = own["key"] if "key" in own.column_names else pa.nulls(len(own), pa.binary())
            if keys.null_count and "compact" in (self._setting(name, "cleanup.policy") or ""):
                raise KafkaException(KafkaError(KafkaError.INVALID_RECORD))
            sizes = pc.add(*(pc.binary_length(each).fill_null(0) for each in (keys, own["value"])))
            limit = not self._is_compressed and self._setting(name, "max.message.bytes")
            if limit and pc.max(sizes).as_py() + _FRAMING_BYTES > int(limit):
                raise KafkaException(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE))

    def batch_bytes(self, topic: str | None) -> int:
        """A batch that turns out to be too large for its topic is never split."""
        if self._batch_bytes:
            return int(self._batch_bytes)
        limit = topic and self._setting(topic, "max.message.bytes")
        return min(BATCH_BYTES, int(limit or BATCH_BYTES))

    def _meet(self, topic: str) -> None:
        require_topic_name(topic)
        found = self._brokers.provide(topic)
        assert found
        self.partitions[topic] = found.partitions

    def _check_partitions(self, topic: str, rows: pa.Table) -> None:
        low, high = (each or 0 for each in pc.min_max(rows["partition"]).as_py().values())
        if high >= self.partitions[topic]:
            self._meet(topic)
        if low < 0 or high >= self.partitions[topic]:
            raise QueryError(
                f"A row's partition is {low if low < 0 else high}, but the topic {topic} has "
                f"partitions 0 to {self.partitions[topic] - 1}. Add partitions, or change "
                "the column. Null leaves the choice to the key."
            )
