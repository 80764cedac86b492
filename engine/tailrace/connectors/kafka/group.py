"""A consumer group's offsets, kept only so that lag tools can show a query's progress."""

import threading
import time

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.topics import TopicPartitionKey
from tailrace.connectors.protocols.sources import Warn

_RETRY_S = 10.0
_LAST_WAIT_S = 1.0
_COMMITTING = {
    "enable.auto.commit": False,
    "session.timeout.ms": 6_000,  # It is also how long a commit waits for the group's coordinator.
    "socket.timeout.ms": 3_000,  # Only this finds that the coordinator has hung.
}
_REFUSALS = {
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.STALE_MEMBER_EPOCH,
    KafkaError.INVALID_GROUP_ID,
}
_QUIET_TRIES = 3  # Enough for another broker to become the coordinator.


class _Request(threading.Thread):
    """By a consumer that joins nothing. The admin client's requests about groups can abort the
    process when a broker goes away (librdkafka's issue 4605)."""

    def __init__(self, consumer: Consumer, offsets: dict[TopicPartitionKey, int]) -> None:
        super().__init__(name="tailrace-group", daemon=True)
        self._consumer = consumer
        self._places = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        self.error: KafkaError | None = None

    def run(self) -> None:
        try:
            answers = self._consumer.commit(offsets=self._places, asynchronous=False)
            self.error = next((each.error for each in answers if each.error), None)
        except KafkaException as failure:
            self.error = failure.args[0]
        # A refusal of the group comes this way, and the commit only times out.
        while (event := self._consumer.poll(0)) is not None:
            self.error = self.error and event.error()
        if self.error:  # It may be stuck on a broker that has gone.
            self._consumer.close()


class GroupOffsets:
    """One request is under way at a time, and no batch waits for it."""

    def __init__(self, brokers: Cluster, group: str, warn: Warn) -> None:
        self._brokers, self._group, self._warn = brokers, group, warn
        self._wanted: dict[TopicPartitionKey, int] = {}
        self._sent: dict[TopicPartitionKey, int] = {}
        self._consumer: Consumer | None = None
        self._request: _Request | None = None
        self._retry_at, self._failures = 0.0, 0

    def commit(self, offsets: dict[TopicPartitionKey, int]) -> None:
        self._wanted = offsets
        self.poll()

    def poll(self) -> None:
        if self._request and not self._request.is_alive():
            self._inspect(self._request.error)
            self._request = None
        is_due = self._wanted and self._wanted != self._sent and time.monotonic() >= self._retry_at
        if is_due and not self._request:
            if self._consumer is None:
                settings = self._brokers.settings | _COMMITTING | {"group.id": self._group}
                self._consumer = Consumer(settings)
            self._sent, self._request = self._wanted, _Request(self._consumer, self._wanted)
            self._request.start()

    def finish(self) -> None:
        for _ in ("the request under way", "the last offsets"):
            if self._request:
                self._request.join(_LAST_WAIT_S)
                self.poll()
        consumer, self._consumer = self._consumer, None
        if consumer is not None and not self._request:  # Or closing would wait for the brokers.
            consumer.close()

    def _inspect(self, error: KafkaError | None) -> None:
        if not error:
            self._failures = 0
            return
        is_refused, before = error.code() in _REFUSALS, self._failures
        self._sent, self._consumer = {}, None
        self._failures += _QUIET_TRIES if is_refused else 1
        if self._failures >= _QUIET_TRIES:
            self._retry_at = time.monotonic() + _RETRY_S
        if before < _QUIET_TRIES <= self._failures:
            advice = " Name a group that this user may use, with no members." if is_refused else ""
            self._warn(
                f"Lag tools may be out of date, because the offsets of the group {self._group} "
                f"cannot be set: {error.str()}. Results are not affected.{advice}"
            )
