"""A source's columns and a sink's values, where they need a schema registry."""

import json
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa

from tailrace.connectors.kafka.messages import require_topic_name
from tailrace.connectors.kafka.registry import RegisteredSchema, Registry
from tailrace.connectors.kafka.security import connect
from tailrace.connectors.kafka.subjects import avro_texts, subject_of
from tailrace.connectors.kafka.subscription import Subscription
from tailrace.connectors.protocols.sinks import Destination
from tailrace.connectors.row_buffer import partitioned
from tailrace.datatypes import Field
from tailrace.errors import QueryError, Refused, requires_extra
from tailrace.formats.avro.schemas import InvalidSchema, avro_type_of, columns_of, declaration
from tailrace.spec import inputs
from tailrace.spec.connectors.kafka import KafkaConnection, KafkaInput, KafkaSink
from tailrace.storage import Storage


def registry_of(
    owner: str, kafka: KafkaConnection, format_name: str, storage: Storage
) -> Registry | None:
    if (format_name == "avro") != (kafka.schema_registry is not None):
        raise Refused(
            f"{owner} must have both format: avro and kafka.schemaRegistry, or neither. JSON from "
            "a registry's serializer is read without the registry."
        )
    if kafka.schema_registry is None:
        return None
    with requires_extra("avro"):
        import fastavro  # noqa: F401
    return Registry(kafka.schema_registry.url, storage.secrets_of(owner, kafka))


def find_schema(spec: inputs.Input, storage: Storage) -> str:
    """The columns of the latest schema of each topic."""
    kafka = spec.options_as(KafkaInput)
    registry = registry_of(spec.name, kafka, spec.format_name, storage)
    assert registry
    topics = Subscription(kafka, connect(spec.name, kafka, storage)).required()
    if not topics:
        raise QueryError("no topic matches yet, so the columns are unknown. Set `schema`.")
    columns: dict[str, Field] = {}
    try:
        for subject in dict.fromkeys(subject_of(kafka, topic) for topic in topics):
            for found in columns_of(avro_type_of(avro_texts(registry.latest(subject)))):
                if (other := columns.setdefault(found.name.lower(), found)).type != found.type:
                    raise InvalidSchema(
                        f"has {found.name} as {found.type}, and another as {other.type}"
                    )
    except InvalidSchema as error:
        raise QueryError(f"the schema of {subject} {error}. Set `schema`.") from None
    return declaration(columns.values())


class Encoder:
    """Finishes a sink's messages. SQL has made the value, unless that is Avro."""

    def __init__(self, destination: Destination) -> None:
        spec, self._value = destination.spec, destination.columns[-1]
        self._options = spec.options_as(KafkaSink)
        self._registry = registry_of(
            spec.label, spec.options_as(KafkaSink), spec.format_name, destination.storage
        )
        self._writer = cache(self._new_writer)

    def check(self) -> None:
        if self._registry:
            from tailrace.formats.avro.encoder import schema_for

            self._registry.check()
            if not self._uses_latest:
                schema_for(self._value.type)
            elif self._options.topic:
                self._writer(self._options.topic)

    def encode(self, rows: pa.Table) -> pa.Table:
        if self._registry is None or not len(rows):
            return rows
        records = rows["value"].combine_chunks()
        if topic := self._options.topic:
            values = self._writer(topic)(records)
        else:
            numbered = pa.table({"place": np.arange(len(rows)), "topic": rows["topic"]})
            parts = list(partitioned(numbered, [rows["topic"]]))
            encoded = [self._writer(p["topic"][0].as_py())(records.take(p["place"])) for p in parts]
            places = np.concatenate([part["place"] for part in parts])
            values = pa.concat_arrays(encoded).take(np.argsort(places))
        return rows.drop_columns("value").append_column("value", values)

    @property
    def _uses_latest(self) -> bool:
        assert self._options.schema_registry
        return self._options.schema_registry.use_latest_version

    def _new_writer(self, topic: str) -> Callable[[pa.Array], pa.Array]:
        from tailrace.formats.avro.encoder import AvroWriter, schema_for

        assert self._registry
        require_topic_name(topic)
        subject = subject_of(self._options, topic)
        if self._uses_latest:
            found = self._registry.latest(subject)
        else:
            text = json.dumps(schema_for(self._value.type))
            found = RegisteredSchema(self._registry.register(subject, text), "AVRO", [text])
        try:
            return AvroWriter(found.id, avro_texts(found), self._value.type).encode_column
        except InvalidSchema as error:
            raise QueryError(f"The latest schema of {subject} {error}.") from None
