"""The reader's schema: the version of a topic's subject that gives the columns their meaning.

It is chosen once and saved with the position, since a later version may order a union otherwise.
"""

import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.kafka.registry import RegisteredSchema, Registry
from tailrace.connectors.kafka.schemas import avro_texts, subject_of
from tailrace.datatypes import Type
from tailrace.datatypes.ddl import parse_schema
from tailrace.formats.avro.schema_match import Layout, layout, position_of
from tailrace.formats.avro.schemas import AvroType, InvalidSchema, avro_type_of
from tailrace.spec.connectors.kafka import KafkaInput
from tailrace.spec.inputs import Input

_ABSENT_S = 60.0


def reader_schemas(spec: Input, registry: Registry | None) -> "ReaderSchemas | None":
    return ReaderSchemas(spec, registry) if registry and spec.format_name == "avro" else None


class ReaderSchemas:
    def __init__(self, spec: Input, registry: Registry) -> None:
        assert spec.columns
        self._options, self._registry = spec.options_as(KafkaInput), registry
        self._declared = dt.struct_of(parse_schema(spec.columns))
        self._columns = zlib.crc32(spec.columns.encode())
        self._chosen: dict[str, tuple[int, int]] = {}
        """By subject, in the order of choosing: a schema's id, and the columns that it was for."""
        self._looks: dict[str, tuple[int, float]] = {}
        """For each subject that was absent: how often, and when last."""

    def restore(self, position: Json) -> None:
        self._chosen = {name: (n, columns) for name, n, columns in position.get("readers", ())}

    def saved(self) -> Json:
        return {"readers": [[name, *each] for name, each in self._chosen.items()]}

    def choose(self, topics: Iterable[str]) -> None:
        """For those that have none yet, or had it for other columns. A subject need not exist."""
        for subject in dict.fromkeys(subject_of(self._options, topic) for topic in topics):
            is_chosen = subject in self._chosen and self._chosen[subject][1] == self._columns
            # It may be absent at the start, and be registered by the first message's producer.
            count, looked_at = self._looks.get(subject, (0, 0.0))
            if is_chosen or (count > 1 and time.monotonic() < looked_at + _ABSENT_S):
                continue
            if (number := self._newest_that_fits(subject)) is None:
                self._looks[subject] = count + 1, time.monotonic()
            else:
                self._chosen[subject] = number, self._columns

    def of(self, topic: str) -> AvroType | None:
        self.choose([topic])
        own = self._chosen_shape(subject := subject_of(self._options, topic))
        if own is None or not layout(own, self._declared):
            return own
        earlier = list(self._chosen)[: list(self._chosen).index(subject)]
        for other in filter(None, map(self._chosen_shape, reversed(earlier))):
            own = _aligned(own, other, self._declared)
        return own

    def _chosen_shape(self, subject: str) -> AvroType | None:
        if subject not in self._chosen:
            return None
        return _shape(self._registry.by_id(self._chosen[subject][0], subject))

    def _newest_that_fits(self, subject: str) -> int | None:
        """Its unions have the declared members, and those keep the meaning that they had."""
        before = self._chosen_shape(subject)
        meant, newest = layout(before, self._declared) if before else {}, None
        for version in self._registry.versions(subject):
            if shape := _shape(version):
                found = layout(shape, self._declared).items()
                if all(each and (meant.get(path) or each) == each for path, each in found):
                    return version.id
                newest = version.id if newest is None else newest
        return self._chosen[subject][0] if before else newest


def _shape(found: RegisteredSchema | None) -> AvroType | None:
    with suppress(InvalidSchema):
        return avro_type_of(avro_texts(found))
    return None


def _aligned(own: AvroType, other: AvroType, declared: Type) -> AvroType:
    """Where two topics have the same branches in different orders, the first one's order holds."""
    if own.kind != "record" or other.kind != "record":
        is_same = _branches(layout(own, declared)) == _branches(layout(other, declared))
        return other if is_same else own
    parts = list(own.parts)
    for column in declared.fields:
        ours, theirs = position_of(column.name, own), position_of(column.name, other)
        if ours is not None and theirs is not None:
            mine, first = own.parts[ours], other.parts[theirs]
            branches = _branches(layout(mine, column.type))
            if branches and branches == _branches(layout(first, column.type)):
                parts[ours] = replace(first, aliases=mine.aliases)
    return replace(own, parts=tuple(parts))


def _branches(found: Layout) -> set[frozenset[str]]:
    return {frozenset(each or ()) for each in found.values()}
