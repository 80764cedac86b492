"""Messages as librdkafka's consumer gives them, one object each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from confluent_kafka import Message

from tailrace.connectors.kafka.columns import HEADERS

_COLUMNS: dict[str, tuple[Callable[[Message], Any], pa.DataType]] = {
    "value": (Message.value, pa.binary()),
    "key": (Message.key, pa.binary()),
    "offset": (Message.offset, pa.int64()),
    "timestamp": (lambda message: message.timestamp()[1], pa.int64()),
    "timestampType": (lambda message: message.timestamp()[0] - 1, pa.int32()),  # As in Java.
    "headers": (Message.headers, HEADERS.type.arrow()),
}


@dataclass(frozen=True)
class Polled:
    messages: list[Message]

    def column(self, name: str) -> pa.Array:
        part, kind = _COLUMNS[name]
        return pa.array(list(map(part, self.messages)), kind)

    def extra_bytes(self) -> int:
        return int(self._mean(lambda each: size_of(each) - 1 - len(each)) * len(self.messages))

    def mean_bytes(self) -> float:
        return self._mean(size_of)

    def _mean(self, size: Callable[[Message], int]) -> float:
        sample = self.messages[:: 1 + len(self.messages) // 8]
        return sum(map(size, sample)) / len(sample)


def size_of(message: Message) -> int:
    headers: Any = message.headers() or ()
    parts = (message.value(), message.key(), *(value for _, value in headers))
    return 1 + sum(len(part or b"") for part in parts)


def offset_of(message: Message) -> int:
    return message.offset() or 0
