"""Kafka as a source and a sink."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AwareDatetime,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from tailrace.errors import excerpt
from tailrace.spec import cel
from tailrace.spec.connectors.kafka_registry import SchemaRegistry
from tailrace.spec.connectors.kafka_security import (
    KafkaSasl,
    KafkaTls,
)
from tailrace.spec.connectors.options import (
    RECORD_FORMATS,
    ConnectorOptions,
    Declaration,
    Role,
    Secret,
    SinkOptions,
    SourceOptions,
)
from tailrace.spec.fields import matching

TOPIC_NAME = r"[A-Za-z0-9._-]{1,249}"
TopicName = Annotated[str, matching(TOPIC_NAME, "is not a valid Kafka topic name.")]
_A_TIME = "milliseconds since 1970, or a time such as 2024-03-01T12:00:00Z"
_FORMS = {
    "starting_offsets": 'earliest, latest, or offsets such as {ads: {"0": 23, "1": -2}}',
    "starting_timestamp": _A_TIME,
    "ending_offsets": 'latest, or offsets such as {ads: {"0": 23, "1": -1}}',
    "ending_timestamp": _A_TIME,
}
CLIENT_PROPERTIES = (
    *("client.dns.lookup", "client.id", "connections.max.idle.ms", "metadata.max.age.ms"),
    *("reconnect.backoff.max.ms", "reconnect.backoff.ms", "retry.backoff.max.ms"),
    *("retry.backoff.ms", "socket.connection.setup.timeout.ms", "socket.receive.buffer.bytes"),
    "socket.send.buffer.bytes",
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
Offsets = dict[TopicName, dict[Natural, Offset]]
Times = Annotated[dict[TopicName, dict[Natural, Natural]] | None, _OR_JSON]


class KafkaConnection(ConnectorOptions):
    formats = (*RECORD_FORMATS, "avro", "protobuf", "debezium")
    variable_prefix = "KAFKA"
    known_properties: ClassVar[tuple[str, ...]]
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
    """Holds the schemas for the formats `avro`, `protobuf` and `json`."""
    key_format: Literal["text", "json", "avro", "protobuf"] | None = None
    """How keys are encoded. By default, `key` is their bytes."""
    properties: dict[str, str | int] = {}
    """Settings of librdkafka, such as `client.id` or a sink's `compression.type`. Only those that
    cannot change results are taken."""

    @property
    def uses_tls(self) -> bool:
        return self.tls.enabled if self.tls else self.sasl is not None

    def secrets(self) -> dict[str, Secret]:
        found = self.sasl.secrets() if self.sasl else {}
        if self.uses_tls:
            found |= (self.tls or KafkaTls()).secrets()
        if registry := self.schema_registry:
            found |= {f"REGISTRY_{name}": secret for name, secret in registry.secrets().items()}
        return found

    @field_validator("properties")
    @classmethod
    def _harmless(cls, given: dict[str, str | int]) -> dict[str, str | int]:
        for name in given:
            if name not in cls.known_properties:
                known = ", ".join(sorted(cls.known_properties))
                raise ValueError(f"{excerpt(name)} cannot be set. These can: {known}.")
        return given


class KafkaInput(KafkaConnection, SourceOptions):
    known_properties = (
        *CLIENT_PROPERTIES,
        *("client.rack", "fetch.min.bytes", "fetch.wait.max.ms", "max.partition.fetch.bytes"),
    )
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
    key_column: str = Field(default="key", min_length=1)
    """With `keyFormat`: the schema's column for the decoded key."""
    starting_offsets: Annotated[Literal["earliest", "latest"] | Offsets, _OR_JSON] = "latest"
    """Where a new query begins: `earliest`, `latest`, or an offset for every partition, such as
    `{ads: {"0": 23, "1": -2}}`, where -2 is earliest and -1 latest. A restart continues from the
    checkpoint."""
    starting_timestamp: Natural | AwareDatetime | None = None
    """Begin at each partition's first message from this time on: milliseconds since 1970, or
    `2024-03-01T12:00:00Z`. It overrides the other ways to begin."""
    starting_offsets_by_timestamp: Times = None
    """A starting time in milliseconds for every partition, such as `{ads: {"0": 1709294400000}}`.
    It overrides `startingOffsets`."""
    starting_offsets_by_timestamp_strategy: Literal["error", "latest"] = "error"
    """What to do if a partition has no message at or after the starting time."""
    fail_on_data_loss: bool = True
    """Stop if unread offsets are gone or a topic was deleted. If false, reading goes on from
    the first offset left, and the skipped offsets are counted."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return format_name in ("avro", "protobuf")

    def finds_schema(self, format_name: str) -> bool:
        return self.has_own_schema(format_name) or (
            format_name == "json" and bool(self.schema_registry)
        )

    @field_validator("topic_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        return pattern

    @field_validator(*_FORMS, mode="wrap", check_fields=False)
    @classmethod
    def _one_error_for_all_forms(cls, given: Any, check: Any, about: ValidationInfo) -> Any:
        try:
            return check(given)
        except ValidationError:
            raise ValueError(f"must be {_FORMS[about.field_name or '']}.") from None

    @model_validator(mode="after")
    def _one_choice_of_topics(self) -> Self:
        self._exactly_one("topics", "topic_pattern", "assign")
        return self


class KafkaSource(KafkaInput):
    group_id: str | None = Field(default=None, min_length=1, max_length=255)
    """The consumer group whose offsets show the query's progress to lag tools. By default
    `tailrace-` and the query's name. It is never joined, and its offsets are never read."""
    max_offsets_per_trigger: int | None = Field(default=None, ge=1)
    """The most offsets in one batch. Batches are capped by size with or without it."""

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


