"""Descriptor sets, and the SQL types of their messages."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.errors import requires_extra
from tailrace.formats.avro.schemas import InvalidSchema

with requires_extra("protobuf"):
    from google.protobuf import descriptor_pb2, descriptor_pool
    from google.protobuf.message import DecodeError

Descriptor: TypeAlias = Any
FieldDescriptor: TypeAlias = Any

DUMMY = Field("__dummy_field_in_empty_struct", dt.STRING)
_MOST_DEPTH, _MOST_FIELDS = 32, 100_000
_KINDS = {
    number: name.removeprefix("TYPE_").lower()
    for name, number in descriptor_pb2.FieldDescriptorProto.Type.items()
}
_TYPES = {
    **dict.fromkeys(["int32", "sint32", "uint32", "fixed32", "sfixed32"], dt.INT),
    **dict.fromkeys(["int64", "sint64", "uint64", "fixed64", "sfixed64"], dt.BIGINT),
    "float": dt.FLOAT,
    "double": dt.DOUBLE,
    "bool": dt.BOOLEAN,
    "string": dt.STRING,
    "bytes": dt.BINARY,
}
_WIDER = {dt.INT: dt.BIGINT, dt.BIGINT: dt.decimal(20, 0)}
_TIMES = {"Timestamp": dt.TIMESTAMP, "Duration": dt.day_time()}


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The defaults are those of Spark's functions."""

    emits_defaults: bool = False
    unsigned: tuple[str, ...] = ()
    """The kinds that get a wider type. Other unsigned numbers wrap around."""
    unwraps: bool = False
    enums_as_ints: bool = False
    any_as_json: bool = False
    keeps_empty: bool = False
    recursion: int = 0
    """How many times a message may be nested in itself, counting the first. 0 refuses it."""


TRUE_TO_VALUES = Dialect(
    emits_defaults=True, unsigned=("uint32", "uint64", "fixed32", "fixed64"), unwraps=True
)


@lru_cache(64)
def files_in(descriptor_set: bytes) -> list[Any]:
    """Their descriptors, in the set's order."""
    try:
        written = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
    except DecodeError:
        raise InvalidSchema("is not a FileDescriptorSet. Make one with protoc -o") from None
    pool, waiting = descriptor_pool.DescriptorPool(), {each.name: each for each in written}

    def add(name: str) -> None:
        if file := waiting.pop(name, None):
            for each in file.dependency:
                add(each)
            pool.Add(file)

    try:
        for name in list(waiting):
            add(name)
    except TypeError as error:
        raise InvalidSchema(f"cannot be used ({error}). Give protoc --include_imports") from None
    return [pool.FindFileByName(each.name) for each in written]


def kind_of(field: FieldDescriptor) -> str:
    """As a .proto file spells it, or `enum`, `message` or `group`."""
    return str(_KINDS[field.type])


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def is_wrapper(message: Descriptor) -> bool:
    return bool(message.file.name == "google/protobuf/wrappers.proto")


def time_type(message: Descriptor) -> Type | None:
    """Spark goes by the names alone, whatever the package."""
    has_parts = [each.name for each in message.fields] == ["seconds", "nanos"]
    return _TIMES.get(message.name) if has_parts else None


def scalar_type(field: FieldDescriptor, dialect: Dialect) -> Type:
    if (kind := kind_of(field)) == "enum":
        return dt.INT if dialect.enums_as_ints else dt.STRING
    return _WIDER[_TYPES[kind]] if kind in dialect.unsigned else _TYPES[kind]


def field_named(message: Descriptor, name: str) -> FieldDescriptor | None:
    """In that letter case, or else in any."""
    alike = (each for each in message.fields if each.name.lower() == name.lower())
    return message.fields_by_name.get(name) or next(alike, None)


def struct_type(message: Descriptor, dialect: Dialect) -> Type:
    return _Types(dialect).of_message(message, {}) or dt.struct_of([])


class _Types:
    """A field has no type if it lies beyond the recursion, or has nothing in it."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._fields = dialect, 0

    def of_message(self, message: Descriptor, around: Mapping[str, int]) -> Type | None:
        dialect, times = self._dialect, around.get(message.full_name, 0)
        if times and not dialect.recursion:
            raise RecursiveSchema(f"has the message {message.full_name} within itself")
        if times and times >= dialect.recursion:
            return None
        self._fields += len(message.fields)
        if sum(around.values()) >= _MOST_DEPTH or self._fields > _MOST_FIELDS:
            raise InvalidSchema(f"has over {_MOST_DEPTH} levels, or {_MOST_FIELDS:,} fields")
        around = {**around, message.full_name: times + 1}
        typed = ((each.name, self._of_field(each, around)) for each in message.fields)
        fields = [Field(name, kind) for name, kind in typed if kind]
        return dt.struct_of(fields or [DUMMY]) if fields or dialect.keeps_empty else None

    def _of_field(self, field: FieldDescriptor, around: Mapping[str, int]) -> Type | None:
        if is_map(field):
            key, value = (self._of_field(each, around) for each in field.message_type.fields)
            return dt.map_of(key, value) if key and value else None
        one = self._of_value(field, around)
        return dt.array_of(one) if one and field.is_repeated else one

    def _of_value(self, field: FieldDescriptor, around: Mapping[str, int]) -> Type | None:
        dialect = self._dialect
        if not (message := field.message_type):
            return scalar_type(field, dialect)
        if dialect.unwraps and is_wrapper(message):
            return scalar_type(message.fields[0], dialect)
        if dialect.any_as_json and message.full_name == "google.protobuf.Any":
            return dt.STRING
        return time_type(message) or self.of_message(message, around)


class RecursiveSchema(InvalidSchema):
    pass
