"""Scanned fields as columns of the wanted types."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.formats.binary_columns import numbers_of
from tailrace.formats.by_column import array_of
from tailrace.formats.protobuf import scalars
from tailrace.formats.protobuf.any_json import as_json
from tailrace.formats.protobuf.descriptors import (
    Descriptor,
    Dialect,
    FieldDescriptor,
    field_named,
    is_map,
    is_wrapper,
    time_type,
)
from tailrace.formats.protobuf.scanner import Fields, Scan, Segments

_Column: TypeAlias = Callable[[Scan, Fields], pa.Array]
_Messages: TypeAlias = Callable[[Scan, Segments], pa.Array]
Lookup: TypeAlias = Callable[[Descriptor, str], FieldDescriptor | None]
_MOST_SECONDS = 2**63 // dt.SECOND_US


class Reader:
    """Making one raises InvalidSchema if a field cannot give its column's type."""

    def __init__(
        self,
        message: Descriptor,
        columns: Sequence[Field],
        dialect: Dialect,
        lookup: Lookup = field_named,
    ) -> None:
        self._message, self._dialect, self._lookup = message, dialect, lookup
        self._wanted, self._columns = self._members(message, columns)

    def read(self, data: np.ndarray, tokens: np.ndarray) -> tuple[list[pa.Array], dict[int, str]]:
        """A row for every record, and why some are bad. The rows of those mean nothing."""
        scan, segments = Scan(data), Segments.whole(tokens, np.arange(len(tokens)))
        fields = scan.fields(self._message, segments, self._wanted, is_top=True)
        columns = [column(scan, fields) for column in self._columns]
        scan.check_the_rest()
        return columns, scan.problems

    def _members(
        self, message: Descriptor, columns: Sequence[Field]
    ) -> tuple[frozenset[int], list[_Column]]:
        found = [(self._lookup(message, each.name), each.type) for each in columns]
        made = [self._column(f, kind) if f else partial(_nulls, kind) for f, kind in found]
        return frozenset(field.number for field, _ in found if field), made

    def _column(self, field: FieldDescriptor, kind: Type, *, in_map: bool = False) -> _Column:
        """In a map, an absent key or value is its default."""
        if bool(field.is_repeated) != (kind.kind in ("array", "map")):
            raise scalars.mismatch(field, kind)
        if field.is_repeated:
            return self._list(field, kind)
        if field.message_type:
            build = self._messages(field, kind, is_always_there=in_map)
            return lambda scan, fields: build(scan, fields.messages(field))
        convert = scalars.converter(field, kind, self._dialect)
        absent = scalars.absent_rule(field, emits_defaults=in_map or self._dialect.emits_defaults)
        return lambda scan, fields: convert(scan, fields.records, *fields.last(field), absent)

    def _list(self, field: FieldDescriptor, kind: Type) -> _Column:
        if kind.kind == "map" and not is_map(field):
            raise scalars.mismatch(field, kind)
        if field.message_type:
            build = self._messages(field, kind.element, is_entry=is_map(field))
        else:
            convert = scalars.converter(field, kind.element, self._dialect)

        def column(scan: Scan, fields: Fields) -> pa.Array:
            words, rows = fields.items(field)
            count, records = len(fields.records), fields.records[rows]
            if field.message_type:
                items = build(scan, Segments.whole(words, records))
            else:
                items = convert(scan, records, words, np.ones(len(words), bool), "null")
            offsets = np.zeros(count + 1, np.int32)
            np.cumsum(np.bincount(rows, minlength=count), out=offsets[1:])
            if kind.kind == "map":
                items = items.view(kind.arrow().field(0).type)
            return array_of(kind.arrow(), np.ones(count, bool), offsets, children=[items])

        return column

    def _messages(
        self,
        field: FieldDescriptor,
        kind: Type,
        *,
        is_entry: bool = False,
        is_always_there: bool = False,
    ) -> _Messages:
        message = field.message_type
        finish: Callable[[Scan, Fields, list[pa.Array], np.ndarray], pa.Array]
        if is_entry and len(kind.fields) == len(message.fields):
            pairs = zip(message.fields, kind.fields, strict=True)
            wanted = frozenset(each.number for each in message.fields)
            members = [self._column(part, own.type, in_map=True) for part, own in pairs]
            finish = partial(_struct, kind)
        else:
            columns, finish = self._parts(field, kind)
            wanted, members = self._members(message, columns)

        def build(scan: Scan, segments: Segments) -> pa.Array:
            fields = scan.fields(message, segments, wanted)
            is_there = segments.presence() | is_always_there
            return finish(scan, fields, [member(scan, fields) for member in members], is_there)

        return build

    def _parts(
        self, field: FieldDescriptor, kind: Type
    ) -> tuple[Sequence[Field], Callable[..., pa.Array]]:
        """The columns to read from a message, and what makes one value of them."""
        message = field.message_type
        if kind.kind == "struct":
            return kind.fields, partial(_struct, kind)
        if is_wrapper(message):
            return [Field("value", kind)], _unwrapped
        if message.full_name == "google.protobuf.Any" and kind == dt.STRING:
            parts = [Field("type_url", dt.STRING), Field("value", dt.BINARY)]
            return parts, partial(_any, message, self._dialect)
        if time_type(message) == (dt.TIMESTAMP if kind.is_timestamp else kind):
            return [Field("seconds", dt.BIGINT), Field("nanos", dt.INT)], partial(_time, kind)
        raise scalars.mismatch(field, kind)


def _nulls(kind: Type, scan: Scan, fields: Fields) -> pa.Array:
    return pa.nulls(len(fields.records), kind.arrow())


def _struct(
    kind: Type, scan: Scan, fields: Fields, parts: list[pa.Array], is_there: np.ndarray
) -> pa.Array:
    return array_of(kind.arrow(), is_there, children=parts)


def _unwrapped(scan: Scan, fields: Fields, parts: list[pa.Array], is_there: np.ndarray) -> pa.Array:
    return scalars.only_where(is_there, parts[0])


def _time(
    kind: Type, scan: Scan, fields: Fields, parts: list[pa.Array], is_there: np.ndarray
) -> pa.Array:
    seconds, nanos = map(numbers_of, parts)
    is_far = (seconds > _MOST_SECONDS) | (seconds < -_MOST_SECONDS)
    scan.reject(fields.records[is_far], "a time in it is out of range")
    micros = (nanos + (nanos < 0) * np.int64(999)) // 1000
    return array_of(kind.arrow(), is_there, seconds * dt.SECOND_US + micros)


def _any(
    message: Descriptor,
    dialect: Dialect,
    scan: Scan,
    fields: Fields,
    parts: list[pa.Array],
    is_there: np.ndarray,
) -> pa.Array:
    texts: list[str | None] = [None] * len(is_there)
    urls, values = (part.to_pylist() for part in parts)
    for row in np.flatnonzero(is_there).tolist():
        texts[row] = as_json(message, urls[row] or "", values[row] or b"", dialect.enums_as_ints)
        if texts[row] is None:
            scan.reject(fields.records[[row]], "an Any in it is damaged, or of an unknown type")
    return pa.array(texts, pa.string())
