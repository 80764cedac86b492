"""Avro's schema resolution: what was written with one schema, as another means it.

The reader's schema gives the declared type its meaning: aliases, defaults, and which branch of a
union each member is. Without one, fields go by name.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type, utf8
from tailrace.formats.avro import columns
from tailrace.formats.avro.columns import Convert
from tailrace.formats.avro.defaults import raw_value
from tailrace.formats.avro.schema_match import (
    branch_for,
    field_for,
    is_members,
    is_readable,
    label,
    position_of,
)
from tailrace.formats.avro.schemas import AvroType, InvalidSchema

_EMPTY = (dt.VOID, dt.struct_of([]))


class Conversion(NamedTuple):
    raw: pa.DataType
    """The writer's schema, without the fields that are not read."""
    convert: Convert


class Resolver:
    def __init__(self, *, is_strict: bool = False) -> None:
        """Strict is as Java's reader. Otherwise, where the specification has an error, a value is
        kept if the declared type can hold it, and a missing one is null."""
        self._is_strict = is_strict

    def resolve(
        self, writer: AvroType, reader: AvroType | None, target: Type, path: str
    ) -> Conversion:
        """Raises Unreadable if no value could be read."""
        present = partial(self._present, writer, reader, target, path)
        if not writer.is_optional:
            return present()
        raw, convert = self._if_met(present, writer, target)
        if self._is_strict and reader and not reader.is_optional:
            convert = partial(columns.no_nulls, convert)
        return Conversion(raw, convert)

    def _if_met(
        self, resolve: Callable[[], Conversion], writer: AvroType, target: Type
    ) -> Conversion:
        """For a part that a record need not have, so that only those which have it are bad."""
        try:
            return resolve()
        except InvalidSchema as error:
            why = f"its schema {error}"
            return Conversion(writer.raw, partial(columns.only_nulls, why, target))

    def _present(
        self, writer: AvroType, reader: AvroType | None, target: Type, path: str
    ) -> Conversion:
        if writer.type == dt.VOID:
            return Conversion(writer.raw, partial(columns.nulls, target))
        if writer.kind == "union":
            return self._union(writer, reader, target, path)
        if reader and reader.kind == "union":
            return self._branch(writer, reader, target, path)
        return self._single(writer, reader, target, path)

    def _union(
        self, writer: AvroType, reader: AvroType | None, target: Type, path: str
    ) -> Conversion:
        is_unknown = not reader and writer.type.kind == "struct"
        if is_unknown and not (is_members(target) and len(target.fields) == len(writer.parts)):
            raise InvalidSchema(
                f"has {path} as a union of {', '.join(map(label, writer.parts))}, and no version "
                f"of the subject tells how that fits {target}"
            )
        found = {}
        for number, part in enumerate(writer.parts):
            resolve = (
                partial(self._branch, part, reader, target, path)
                if reader
                else partial(self._member, number, part, None, target, path)
            )
            found[f"member{number}"] = self._if_met(resolve, part, target)
        raw = pa.struct({name: each.raw for name, each in found.items()})
        return Conversion(raw, partial(columns.unions, [each.convert for each in found.values()]))

    def _branch(self, writer: AvroType, reader: AvroType, target: Type, path: str) -> Conversion:
        branches = reader.parts if reader.kind == "union" else (reader,)
        if (number := branch_for(writer, branches)) is None:
            if not (self._is_strict or writer.names or target.is_nested):
                return self._single(writer, None, target, path)
            known = ", ".join(map(label, branches))
            raise InvalidSchema(f"has {path} as {label(writer)}, and the columns have only {known}")
        if reader.kind != "union":
            return self._single(writer, reader, target, path)
        return self._member(number, writer, branches[number], target, path)

    def _member(
        self, number: int, writer: AvroType, reader: AvroType | None, target: Type, path: str
    ) -> Conversion:
        if not is_members(target):
            return self._single(writer, reader, target, path)
        raw, members = writer.raw, list[Convert]()
        for field in target.fields:
            convert: Convert = partial(columns.nulls, field.type)
            if field.name.lower() == f"member{number}":
                raw, convert = self._single(writer, reader, field.type, f"{path}.{field.name}")
            members.append(convert)
        return Conversion(raw, partial(columns.structs, members, target))

    def _single(
        self, writer: AvroType, reader: AvroType | None, target: Type, path: str
    ) -> Conversion:
        if reader and not is_readable(writer, reader):
            if self._is_strict:
                raise InvalidSchema(f"has {path} as {writer.kind}, which is no {reader.kind}")
            reader = None
        if (reader or writer).type in _EMPTY and target.kind != "struct":
            return Conversion(writer.raw, partial(columns.nulls, target))
        if writer.kind == "record" and target.kind == "struct":
            return self._record(writer, reader, target, path)
        if writer.kind == target.kind and target.is_nested:
            item = writer.parts[0]
            resolve = partial(self.resolve, item, reader and reader.parts[0], target.element, path)
            raw, convert = self._if_met(resolve, item, target.element)
            return Conversion(pa.list_(raw), partial(columns.lists, convert, target))
        convert = columns.scalars(self._as_meant(writer, reader, target), target, path)
        if self._is_strict and target == dt.STRING:  # Spark keeps bytes that are not UTF-8.
            convert = utf8.from_bytes
        if reader and reader.kind == "enum" and (reader.default_symbol or self._is_strict):
            convert = columns.symbols(reader.symbols, reader.default_symbol, convert)
        return Conversion(writer.raw, convert)

    def _as_meant(self, writer: AvroType, reader: AvroType | None, target: Type) -> AvroType:
        """Avro resolves the stored types, and then applies the reader's logical type. Unless
        strict, a value that has a unit or a scale of its own keeps its meaning."""
        if reader is None:
            return writer
        if reader.type == reader.stored:
            return replace(writer, type=writer.stored) if target == reader.type else writer
        if self._is_strict or writer.type == writer.stored:
            return replace(writer, type=reader.type, unit_us=reader.unit_us)
        return writer

    def _record(
        self, writer: AvroType, reader: AvroType | None, target: Type, path: str
    ) -> Conversion:
        if is_members(target) and position_of(target.fields[0].name, reader or writer) is None:
            raise InvalidSchema(f"has {path} as {label(writer)}, where the columns have a union")
        raws, members = dict[str, pa.DataType](), list[Convert]()
        for field in target.fields:
            own = position_of(field.name, reader) if reader else None
            if reader and own is not None:
                wanted = reader.parts[own]
                position = field_for(writer, reader, own, is_strict=self._is_strict)
            else:
                wanted, position = None, position_of(field.name, writer)
            inner = f"{path}.{field.name}".lstrip(".")
            if position is None:
                members.append(self._default(wanted, field, inner))
                continue
            name, part = writer.type.fields[position].name, writer.parts[position]
            raw, convert = self.resolve(part, wanted, field.type, inner)
            raws[name] = part.raw if name in raws else raw
            members.append(columns.of_field(name, convert))
        convert = partial(columns.structs, members, target)
        if self._is_strict and writer.is_optional:  # Or its fields would seem to be null.
            convert = columns.skipping_nulls(convert)
        return Conversion(pa.struct(raws), convert)

    def _default(self, reader: AvroType | None, field: Field, path: str) -> Convert:
        try:
            if reader is None:
                raise ValueError
            value = raw_value(reader, reader.default)
        except ValueError:
            if self._is_strict:
                raise InvalidSchema(f"lacks {path}, which has no default") from None
            return partial(columns.nulls, field.type)
        raw, convert = self.resolve(reader, reader, field.type, path)
        try:
            return partial(columns.repeated, convert(pa.array([value], raw)))
        except columns.MISMATCH_ERRORS:
            raise InvalidSchema(f"lacks {path}, whose default does not fit {field.type}") from None
