"""A producer that takes tables. Its thread makes them record batches, and sends those."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors.kafka.network.client import errors
from tailrace.connectors.kafka.network.connections import Connections
from tailrace.connectors.kafka.network.leaders import Leaders
from tailrace.connectors.kafka.producing.batches import batches_of
from tailrace.connectors.kafka.producing.compression import Compression
from tailrace.connectors.kafka.producing.partitioner import partitions_of
from tailrace.connectors.kafka.producing.queues import Queues
from tailrace.connectors.kafka.producing.transactions import Transactions

_WORTH_ENCODING_BYTES = 2 << 20
_TICK_S, _IDLE_S = 0.05, 60.0
_REFRESH_S = 300.0  # Partitions may have been added.
_CLOSING_S = 2.0


class _Added(NamedTuple):
    topic: str
    rows: pa.Table
    most_bytes: int
    size_bytes: int
    at: float


class ColumnProducer:
    """For one caller at a time. After an error it sends nothing new, and only closing works."""

    def __init__(self, settings: Mapping[str, Any], transactional_id: str | None = None) -> None:
        """`settings` are librdkafka's."""
        self._linger_s = float(settings["linger.ms"]) / 1000
        self._message_bytes = int(settings["message.max.bytes"])
        level = int(settings.get("compression.level", -1))
        self._compression = Compression(settings.get("compression.type", "none"), level)
        self._connections = connections = Connections(settings["bootstrap.servers"], settings)
        self._leaders, timeout_ms = Leaders(connections), int(settings["transaction.timeout.ms"])
        self._transactions = Transactions(connections, self._leaders, transactional_id, timeout_ms)
        self._queues = Queues(connections, self._leaders, self._transactions)
        self._inbox: deque[_Added] = deque()
        self._added_records, self._is_flushing = 0, False
        self._error: Exception | None = None
        self._close_by, self._must_abort = math.inf, False
        self._progress = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="kafka-producer", daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        """How many messages have yet to arrive."""
        return self._added_records - self._queues.arrived_records

    @property
    def throttled_until(self) -> float:
        return self._connections.throttled_until

    def add(self, topic: str, rows: pa.Table, batch_bytes: int) -> None:
        self._raise_any_error()
        self._added_records += len(rows)
        most_bytes = min(batch_bytes, self._message_bytes)
        self._inbox.append(_Added(topic, rows, most_bytes, rows.nbytes, time.monotonic()))
        self._connections.wake()

    def flush(self, timeout_s: float) -> int:
        """Returns how many messages are left."""
        self._is_flushing = True
        self._is_flushing = not self._wait_for(lambda: not len(self), timeout_s)
        return len(self)

    def silence(self) -> KafkaError:
        """The error to raise when the brokers have taken too long."""
        if isinstance(failure := self._leaders.failure, errors.SaslAuthenticationFailedError):
            return KafkaError(KafkaError._AUTHENTICATION, str(failure.args[0]))
        return KafkaError(KafkaError._TIMED_OUT)

    def init_transactions(self, timeout_s: float) -> None:
        self._require(lambda: self._transactions.is_ready, timeout_s)

    def begin_transaction(self) -> None:
        self._raise_any_error()
        self._transactions.begin()

    def commit_transaction(self, timeout_s: float) -> None:
        self._require(lambda: not len(self), 0)
        result = self._transactions.end(commit=True)
        self._require(lambda: result.succeeded, timeout_s)

    def close(self, *, abort: bool = False) -> None:
        """Without `abort`, an open transaction is left to be fenced, or to expire."""
        self.stop(abort=abort)
        self._thread.join(2 * _CLOSING_S)

    def stop(self, *, abort: bool = False) -> None:
        """Closes without waiting."""
        if self._close_by == math.inf:
            self._must_abort, self._close_by = abort, time.monotonic() + _CLOSING_S
            self._connections.wake()

    def _require(self, is_done: Callable[[], bool], timeout_s: float) -> None:
        if not self._wait_for(is_done, timeout_s):
            raise KafkaException(self.silence())

    def _wait_for(self, is_done: Callable[[], bool], timeout_s: float) -> bool:
        self._connections.wake()
        with self._progress:
            self._progress.wait_for(lambda: self._error or is_done(), timeout_s)
        is_over = is_done()
        self._raise_any_error()
        return is_over

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            self._produce()
        except Exception as error:
            self._error = error
            self._notify()
        while self._close_by == math.inf:
            self._connections.poll(_IDLE_S)
        try:
            if self._must_abort:
                self._abort()
        finally:
            self._connections.shut_down()

    def _produce(self) -> None:
        while self._close_by == math.inf:
            self._receive()
            self._notify()
            due_in_s = self._encode_if_due()
            self._send_and_wait(due_in_s)

    def _abort(self) -> None:
        """A batch that arrived after its transaction had ended would hold readers back for good."""
        self._inbox.clear()
        self._queues.drop_unsent()
        result = None
        with suppress(errors.KafkaError):  # It has been fenced, which aborts too.
            while time.monotonic() < self._close_by:
                with suppress(KafkaException):
                    self._receive()
                if not (result or self._queues or self._transactions.is_busy):
                    result = self._transactions.end(commit=False)
                if result and not self._transactions.is_busy:
                    return
                with suppress(KafkaException):
                    self._send_and_wait(_TICK_S)

    def _receive(self) -> None:
        self._transactions.receive()
        self._queues.receive()

    def _notify(self) -> None:
        with self._progress:
            self._progress.notify_all()

    def _send_and_wait(self, most_s: float) -> None:
        if topics := self._queues.doubted_topics():
            self._leaders.ask(topics)
        self._queues.send()
        backoff_s = self._transactions.send()
        is_busy = self._queues or self._transactions.is_busy
        self._connections.poll(min(most_s, backoff_s or _IDLE_S, _TICK_S if is_busy else _IDLE_S))

    def _encode_if_due(self) -> float:
        """Returns when to look again, in seconds."""
        if not (waiting := list(self._inbox.copy())):
            return _IDLE_S
        topics, now = {each.topic for each in waiting}, time.monotonic()
        seen_at = self._leaders.seen_at
        if stale := {name for name in topics if seen_at.get(name, -math.inf) < now - _REFRESH_S}:
            self._leaders.ask(stale | self._queues.doubted_topics())
        if not (self._transactions.is_ready and topics <= self._leaders.counts.keys()):
            return _TICK_S
        is_enough = sum(each.size_bytes for each in waiting) >= _WORTH_ENCODING_BYTES
        left_s = waiting[0].at + self._linger_s - now
        if left_s > 0 and not (is_enough or self._is_flushing):
            return left_s
        for _ in waiting:
            self._inbox.popleft()
        waiting.sort(key=lambda each: each.topic)
        for (topic, most_bytes, _), own in groupby(
            waiting, lambda each: (each.topic, each.most_bytes, each.rows.schema)
        ):
            self._encode(topic, pa.concat_tables(each.rows for each in own), most_bytes)
        return _TICK_S

    def _encode(self, topic: str, rows: pa.Table, most_bytes: int) -> None:
        every = range(self._leaders.counts[topic])
        led = [partition for partition in every if (topic, partition) in self._leaders.known]
        partitions = partitions_of(rows, len(every), led or every)
        for batch in batches_of(rows, partitions, most_bytes, self._compression):
            if batch.unpacked_bytes > self._message_bytes:
                raise KafkaException(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE))
            self._queues.add(topic, batch)
