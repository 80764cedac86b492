"""Values to rows, with what is particular to Kafka: tombstones and a registry's header."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka.subjects import ReaderSchemas, avro_texts, subject_of
from tailrace.connectors.kafka.values import registry_of
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.formats import record_format
from tailrace.formats.decoding import Decoded, Reject
from tailrace.spec.connectors.kafka import KafkaInput

_HEADER_BYTES = 5
_HEADER_AND_JSON = r'(?s)^\x00.{4}\s*(\[\s*)?(\{\s*["}]|\]\s*$)'
_FRAMED = (
    "it begins with a zero byte, as a schema registry's header does. For Avro, set format: avro "
    "and kafka.schemaRegistry"
)
Decoder = Callable[[pa.Array], Decoded]


def _has_header(values: pa.Array) -> pa.Array:
    """JSON from a registry's serializer has a zero byte and the id of its schema in front."""
    return pc.match_substring_regex(values, _HEADER_AND_JSON)


def without_headers(values: pa.Array) -> pa.Array:
    return pc.if_else(_has_header(values), pc.binary_slice(values, _HEADER_BYTES, 2**31), values)


class Decoders:
    def __init__(self, context: ReaderContext) -> None:
        spec, self._request = context.spec, context.request
        self._options, self._format = spec.options_as(KafkaInput), spec.format_name
        self._registry = registry_of(
            spec.name, spec.options_as(KafkaInput), spec.format_name, context.storage
        )
        self._readers = self._registry and ReaderSchemas(spec, self._registry)
        self._by_subject: dict[str, Decoder] = {}
        self._followed: Json | None = None
        self._has_headers = False

    def follow(self, chosen: Json) -> None:
        """Takes the readers' schemas that a position or a share names."""
        if self._readers and chosen.get("readers") != self._followed:
            self._readers.restore(chosen)
            self._followed, self._by_subject = chosen.get("readers"), {}

    def decode(self, topic: str, values: pa.Array) -> Decoded:
        """A tombstone is a row of nulls, which its key tells from others."""
        if not values.null_count:
            return self._decode(topic, values)
        is_tombstone = values.is_null().to_numpy(zero_copy_only=False)
        decoded, tombstones = Decoded.clean(self._request.empty()), np.flatnonzero(is_tombstone)
        if len(present := values.drop_null()):
            found = self._decode(topic, present)
            decoded = replace(
                found.renumbered(np.flatnonzero(~is_tombstone)), passed_over=found.passed_over
            )
        nulls = [pa.nulls(len(tombstones), field.type.arrow()) for field in self._request.fields]
        table = pa.concat_tables([decoded.table, self._request.table(nulls, len(tombstones))])
        origins = np.concatenate([decoded.origins, tombstones])
        order = np.argsort(origins, kind="stable")
        return replace(decoded, table=table.take(order), origins=origins[order])

    def _decode(self, topic: str, values: pa.Array) -> Decoded:
        decoded = self._decoder(topic)(without_headers(values) if self._has_headers else values)
        if not decoded.rejects or self._format not in ("json", "csv"):
            return decoded
        rejected = values.take([each.index for each in decoded.rejects])
        if not pc.starts_with(rejected, "\0").true_count:
            return decoded
        is_json = _has_header(rejected)
        if self._format == "json" and not self._has_headers and is_json.true_count:
            self._has_headers = True  # Until now, looking for them would only have cost time.
            return self._decode(topic, values)
        rejects = list(map(_explained, decoded.rejects, rejected.to_pylist(), is_json.to_pylist()))
        return replace(decoded, rejects=rejects)

    def _decoder(self, topic: str) -> Decoder:
        subject = subject_of(self._options, topic) if self._registry else ""
        if subject not in self._by_subject:
            self._by_subject[subject] = self._new_decoder(topic, subject)
        return self._by_subject[subject]

    def _new_decoder(self, topic: str, subject: str) -> Decoder:
        if not ((registry := self._registry) and self._readers):
            return record_format(self._format, self._request).decode_column
        from tailrace.formats.avro.decoder import AvroFormat

        return AvroFormat(
            self._request,
            lambda number: avro_texts(registry.by_id(number, subject)),
            self._readers.of(topic),
        ).decode_column


def _explained(reject: Reject, value: bytes, is_json: bool) -> Reject:
    if value[:1] != b"\0":
        return reject
    return Reject(reject.index, value, reject.reason if is_json else _FRAMED)
