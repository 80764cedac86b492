"""A producer for the few rows of a continuous step, which librdkafka sends sooner and for less CPU
than a thread of Python's can."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import KafkaError, KafkaException, Producer, ThrottleEvent

_ANY_PARTITION = -1
_SETTINGS: dict[str, Any] = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "delivery.report.only.error": True,
    "socket.nagle.disable": True,
    "queue.buffering.max.messages": 0,  # No limit: the sender keeps count.
    "queue.buffering.max.kbytes": 2**31 - 1,
    # Under a quota, a message may wait any time. The sender notices an outage.
    "message.timeout.ms": 0,
    "socket.timeout.ms": 300_000,
    # Whatever its log level, the client would print its fatal errors.
    "logger": logging.Logger("kafka", level=logging.CRITICAL + 1),
}


class _Reports:
    """Apart from the producer, which a callback would keep alive."""

    def __init__(self) -> None:
        self.error: KafkaError | None = None
        self.throttled_until = 0.0

    def on_delivery(self, error: KafkaError, _: object) -> None:
        self.error = self.error or error

    def on_throttle(self, event: ThrottleEvent) -> None:
        if event.throttle_time:
            self.throttled_until = max(self.throttled_until, time.monotonic() + event.throttle_time)


class MessageProducer:
    """Like `ColumnProducer`, without transactions."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._reports = reports = _Reports()
        callbacks = {"on_delivery": reports.on_delivery, "throttle_cb": reports.on_throttle}
        self._producer = Producer({**settings, **_SETTINGS, **callbacks})

    def __len__(self) -> int:
        return len(self._producer)

    @property
    def throttled_until(self) -> float:
        return self._reports.throttled_until

    def add(self, topic: str, rows: pa.Table) -> None:
        given = dict(zip(rows.column_names, rows.columns, strict=True))
        arguments = [
            repeat(topic),
            given["value"].to_pylist(),
            given["key"].to_pylist() if "key" in given else repeat(None),
            repeat(_ANY_PARTITION),
        ]
        if "partition" in given:
            arguments[3] = given["partition"].fill_null(_ANY_PARTITION).to_pylist()
        if "headers" in given:
            arguments += [repeat(None), repeat(None), repeat(0), _headers(given["headers"])]
        try:
            deque(map(self._producer.produce, *arguments), maxlen=0)
            self._producer.poll(0)
        finally:
            self._raise_any_error()  # It is the cause of any other.

    def flush(self, timeout_s: float) -> int:
        try:
            return self._producer.flush(timeout_s)
        finally:
            self._raise_any_error()

    def silence(self) -> KafkaError:
        return KafkaError(KafkaError._TIMED_OUT)

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
        del self._producer  # Its own `close` would wait for brokers that are down.

    def _raise_any_error(self) -> None:
        if self._reports.error:
            raise KafkaException(self._reports.error)


def _headers(column: pa.ChunkedArray) -> list[list[tuple[str, bytes | None]]]:
    keys, values = pc.list_flatten(column).flatten()
    pairs = list(zip(keys.to_pylist(), values.to_pylist(), strict=True))
    ends = pc.list_value_length(column).fill_null(0).to_numpy().cumsum().tolist()
    return [pairs[start:end] for start, end in pairwise([0, *ends])]
