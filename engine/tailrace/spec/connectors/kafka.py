"""Kafka as a source and a sink."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tailrace.errors import excerpt
from tailrace.spec import cel
from tailrace.spec.connectors.options import (
    RECORD_FORMATS,
    ConnectorOptions,
    Declaration,
    Role,
    Secret,
    SinkOptions,
    SourceOptions,
)
from tailrace.spec.fields import Model, ObjectName, matching

TOPIC_NAME = r"[A-Za-z0-9._-]{1,249}"
TopicName = Annotated[str, matching(TOPIC_NAME, "is not a valid Kafka topic name.")]
_WAYS_TO_BEGIN = {
    "starting_offsets": 'earliest, latest, or offsets such as {ads: {"0": 23, "1": -2}}',
    "starting_timestamp": "milliseconds since 1970, or a time such as 2024-03-01T12:00:00Z",
}
_PRODUCER_PROPERTIES = (
    *("batch.size", "client.id", "compression.level", "compression.type", "linger.ms"),
    *("message.max.bytes", "socket.send.buffer.bytes", "transaction.timeout.ms"),
)


def _from_json(value: Any) -> Any:
    """Spark takes mappings as JSON text."""
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise ValueError("is not valid JSON.") from None


Natural = Annotated[int, Field(ge=0, lt=2**63)]
Offset = Annotated[int, Field(ge=-2, lt=2**63)]
_OR_JSON = BeforeValidator(_from_json)


class KafkaSasl(Model):
    crd_fields = cel.CREDENTIALS

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    """How to log in."""
    credentials_secret: ObjectName | None = None
    """The Secret with the keys `username` and `password`. `tailrace run` takes `KAFKA_USERNAME`
    and `KAFKA_PASSWORD` instead."""


class KafkaTls(Model):
    crd_fields = cel.CERTIFICATES

    enabled: bool = True
    """If false, traffic is not encrypted, and mechanism `PLAIN` shows the password to anyone on
    the network."""
    ca_secret: ObjectName | None = None
    """The Secret whose `ca.crt` signed the brokers' certificates. `tailrace run` takes that text
    from `KAFKA_CA_CERT` instead. By default, the system's authorities are trusted."""
    client_certificate_secret: ObjectName | None = None
    """The Secret with the client's `tls.crt` and `tls.key`. `tailrace run` takes their text from
    `KAFKA_CLIENT_CERT` and `KAFKA_CLIENT_KEY` instead."""


class SchemaRegistry(Model):
    crd_fields = cel.CREDENTIALS | cel.CERTIFICATES | {"url": cel.PATH}
    crd_rules = cel.url("url")

    url: Annotated[
        str,
        matching(
            r"https?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[A-Za-z0-9_.~/-]*)?",
            "must be https://host:port, and a path if need be. A login goes in credentialsSecret.",
        ),
    ]
    """The address of a registry that has Confluent's API."""
    subject: str | None = Field(default=None, min_length=1, max_length=255)
    """Where a sink's schema is kept, and where a source finds the schema to read messages as. By
    default `TOPIC-value`."""
    use_latest_version: bool = False
    """A sink writes with the subject's latest schema, and registers none of its own."""
    credentials_secret: ObjectName | None = None
    """The Secret with the keys `username` and `password`. `tailrace run` takes
    `KAFKA_REGISTRY_USERNAME` and `KAFKA_REGISTRY_PASSWORD` instead."""
    ca_secret: ObjectName | None = None
    """The Secret whose `ca.crt` signed the registry's certificate. `tailrace run` takes that text
    from `KAFKA_REGISTRY_CA_CERT` instead."""
    client_certificate_secret: ObjectName | None = None
    """The Secret with the client's `tls.crt` and `tls.key`. `tailrace run` takes their text from
    `KAFKA_REGISTRY_CLIENT_CERT` and `KAFKA_REGISTRY_CLIENT_KEY` instead."""


def _login(secret: str | None, *, required: bool) -> dict[str, Secret]:
    return {key.upper(): Secret(secret, key, required) for key in ("username", "password")}


def _certificates(named: KafkaTls | SchemaRegistry) -> dict[str, Secret]:
    return {
        "CA_CERT": Secret(named.ca_secret, "ca.crt"),
        "CLIENT_CERT": Secret(named.client_certificate_secret, "tls.crt"),
        "CLIENT_KEY": Secret(named.client_certificate_secret, "tls.key"),
    }


class KafkaConnection(ConnectorOptions):
    formats = (*RECORD_FORMATS, "avro")
    variable_prefix = "KAFKA"
    crd_fields = {"bootstrapServers": {"maxLength": 4096}}
    crd_rules = [
        cel.rule(
            r"self.bootstrapServers.matches(r'^[\w.\-\[\]:, ]+$')",
            "must be host:port, or several. Credentials go in kafka.sasl",
            "bootstrapServers",
        )
    ]

    bootstrap_servers: Annotated[
        str, matching(r"[\w.\-\[\]:]+(, ?[\w.\-\[\]:]+)*", "must be host:port, or several.")
    ]
    """Brokers as `host:port`, separated by commas."""
    sasl: KafkaSasl | None = None
    """Log in to the brokers. This turns TLS on too."""
    tls: KafkaTls | None = None
    """Connect with TLS."""
    schema_registry: SchemaRegistry | None = None
    """Holds the schemas for `format: avro`."""

    @property
    def uses_tls(self) -> bool:
        return self.tls.enabled if self.tls else self.sasl is not None

    def secrets(self) -> dict[str, Secret]:
        found = _login(self.sasl.credentials_secret, required=True) if self.sasl else {}
        if self.uses_tls:
            found |= _certificates(self.tls or KafkaTls())
        if registry := self.schema_registry:
            own = _login(registry.credentials_secret, required=False) | _certificates(registry)
            found |= {f"REGISTRY_{name}": secret for name, secret in own.items()}
        return found


