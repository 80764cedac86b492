"""Tables of messages into one producer."""

import math
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors.kafka import cluster
from tailrace.connectors.kafka.failures import REFUSALS, SECURITY_FAULTS, SILENCES
from tailrace.connectors.kafka.markers import Headers
from tailrace.connectors.kafka.messages import BATCH_BYTES, Messages
from tailrace.connectors.kafka.producing.by_message import MessageProducer
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.kafka import KafkaSink

if TYPE_CHECKING:
    from tailrace.connectors.kafka.producing.by_column import ColumnProducer

SILENCE_S = 15.0
_SLICE_ROWS = 16_384
_QUEUE_BYTES = 32 << 20
_LEAST_BYTES = 32 << 10
_DEFAULTS: dict[str, Any] = {
    "linger.ms": 50,
    "message.max.bytes": 1_000_000_000,  # The topic's own limit decides.
    "transaction.timeout.ms": 60_000,
}
# Of that timeout: how long a transaction waits for the brokers in all, and for one full queue.
_WAITING_SHARE, _QUEUE_SHARE = 1 / 4, 1 / 30
_MESSAGE_OVERHEAD_BYTES = 200
_HEADERS = pa.list_(pa.struct([("key", pa.string()), ("value", pa.string())]))
# With no wait at all, each message would be a request of its own, and swamp the broker.
_URGENT = {"linger.ms": 0.5}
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


class Interrupted(Unavailable):
    """The brokers answer, but this producer was fenced, or its transaction has expired."""


def producer_settings(
    options: KafkaSink, brokers: cluster.Cluster, **defaults: float
) -> dict[str, Any]:
    return brokers.settings | _DEFAULTS | defaults | options.properties


class Sender:
    """After any error it is good only for closing."""

    _id: str | None = None

    def __init__(
        self, options: KafkaSink, brokers: cluster.Cluster, *, is_urgent: bool = False
    ) -> None:
        self._topic, self._brokers = options.topic, brokers
        self._messages = Messages(options, brokers)
        self._marker_topics: list[str] = []
        self._queue_bytes: float = _QUEUE_BYTES
        self._may_wait_s, self._queued_bytes = math.inf, 0
        self._producer: ColumnProducer | MessageProducer
        if is_urgent:
            own = {"batch.size": self._messages.batch_bytes(self._topic), **_URGENT}
            self._producer = MessageProducer(producer_settings(options, brokers, **own))
        else:
            # Imported late, because a query that only reads has no use for it.
            from tailrace.connectors.kafka.producing import by_column

            self._producer = by_column.ColumnProducer(producer_settings(options, brokers), self._id)
            weakref.finalize(self, self._producer.stop)

    def send(self, messages: pa.Table) -> int:
        """Returns how many it has taken: all, unless the transaction is full."""
        taken = 0
        row_bytes = messages.nbytes / max(1, len(messages)) + _MESSAGE_OVERHEAD_BYTES
        while taken < len(messages) and self._may_wait_s >= 0:
            room = int((self._queue_bytes - self._queued_bytes) / row_bytes) + 1
            rows = messages.slice(taken, min(_SLICE_ROWS, room))
            with self._translating():
                for topic, own in self._messages.by_topic(rows):
                    self._add(topic, own)
            taken += len(rows)
            self._queued_bytes += rows.nbytes + len(rows) * _MESSAGE_OVERHEAD_BYTES
            if self._queued_bytes >= self._queue_bytes:
                self._drain()
        return taken

    def flush(self) -> None:
        with self._translating():
            waiting, began = len(self._producer), time.monotonic()
            heard_at = began
            while left := self._producer.flush(0.1):
                if left < waiting:
                    waiting, heard_at = left, time.monotonic()
                elif time.monotonic() - max(heard_at, self._producer.throttled_until) > SILENCE_S:
                    raise KafkaException(self._producer.silence())
        self._queued_bytes = 0
        self._may_wait_s -= time.monotonic() - began

    def close(self) -> None:
        self._producer.close()

    def _add(self, topic: str, rows: pa.Table) -> None:
        if isinstance(self._producer, MessageProducer):
            self._producer.add(topic, rows)
        else:
            self._producer.add(topic, rows, self._messages.batch_bytes(topic))

    def _drain(self) -> None:
        self.flush()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            raise self._explained(raised.args[0]) from None

    def _explained(self, error: KafkaError) -> QueryError:
        servers, topics = self._brokers.servers, list(self._messages.partitions)
        if advice := _ADVICE.get(error.code()):
            return QueryError(
                f"Kafka at {servers} refused to take messages for "
                f"{', '.join(topics) or self._topic or 'the sink'}: "
                f"{error.str().rstrip('.')}. Nothing is lost. {advice}"
            )
        if error.code() in SILENCES | REFUSALS | SECURITY_FAULTS:
            return self._brokers.explained(error, topics + self._marker_topics)
        return Interrupted(f"Writing to Kafka at {servers} was interrupted: {error.str()}.")


