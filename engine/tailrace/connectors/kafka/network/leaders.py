"""Which broker leads each partition."""

import math
import time
from collections.abc import Collection
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors.kafka.network.client import Future, MetadataRequest
from tailrace.connectors.kafka.network.connections import Connections
from tailrace.connectors.kafka.topics import TopicPartitionKey

_AFTER_ANSWER_S, _AFTER_SILENCE_S = 0.1, 1.0


class Leaders:
    """The brokers are asked in turn, so that none that is down, hung or behind can hold us up."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self.known: dict[TopicPartitionKey, int] = {}
        self.counts: dict[str, int] = {}
        """Of each topic's partitions."""
        self.seen_at: dict[str, float] = {}
        self._asked: Future | None = None
        self._asked_at, self._turn, self._ever_asked = -math.inf, 0, set[str]()
        self.forget_failures()

    def forget_failures(self) -> None:
        self.failure: Exception | None = None
        self.missing_topics, self._is_refused = set[str](), False

    def ask(self, topics: Collection[str]) -> None:
        """Does nothing if the last question is too recent, unless a topic is new."""
        if self._is_refused:
            raise KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED))
        pause_s = _AFTER_ANSWER_S if self._asked and self._asked.is_done else _AFTER_SILENCE_S
        if time.monotonic() < self._asked_at + pause_s and self._ever_asked.issuperset(topics):
            return
        if (node := self.free_broker()) is not None:
            self._send(node, topics)

    def free_broker(self) -> int | str | None:
        cluster = self._connections.cluster
        nodes: list[int | str]
        nodes = [each.node_id for each in (*cluster.brokers(), *cluster.bootstrap_brokers())]
        for _ in nodes:
            self._turn += 1
            if self._connections.is_free(node := nodes[self._turn % len(nodes)]):
                return node
        return None

    def _send(self, node: int | str, topics: Collection[str]) -> None:
        self._ever_asked.update(topics)
        names = [MetadataRequest.MetadataRequestTopic(name=name) for name in topics]
        request = MetadataRequest(topics=names, allow_auto_topic_creation=False, min_version=4)
        self._asked, self._asked_at = self._connections.request(node, request), time.monotonic()
        self._asked.add_callback(self._note, node)
        self._asked.add_errback(partial(setattr, self, "failure"))

    def _note(self, node: int | str, answer: Any) -> None:
        if self._connections.cluster.is_bootstrap(node):
            self._connections.disconnect(node)
        self._connections.cluster.update_metadata(answer)
        codes = {topic.name: topic.error_code for topic in answer.topics}
        self._is_refused = KafkaError.TOPIC_AUTHORIZATION_FAILED in codes.values()
        unknown = KafkaError.UNKNOWN_TOPIC_OR_PART
        self.missing_topics = {name for name, code in codes.items() if code == unknown}
        for topic in answer.topics:
            if topic.partitions:
                self.counts[topic.name] = len(topic.partitions)
                self.seen_at[topic.name] = time.monotonic()
            for each in topic.partitions:
                if each.leader_id >= 0:
                    self.known[topic.name, each.partition_index] = each.leader_id
                else:
                    self.known.pop((topic.name, each.partition_index), None)
