"""A registry's schemas of each kind, and the columns that they give."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace import datatypes as dt
from tailrace.connectors.kafka.registry import RegisteredSchema, Registry
from tailrace.connectors.kafka.security import connect
from tailrace.connectors.kafka.subscription import Subscription
from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import QueryError, Refused, requires_extra, suggest
from tailrace.formats.avro.schemas import InvalidSchema, avro_type_of, declaration
from tailrace.formats.json.schemas import JsonSchema
from tailrace.spec import inputs
from tailrace.spec.connectors.kafka import KafkaConnection, KafkaInput
from tailrace.storage import Storage

KINDS = {"avro": "AVRO", "protobuf": "PROTOBUF", "json": "JSON"}
"""By a format's name, the registry's."""
_SHOWN = {"avro": "Avro", "protobuf": "Protobuf", "json": "JSON Schema"}


def registry_of(
    owner: str, kafka: KafkaConnection, format_name: str, storage: Storage
) -> Registry | None:
    formats = {format_name, kafka.key_format}
    if kafka.schema_registry is None:
        if needing := formats & {"avro", "protobuf"}:
            raise Refused(
                f"{owner} has the format {needing.pop()}, so it needs kafka.schemaRegistry. For "
                "messages with no registry, use format binary, and from_avro or from_protobuf."
            )
        return None
    if formats.isdisjoint([*KINDS, "debezium"]):
        raise Refused(
            f"{owner} has kafka.schemaRegistry, so it needs format avro, protobuf or json."
        )
    if "avro" in formats:
        with requires_extra("avro"):
            import fastavro  # noqa: F401
    if "protobuf" in formats:
        with requires_extra("protobuf"):
            import grpc_tools  # noqa: F401
    return Registry(kafka.schema_registry.url, storage.secrets_of(owner, kafka))


def require_key_column(spec: inputs.Input) -> None:
    """With a primary key, `keyFormat` may be for the tombstones alone."""
    kafka, columns = spec.options_as(KafkaInput), parse_schema(spec.columns or "value STRING")
    is_declared = any(each.name.lower() == kafka.key_column.lower() for each in columns)
    if kafka.key_format and not (is_declared or getattr(spec, "primary_key", None)):
        raise Refused(
            f"{spec.name} has kafka.keyFormat, so its schema needs the column {kafka.key_column}, "
            "with the type of the keys. Add it."
        )


def subject_of(kafka: KafkaConnection, topic: str, part: str = "value") -> str:
    registry = kafka.schema_registry
    assert registry
    return (registry.key_subject if part == "key" else registry.subject) or f"{topic}-{part}"


def of_format(format_name: str, found: RegisteredSchema | None) -> RegisteredSchema:
    if found is None:
        raise InvalidSchema("is not in the registry")
    if found.kind != KINDS[format_name]:
        raise InvalidSchema(f"is {found.kind}, not {_SHOWN[format_name]}")
    return found


def avro_texts(found: RegisteredSchema | None) -> list[str]:
    return of_format("avro", found).texts


def avro_texts_by_id(registry: Registry, subject: str) -> Callable[[int], list[str]]:
    return lambda number: avro_texts(registry.by_id(number, subject))


def json_schema(found: RegisteredSchema) -> JsonSchema:
    return JsonSchema(of_format("json", found).texts[-1], dict(found.imports))


def protobuf_file(found: RegisteredSchema | None) -> Any:
    from tailrace.formats.protobuf.sources import compiled

    own = of_format("protobuf", found)
    return compiled(own.texts[-1], own.imports)


def protobuf_message(found: RegisteredSchema, name: str | None) -> tuple[tuple[int, ...], Any]:
    """With its indexes. By default the schema's first."""
    from tailrace.formats.protobuf.sources import messages_in

    every = list(messages_in(protobuf_file(found)))
    for indexes, message in every:
        if name in (None, message.name, message.full_name):
            return indexes, message
    hint = suggest(name or "", (message.full_name for _, message in every))
    raise InvalidSchema(f"has no message {name or 'at all'}.{hint}".rstrip(".?"))


def registered_format(spec: inputs.Input, topic: str, storage: Storage) -> str | None:
    """Of the latest schema of the topic's values, if there is a registry."""
    kafka = spec.options_as(KafkaInput)
    if kafka.schema_registry is None:
        return None
    registry = Registry(kafka.schema_registry.url, storage.secrets_of(spec.name, kafka))
    kind = registry.latest(subject_of(kafka, topic)).kind
    return next((name for name, own in KINDS.items() if own == kind), "avro")


def find_schema(spec: inputs.Input, storage: Storage) -> str:
    """The columns of the latest schema of each topic, and then the key's."""
    kafka = spec.options_as(KafkaInput)
    registry = registry_of(spec.name, kafka, spec.format_name, storage)
    assert registry
    topics = Subscription(kafka, connect(spec.name, kafka, storage)).required()
    if not topics:
        raise QueryError("no topic matches yet, so the columns are unknown. Set `schema`.")
    columns: dict[str, Field] = {}
    subjects = {part: {subject_of(kafka, t, part) for t in topics} for part in ("value", "key")}
    try:
        for part, own in subjects.items():
            if part == "key" and kafka.key_format and kafka.key_column.lower() in columns:
                raise QueryError(
                    f"the values have a field {kafka.key_column}. Set kafka.keyColumn."
                )
            for subject in sorted(own):
                for found in _columns(spec, part, partial(registry.latest, subject)):
                    if (other := columns.setdefault(found.name.lower(), found)).type != found.type:
                        raise InvalidSchema(
                            f"has {found.name} as {found.type}, and another as {other.type}"
                        )
    except InvalidSchema as error:
        raise QueryError(f"the schema of {subject} {error}. Set `schema`.") from None
    return declaration(columns.values())


def _columns(
    spec: inputs.Input, part: str, latest: Callable[[], RegisteredSchema]
) -> tuple[Field, ...]:
    kafka = spec.options_as(KafkaInput)
    assert kafka.schema_registry
    if part == "value":
        kind = _type(spec.format_name, latest(), kafka.schema_registry.message)
        if kind.kind != "struct" and spec.format_name == "json":
            raise InvalidSchema("names no properties of an object")
        return kind.fields if kind.kind == "struct" else (Field("value", kind),)
    if kafka.key_format is None:
        return ()
    is_text = kafka.key_format == "text"
    return (Field(kafka.key_column, dt.STRING if is_text else _type(kafka.key_format, latest())),)


def _type(format_name: str, found: RegisteredSchema, message: str | None = None) -> Type:
    if format_name == "avro":
        return avro_type_of(avro_texts(found)).type
    if format_name == "json":
        return json_schema(found).type()
    from tailrace.formats.protobuf.descriptors import TRUE_TO_VALUES, struct_type

    if not (kind := struct_type(protobuf_message(found, message)[1], TRUE_TO_VALUES)).fields:
        raise InvalidSchema("has no fields in its message")
    return kind
