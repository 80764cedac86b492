"""Questions to a Kafka cluster about its topics and their offsets."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from tailrace.errors import QueryError, Unavailable, suggest

Place = tuple[str, int]
"""A topic and a partition."""

TIMEOUT_S = 8.0
RANGE_READING: dict[str, Any] = {
    "group.id": "tailrace",  # The client insists on one. It is never joined.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": True,
    # The data is known to be there, and a waiting fetch would hold up the next range.
    "fetch.wait.max.ms": 5,
    "fetch.queue.backoff.ms": 2,
    "queued.min.messages": 50_000,
    "queued.max.messages.kbytes": 16_384,
}
UNUSED_GROUP_REFUSED = KafkaError.GROUP_AUTHORIZATION_FAILED
"""The client reports this about the group above, and reads on."""
REFUSALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError._UNSUPPORTED_FEATURE,
}
_CREATION_REFUSALS = REFUSALS | {
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REQUEST,
    KafkaError.TOPIC_EXCEPTION,
}
_SECURITY_FAULTS = {KafkaError._AUTHENTICATION, KafkaError._SSL}


class Forbidden(QueryError):
    """The brokers have refused a request."""


@dataclass(frozen=True)
class Topic:
    id: str
    partitions: int


def name_of(place: Place) -> str:
    return f"{place[0]}-{place[1]}"


def place_named(name: str) -> Place:
    topic, _, partition = name.rpartition("-")
    return topic, int(partition)


def client_settings(servers: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": servers,
        "client.id": "tailrace",
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": 1000,
        "enable.metrics.push": False,
        "log_level": 0,
    }


def failure(servers: str, error: KafkaError) -> QueryError:
    if error.code() in REFUSALS:
        return Forbidden(f"Kafka at {servers} refused the request: {error.str()}.")
    if error.code() in _SECURITY_FAULTS:
        return Unavailable(
            f"Cannot log in to Kafka at {servers}: {error.str()}. Check kafka.sasl, kafka.tls and "
            "the credentials."
        )
    return Unavailable(
        f"Cannot reach Kafka at {servers}: {error.str()}. Check bootstrapServers, that the "
        "addresses that the brokers advertise can be reached from here, and whether they need "
        "kafka.tls or kafka.sasl."
    )


class Cluster:
    def __init__(self, servers: str, security: Mapping[str, str] = {}) -> None:
        self.servers = servers
        self._reported: list[KafkaError] = []
        self.settings: dict[str, Any] = {**client_settings(servers), **security}
        reporting: dict[str, Any] = {"error_cb": self._reported.append}
        try:
            self._admin = AdminClient(self.settings | reporting)
        except KafkaException as error:
            raise QueryError(
                f"The TLS settings for Kafka at {servers} cannot be used: {error.args[0].str()}. "
                "Give certificates and the key as PEM text, the key without a passphrase."
            ) from None

    def names(self) -> list[str]:
        with self.asking():
            return sorted(self._admin.list_topics(timeout=TIMEOUT_S).topics)

    def find(self, names: list[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        if not names:
            return {}
        answers = self._admin.describe_topics(TopicCollection(names), request_timeout=TIMEOUT_S)
        with self.asking():
            return {
                name: Topic(str(answer.result().topic_id), len(answer.result().partitions))
                for name, answer in answers.items()
                if _code(answer.exception()) != KafkaError.UNKNOWN_TOPIC_OR_PART
            }

    def describe(self, names: list[str]) -> dict[str, Topic]:
        topics = self.find(names)
        if missing := next((name for name in names if name not in topics), None):
            raise QueryError(
                f"The topic {missing} does not exist at {self.servers}."
                f"{suggest(missing, self.names())} Create it, or correct its name."
            )
        return topics

    def setting(self, topic: str, name: str) -> str | None:
        """None if the brokers do not tell, which takes a right of its own."""
        asked = ConfigResource(ResourceType.TOPIC, topic)
        with suppress(KafkaException, KeyError):
            answer = self._admin.describe_configs([asked], request_timeout=TIMEOUT_S)[asked]
            return str(answer.result()[name].value)
        return None

    def create(self, name: str, config: dict[str, str], *, pretend: bool) -> str | None:
        """A topic of one partition. Returns the brokers' reason if they refuse."""
        answer = self._admin.create_topics(
            [NewTopic(name, 1, config=config)], request_timeout=TIMEOUT_S, validate_only=pretend
        )[name]
        with self.asking():
            if (error := answer.exception()) and _code(error) in _CREATION_REFUSALS:
                return str(error.args[0].str())
            if _code(error) != KafkaError.TOPIC_ALREADY_EXISTS:
                answer.result()
        return None

    def offsets(self, topics: dict[str, Topic], *, earliest: bool) -> dict[str, list[int]]:
        """The first offsets, or else the ends, which stop short of any open transaction."""
        wanted = OffsetSpec.earliest() if earliest else OffsetSpec.latest()
        found = self.look_up(
            {(name, n): wanted for name, topic in topics.items() for n in range(topic.partitions)}
        )
        return {
            name: [found[name, n] for n in range(topic.partitions)]
            for name, topic in topics.items()
        }

    def look_up(
        self, wanted: Mapping[Place, OffsetSpec], *, committed: bool = True
    ) -> dict[Place, int]:
        if not wanted:
            return {}
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        with self.asking():
            answers = self._admin.list_offsets(
                {TopicPartition(*place): each for place, each in wanted.items()},
                isolation_level=level,
                request_timeout=TIMEOUT_S,
            )
            found = {(p.topic, p.partition): each.result().offset for p, each in answers.items()}
            # If its request to a leader fails, the client gives this placeholder and no error.
            if OFFSET_INVALID in found.values():
                raise KafkaException(KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))
            return found

    @contextmanager
    def asking(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            # A request only times out. What was wrong with the connection comes separately.
            self._admin.poll(0)
            causes = [e for e in self._reported if e.code() in _SECURITY_FAULTS] or [error.args[0]]
            self._reported.clear()
            raise failure(self.servers, causes[-1]) from None


def _code(error: BaseException | None) -> int | None:
    return error.args[0].code() if error else None