class KafkaTable(KafkaInput):
    starting_offsets: Annotated[Literal["earliest"] | Offsets, _OR_JSON] = "earliest"
    """Where reading begins: `earliest`, or an offset for every partition, such as
    `{ads: {"0": 23, "1": -2}}`, where -2 is earliest."""
    ending_offsets: Annotated[Literal["latest"] | Offsets, _OR_JSON] = "latest"
    """The first offsets that are not read: `latest`, or one for every partition, where -1 is
    latest."""
    ending_timestamp: Natural | AwareDatetime | None = None
    """End before each partition's first message from this time on. It overrides the other ways to
    end."""
    ending_offsets_by_timestamp: Times = None
    """An ending time in milliseconds for every partition. It overrides `endingOffsets`."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return format_name == "text" or super().has_own_schema(format_name)

    @model_validator(mode="before")
    @classmethod
    def _can_hold_messages(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("startingOffsets") == "latest":
            raise ValueError("startingOffsets cannot be latest, except in a stream. Use earliest.")
        return given

    @model_validator(mode="after")
    def _ends_follow_starts(self) -> Self:
        for field, wrong in {"starting_offsets": -1, "ending_offsets": -2}.items():
            given = getattr(self, field)
            if isinstance(given, dict) and any(wrong in each.values() for each in given.values()):
                raise ValueError(f"{to_camel(field)} cannot hold {wrong}: nothing would be read.")
        return self


class KafkaSink(KafkaConnection, SinkOptions):
    refused_save_modes = ("overwrite", "ignore")
    takes_changes = True
    known_properties = (
        *CLIENT_PROPERTIES,
        *("batch.size", "compression.type", "compression.level", "linger.ms"),
        *("message.max.bytes", "transaction.timeout.ms"),
    )

    topic: TopicName | None = None
    """The topic to write to. Without it, each row goes to the one that its `topic` column names."""
    key: list[str] = Field(default=[], max_length=32)
    """The columns to make each message's key of, in `keyFormat`, or else as a JSON object. With
    `outputMode: changes` the default is the result's key, and otherwise the column named `key`."""
    guarantee: Literal["exactlyOnce", "atLeastOnce"] = "exactlyOnce"
    """`exactlyOnce` writes in transactions. `atLeastOnce` needs none, and repeats rows after a
    failure."""
    marker_topic: TopicName | None = None
    """The compacted topic that records which batches have arrived. By default
    `tailrace-markers-TOPIC`. It is created if need be, and queries may share one."""

    def target(self) -> str | None:
        return self.topic

    def key_columns(self) -> list[str]:
        return self.key

    def keeps_transaction_open(self) -> bool:
        return self.guarantee == "exactlyOnce"


CONNECTORS = [
    Declaration(
        name="kafka",
        source=Role(
            KafkaSource,
            "Read Kafka topics. Besides the schema's columns, SQL can name `key`, `topic`, "
            "`partition`, `offset`, `timestamp`, `timestampType` and `headers`.",
        ),
        table=Role(
            KafkaTable,
            "Read what Kafka topics hold now. Without a `format` or a `schema`, the columns are "
            "`key`, `value`, `topic`, `partition`, `offset`, `timestamp`, `timestampType` and "
            "`headers`.",
        ),
        sink=Role(KafkaSink, "Write to a Kafka topic, exactly once."),
    )
]
