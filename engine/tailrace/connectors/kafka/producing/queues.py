"""Each partition's batches on their way to its leader.

A partition has one batch under way at a time, and sends the same bytes until it has an answer. So
batches arrive in order, and the broker drops any repeat.
"""

import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors.kafka.network.client import Future, ProduceRequest, errors
from tailrace.connectors.kafka.network.connections import Connections
from tailrace.connectors.kafka.network.leaders import Leaders
from tailrace.connectors.kafka.producing.batches import HEADER_BYTES, Batch
from tailrace.connectors.kafka.producing.transactions import Transactions
from tailrace.connectors.kafka.topics import TopicPartitionKey

_REQUEST_BYTES = 1_000_000  # Some services take no more than Java's client sends.
_BACKOFF_S, _DOUBT_S = 0.1, 1.5
_REPLICATION_MS, _ALL_REPLICAS = 30_000, -1
_VERSIONS = {"min_version": 3, "max_version": 9}  # With format 2, and as the manager expects.
_ARRIVED = (KafkaError.NO_ERROR, KafkaError.DUPLICATE_SEQUENCE_NUMBER)


@dataclass
class _Queue:
    batches: deque[Batch] = field(default_factory=deque)
    stamped: bytes | None = None
    """The first batch, once it has been sent."""
    is_under_way: bool = False
    retry_at: float = 0.0


class _Request(NamedTuple):
    node: int
    places: list[TopicPartitionKey]
    answer: Future
    sent_at: float


class Queues:
    def __init__(
        self, connections: Connections, leaders: Leaders, transactions: Transactions
    ) -> None:
        self._connections, self._leaders, self._transactions = connections, leaders, transactions
        self._queues: dict[TopicPartitionKey, _Queue] = {}
        self._requests: list[_Request] = []
        self.arrived_records = 0

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, topic: str, batch: Batch) -> None:
        self._transactions.include(place := (topic, batch.partition))
        self._queues.setdefault(place, _Queue()).batches.append(batch)

    def drop_unsent(self) -> None:
        for place, queue in list(self._queues.items()):
            if queue.stamped:
                queue.batches = deque([queue.batches[0]])
            else:
                del self._queues[place]

    def doubted_topics(self) -> set[str]:
        """Those that wait for a leader, or for one that may hang, as only other brokers can say."""
        late = time.monotonic() - _DOUBT_S
        slow = {name for each in self._requests if each.sent_at < late for name, _ in each.places}
        leaderless = {name for name, _ in self._queues.keys() - self._leaders.known.keys()}
        return leaderless | {name for name in slow if self._leaders.seen_at[name] < late}

    def send(self) -> None:
        now, by_leader = time.monotonic(), defaultdict(list)
        for place, queue in self._queues.items():
            is_due = not queue.is_under_way and queue.retry_at <= now
            if is_due and place in self._leaders.known and self._transactions.allows(place):
                by_leader[self._leaders.known[place]].append(place)
        for node, places in by_leader.items():
            while places and self._connections.has_room(node):
                count = self._fitting(places)
                self._send(node, sorted(places[:count]))
                del places[:count]

    def receive(self) -> None:
        for request in list(self._requests):
            node, places, answer, _ = request
            if not answer.is_done:
                if any(self._leaders.known.get(place, node) != node for place in places):
                    self._connections.disconnect(node)
                continue
            self._requests.remove(request)
            if answer.failed():
                for place in places:
                    self._retry(place, answer.exception)
            else:
                self._take(node, places, answer.value)

    def _fitting(self, places: list[TopicPartitionKey]) -> int:
        """How many of them one request takes."""
        size = 0
        for count, place in enumerate(places):
            size += HEADER_BYTES + len(self._queues[place].batches[0].body)
            if count and size > _REQUEST_BYTES:
                return count
        return len(places)

    def _send(self, node: int, places: list[TopicPartitionKey]) -> None:
        topics = [
            ProduceRequest.TopicProduceData(name=name, partition_data=list(map(self._first, own)))
            for name, own in groupby(places, lambda place: place[0])
        ]
        request = ProduceRequest(
            transactional_id=self._transactions.id,
            acks=_ALL_REPLICAS,
            timeout_ms=_REPLICATION_MS,
            topic_data=topics,
            **_VERSIONS,
        )
        answer = self._connections.request(node, request)
        self._requests.append(_Request(node, places, answer, time.monotonic()))

    def _first(self, place: TopicPartitionKey) -> Any:
        batch = (queue := self._queues[place]).batches[0]
        if queue.stamped is None:
            queue.stamped = batch.stamped(self._transactions.stamp(place, batch.records))
        queue.is_under_way = True
        partition = ProduceRequest.TopicProduceData.PartitionProduceData
        return partition(index=place[1], records=queue.stamped)

    def _take(self, node: int, places: list[TopicPartitionKey], answer: Any) -> None:
        codes = {
            (topic.name, each.index): each.error_code
            for topic in answer.responses
            for each in topic.partition_responses
        }
        refusal = None
        for place in places:
            if (code := codes[place]) in _ARRIVED:
                queue = self._queues.pop(place)
                self.arrived_records += queue.batches.popleft().records
                if queue.batches:
                    self._queues[place] = _Queue(queue.batches)  # Last in line.
            elif issubclass(error := errors.for_code(code), errors.RetriableError):
                self._retry(place, error())
                if issubclass(error, errors.InvalidMetadataError):
                    self._connections.disconnect(node)  # Its address may be another's by now.
            else:
                del self._queues[place]
                refusal = refusal or code
        if refusal:
            raise KafkaException(KafkaError(refusal))

    def _retry(self, place: TopicPartitionKey, failure: Exception) -> None:
        queue, self._leaders.failure = self._queues[place], failure
        queue.is_under_way, queue.retry_at = False, time.monotonic() + _BACKOFF_S
        self._leaders.known.pop(place, None)
