"""Messages to rows, with what is particular to Kafka: keys and tombstones."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from operator import attrgetter

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka.keys import KeyDecoder
from tailrace.connectors.kafka.part_decoders import Decoder, part_decoder
from tailrace.connectors.kafka.schemas import avro_texts_by_id, registry_of, subject_of
from tailrace.connectors.kafka.subjects import reader_schemas
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.datatypes.changes import DELETED
from tailrace.formats.by_column import validity
from tailrace.formats.decoding import Decoded, DecodedPart, Reject, assembled
from tailrace.formats.framing import without_headers
from tailrace.spec.connectors.kafka import KafkaInput

Keys = Callable[[], pa.Array]


class Decoders:
    def __init__(self, context: ReaderContext) -> None:
        spec, whole = context.spec, context.request
        self._options, self._format = spec.options_as(KafkaInput), spec.format_name
        self._registry = registry_of(spec.name, self._options, self._format, context.storage)
        self._readers = reader_schemas(spec, self._registry)
        name = self._options.key_column.lower() if self._options.key_format else None
        self._key_column = next((each for each in whole.fields if each.name.lower() == name), None)
        self._whole, self._request = (
            whole,
            replace(
                whole,
                fields=tuple(each for each in whole.fields if each.name.lower() != name),
                schema=tuple(each for each in whole.schema if each.name.lower() != name),
                wanted=tuple(each for each in whole.wanted if each[0].name.lower() != name),
            ),
        )
        self._by_subject: dict[str, Decoder] = {}
        self._keys, self._events = cache(self._new_keys), cache(self._new_events)
        self._followed: Json | None = None

    def follow(self, chosen: Json) -> None:
        """Takes the readers' schemas that a position or a share names."""
        if self._readers and chosen.get("readers") != self._followed:
            self._readers.restore(chosen)
            self._followed, self._by_subject = chosen.get("readers"), {}

    def decode(self, topic: str, values: pa.Array, keys: Keys | None = None) -> Decoded:
        keys = keys or (lambda: pa.nulls(len(values), pa.binary()))
        if self._request.debezium:
            subjects = (self._subject(topic, part) for part in ("value", "key"))
            decoded = self._events(*subjects)(values, keys)
        elif values.null_count:
            decoded = self._with_tombstones(topic, values, keys)
        else:
            decoded = self._decoder(topic)(values)
        return self._with_key(topic, decoded, values, keys()) if self._key_column else decoded

    def _with_tombstones(self, topic: str, values: pa.Array, keys: Keys) -> Decoded:
        """A tombstone is a row of nulls, but for a primary key, which its own key gives."""
        request, present = self._request, np.flatnonzero(validity(values))
        found = self._decoder(topic)(values.drop_null()) if len(present) else None
        places, given, problems = np.flatnonzero(~validity(values)), {}, dict[int, str]()
        if key := request.key_fields:
            rows = self._keys(self._subject(topic, "key")).rows(keys().take(places), key)
            given = {f: c.combine_chunks() for f, c in zip(key, rows.table.columns, strict=True)}
            has_key = np.logical_or.reduce([validity(each) for each in given.values()])
            given = {field: column.filter(has_key) for field, column in given.items()}
            reason = f"it is a tombstone whose key does not give {', '.join(f.name for f in key)}"
            problems = dict.fromkeys(np.delete(places, rows.origins[has_key]).tolist(), reason)
            places = places[rows.origins[has_key]]
        for field in request.fields:
            if field.name == DELETED.name and field.type in (dt.BOOLEAN, dt.STRING):
                given[field] = pa.repeat(True, len(places)).cast(field.type.arrow())
        nulls = (pa.nulls(len(places), each.type.arrow()) for each in request.fields)
        parts = [DecodedPart(places, list(map(given.get, request.fields, nulls)))]
        if found:
            columns = [each.combine_chunks() for each in found.table.columns]
            parts.append(DecodedPart(present[found.origins], columns[: len(request.fields)]))
        whole = assembled(
            replace(request, permissive=False), keys() if problems else values, parts, problems
        )
        if not found:
            return whole
        rejects = sorted(
            [*whole.rejects, *found.renumbered(present).rejects], key=attrgetter("index")
        )
        return replace(whole, rejects=rejects, passed_over=found.passed_over)

    def _with_key(self, topic: str, decoded: Decoded, values: pa.Array, keys: pa.Array) -> Decoded:
        assert self._key_column
        column, problems = self._keys(self._subject(topic, "key")).column(keys, self._key_column)
        columns = decoded.table.columns[: len(self._request.fields)]
        columns.insert(self._whole.fields.index(self._key_column), column.take(decoded.origins))
        table, origins = self._whole.table(columns, len(decoded.origins)), decoded.origins
        if problems and not self._whole.permissive:
            is_good = ~np.isin(origins, list(problems))
            table, origins = table.filter(is_good), origins[is_good]
        rejects = {n: Reject(n, values[n].as_py() or b"", why) for n, why in problems.items()}
        rejects |= {each.index: each for each in decoded.rejects}
        in_order = [rejects[index] for index in sorted(rejects)]
        return replace(decoded, table=table, origins=origins, rejects=in_order)

    def _subject(self, topic: str, part: str = "value") -> str:
        return subject_of(self._options, topic, part) if self._registry else ""

    def _decoder(self, topic: str) -> Decoder:
        if (subject := self._subject(topic)) not in self._by_subject:
            reader = self._readers.of(topic) if self._readers else None
            made = part_decoder(self._format, self._request, self._registry, subject, reader)
            self._by_subject[subject] = made
        return self._by_subject[subject]

    def _new_keys(self, subject: str) -> KeyDecoder:
        own = self._options.key_format or self._format
        return KeyDecoder(own, self._request, self._registry, subject)

    def _new_events(self, subject: str, key_subject: str) -> Callable[[pa.Array, Keys], Decoded]:
        """Debezium's are Avro if there is a registry."""
        from tailrace.formats.debezium import encodings
        from tailrace.formats.debezium.events import Events

        request, text = self._request, encodings.Json(self._request)
        if registry := self._registry:
            values, keys = (
                encodings.Avro(request, avro_texts_by_id(registry, each))
                for each in (subject, key_subject)
            )
            return Events(
                request, values, text if self._options.key_format == "json" else keys
            ).decode
        events = Events(request, text, text)
        return lambda values, keys: events.decode(
            without_headers(values), lambda: without_headers(keys())
        )
