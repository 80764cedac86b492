"""How many offsets fit a batch's budget of bytes.

Kafka does not tell the size of a range, and the last batch's records say little about a backlog.
So the driver samples the records where a batch would end. If they are much larger than expected,
it searches for the point at which the size changes.
"""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from statistics import fmean
from typing import Any

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from tailrace.connectors.kafka import cluster
from tailrace.connectors.kafka.polled import size_of
from tailrace.connectors.kafka.topics import OffsetRange, TopicPartitionKey

_GUESSED_RECORD_BYTES = 500
_LARGEST_RECORD_BYTES = 1 << 20  # By the brokers' default.
_SAMPLE_RECORDS = 16
_SPOT_CHECK_PARTITIONS, _SURVEY_PARTITIONS = 8, 128
_TOLERANCE = 1.5
_BISECTIONS = 8
_SAMPLE_TIMEOUT_S, _RETRY_AFTER_S = 2.0, 30.0
_KEEPING_UP_S = 2.0
_ONE_BATCH_A_FETCH = cluster.fetch_limit(1_000) | {"queued.min.messages": 1}
Sizes = dict[TopicPartitionKey, float]


class RecordSizes:
    def __init__(self, brokers: cluster.Cluster) -> None:
        self.mean_bytes = _GUESSED_RECORD_BYTES
        self.fetch_bytes: int | None = None
        """A limit for continuous mode's fetches, if the topic is so compressed as to need one."""
        self._brokers = brokers
        self._consumer: Consumer | None = None
        self._is_surveyed = False
        self._spot_checks, self._caught_up_at, self._retry_at = 0, -math.inf, 0.0

    def fitting(self, unread: Sequence[OffsetRange], most: int, budget: int) -> int:
        """How many offsets to take, up to `most`, in proportion from all the ranges."""
        total, now = sum(each.length for each in unread), time.monotonic()
        count = min(total, most, max(1, budget // self.mean_bytes))
        # What has arrived in a moment is limited by the producers' speed.
        is_recent = count == total and now - self._caught_up_at < _KEEPING_UP_S
        if not is_recent and total * _LARGEST_RECORD_BYTES > budget and now >= self._retry_at:
            with suppress(KafkaException):  # The readers will report what is wrong.
                if not (self._is_surveyed and self._is_as_expected(unread, count / total, budget)):
                    count = self._survey(unread, total, count, budget)
        self._caught_up_at = now if count == total and self._is_surveyed else -math.inf
        return count

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            consumer.close()

    def _is_as_expected(self, unread: Sequence[OffsetRange], fraction: float, budget: int) -> bool:
        self._consumer = self._consumer or self._connect({})
        self._spot_checks += 1
        chosen = _spread(unread, _SPOT_CHECK_PARTITIONS, self._spot_checks)
        sizes = self._sample(self._consumer, chosen, fraction)
        size = self._mean(unread, sizes) * fraction * sum(each.length for each in unread)
        return size <= _TOLERANCE * budget

    def _survey(self, unread: Sequence[OffsetRange], total: int, count: int, budget: int) -> int:
        reports: list[str] = []
        chosen = _spread(unread, _SURVEY_PARTITIONS, 0)
        counting = {"statistics.interval.ms": 10, "stats_cb": partial(_keep_last, reports)}
        with closing(self._connect(counting)) as consumer:

            def size_at(offsets: float) -> float:
                return self._mean(unread, self._sample(consumer, chosen, offsets / total))

            fitting, size = _fit(size_at, count, budget)
            consumer.poll(0.02)
        self._is_surveyed, self.mean_bytes = True, max(1, round(size / fitting))
        if reports:
            self.fetch_bytes = _fetch_bytes(json.loads(reports[0]))
        return fitting

    def _mean(self, unread: Sequence[OffsetRange], sizes: Sizes) -> float:
        """Partitions that were not sampled are taken to be like the others."""
        usual = fmean(sizes.values()) if sizes else self.mean_bytes
        return fmean([sizes.get(r.key, usual) for r in unread], [r.length for r in unread])

    def _connect(self, settings: dict[str, Any]) -> Consumer:
        own = {"isolation.level": "read_uncommitted", **_ONE_BATCH_A_FETCH, **settings}
        return Consumer(self._brokers.settings | cluster.RANGE_READING | own)

    def _sample(self, consumer: Consumer, ranges: Sequence[OffsetRange], fraction: float) -> Sizes:
        """The mean size of the records just before that fraction of each range."""
        sizes: Sizes = {}
        if time.monotonic() < self._retry_at:
            return sizes
        waiting = {
            r.key: r.start + max(0, int(r.length * fraction) - _SAMPLE_RECORDS) for r in ranges
        }
        consumer.assign([TopicPartition(*key, offset) for key, offset in waiting.items()])
        give_up_at = time.monotonic() + _SAMPLE_TIMEOUT_S
        while waiting and time.monotonic() < give_up_at:
            first = consumer.poll(0.1)
            messages = [] if first is None else [first, *consumer.consume(_SAMPLE_RECORDS - 1, 0)]
            for key in {_key_of(each) for each in messages} & waiting.keys():
                consumer.incremental_unassign([TopicPartition(*key)])
                del waiting[key]
                if records := [m for m in messages if _key_of(m) == key and not m.error()]:
                    sizes[key] = fmean(map(size_of, records))
        consumer.unassign()
        if waiting:  # Such as under a quota, where samples would only slow the readers down.
            self._retry_at = time.monotonic() + _RETRY_AFTER_S
        return sizes


def _fit(size_at: Callable[[float], float], count: int, budget: int) -> tuple[int, float]:
    """How many of the offsets fit the budget, and their bytes."""
    at, at_size, spent = 0.0, size_at(0), 0.0
    count = min(count, max(1, int(budget / at_size)))
    ahead = [(float(count), size_at(count))]
    while ahead:
        end, end_size = ahead[-1]
        low, high = sorted((at_size, end_size))
        if high > 2 * low and end - at > count / 2**_BISECTIONS and (end - at) * high > budget / 8:
            ahead.append((middle := (at + end) / 2, size_at(middle)))
            continue
        taken = min(end - at, (budget - spent) / high)
        spent += taken * high
        if taken < end - at:
            return max(1, int(at + taken)), spent
        at, at_size = ahead.pop()
    return count, spent


def _fetch_bytes(statistics: dict[str, Any]) -> int | None:
    """The client unpacks a whole fetch at once, whatever its queue may hold."""
    ratio = statistics["rxmsg_bytes"] / max(1, statistics["rx_bytes"])
    return max(1_000, cluster.QUEUE_BYTES >> int(math.log2(ratio))) if ratio >= 4 else None


def _spread(ranges: Sequence[OffsetRange], count: int, shift: int) -> Sequence[OffsetRange]:
    """At most `count` of them, evenly spaced, and others with another shift."""
    step = math.ceil(len(ranges) / count)
    return ranges[shift % step :: step]


def _keep_last(reports: list[str], report: str) -> None:
    reports[:] = [report]


def _key_of(message: Message) -> TopicPartitionKey:
    return message.topic() or "", message.partition() or 0
