"""Finishes a sink's messages: what needs a registry, and what a delete becomes."""

import json
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa

from tailrace.connectors.kafka import schemas
from tailrace.connectors.kafka.columns import SHAPES
from tailrace.connectors.kafka.messages import require_topic_name
from tailrace.connectors.kafka.registry import RegisteredSchema, Registry
from tailrace.connectors.protocols.sinks import DELETED, Destination
from tailrace.datatypes import Type
from tailrace.errors import QueryError, Refused
from tailrace.formats.avro.schemas import InvalidSchema
from tailrace.formats.framing import HEADER_BYTES, by_value
from tailrace.formats.json import schemas as json_schemas
from tailrace.formats.pieces import joined, only_where
from tailrace.spec.connectors.kafka import KafkaSink

Write = Callable[[pa.Array], pa.Array]


class Encoder:
    """SQL has made each key and value, unless that is Avro or Protobuf."""

    def __init__(self, destination: Destination) -> None:
        spec, types = destination.spec, {each.name: each.type for each in destination.columns}
        self._options, self._is_debezium = spec.options_as(KafkaSink), spec.format == "debezium"
        is_given = not spec.format and SHAPES["value"] not in types
        formats = {
            "key": self._options.key_format,
            "value": "binary" if is_given else spec.format_name,
        }
        registry = schemas.registry_of(
            spec.label, self._options, formats["value"] or "", destination.storage
        )
        if registry and self._is_debezium:
            raise Refused(f"The sink {spec.label} writes debezium as plain JSON, with no registry.")
        if SHAPES["key"] in types:
            formats["key"] = "json"
        elif "key" in types and types["key"].kind == "struct":
            formats["key"] = formats["key"] or formats["value"]
        self._parts = [
            _Part(part, own, types.get(SHAPES[part]) or types[part], self._options, registry)
            for part, own in formats.items()
            if registry and own in schemas.KINDS and part in types
        ]
        self._registry = registry

    def check(self) -> None:
        if self._registry:
            self._registry.check()
        for part in self._parts:
            part.check()

    def encode(self, rows: pa.Table) -> pa.Table:
        rows = rows.drop_columns([name for name in SHAPES.values() if name in rows.column_names])
        if self._is_debezium:
            return _as_events(rows)
        if DELETED in rows.column_names:
            values = rows["value"].combine_chunks()
            kept = pa.array(np.arange(len(rows)), mask=np.asarray(rows[DELETED]))
            rows = _with(rows.drop_columns(DELETED), "value", values.take(kept))
        for part in self._parts:
            rows = _with(rows, part.name, part.encode(rows))
        return rows


class _Part:
    """The keys or the values."""

    def __init__(
        self, name: str, format_name: str, kind: Type, options: KafkaSink, registry: Registry
    ) -> None:
        assert options.schema_registry
        self.name, self._format, self._kind = name, format_name, kind
        self._options, self._registry = options, registry
        self._uses_latest = options.schema_registry.use_latest_version
        self._message = options.schema_registry.message if name == "value" else None
        self._writer = cache(self._new_writer)

    def check(self) -> None:
        if not self._uses_latest:
            self._own_schema(None)
        elif self._options.topic:
            self._writer(self._options.topic)

    def encode(self, rows: pa.Table) -> pa.Array:
        records = rows[self.name].combine_chunks()
        if not len(rows):
            return pa.array([], pa.binary())
        if topic := self._options.topic:
            return self._writer(topic)(records)
        groups = list(by_value(rows["topic"].combine_chunks()))
        encoded = [self._writer(topic)(records.take(places)) for topic, places in groups]
        return pa.concat_arrays(encoded).take(np.argsort(np.concatenate([p for _, p in groups])))

    def _new_writer(self, topic: str) -> Write:
        require_topic_name(topic)
        subject = schemas.subject_of(self._options, topic, self.name)
        try:
            if self._uses_latest:
                return self._writer_for(self._registry.latest(subject))
            text, kind = self._own_schema(subject), schemas.KINDS[self._format]
            number = self._registry.register(subject, text, kind)
            return self._writer_for(RegisteredSchema(number, kind, [text]))
        except InvalidSchema as error:
            raise QueryError(f"The latest schema of {subject} {error}.") from None

    def _own_schema(self, subject: str | None) -> str:
        if self._format == "json":
            return json.dumps(json_schemas.schema_for(self._kind))
        if self._format == "avro":
            from tailrace.formats.avro.encoder import schema_for

            return json.dumps(schema_for(self._kind))
        from tailrace.formats.protobuf.sources import source_for

        latest = next(self._registry.versions(subject), None) if subject else None
        before = schemas.protobuf_message(latest, None)[1] if latest else None
        name = before.name if before else self._message or self.name.title()
        return source_for(self._kind, name.rpartition(".")[2], before)

    def _writer_for(self, found: RegisteredSchema) -> Write:
        if self._format == "avro":
            from tailrace.formats.avro.encoder import AvroWriter

            return AvroWriter(found.id, schemas.avro_texts(found), self._kind).encode_column
        if self._format == "json":
            schemas.json_schema(found).require_fit(self._kind)
            return lambda texts: joined([found.id.to_bytes(HEADER_BYTES), texts], len(texts))
        from tailrace.formats.protobuf.framed import header
        from tailrace.formats.protobuf.writer import Writer

        indexes, message = schemas.protobuf_message(
            found, self._message if self._uses_latest else None
        )
        writer, head = Writer(message, self._kind, is_exact=True), header(found.id, indexes)
        return lambda values: writer.encode(values.view(self._kind.internal()), head)


def _as_events(rows: pa.Table) -> pa.Table:
    """As from Debezium, a tombstone follows each delete, so that compaction can drop the key."""
    is_deleted = np.zeros(len(rows), bool)
    if DELETED in rows.column_names:
        is_deleted, rows = np.asarray(rows[DELETED]), rows.drop_columns(DELETED)
    after = rows["value"].combine_chunks()
    pieces = only_where(~is_deleted, b'{"before":null,"after":', after, b',"op":"c"}')
    if not is_deleted.any():
        return _with(rows, "value", joined(pieces, len(rows)))
    before = rows["key"].combine_chunks()
    pieces += only_where(is_deleted, b'{"before":', before, b',"after":null,"op":"d"}')
    places = np.repeat(np.arange(len(rows)), 1 + is_deleted)
    kept = pa.array(places, mask=np.diff(places, prepend=-1) == 0)
    return _with(rows.take(places), "value", joined(pieces, len(rows)).take(kept))


def _with(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, values)
