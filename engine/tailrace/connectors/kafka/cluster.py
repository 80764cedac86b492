"""Questions to a Kafka cluster about its topics and their offsets."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    ConfigSource,
    NewTopic,
    OffsetSpec,
    ResourceType,
    TopicDescription,
)

from tailrace.connectors.kafka.admin import Admin, Futures
from tailrace.connectors.kafka.failures import REFUSALS, SILENCES, failure, shortage, unreachable
from tailrace.connectors.kafka.topics import Topic, TopicPartitionKey
from tailrace.errors import QueryError, Refused, Unavailable, suggest

Seen = TypeVar("Seen")

TIMEOUT_S = 12.0  # By default, Kafka takes 9 s to replace a leader that has crashed.
_SETTLING_PAUSES_S = (0.02, 0.05, 0.1, 0.2, 0.2, 0.4)
QUEUE_BYTES = 16 << 20
"""What a consumer prefetches. It limits one fetch too, but as the broker has compressed it."""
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
    "queued.max.messages.kbytes": QUEUE_BYTES >> 10,
}
UNUSED_GROUP_REFUSED = KafkaError.GROUP_AUTHORIZATION_FAILED
"""The client reports this about the group above, and reads on."""
_CREATION_REFUSALS = REFUSALS | {
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REQUEST,
    KafkaError.TOPIC_EXCEPTION,
}
_CREATING = {"allow.auto.create.topics": True}
_LEADERLESS = {KafkaError.LEADER_NOT_AVAILABLE, KafkaError._UNKNOWN_PARTITION, KafkaError._NOENT}


def client_settings(servers: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": servers,
        "client.id": "tailrace",
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": 1000,
        "enable.metrics.push": False,
        "log_level": 0,
    }


def fetch_limit(size_bytes: int | None) -> dict[str, Any]:
    """A broker always sends one whole batch of records, however large."""
    if size_bytes is None:
        return {}
    return {"fetch.max.bytes": size_bytes, "message.max.bytes": min(size_bytes, 1_000_000)}


class Cluster:
    def __init__(self, servers: str, own: Mapping[str, Any] = {}) -> None:
        """`own` has the settings for logging in, and the user's properties."""
        self.servers, self._addresses = servers, dict[int, str]()
        self._settings = partial(_settings, servers, own, self._addresses)
        try:
            self._admin = Admin(self._settings)
        except KafkaException as error:
            if error.args[0].code() == KafkaError._INVALID_ARG and "onfiguration" in str(error):
                raise Refused(f"kafka.properties: {error.args[0].str().rstrip('.')}.") from None
            raise QueryError(
                f"The TLS settings for Kafka at {servers} cannot be used: {error.args[0].str()}. "
                "Give certificates and the key as PEM text, the key without a passphrase."
            ) from None

    @property
    def settings(self) -> dict[str, Any]:
        """For a new client. It may begin at any broker seen so far, as those named may be down."""
        return self._settings()

    def names(self) -> list[str]:
        return sorted(self._metadata().topics)

    def most_replicas(self) -> int:
        """Of any topic."""
        topics = self._metadata().topics.values()
        partitions = (each for topic in topics for each in topic.partitions.values())
        return max((len(each.replicas) for each in partitions), default=1)

    def find(self, names: list[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        return {
            name: Topic(
                str(each.topic_id),
                len(each.partitions),
                min(len(p.replicas) for p in each.partitions),  # One that is moving has more.
            )
            for name, each in self._described(names, TIMEOUT_S).items()
        }

    def describe(self, names: list[str]) -> dict[str, Topic]:
        topics = settled(lambda: self.find(names), lambda found: found.keys() >= set(names))
        if missing := next((name for name in names if name not in topics), None):
            raise QueryError(
                f"The topic {missing} does not exist at {self.servers}."
                f"{suggest(missing, self.names())} Create it, or correct its name."
            )
        return topics

    def provide(self, name: str, *, pretend: bool = False) -> Topic | None:
        """A topic to write to. Brokers may create one when a producer first asks about it.

        None only in pretence, if it does not exist yet."""
        if found := self.find([name]):
            return found[name]
        if self._creates_topics():
            if pretend:
                return None
            asking = Producer(self.settings | _CREATING)
            with self.asking():
                refusal = asking.list_topics(name, TIMEOUT_S).topics[name].error
            if refusal and refusal.code() in _CREATION_REFUSALS:
                raise QueryError(
                    f"The topic {name} does not exist at {self.servers}, and the brokers did not "
                    f"create it: {refusal.str().rstrip('.')}. Create it, or correct its name."
                )
            settled(lambda: self.find([name]), bool)
        return self.describe([name])[name]

    def setting(self, topic: str, name: str, *, only_own: bool = False) -> str | None:
        """None if the brokers do not tell, which takes a right of its own."""
        return self._setting(ConfigResource(ResourceType.TOPIC, topic), name, only_own)

    def _creates_topics(self) -> bool:
        """True too if the brokers do not tell."""
        broker = ConfigResource(ResourceType.BROKER, str(min(self._metadata().brokers)))
        return self._setting(broker, "auto.create.topics.enable", only_own=False) != "false"

    def _setting(self, asked: ConfigResource, name: str, only_own: bool) -> str | None:
        with suppress(KafkaException, KeyError):
            entry = self._admin.ask(
                lambda admin, left_s: admin.describe_configs([asked], request_timeout=left_s),
                lambda answers: answers[asked].result(),
                TIMEOUT_S,
            )[name]
            if not only_own or entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value:
                return str(entry.value)
        return None

    def create(
        self, name: str, replicas: int, config: dict[str, str], *, pretend: bool
    ) -> str | None:
        """A topic of one partition. Returns the brokers' reason if they refuse."""

        def send(admin: AdminClient, left_s: float) -> Futures:
            topic = NewTopic(name, 1, replicas, config=config)
            return admin.create_topics([topic], request_timeout=left_s, validate_only=pretend)

        def refusal(answers: Futures) -> str | None:
            if (error := answers[name].exception()) and _code(error) in _CREATION_REFUSALS:
                return str(error.args[0].str())
            if _code(error) != KafkaError.TOPIC_ALREADY_EXISTS:
                answers[name].result()
            return None

        with self.asking():
            return self._admin.ask(send, refusal, TIMEOUT_S)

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
        self, wanted: Mapping[TopicPartitionKey, OffsetSpec], *, committed: bool = True
    ) -> dict[TopicPartitionKey, int]:
        if not wanted:
            return {}
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED

        def send(admin: AdminClient, left_s: float) -> Futures:
            asked = {TopicPartition(*place): each for place, each in wanted.items()}
            return admin.list_offsets(asked, isolation_level=level, request_timeout=left_s)

        with self.asking(topic for topic, _ in wanted):
            return self._admin.ask(send, _offsets_in, TIMEOUT_S)

    @contextmanager
    def asking(self, topics: Iterable[str] = ()) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.explained(error.args[0], topics) from None

    def explained(self, error: KafkaError, topics: Iterable[str] = ()) -> QueryError:
        """After silence about some topics, the brokers are asked what is wrong with those."""
        try:
            self._settings()
        except QueryError as lack_of_token:
            return lack_of_token
        if error.code() not in SILENCES | _LEADERLESS:
            return failure(self.servers, error)
        if not (names := sorted(set(topics))):
            return unreachable(self.servers, error)
        try:
            found = self._described(names, TIMEOUT_S / 3)
        except QueryError as cause:
            return cause
        faults = (self._fault(name, found.get(name)) for name in names)
        problem = next(filter(None, faults), None) or (
            f"a request about {', '.join(names)} got no answer: {error.str()}. A broker may be "
            "overloaded or just stopped, or advertise an address that cannot be reached from here"
        )
        return Unavailable(f"Kafka at {self.servers} is up, but {problem}.")

    def _fault(self, name: str, topic: TopicDescription | None) -> str | None:
        if topic is None:
            return f"the topic {name} has been deleted"
        return shortage(topic, int(self.setting(name, "min.insync.replicas") or 1))

    def _described(self, names: list[str], timeout_s: float) -> dict[str, Any]:
        if not names:
            return {}

        def send(admin: AdminClient, left_s: float) -> Futures:
            return admin.describe_topics(TopicCollection(names), request_timeout=left_s)

        with self.asking():
            found = self._admin.ask(send, _existing, timeout_s)
        leaders = (each.leader for topic in found.values() for each in topic.partitions)
        for node in {each.id: each for each in leaders if each and each.host}.values():
            host = f"[{node.host}]" if ":" in node.host else node.host
            self._addresses[node.id] = f"{host}:{node.port}"
        return found

    def _metadata(self) -> ClusterMetadata:
        def send(admin: AdminClient, left_s: float) -> Futures:
            return {"": admin.describe_cluster(request_timeout=left_s)}

        with self.asking():
            # The listing cannot be sent twice at once. This finds a client that gets answers.
            self._admin.ask(send, lambda answers: answers[""].result(), TIMEOUT_S)
            return self._admin.client.list_topics(timeout=TIMEOUT_S)


def settled(look: Callable[[], Seen], is_expected: Callable[[Seen], bool]) -> Seen:
    """Brokers learn of a change one by one, so an unexpected answer is checked again."""
    for pause_s in _SETTLING_PAUSES_S:
        if is_expected(seen := look()):
            return seen
        time.sleep(pause_s)
    return look()


def _settings(servers: str, own: Mapping[str, Any], seen: dict[int, str]) -> dict[str, Any]:
    if tokens := own.get("oauth_cb"):
        tokens.current()  # It says why there is none, where a new client would only time out.
    every = dict.fromkeys([*re.split(", ?", servers), *list(seen.values())])
    return {**client_settings(",".join(every)), **own}


def _existing(answers: Futures) -> dict[str, Any]:
    return {
        name: answer.result()
        for name, answer in answers.items()
        if _code(answer.exception()) != KafkaError.UNKNOWN_TOPIC_OR_PART
    }


def _offsets_in(answers: Futures) -> dict[TopicPartitionKey, int]:
    found = {(p.topic, p.partition): each.result().offset for p, each in answers.items()}
    # If its request to a leader fails, the client gives this placeholder and no error.
    if OFFSET_INVALID in found.values():
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
    return found


def _code(error: BaseException | None) -> int | None:
    return error.args[0].code() if error else None
