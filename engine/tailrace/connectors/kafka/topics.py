"""Topics and partitions, and how they are told apart."""

from dataclasses import dataclass
from typing import NamedTuple

from confluent_kafka import Uuid

TopicPartitionKey = tuple[str, int]
"""A topic and a partition."""

NO_ID = str(Uuid(0, 0))


@dataclass(frozen=True)
class Topic:
    id: str
    partitions: int
    replicas: int


def is_same_topic(id_then: str, id_now: str | None) -> bool:
    """Brokers before Kafka 2.8 give no ids, so a topic gains one when they are upgraded."""
    return id_now is not None and (id_then == id_now or NO_ID in (id_then, id_now))


class OffsetRange(NamedTuple):
    topic: str
    partition: int
    start: int
    end: int

    @property
    def key(self) -> TopicPartitionKey:
        return self.topic, self.partition

    @property
    def length(self) -> int:
        return self.end - self.start


def name_of(place: TopicPartitionKey) -> str:
    return f"{place[0]}-{place[1]}"


def place_named(name: str) -> TopicPartitionKey:
    topic, _, partition = name.rpartition("-")
    return topic, int(partition)
