"""Which batch each task has delivered. A marker is written in the transaction of its rows."""

import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tailrace.checkpoint.records import Marker
from tailrace.connectors.kafka import cluster
from tailrace.connectors.kafka.failures import Forbidden
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.kafka import KafkaSink

PREFIX = "tailrace-markers"
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}
_SUCCESSOR = ".replicated"
_ENOUGH_REPLICAS = 3
_WAIT_S = 15.0
_FIRST_LOOK = 1_000
_KEY = re.compile(r"tailrace-(\w+)-(\w+)-(\w+)")


class MarkerValue(NamedTuple):
    """A marker's value."""

    batch: int
    rows: int | None = None
    """How many of the task's rows of that batch have been delivered, if not yet all."""

    def __str__(self) -> str:
        return str(self.batch) if self.rows is None else f"{self.batch}:{self.rows}"


class MarkerEntry(NamedTuple):
    sink: str
    task: str
    progress: MarkerValue
    marker: Marker
    is_for_topic: bool
    """Sinks for several topics may share one for their markers."""


Found = dict[str, MarkerEntry]
Headers = list[tuple[str, str]]


class KafkaMarkers:
    """They are in partition 0 of a compacted topic, each under its task's transactional id."""

    def __init__(
        self, options: KafkaSink, brokers: cluster.Cluster, *, has_moved: bool = False
    ) -> None:
        default = f"{PREFIX}-{options.topic}"[:249] if options.topic else PREFIX
        if has_moved:
            default = default[: 249 - len(_SUCCESSOR)] + _SUCCESSOR
        self.topic, self._brokers = options.marker_topic or default, brokers
        self._data_topic, self._options, self._has_moved = options.topic, options, has_moved

    def successor(self) -> "KafkaMarkers | None":
        """The topic to move to, if this one has fewer replicas than the rows. The client cannot
        add any, and other queries may be using this one."""
        if self._has_moved or self._options.marker_topic:
            return None
        brokers = self._brokers
        other = KafkaMarkers(self._options, brokers, has_moved=True)
        with suppress(Forbidden):
            if brokers.find([other.topic]):
                return other
            own = brokers.describe([self.topic])[self.topic].replicas
            if own < _ENOUGH_REPLICAS and own < self._replicas():
                with suppress(Unavailable):  # Such as for want of a broker. A later start moves.
                    return None if other._create(pretend=False) else other
        return None

    def provide(self, *, pretend: bool = False) -> None:
        if problem := self._problem(pretend):
            raise QueryError(
                f"Writing to Kafka exactly once needs a topic for markers, but {self.topic} "
                f"{problem}. Create it with cleanup.policy=compact and allow reading and writing "
                "it, name such a topic in the sink's markerTopic, or set its guarantee to "
                "atLeastOnce."
            )

    def read(self, is_enough: Callable[[Found], bool]) -> Found:
        """Each key's last marker, from as far back as it takes."""
        end = self._settled_end()
        with closing(Consumer(self._brokers.settings | cluster.RANGE_READING)) as consumer:
            span = _FIRST_LOOK
            while not is_enough(found := self._read_from(consumer, end - span)) and span < end:
                span *= 16
        return found

    def headers(self, marker: Marker | None) -> Headers:
        """All but the batch's number, which is the message's value."""
        if marker is None:
            return []
        lineage = " ".join(marker.lineage)
        return [("run", marker.run_id), ("lineage", lineage), ("topic", self._data_topic or "")]

    def _problem(self, pretend: bool) -> str | None:
        try:
            exists = self._brokers.find([self.topic])
        except Forbidden:
            return "may not be used by this user"
        if exists:
            policy = self._brokers.setting(self.topic, "cleanup.policy") or "compact"
            return None if policy == "compact" else f"has cleanup.policy {policy}, which loses them"
        refusal = self._create(pretend)
        return None if refusal is None else f"cannot be created: {refusal.rstrip('.')}"

    def _create(self, pretend: bool) -> str | None:
        """Nothing commits without the markers, so they must outlast what the rows do."""
        brokers, data, config = self._brokers, self._data_topic, dict(_CONFIG)
        if data and (least := brokers.setting(data, "min.insync.replicas", only_own=True)):
            config["min.insync.replicas"] = least
        return brokers.create(self.topic, self._replicas(), config, pretend=pretend)

    def _replicas(self) -> int:
        brokers, data = self._brokers, self._data_topic
        found = data and brokers.provide(data, pretend=True)
        return found.replicas if found else brokers.most_replicas()

    def _settled_end(self) -> int:
        """Another's open transaction would hide what follows it, so it is waited for."""
        place, deadline = (self.topic, 0), time.monotonic() + _WAIT_S
        wanted, end = {place: OffsetSpec.latest()}, None
        while True:
            try:
                if end is None:
                    end = self._brokers.look_up(wanted, committed=False)[place]
                if self._brokers.look_up(wanted)[place] >= end:
                    return end
            except Unavailable:  # A new topic has no leader at first.
                if time.monotonic() > deadline:
                    raise
            if time.monotonic() > deadline:
                raise Unavailable(f"A transaction is still open in the topic {self.topic}.")
            time.sleep(0.05)

    def _read_from(self, consumer: Consumer, start: int) -> Found:
        place = self.topic, 0
        first = self._brokers.look_up({place: OffsetSpec.earliest()})[place]
        last: dict[bytes | None, Message] = {}
        with self._brokers.asking([self.topic]):
            consumer.assign([TopicPartition(*place, max(first, start))])
            while (message := consumer.poll(_WAIT_S)) is not None:
                if error := message.error():
                    if error.code() == KafkaError._PARTITION_EOF:
                        return dict(filter(None, map(self._parsed, last.values())))
                    if error.code() != cluster.UNUSED_GROUP_REFUSED:
                        raise KafkaException(error)
                elif re.fullmatch(rb"\d+(:\d+)?", message.value() or b""):
                    last[message.key()] = message
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def _parsed(self, message: Message) -> tuple[str, MarkerEntry] | None:
        if not (key := _KEY.fullmatch((message.key() or b"").decode(errors="replace"))):
            return None
        given: Any = message.headers() or []
        headers = {name: (value or b"").decode(errors="replace") for name, value in given}
        progress = MarkerValue(*map(int, (message.value() or b"").split(b":")))
        marker = Marker(
            query_id=key[1],
            batch=progress.batch,
            run_id=headers.get("run", ""),
            lineage=headers.get("lineage", "").split(),
        )
        topic = self._data_topic or ""
        return key[0], MarkerEntry(
            key[2], key[3], progress, marker, headers.get("topic", topic) == topic
        )
