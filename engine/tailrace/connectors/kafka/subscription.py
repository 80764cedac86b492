"""Which topics and partitions a source reads."""

import re
import time
from collections.abc import Iterable, Mapping

from tailrace.connectors.kafka import markers
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.topics import Topic, TopicPartitionKey
from tailrace.errors import QueryError
from tailrace.spec.connectors.kafka import KafkaInput
from tailrace.spec.inputs import Source

_INTERNAL = ("__", markers.PREFIX)


def identity(spec: Source) -> str:
    options = spec.options_as(KafkaInput)
    if assigned := options.assign:
        places = (f"{name}-{n}" for name in sorted(assigned) for n in sorted(set(assigned[name])))
        return f"Kafka partitions {', '.join(places)}"
    if options.topics:
        return f"Kafka topics {', '.join(sorted(set(options.topics)))}"
    return f"Kafka topics that match {options.topic_pattern}"


class Subscription:
    def __init__(self, options: KafkaInput, brokers: Cluster) -> None:
        self._pattern, self._brokers = options.topic_pattern, brokers
        self._assigned = {name: set(each) for name, each in (options.assign or {}).items()}
        self._names = sorted(set(options.topics or self._assigned))
        self._list_at = 0.0

    def topics(self, known: Iterable[str] = ()) -> dict[str, Topic]:
        """Those that exist."""
        names = {*self._matching(self._pattern), *known} if self._pattern else self._names
        return self._brokers.find(sorted(names))

    def required(self) -> dict[str, Topic]:
        """The same, but each topic or partition that was named must exist."""
        if self._pattern:
            return self.topics()
        topics = self._brokers.describe(self._names)
        for name, numbers in self._assigned.items():
            if max(numbers) >= (count := topics[name].partitions):
                raise QueryError(
                    f"The source's assign names partition {max(numbers)} of the topic {name}, "
                    f"which has partitions 0 to {count - 1}."
                )
        return topics

    def includes(self, topic: str, partition: int) -> bool:
        return not self._assigned or partition in self._assigned[topic]

    def places(self, topics: Mapping[str, Topic]) -> list[TopicPartitionKey]:
        every = ((name, n) for name, topic in topics.items() for n in range(topic.partitions))
        return [place for place in every if self.includes(*place)]

    def _matching(self, pattern: str) -> list[str]:
        if (began := time.monotonic()) >= self._list_at:
            ordinary = (name for name in self._brokers.names() if not name.startswith(_INTERNAL))
            self._names = [name for name in ordinary if re.fullmatch(pattern, name)]
            # Listing a large cluster must not take up much of the time.
            self._list_at = began + min(10 * (time.monotonic() - began), 10)
        return self._names