class TransactionalSender(Sender):
    """Making one fences the id's last user."""

    _producer: "ColumnProducer"

    def __init__(self, options: KafkaSink, brokers: cluster.Cluster, transactional_id: str) -> None:
        self._id, self._may_abort = transactional_id, False
        super().__init__(options, brokers)
        self._queue_bytes = _LEAST_BYTES
        self._timeout_s = int(producer_settings(options, brokers)["transaction.timeout.ms"]) / 1000
        try:
            self._producer.init_transactions(SILENCE_S)
        except KafkaException as raised:
            self.close()
            if (error := raised.args[0]).code() not in SILENCES:
                raise self._explained(error) from None
            self._brokers.names()  # This raises if none can be reached.
            raise Unavailable(
                f"Kafka at {self._brokers.servers} is up, but did not begin a transaction: "
                f"{error.str()}. Check that as many brokers run as their settings "
                "transaction.state.log.replication.factor and transaction.state.log.min.isr ask "
                "for, or set the sink's guarantee to atLeastOnce."
            ) from None

    def begin(self, *, is_brief: bool = False) -> None:
        """A brief transaction is full as soon as it has had to wait for the brokers."""
        with self._translating():
            self._producer.begin_transaction()
        self._may_abort = True
        self._may_wait_s = 0 if is_brief else self._timeout_s * _WAITING_SHARE

    def check(self, messages: pa.Table) -> None:
        """For those that must wait for a later transaction."""
        with self._translating():
            self._messages.check(messages)

    def mark(self, marker_topic: str, key: str, marker: str, headers: Headers) -> None:
        self._marker_topics = [marker_topic]
        entries = pa.array([headers], _HEADERS)
        row = pa.table({"key": [key], "value": [marker], "partition": [0], "headers": entries})
        with self._translating():
            self._producer.add(marker_topic, row, BATCH_BYTES)

    def commit(self, marker_topic: str, key: str, marker: str, headers: Headers) -> None:
        """Never tried twice: a commit that timed out could end a later transaction."""
        self._may_abort = False
        self.mark(marker_topic, key, marker, headers)
        self.flush()
        with self._translating():
            self._producer.commit_transaction(SILENCE_S)

    def close(self) -> None:
        self._producer.close(abort=self._may_abort)

    def _drain(self) -> None:
        """The queue holds about what the brokers take in a moment, so that a transaction can end
        in time. It starts small, since a quota shows only once its allowance for bursts is used."""
        began = time.monotonic()
        self.flush()
        took_s = max(time.monotonic(), self._producer.throttled_until) - began
        growth = min(2, self._timeout_s * _QUEUE_SHARE / max(took_s, 1e-6))
        self._queue_bytes = min(_QUEUE_BYTES, max(_LEAST_BYTES, self._queue_bytes * growth))

    def _explained(self, error: KafkaError) -> QueryError:
        if error.code() in SILENCES:
            self._may_abort = False
        return super()._explained(error)
