"""Which field or branch of one schema stands for which of another."""

import re
from collections.abc import Sequence

from tailrace.datatypes import Type
from tailrace.formats.avro.schemas import AvroType

_PROMOTIONS = {
    *(("int", wider) for wider in ("long", "float", "double")),
    *(("long", wider) for wider in ("float", "double")),
    ("float", "double"),
    ("string", "bytes"),
    ("bytes", "string"),
}

Layout = dict[str, tuple[str, ...] | None]
"""By each union's path, the branch that each member stands for. None if the two do not fit."""


def position_of(name: str, record: AvroType) -> int | None:
    """A field that has been renamed may have the column's name as an alias."""
    names = [field.name for field in record.type.fields]
    if name in names:
        return names.index(name)
    for choices in ([[each] for each in names], [part.aliases for part in record.parts]):
        for position, spellings in enumerate(choices):
            if name.lower() in (each.lower() for each in spellings):
                return position
    return None


def field_for(writer: AvroType, reader: AvroType, position: int, *, is_strict: bool) -> int | None:
    """The writer's field that gives the reader's: by name, or else by the reader's aliases.
    Failing that, and unless strict, in any case and by the writer's aliases."""
    names = [field.name for field in writer.type.fields]
    if (own := reader.type.fields[position].name) in names:
        return names.index(own)
    aliases, taken = reader.parts[position].aliases, {field.name for field in reader.type.fields}
    found: list[int | None] = [names.index(each) for each in aliases if each in names]
    if not is_strict:
        found += [position_of(each, writer) for each in (own, *aliases)]
    return next((n for n in found if n is not None and names[n] not in taken), None)


def is_readable(writer: AvroType, reader: AvroType) -> bool:
    """Whether one type can be read as the other, judged by their kinds alone."""
    is_same = writer.kind == reader.kind and writer.size == reader.size
    return is_same or (writer.kind, reader.kind) in _PROMOTIONS


def branch_for(writer: AvroType, branches: Sequence[AvroType]) -> int | None:
    """The first with the same type and full name, or else name, or else the first promotion."""

    def distance(branch: AvroType) -> int | None:
        if not is_readable(writer, branch):
            return None
        if not writer.names:
            return int(writer.kind != branch.kind)
        tests = (
            writer.names[0] == branch.names[0],
            writer.names[0] in branch.names,
            branch.names[0] in writer.names,
            _short(writer.names[0]) in map(_short, branch.names),
        )
        return tests.index(True) if any(tests) else None

    near = [(far, n) for n, each in enumerate(branches) if (far := distance(each)) is not None]
    return min(near)[1] if near else None


def label(shape: AvroType) -> str:
    return _short(shape.names[0]) if shape.names else shape.kind


def is_members(declared: Type) -> bool:
    """Whether it is the struct that a union of several types becomes."""
    fields = declared.fields if declared.kind == "struct" else ()
    return bool(fields) and all(re.fullmatch(r"(?i)member\d+", each.name) for each in fields)


def layout(shape: AvroType, declared: Type, path: str = "") -> Layout:
    found: Layout = {}
    if shape.kind == "union" and shape.type.kind == "struct":
        fits = is_members(declared) and len(shape.parts) == len(declared.fields)
        fits = fits and all(map(_holds, shape.parts, (each.type for each in declared.fields)))
        found[path] = tuple(map(label, shape.parts)) if fits else None
    elif is_members(declared) and not _holds(shape, declared):
        found[path] = None
    if shape.type.kind == declared.kind == "struct":
        for each in declared.fields:
            if (n := position_of(each.name, shape)) is not None:
                found |= layout(shape.parts[n], each.type, f"{path}.{each.name.lower()}")
    elif shape.type.kind == declared.kind and declared.is_nested:
        found |= layout(shape.parts[0], declared.element, f"{path}[]")
    return found


def _holds(shape: AvroType, declared: Type) -> bool:
    own = shape.type
    if own.kind == "struct" and own.fields:
        names = [each.name for each in declared.fields if declared.kind == "struct"]
        return bool(names) and all(position_of(name, shape) is not None for name in names)
    is_number = (own.is_integer and declared.is_integer) or (own.is_float and declared.is_float)
    return is_number or own.kind in (declared.kind, "struct")


def _short(name: str) -> str:
    return name.rpartition(".")[2]
