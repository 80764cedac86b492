"""Structs with fields added, dropped or matched by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.coercion import require
from tailrace.expressions.tree import (
    Expr,
    Spelling,
    each,
    fields_of,
    literal,
    make_struct,
    unless_null,
)
from tailrace.sql.resolver import Resolver

Named = list[tuple[str, Expr]]


def update_field(struct: Expr, path: Sequence[str], value: Expr | None) -> Expr:
    """The struct with the field set to `value`, or with the field dropped if that is None."""
    name, *deeper = path
    if deeper:
        value = update_field(Resolver.member(struct, name), deeper, value)
    before = _members(require(struct, "struct"))
    if value is None:
        after = [pair for pair in before if pair[0].lower() != name.lower()]
    else:
        after = [(name, value) if own.lower() == name.lower() else (own, v) for own, v in before]
        if all(own.lower() != name.lower() for own, _ in before):
            after.append((name, value))
    if not after:
        raise QueryError("[CANNOT_DROP_ALL_FIELDS] a struct must keep at least one field.")
    form = "update_fields({}, WithField({}))" if value else "update_fields({}, dropfield())"
    spelling = Spelling.of(
        "update_fields", [struct, value] if value else [struct], form.format, name
    )
    term = replace(spelling.term, text=f"{spelling.origin} {name}")
    return _rebuilt(struct, after).spelled(Spelling(spelling.shown, term))


def reorder_fields(given: Named, wanted: Sequence[dt.Field], *, fills: bool) -> Named:
    """Reorders fields by name, at every depth. Those that are not wanted come last."""
    left = {name.lower(): (name, value) for name, value in given}
    if len(left) < len(given):
        raise QueryError("[COLUMN_ALREADY_EXISTS] two columns have one name. Rename one.")
    matched: Named = []
    for field in wanted:
        if field.name.lower() not in left and not fills:
            raise QueryError(
                f"[UNRESOLVED_COLUMN_AMONG_FIELD_NAMES] {field.name} is not among "
                f"{', '.join(name for name, _ in given)}. Add it, or set allowMissingColumns."
            )
        _, value = left.pop(field.name.lower(), ("", literal(None, field.type)))
        nested = map_structs(value, field.type, lambda a, b: reorder_fields(a, b, fills=fills))
        matched.append((field.name, nested))
    return matched + list(left.values())


def map_structs(
    value: Expr, like: dt.Type, change: Callable[[Named, Sequence[dt.Field]], Named]
) -> Expr:
    """Applies `change` to a struct, or to those in an array, if its type differs from `like`."""
    if value.type == like or value.type.kind != like.kind:
        return value
    if like.kind == "array":
        return each(value, lambda item: map_structs(item, like.element, change))
    return _rebuilt(value, change(_members(value), like.fields)) if like.kind == "struct" else value


def _members(struct: Expr) -> Named:
    return list(zip((field.name for field in struct.type.fields), fields_of(struct), strict=True))


def _rebuilt(struct: Expr, members: Named) -> Expr:
    made = make_struct([name for name, _ in members], [value for _, value in members])
    return unless_null(struct, made).spelled(struct.spelling.calling(""))
