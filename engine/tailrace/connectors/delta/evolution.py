"""Schema evolution: a table's type, with what the rows that are written have beyond it."""

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.columns import type_of
from tailrace.connectors.delta.schema import DeltaType, new_field, new_type
from tailrace.connectors.mutable.widening import widened
from tailrace.datatypes import Type

_CHANGES = "delta.typeChanges"
_PARTS = {"element": "elementType", "key": "keyType", "value": "valueType"}


def evolved(struct: Json, kind: Type, *, widens: bool) -> Json:
    given, fields = {field.name.lower(): field for field in kind.fields}, []
    for field in struct["fields"]:
        changes: list[Json] = []
        if found := given.pop(field["name"].lower(), None):
            field = field | {"type": _evolved(field["type"], found.type, widens, changes, [])}
        if changes:
            history = {_CHANGES: [*field["metadata"].get(_CHANGES, ()), *changes]}
            field = field | {"metadata": field["metadata"] | history}
        fields.append(field)
    return struct | {"fields": [*fields, *map(new_field, given.values())]}


def _evolved(
    target: DeltaType, kind: Type, widens: bool, changes: list[Json], path: list[str]
) -> DeltaType:
    """Notes in `changes` each type that it widens, except within a struct."""
    if isinstance(target, str):
        if not widens or (wider := widened(old := type_of(target), kind)) == old:
            return target
        place = {"fieldPath": ".".join(path)} if path else {}
        changes.append({"fromType": target, "toType": new_type(wider), **place})
        return new_type(wider)
    if target["type"] != kind.kind:
        return target
    if kind.kind == "struct":
        return evolved(target, kind, widens=widens)
    parts = ((_PARTS[field.name], field) for field in kind.fields)
    return target | {
        key: _evolved(target[key], field.type, widens, changes, [*path, field.name])
        for key, field in parts
    }