class KafkaSource(KafkaConnection, SourceOptions):
    address_fields = {"bootstrap_servers"}
    crd_fields = KafkaConnection.crd_fields | {
        "topics": {"items": {"type": "string", "pattern": f"^{TOPIC_NAME}$"}}
    }
    crd_rules = [*KafkaConnection.crd_rules, cel.one_field("topics", "topicPattern", "assign")]

    topics: list[TopicName] | None = Field(default=None, min_length=1)
    """The topics to read."""
    topic_pattern: str | None = Field(default=None, min_length=1, max_length=1024)
    """In place of `topics`: read every topic whose whole name matches this regular expression.
    Topics that appear later are read from their start."""
    assign: Annotated[
        dict[TopicName, Annotated[list[Natural], Field(min_length=1)]] | None, _OR_JSON
    ] = Field(default=None, min_length=1)
    """In place of `topics`: the partitions to read, such as `{ads: [0, 1]}`."""
    starting_offsets: Annotated[
        Literal["earliest", "latest"] | dict[TopicName, dict[Natural, Offset]], _OR_JSON
    ] = "latest"
    """Where a new query begins: `earliest`, `latest`, or an offset for every partition, such as
    `{ads: {"0": 23, "1": -2}}`, where -2 is earliest and -1 latest. A restart continues from the
    checkpoint."""
    starting_timestamp: Natural | AwareDatetime | None = None
    """Begin at each partition's first message from this time on: milliseconds since 1970, or
    `2024-03-01T12:00:00Z`. It overrides the other ways to begin."""
    starting_offsets_by_timestamp: Annotated[
        dict[TopicName, dict[Natural, Natural]] | None, _OR_JSON
    ] = None
    """A starting time in milliseconds for every partition, such as `{ads: {"0": 1709294400000}}`.
    It overrides `startingOffsets`."""
    starting_offsets_by_timestamp_strategy: Literal["error", "latest"] = "error"
    """What to do if a partition has no message at or after the starting time."""
    group_id: str | None = Field(default=None, min_length=1, max_length=255)
    """The consumer group whose offsets show the query's progress to lag tools. By default
    `tailrace-` and the query's name. It is never joined, and its offsets are never read."""
    max_offsets_per_trigger: int | None = Field(default=None, ge=1)
    """The most offsets in one batch. Batches are capped by size with or without it."""
    fail_on_data_loss: bool = True
    """Stop if unread offsets are gone or a topic was deleted. If false, reading goes on from
    the first offset left, and the skipped offsets are counted."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return format_name == "avro"

    def batch_only_option(self) -> str | None:
        return "maxOffsetsPerTrigger" if self.max_offsets_per_trigger else None

    def reads_from(self, sink: SinkOptions) -> str | None:
        if not (isinstance(sink, KafkaSink) and sink.topic):
            return None
        ours, theirs = (re.split(", ?", each.bootstrap_servers) for each in (self, sink))
        if self.topic_pattern:
            is_read = bool(re.fullmatch(self.topic_pattern, sink.topic))
        else:
            is_read = sink.topic in (self.topics or self.assign or ())
        return sink.topic if is_read and not set(ours).isdisjoint(theirs) else None

    @field_validator("topic_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        return pattern

    @field_validator("starting_offsets", "starting_timestamp", mode="wrap")
    @classmethod
    def _one_error_for_all_forms(cls, given: Any, check: Any, about: ValidationInfo) -> Any:
        try:
            return check(given)
        except ValidationError:
            raise ValueError(f"must be {_WAYS_TO_BEGIN[about.field_name or '']}.") from None

    @model_validator(mode="after")
    def _one_choice_of_topics(self) -> Self:
        self._exactly_one("topics", "topic_pattern", "assign")
        return self


class KafkaSink(KafkaConnection, SinkOptions):
    refused_save_modes = ("overwrite", "ignore")

    topic: TopicName | None = None
    """The topic to write to. Without it, each row goes to the one that its `topic` column names."""
    guarantee: Literal["exactlyOnce", "atLeastOnce"] = "exactlyOnce"
    """`exactlyOnce` writes in transactions. `atLeastOnce` needs none, and repeats rows after a
    failure."""
    marker_topic: TopicName | None = None
    """The compacted topic that records which batches have arrived. By default
    `tailrace-markers-TOPIC`. It is created if need be, and queries may share one."""
    properties: dict[str, str | int] = {}
    """Producer settings of librdkafka, such as `compression.type`. Only those that cannot change
    results are taken."""

    def target(self) -> str | None:
        return self.topic

    def keeps_transaction_open(self) -> bool:
        return self.guarantee == "exactlyOnce"

    @field_validator("properties")
    @classmethod
    def _harmless(cls, given: dict[str, str | int]) -> dict[str, str | int]:
        for name in given:
            if name not in _PRODUCER_PROPERTIES:
                raise ValueError(
                    f"{excerpt(name)} cannot be set. These can: {', '.join(_PRODUCER_PROPERTIES)}."
                )
        return given


CONNECTORS = [
    Declaration(
        name="kafka",
        source=Role(
            KafkaSource,
            "Read Kafka topics. Besides the schema's columns, SQL can name `key`, `topic`, "
            "`partition`, `offset`, `timestamp`, `timestampType` and `headers`.",
        ),
        sink=Role(KafkaSink, "Write to a Kafka topic, exactly once."),
    )
]
