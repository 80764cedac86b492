"""Encodes structs as messages, by column, to the bytes that Java writes."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.errors import QueryError
from tailrace.formats.avro.schemas import InvalidSchema
from tailrace.formats.binary_columns import numbers_of
from tailrace.formats.by_column import validity
from tailrace.formats.pieces import Piece, joined, listed, null_where_null, only_where, varints
from tailrace.formats.protobuf import scan_kernels as wires
from tailrace.formats.protobuf.descriptors import (
    Descriptor,
    FieldDescriptor,
    field_named,
    is_map,
    is_wrapper,
    kind_of,
    time_type,
)
from tailrace.formats.protobuf.scalar_writer import scalar_writer
from tailrace.formats.protobuf.scalars import mismatch
from tailrace.formats.protobuf.scanner import WIRES

_Write: TypeAlias = Callable[[pa.Array], list[Piece]]
_WriteWhere: TypeAlias = Callable[[pa.Array, np.ndarray], list[Piece]]
_TIME_PARTS = dt.struct_of([Field("seconds", dt.BIGINT), Field("nanos", dt.INT)])


class Writer:
    """Making one raises InvalidSchema if the struct does not fit the message.

    With `is_exact`, numbers are widened or else must fit, and times keep their microseconds. Spark
    takes few types, wraps numbers around, and cuts times to milliseconds."""

    def __init__(self, message: Descriptor, kind: Type, *, is_exact: bool) -> None:
        self._is_exact = is_exact
        self._write = self._message(message, kind)

    def encode(self, values: pa.Array, head: bytes = b"") -> pa.Array:
        """A null gives no record."""
        return joined([head, *self._write(values), *null_where_null(values)], len(values))

    def _message(self, message: Descriptor, kind: Type) -> _Write:
        fields = [field_named(message, each.name) for each in kind.fields]
        if None in fields:
            name = kind.fields[fields.index(None)].name
            raise InvalidSchema(f"has no field {name} in the message {message.name}")
        if lacking := [f.name for f in message.fields if f.is_required and f not in fields]:
            raise InvalidSchema(f"requires the field {lacking[0]} in the message {message.name}")
        members = [self._field(f, own.type) for f, own in zip(fields, kind.fields, strict=True)]
        return partial(self._write_message, fields, members)

    def _write_message(
        self, fields: list[FieldDescriptor], members: list[_WriteWhere], values: pa.Array
    ) -> list[Piece]:
        is_there, taken, written = validity(values), dict[object, np.ndarray](), []
        for field, write, column in zip(fields, members, values.flatten(), strict=True):
            written.append((field, write, column, validity(column)))
        pieces: list[tuple[int, list[Piece]]] = []
        for field, write, column, is_set in reversed(written):  # The last of a oneof wins.
            if column.null_count and _is_always_written(field):
                is_set = is_there
            rivals = field.containing_oneof or field
            if (later := taken.get(rivals)) is not None:
                if self._is_exact and (is_set & later).any():
                    raise QueryError(
                        f"A row has several fields of the oneof {rivals.name}. Leave all but one "
                        "null.",
                        detail="",
                    )
                is_set = is_set & ~later
            taken[rivals] = is_set if later is None else is_set | later
            pieces.append((field.number, write(column, is_set) if is_set.any() else []))
        return [piece for _, own in sorted(pieces, key=lambda each: each[0]) for piece in own]

    def _field(self, field: FieldDescriptor, kind: Type) -> _WriteWhere:
        if kind == dt.VOID and not _is_always_written(field):
            return lambda *_: []
        if bool(field.is_repeated) != (kind.kind in ("array", "map")):
            raise mismatch(field, kind)
        if not field.is_repeated:
            return self._one(field, kind)
        if kind.kind == "map" and not is_map(field):
            raise mismatch(field, kind)
        return partial(_write_list, field, self._one(field, kind.element))

    def _one(self, field: FieldDescriptor, kind: Type) -> _WriteWhere:
        """In a packed list, values have no tags."""
        wire = WIRES.get(kind_of(field), wires.VARINT)
        tag = b"" if field.is_packed else _tag(field, wire)
        if field.message_type:
            return partial(self._write_nested, field, tag, self._nested(field, kind))
        encode = scalar_writer(field, kind, is_exact=self._is_exact)
        skips_zero = not (field.has_presence or field.is_repeated or _is_always_written(field))

        def write(values: pa.Array, is_set: np.ndarray) -> list[Piece]:
            pieces, is_zero = encode(values)
            return only_where(is_set & ~is_zero if skips_zero else is_set, tag, *pieces)

        return write

    def _nested(self, field: FieldDescriptor, kind: Type) -> _Write:
        message = field.message_type
        if kind.kind == "struct":
            return self._message(message, kind)
        if kind == dt.VOID:
            return lambda _: []
        if is_wrapper(message):
            write = self._message(message, dt.struct_of([Field("value", kind)]))
            return lambda values: write(pa.StructArray.from_arrays([values], ["value"]))
        own = time_type(message)
        is_instant = kind == dt.TIMESTAMP or (self._is_exact and kind.is_timestamp)
        if not (own and (is_instant if own.is_timestamp else own.kind == kind.kind)):
            raise mismatch(field, kind)
        write = self._message(message, _TIME_PARTS)
        return lambda values: write(self._time_parts(values, is_instant))

    def _time_parts(self, values: pa.Array, is_instant: bool) -> pa.Array:
        """An instant's nanoseconds should never be negative, and a duration's have its sign."""
        micros = numbers_of(values.view(pa.int64()))
        micros = micros if self._is_exact else micros // 1000 * 1000
        rest = (np.mod if is_instant and self._is_exact else np.fmod)(micros, dt.SECOND_US)
        parts = [(micros - rest) // dt.SECOND_US, (rest * 1000).astype(np.int32)]
        return pa.StructArray.from_arrays(parts, ["seconds", "nanos"])

    def _write_nested(
        self,
        field: FieldDescriptor,
        tag: bytes,
        write: _Write,
        values: pa.Array,
        is_set: np.ndarray,
    ) -> list[Piece]:
        if values.null_count and (is_set & ~validity(values)).any():
            raise QueryError(f"Protobuf's field {field.full_name} cannot be null.", detail="")
        body = joined(write(values), len(values))
        if kind_of(field) == "group":
            return only_where(is_set, tag, body, _tag(field, wires.GROUP_END))
        return only_where(is_set, tag, _size(body), body)


def _write_list(
    field: FieldDescriptor, write: _WriteWhere, values: pa.Array, is_set: np.ndarray
) -> list[Piece]:
    if pa.types.is_map(values.type):
        values = values.view(pa.list_(values.type.field(0)))
    items, sizes = values.flatten(), numbers_of(pc.list_value_length(values))
    if not len(items):
        return []
    if items.null_count:
        raise QueryError(
            f"Protobuf's list {field.full_name} cannot hold a null. Use array_compact.", detail=""
        )
    offsets = np.zeros(len(values) + 1, np.int32)
    np.cumsum(sizes, out=offsets[1:])
    body = listed(values, offsets, joined(write(items, np.ones(len(items), bool)), len(items)), b"")
    head = [_tag(field, wires.DELIMITED), _size(body)] if field.is_packed else []
    return only_where(is_set & (sizes > 0), *head, body)


def _is_always_written(field: FieldDescriptor) -> bool:
    """Its default stands in for a null."""
    return bool(field.is_required or field.containing_type.GetOptions().map_entry)


def _tag(field: FieldDescriptor, wire: int) -> bytes:
    return bytes(varints(np.array([field.number << 3 | wire]))[0].as_py())


def _size(values: pa.Array) -> pa.Array:
    return varints(numbers_of(pc.binary_length(values)))
