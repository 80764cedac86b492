"""Values to rows, with what is particular to Kafka: tombstones and a registry's header."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka.subjects import ReaderSchemas, avro_texts, subject_of
from tailrace.connectors.kafka.values import registry_of
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.formats import record_format
from tailrace.formats.decoding import Decoded, Reject
from tailrace.spec.connectors.kafka import KafkaSource

_HEADER_BYTES = 5
_JSON_START = re.compile(rb'\s*(\[\s*)?(\{\s*["}]|\]\s*$)')
_FRAMED = (
    "it begins with a zero byte, as a schema registry's header does. For Avro, set format: avro "
    "and kafka.schemaRegistry"
)


class Decoder(Protocol):
    def decode_records(self, records: Sequence[bytes | None]) -> Decoded: ...


def without_header(value: bytes) -> bytes:
    """JSON from a registry's serializer has a zero byte and the id of its schema in front."""
    if value[:1] == b"\0" and _JSON_START.match(value, _HEADER_BYTES):
        return value[_HEADER_BYTES:]
    return value


class Decoders:
    def __init__(self, reading: ReaderContext) -> None:
        spec, self._request = reading.spec, reading.request
        self._options, self._format = spec.options_as(KafkaSource), spec.format_name
        self._registry = registry_of(
            spec.name, spec.options_as(KafkaSource), spec.format_name, reading.storage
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

    def decode(self, topic: str, values: list[bytes | None]) -> Decoded:
        """A tombstone is a row of nulls, which its key tells from others."""
        if all(values) and values:
            return self._decode(topic, values)  # type: ignore[arg-type]
        is_tombstone = np.array([value is None for value in values], bool)
        decoded, tombstones = Decoded.clean(self._request.empty()), np.flatnonzero(is_tombstone)
        if present := [value for value in values if value is not None]:
            found = self._decode(topic, present)
            decoded = replace(
                found.renumbered(np.flatnonzero(~is_tombstone)), passed_over=found.passed_over
            )
        nulls = [pa.nulls(len(tombstones), field.type.arrow()) for field in self._request.fields]
        table = pa.concat_tables([decoded.table, self._request.table(nulls, len(tombstones))])
        origins = np.concatenate([decoded.origins, tombstones])
        order = np.argsort(origins, kind="stable")
        return replace(decoded, table=table.take(order), origins=origins[order])

    def _decode(self, topic: str, values: list[bytes]) -> Decoded:
        decode = self._decoder(topic).decode_records
        decoded = decode(list(map(without_header, values)) if self._has_headers else values)
        if not decoded.rejects or self._format not in ("json", "csv"):
            return decoded
        is_new = self._format == "json" and not self._has_headers
        if is_new and any(
            without_header(v) != v for v in (values[r.index] for r in decoded.rejects)
        ):
            self._has_headers = True  # Until now, looking for them would only have cost time.
            return self._decode(topic, values)
        rejects = [_explained(each, values[each.index]) for each in decoded.rejects]
        return replace(decoded, rejects=rejects)

    def _decoder(self, topic: str) -> Decoder:
        subject = subject_of(self._options, topic) if self._registry else ""
        if subject not in self._by_subject:
            self._by_subject[subject] = self._new_decoder(topic, subject)
        return self._by_subject[subject]

    def _new_decoder(self, topic: str, subject: str) -> Decoder:
        if not ((registry := self._registry) and self._readers):
            return record_format(self._format, self._request)
        from tailrace.formats.avro.decoder import AvroFormat

        return AvroFormat(
            self._request,
            lambda number: avro_texts(registry.by_id(number, subject)),
            self._readers.of(topic),
        )


def _explained(reject: Reject, value: bytes) -> Reject:
    if value[:1] != b"\0":
        return reject
    is_json = without_header(value) != value
    return Reject(reject.index, value, reject.reason if is_json else _FRAMED)
