"""Storing values in a table's columns: casts, nested fields, and the schema's evolution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tailrace import datatypes as dt
from tailrace.connectors.mutable.widening import widened
from tailrace.datatypes import Field, Type
from tailrace.datatypes.semantics import overriding
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.functions import logic
from tailrace.expressions.tree import (
    Expr,
    each,
    entries_of,
    field_of,
    fields_of,
    literal,
    make_struct,
    map_of_entries,
    not_null,
    unless_null,
)

EVOLUTION_ADVICE = "To add it, turn on schema evolution."


class Setting(NamedTuple):
    """A resolved assignment."""

    path: Sequence[str]
    value: Expr
    keeps_missing: bool = False
    """Whether struct fields that the value lacks keep their old values, as under `SET *`."""


def index_of(name: str, fields: Sequence[Field]) -> int | None:
    return next((n for n, f in enumerate(fields) if f.name.lower() == name.lower()), None)


def type_at(path: Sequence[str], kind: Type) -> Type | None:
    for name in path:
        if kind.kind != "struct" or (index := index_of(name, kind.fields)) is None:
            return None
        kind = kind.fields[index].type
    return kind


def spelled_as_in(kind: Type, path: Sequence[str]) -> list[str]:
    """The names of a path that the type has, in the type's own letter case."""
    names = []
    for name in path:
        field = kind.fields[index_of(name, kind.fields) or 0]
        names.append(field.name)
        kind = field.type
    return names


def evolved(kind: Type, given: Type, path: Sequence[str] = (), *, widens: bool = False) -> Type:
    """The type, with any struct fields that a value of the given type would add at the path."""
    for name in reversed(path):
        given = dt.struct_of([Field(name, given)])
    if not kind.is_nested or kind.kind != given.kind:
        return widened(kind, given) if widens else kind
    fields = list(kind.fields)
    for field in given.fields:
        if (n := index_of(field.name, fields)) is not None:
            fields[n] = Field(fields[n].name, evolved(fields[n].type, field.type, widens=widens))
        elif field.type != dt.VOID:
            fields.append(field)
    return replace(kind, fields=tuple(fields))


def assigned(
    old: Sequence[Expr], fields: Sequence[Field], settings: Sequence[Setting], *, fills: bool
) -> list[Expr]:
    """The value of each field. `fills` lets a struct lack some of its column's fields."""
    return _assigned(old, fields, settings, fills, 0)


def _assigned(
    old: Sequence[Expr], fields: Sequence[Field], settings: Sequence[Setting], fills: bool, at: int
) -> list[Expr]:
    by_field: dict[int, list[Setting]] = {}
    for setting in settings:
        if (index := index_of(name := setting.path[at], fields)) is None:
            advice = suggest(name, [field.name for field in fields])
            raise QueryError(f"the table has no column {'.'.join(setting.path)}.{advice}")
        by_field.setdefault(index, []).append(setting)
    values = list(old)
    for index, own in by_field.items():
        kind, place = fields[index].type, ".".join(own[0].path[: at + 1])
        if any(len(setting.path) == at + 1 for setting in own):
            if len(own) > 1:
                raise QueryError(f"[DELTA_CONFLICT_SET_COLUMN] {place} is assigned twice.")
            kept = old[index] if own[0].keeps_missing else None
            values[index] = stored_as(own[0].value, kind, place, fills=fills, old=kept)
        elif kind.kind != "struct":
            raise QueryError(f"{place} is {kind}, so it has no field to assign.")
        else:
            members = _assigned(fields_of(old[index]), kind.fields, own, fills, at + 1)
            values[index] = make_struct([field.name for field in kind.fields], members)
    return values


def stored_as(
    value: Expr, kind: Type, place: str, *, fills: bool = False, old: Expr | None = None
) -> Expr:
    """Struct fields match by name. As in Spark, a value that does not fit fails in any mode."""
    if value.type == kind:
        return value
    if value.type.kind != kind.kind or not kind.contains("struct"):
        try:
            with overriding(ansi=True):
                return cast(value, kind)
        except QueryError:
            raise QueryError(
                f"[DATATYPE_MISMATCH] {place} is {kind}, which cannot take a {value.type}."
            ) from None
    if kind.kind == "struct":
        return _struct(value, kind, place, fills, old)
    elements = value if kind.kind == "array" else entries_of(value)
    elements = each(elements, lambda item: stored_as(item, kind.element, place, fills=fills))
    return elements if kind.kind == "array" else map_of_entries(elements)


def _struct(value: Expr, kind: Type, place: str, fills: bool, old: Expr | None) -> Expr:
    for field in value.type.fields:
        if index_of(field.name, kind.fields) is None and field.type != dt.VOID:
            raise QueryError(
                f"[DELTA_UPDATE_SCHEMA_MISMATCH_EXPRESSION] the table has no field "
                f"{place}.{field.name}. {EVOLUTION_ADVICE}"
            )
    members, keeps_any = [], False
    for n, field in enumerate(kind.fields):
        inner, before = f"{place}.{field.name}", old and field_of(old, n)
        if (index := index_of(field.name, value.type.fields)) is not None:
            given = field_of(value, index)
            members.append(stored_as(given, field.type, inner, fills=fills, old=before))
            keeps_any |= evolved(given.type, field.type) != given.type
        elif fills:
            members.append(before or literal(None, field.type))
            keeps_any = True
        else:
            raise QueryError(f"[DELTA_UPDATE_SCHEMA_MISMATCH_EXPRESSION] {inner} has no value.")
    struct = make_struct([field.name for field in kind.fields], members)
    if old and keeps_any:
        return logic.if_else(logic.either(not_null(value), not_null(old)), struct, literal(None))
    return unless_null(value, struct)
