"""Tables of messages into one producer."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException, Producer

from tailrace.connectors.kafka import cluster
from tailrace.connectors.kafka.failures import REFUSALS, SILENCES
from tailrace.connectors.kafka.messages import Messages
from tailrace.connectors.kafka.throttle import Throttle
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.kafka import KafkaSink

SILENCE_S = 15.0
_ABORT_S = 2.0
_SLICE_ROWS = 8_192
_QUEUE_BYTES = 32 << 20
_LEAST_BYTES = 32 << 10
_TRANSACTION_TIMEOUT_MS = 60_000
# Of that timeout: how long a transaction waits for the brokers in all, and for one full queue.
_WAITING_SHARE, _QUEUE_SHARE = 1 / 4, 1 / 30
_MESSAGE_OVERHEAD_BYTES = 200
_BATCH_BYTES = 1_000_000
# With no wait at all, each message would be a request of its own, and swamp the broker.
_URGENT: dict[str, Any] = {"linger.ms": 0.5, "socket.nagle.disable": True}
_TOO_LARGE = (
    "Raise the topic's max.message.bytes. If no single message is that large, lower the "
    "producer's batch.size: under kafka.properties in a manifest, or kafka.batch.size in PySpark."
)
_ADVICE = {
    KafkaError.MSG_SIZE_TOO_LARGE: _TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE: _TOO_LARGE,
    KafkaError.INVALID_RECORD: "A compacted topic needs a key that is not null in every row.",
    KafkaError.INVALID_TIMESTAMP: "Check the clocks of this machine and of the brokers.",
    KafkaError.POLICY_VIOLATION: "Ask the cluster's administrator.",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Allow writing to the topic and to its marker topic.",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: (
        "Lower the producer's transaction.timeout.ms to the brokers' transaction.max.timeout.ms."
    ),
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: (
        "Allow transactional ids that start with tailrace-, or set the sink's guarantee to "
        "atLeastOnce."
    ),
}
_WRONG_STATE = {KafkaError._STATE, KafkaError._CONFLICT, KafkaError._PREV_IN_PROGRESS}

# Whatever its log level, the client would print FATAL for each fencing, which is routine here.
_SILENT = logging.Logger("kafka", level=logging.CRITICAL + 1)


class Interrupted(Unavailable):
    """The brokers answer, but this producer was fenced, or its transaction has expired."""


def producer_settings(options: KafkaSink, brokers: cluster.Cluster) -> dict[str, Any]:
    # The client never splits a batch that turns out to be too large for its topic.
    limit = options.topic and brokers.setting(options.topic, "max.message.bytes")
    return brokers.settings | {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "delivery.report.only.error": True,
        "linger.ms": 50,
        "batch.size": min(_BATCH_BYTES, int(limit or _BATCH_BYTES)),
        "message.max.bytes": 1_000_000_000,  # The topic's own limit decides.
        "queue.buffering.max.messages": 0,  # No limit: `send` keeps count.
        "queue.buffering.max.kbytes": 2**31 - 1,
        **options.properties,
    }


class Sender:
    """After any error it is good only for closing."""

    def __init__(
        self,
        options: KafkaSink,
        brokers: cluster.Cluster,
        transactional_id: str | None = None,
        *,
        is_urgent: bool = False,
    ) -> None:
        self._topic, self._brokers = options.topic, brokers
        self._is_transactional = bool(transactional_id)
        self._errors: deque[KafkaError] = deque(maxlen=1)
        self._messages, self._throttle = Messages(options, brokers), Throttle()
        self._marker_topics: list[str] = []
        self._queue_bytes: float = _LEAST_BYTES if transactional_id else _QUEUE_BYTES
        self._may_wait_s = math.inf
        self._queued_bytes, self._may_abort = 0, False
        errors = self._errors
        settings = producer_settings(options, brokers)
        if is_urgent:
            settings |= _URGENT | options.properties
        settings["on_delivery"] = lambda error, _: None if errors else errors.append(error)
        settings["logger"] = _SILENT
        settings["throttle_cb"] = self._throttle
        timeout_ms = settings.setdefault("transaction.timeout.ms", _TRANSACTION_TIMEOUT_MS)
        self._timeout_s = int(timeout_ms) / 1000
        if transactional_id:
            settings["transactional.id"] = transactional_id
        else:  # Under a quota, a message may wait any time. `flush` notices an outage.
            settings |= {"message.timeout.ms": 0, "socket.timeout.ms": 300_000}
        self._producer = Producer(settings)
        if transactional_id:
            self._join_transactions()

    def begin(self, *, is_brief: bool = False) -> None:
        """A brief transaction is full as soon as it has had to wait for the brokers."""
        with self._translating():
            self._producer.begin_transaction()
        self._may_abort = True
        self._may_wait_s = 0 if is_brief else self._timeout_s * _WAITING_SHARE

    def send(self, messages: pa.Table) -> int:
        """Returns how many it has taken: all, unless the transaction is full."""
        taken = 0
        row_bytes = messages.nbytes / max(1, len(messages)) + _MESSAGE_OVERHEAD_BYTES
        while taken < len(messages) and self._may_wait_s >= 0:
            room = int((self._queue_bytes - self._queued_bytes) / row_bytes) + 1
            rows = messages.slice(taken, min(_SLICE_ROWS, room))
            arguments = self._messages.arguments(rows)
            with self._translating():
                deque(map(self._producer.produce, *arguments), maxlen=0)
                self._producer.poll(0)
            taken += len(rows)
            self._queued_bytes += rows.nbytes + len(rows) * _MESSAGE_OVERHEAD_BYTES
            if self._queued_bytes >= self._queue_bytes:
                self._drain()
        return taken

    def check(self, messages: pa.Table) -> None:
        """For those that must wait for a later transaction."""
        with self._translating():
            self._messages.check(messages)

    def flush(self) -> None:
        with self._translating():
            waiting, began = len(self._producer), time.monotonic()
            heard_at = began
            while (left := self._producer.flush(0.1)) and not self._errors:
                if left < waiting:
                    waiting, heard_at = left, time.monotonic()
                elif self._throttle.silence_s(since=heard_at) > SILENCE_S:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if self._errors:
                raise KafkaException(self._errors[0])
        self._queued_bytes = 0
        self._may_wait_s -= time.monotonic() - began

    def mark(self, marker_topic: str, key: str, marker: str, headers: Any) -> None:
        self._marker_topics = [marker_topic]
        with self._translating():
            self._producer.produce(marker_topic, marker, key, 0, headers=headers)

    def commit(self, marker_topic: str, key: str, marker: str, headers: Any) -> None:
        """Never tried twice: a commit that timed out could end a later transaction."""
        self._may_abort = False
        self.mark(marker_topic, key, marker, headers)
        self.flush()
        with self._translating():
            self._producer.commit_transaction(SILENCE_S)

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
            if self._may_abort:
                self._producer.abort_transaction(_ABORT_S)
        del self._producer  # Its own `close` would wait for brokers that are down.

    def _join_transactions(self) -> None:
        try:
            self._producer.init_transactions(SILENCE_S)
        except KafkaException as raised:
            if (error := raised.args[0]).code() not in SILENCES:
                raise self._explained(error) from None
            self._brokers.names()  # This raises if none can be reached.
            raise Unavailable(
                f"Kafka at {self._brokers.servers} is up, but did not begin a transaction: "
                f"{error.str()}. Check that as many brokers run as their settings "
                "transaction.state.log.replication.factor and transaction.state.log.min.isr ask "
                "for, or set the sink's guarantee to atLeastOnce."
            ) from None

    def _drain(self) -> None:
        """The queue holds about what the brokers take in a moment, so that a transaction can end
        in time. It starts small, since a quota shows only once its allowance for bursts is used."""
        began = time.monotonic()
        self.flush()
        took_s = max(time.monotonic(), self._throttle.until) - began
        growth = min(2, self._timeout_s * _QUEUE_SHARE / max(took_s, 1e-6))
        if self._is_transactional:
            self._queue_bytes = min(_QUEUE_BYTES, max(_LEAST_BYTES, self._queue_bytes * growth))

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            raise self._explained(raised.args[0]) from None

    def _explained(self, error: KafkaError) -> QueryError:
        servers, topics, causes = self._brokers.servers, list(self._messages.partitions), [error]
        if self._is_transactional:
            # Queued messages only report that they were purged. A new call fails with the cause.
            try:
                self._producer.begin_transaction()
            except KafkaException as state:
                if state.args[0].code() not in _WRONG_STATE:
                    causes.append(state.args[0])
        for cause in (*self._errors, *causes):
            if advice := _ADVICE.get(cause.code()):
                return QueryError(
                    f"Kafka at {servers} refused to take messages for "
                    f"{', '.join(topics) or self._topic or 'the sink'}: "
                    f"{cause.str().rstrip('.')}. Nothing is lost. {advice}"
                )
        if error.code() in SILENCES | REFUSALS:
            self._may_abort = False
            return self._brokers.explained(error, topics + self._marker_topics)
        return Interrupted(f"Writing to Kafka at {servers} was interrupted: {causes[-1].str()}.")
