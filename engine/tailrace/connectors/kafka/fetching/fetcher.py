"""Fetching ranges of offsets from their leaders. Each broker is sent its next request before its
last answer is handed on, so that it works meanwhile."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from tailrace.connectors.kafka.fetching.batches import Batches
from tailrace.connectors.kafka.fetching.compression import Damaged
from tailrace.connectors.kafka.network.client import FetchRequest, Future, errors
from tailrace.connectors.kafka.network.connections import Connections
from tailrace.connectors.kafka.network.leaders import Leaders
from tailrace.connectors.kafka.topics import TopicPartitionKey
from tailrace.errors import QueryError, Unavailable
from tailrace.formats.lines import BLOCK_BYTES

FETCH_BYTES = 8 << 20
"""From all brokers together, as they store it."""
# The data is known to be there, so only a read from tiered storage waits. Kafka 3.6 and 3.7 cancel
# that when the wait is over.
WAIT_MS = 8_000
_DOUBT_S, _HUNG_S, _GIVE_UP_S = 1.5, 12.0, 30.0
# A quota refuses an answer whole. After some refusals in a row we ask for a single batch, which
# others who share the quota would not keep out for long.
_MODEST_AFTER, _HOPELESS_AFTER, _HOPELESS_S = 2, 5, 45.0
_READ_COMMITTED = 1
_VERSIONS = {"min_version": 4, "max_version": 12}  # With transactions, and with topics' names.
Skip = Callable[[TopicPartitionKey, range], int]


class Fetched(NamedTuple):
    place: TopicPartitionKey
    offsets: range
    batches: Batches | None
    """None if the offsets are gone."""


@dataclass
class _Cursor:
    unread: range
    leader_epoch: int = -1
    """Of the last batch read."""
    leader: int | None = None
    """Who sent that batch, if nothing has gone wrong since."""


class _Request(NamedTuple):
    answer: Future
    places: list[TopicPartitionKey]


class Fetcher:
    """After an error, or a `fetch` that was not run to its end, it is good only for closing."""

    def __init__(self, servers: str, security: Mapping[str, Any], skip: Skip) -> None:
        """`skip` is told of a range whose start is out of bounds, and says where to go on."""
        self._connections, self._skip = Connections(servers, security), skip
        self._leaders = Leaders(self._connections)
        self._cursors: dict[TopicPartitionKey, _Cursor] = {}
        self._requests: dict[int, _Request] = {}
        self._sizes: dict[TopicPartitionKey | str, tuple[float, int]] = {}
        """The bytes of an offset and of a batch, as last seen in a partition and in a topic."""
        self._refusals: dict[int, list[float]] = {}
        """When each broker's quota has refused an answer, since the last that it let through."""

    def fetch(self, ranges: Mapping[TopicPartitionKey, range]) -> Iterator[Fetched]:
        self._cursors = {place: _Cursor(each) for place, each in ranges.items() if each}
        self._leaders.forget_failures()
        heard_at = time.monotonic()
        while self._cursors:
            self._send()
            if not any(each.answer.is_done for each in self._requests.values()):
                self._connections.poll(0.05)
            if fetched := self._receive():
                self._send()
                self._connections.flush()
                while fetched:
                    yield fetched.pop()
                heard_at = time.monotonic()
            else:
                self._watch(time.monotonic() - max(heard_at, self._connections.throttled_until))

    def close(self) -> None:
        self._connections.shut_down()

    def _send(self) -> None:
        known, by_leader = self._leaders.known, defaultdict(list)
        taken = {place for each in self._requests.values() for place in each.places}
        for place in self._cursors:
            by_leader[known.get(place)].append(place)
        if by_leader.pop(None, None):
            self._ask_for_leaders()
        for node, places in by_leader.items():
            assert node is not None
            places = [place for place in places if place not in taken]
            if places and node not in self._requests and self._connections.is_free(node):
                is_modest = len(self._refusals.get(node, ())) >= _MODEST_AFTER
                most_bytes = 1 if is_modest else FETCH_BYTES // len(by_leader)
                request = self._request(node, places, most_bytes)
                self._requests[node] = _Request(self._connections.request(node, request), places)

    def _request(self, node: int, places: list[TopicPartitionKey], most_bytes: int) -> FetchRequest:
        topics = [
            FetchRequest.FetchTopic(topic=name, partitions=[self._wanted(node, p) for p in own])
            for name, own in groupby(places, lambda place: place[0])
        ]
        return FetchRequest(
            max_wait_ms=WAIT_MS,
            min_bytes=1,
            max_bytes=most_bytes,
            isolation_level=_READ_COMMITTED,
            topics=topics,
            forgotten_topics_data=[],
            **_VERSIONS,
        )

    def _wanted(self, node: int, place: TopicPartitionKey) -> Any:
        """A broker cuts the last batch off at the limit, unless it is the answer's first."""
        cursor = self._cursors[place]
        usual = self._sizes.get(place[0], (BLOCK_BYTES, 0))
        offset_bytes, batch_bytes = self._sizes.get(place, usual)
        likely = int(1.25 * offset_bytes * len(cursor.unread)) + batch_bytes
        return FetchRequest.FetchTopic.FetchPartition(
            partition=place[1],
            fetch_offset=cursor.unread.start,
            partition_max_bytes=min(likely, max(BLOCK_BYTES, batch_bytes)),
            # With this, a new leader says if it lacks what the old one has given us.
            last_fetched_epoch=-1 if cursor.leader == node else cursor.leader_epoch,
        )

    def _receive(self) -> list[Fetched]:
        fetched: list[Fetched | None] = []
        for node, (answer, places) in list(self._requests.items()):
            if not answer.is_done:
                continue
            del self._requests[node]
            if answer.failed():
                self._retry(places, answer.exception)
                continue
            self._watch_quota(node, places[0], answer.value)
            if code := answer.value.error_code:
                self._fail(node, places, code)
            for topic in answer.value.responses:
                for each in topic.partitions:
                    fetched.append(self._take(node, (topic.topic, each.partition_index), each))
        return list(filter(None, fetched))

    def _watch_quota(self, node: int, first: TopicPartitionKey, answer: Any) -> None:
        if answer.responses or not answer.throttle_time_ms:
            self._refusals.pop(node, None)
            return
        (times := self._refusals.setdefault(node, [])).append(time.monotonic())
        if len(times) >= _HOPELESS_AFTER and times[-1] - times[_MODEST_AFTER] >= _HOPELESS_S:
            raise Unavailable(
                f"Kafka's quota lets nothing through from {_named(first)}, at offset "
                f"{self._cursors[first].unread.start}. A broker never sends a batch of records "
                "that is larger than the quota's burst, by default ten seconds' worth. Raise "
                "consumer_byte_rate for this user, or for the client id tailrace."
            )

    def _take(self, node: int, place: TopicPartitionKey, answer: Any) -> Fetched | None:
        unread, batches = (cursor := self._cursors[place]).unread, None
        if answer.error_code == KafkaError.OFFSET_OUT_OF_RANGE:
            position, cursor.leader_epoch = self._skip(place, unread), -1
        elif answer.error_code:
            self._fail(node, [place], answer.error_code)
            return None
        elif answer.diverging_epoch and answer.diverging_epoch.end_offset >= 0:
            reason = f"The new leader of {_named(place)} lacks offsets that have been read"
            raise KafkaException(KafkaError(KafkaError._LOG_TRUNCATION, reason))
        else:
            aborted = [(t.first_offset, t.producer_id) for t in answer.aborted_transactions or ()]
            with reporting_damage(place, unread):
                batches = Batches(answer.records, aborted) if answer.records else None
            if not batches or batches.next_offset <= unread.start:
                return None
            position, cursor.leader_epoch = batches.next_offset, batches.leader_epoch
            self._sizes[place] = self._sizes[place[0]] = batches.offset_bytes, batches.largest_bytes
        cursor.unread, cursor.leader = range(position, unread.stop), node
        del self._cursors[place]
        if cursor.unread:
            self._cursors[place] = cursor  # Last in line: a broker fills its answer in order.
        return Fetched(place, range(unread.start, min(position, unread.stop)), batches)

    def _fail(self, node: int, places: list[TopicPartitionKey], code: int) -> None:
        if not issubclass(error := errors.for_code(code), errors.RetriableError):
            raise KafkaException(KafkaError(code))
        self._connections.disconnect(node)  # Its address may be another broker's by now.
        self._retry(places, error())

    def _retry(self, places: list[TopicPartitionKey], failure: Exception) -> None:
        self._leaders.failure = failure
        for place in places:
            self._leaders.known.pop(place, None)
            self._cursors[place].leader = None

    def _watch(self, silence_s: float) -> None:
        """A leader that hangs is noticed only by the others."""
        for node, (_, places) in self._requests.items():
            has_lost = any(self._leaders.known.get(place, node) != node for place in places)
            if has_lost or self._connections.silence_s(node) > _HUNG_S:
                self._connections.disconnect(node)
        if silence_s < _DOUBT_S or self._connections.is_receiving(self._requests):
            return
        if isinstance(failure := self._leaders.failure, errors.SaslAuthenticationFailedError):
            raise KafkaException(KafkaError(KafkaError._AUTHENTICATION, str(failure.args[0])))
        if any(topic in self._leaders.missing_topics for topic, _ in self._cursors):
            raise KafkaException(KafkaError(KafkaError._UNKNOWN_PARTITION))
        if silence_s > _GIVE_UP_S:
            cause = f" ({failure})" if failure else ""
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"No message came{cause}"))
        self._ask_for_leaders()

    def _ask_for_leaders(self) -> None:
        self._leaders.ask({topic for topic, _ in self._cursors})


@contextmanager
def reporting_damage(place: TopicPartitionKey, offsets: range) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise QueryError(
            f"A batch of records in {_named(place)}, between offsets {offsets.start} and "
            f"{offsets.stop - 1}, cannot be read: {error}. Check the broker's log files with "
            "kafka-dump-log, and make a sound replica the partition's leader."
        ) from None


def _named(place: TopicPartitionKey) -> str:
    return f"topic {place[0]}, partition {place[1]}"
