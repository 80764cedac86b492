"""A producer's id, sequence numbers and transactions, which kafka-python's manager keeps.

The client's own producer is not used around it. When that is fenced while it sends, it takes its
transactional id back, and fences its successor.
"""

import time
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors.kafka.network.client import (
    EndTxnHandler,
    Future,
    TopicPartition,
    TransactionManager,
    errors,
)
from tailrace.connectors.kafka.network.connections import Connections
from tailrace.connectors.kafka.network.leaders import Leaders
from tailrace.connectors.kafka.producing.batches import Stamp
from tailrace.connectors.kafka.topics import TopicPartitionKey

_FIRST_BACKOFF_S, _LAST_BACKOFF_S = 0.005, 0.1
_FIRST_PATIENCE_S = 1.5


class _Request(NamedTuple):
    handler: Any
    number: int
    node: int | str
    answer: Future
    sent_at: float


class Transactions:
    """Without a transactional id, it only makes the producer idempotent."""

    def __init__(
        self, connections: Connections, leaders: Leaders, id: str | None, timeout_ms: int
    ) -> None:
        self.id, self._connections, self._leaders = id, connections, leaders
        self._manager = TransactionManager(id, timeout_ms, metadata=connections.cluster)
        self._next: Any = None
        self._request: _Request | None = None
        self._send_at, self._backoff_s, self._patience_s = 0.0, _FIRST_BACKOFF_S, _FIRST_PATIENCE_S
        if id:
            self._manager.initialize_transactions()
        else:
            self._manager.init_producer_id()

    @property
    def is_ready(self) -> bool:
        return bool(self._manager.has_producer_id())

    @property
    def is_busy(self) -> bool:
        return bool(self._next or self._request or self._manager._pending_requests)

    def begin(self) -> None:
        self._manager.begin_transaction()

    def end(self, *, commit: bool) -> Any:
        """Once every batch that was sent has its answer. Returns the client's pending result."""
        return self._manager.begin_commit() if commit else self._manager.begin_abort()

    def include(self, place: TopicPartitionKey) -> None:
        if self.id:
            self._manager.maybe_add_partition_to_transaction(TopicPartition(*place))

    def allows(self, place: TopicPartitionKey) -> bool:
        return self.is_ready and self._manager.is_send_to_partition_allowed(place)

    def stamp(self, place: TopicPartitionKey, records: int) -> Stamp:
        """For the partition's next batch."""
        manager, producer = self._manager, self._manager.producer_id_and_epoch
        sequence = manager.sequence_number(place)
        manager.increment_sequence_number(place, records)
        return Stamp(producer.producer_id, producer.epoch, sequence, bool(self.id))

    def receive(self) -> None:
        if not (request := self._request):
            return
        handler, number, node, answer, sent_at = request
        if not answer.is_done:
            # This broker may hang, and any other can answer.
            if not handler.needs_coordinator() and time.monotonic() > sent_at + self._patience_s:
                self._patience_s *= 2
                self._connections.disconnect(node)
            return
        self._request = None
        if answer.succeeded():
            handler.on_complete(number, answer.value)
        elif isinstance(handler, EndTxnHandler):
            # If it were sent again, the first might yet arrive, and end a later transaction.
            self._manager.clear_in_flight_transactional_request_correlation_id()
            raise KafkaException(KafkaError(KafkaError._TRANSPORT, str(answer.exception)))
        else:
            self._leaders.failure = answer.exception
            handler.on_complete(number, errors.KafkaConnectionError())
        if handler.result.failed:
            raise KafkaException(_translated(handler.result.exception, answer.value))
        if not handler.result.is_done:
            self._send_at = time.monotonic() + self._backoff_s
            self._backoff_s = min(2 * self._backoff_s, _LAST_BACKOFF_S)
        elif handler.needs_coordinator():
            self._backoff_s = _FIRST_BACKOFF_S

    def send(self) -> float:
        """Sends the manager's next request, if it can. Returns how long it must still back off."""
        if (left_s := self._send_at - time.monotonic()) > 0 or self._request:
            return max(0.0, left_s)
        manager = self._manager
        while handler := self._next or manager.next_request_handler(has_incomplete_batches=False):
            self._next = None
            if not handler.needs_coordinator():
                node = self._leaders.free_broker()
            elif (node := manager.coordinator(handler.coordinator_type)) is None:
                manager.lookup_coordinator_for_request(handler)
                manager.retry(handler)
                continue
            if node is None or not self._connections.is_free(node):
                self._next = handler
            else:
                number = manager.next_in_flight_request_correlation_id()
                answer = self._connections.request(node, handler.request)
                self._request = _Request(handler, number, node, answer, time.monotonic())
            break
        return 0.0


def _translated(error: Exception, answer: Any) -> KafkaError:
    """The manager wraps the codes that it does not expect in plain text."""
    code = getattr(error, "errno", None) or getattr(answer, "error_code", None)
    return KafkaError(code) if code else KafkaError(KafkaError._FAIL, str(error))
