"""Delta's types, which are Spark's in JSON, and fitting a query's values to them by name."""

import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import json_name, parse_type
from tailrace.errors import BadInput, Refused, excerpt, suggest

DeltaType = Any
"""A name, or a mapping for a nested type."""

GENERATED, DEFAULT = "delta.generationExpression", "CURRENT_DEFAULT"
_ID, _PHYSICAL_NAME = "delta.columnMapping.id", "delta.columnMapping.physicalName"
_PLAIN = (
    r"boolean|byte|short|integer|long|float|double|decimal\(.*|string|binary|date|timestamp(_ntz)?"
)
_INTEGER_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
_EXACT_DIGITS = {"float": 7, "double": 15}


def new_type(kind: Type, path: str = "") -> DeltaType:
    if kind.kind == "struct":
        if len({field.name.lower() for field in kind.fields}) < len(kind.fields):
            raise Refused(f"cannot tell two fields of {path or 'a row'} apart. Rename one.")
        return {"type": "struct", "fields": [new_field(field, path) for field in kind.fields]}
    inner = [new_type(field.type, path) for field in kind.fields]
    if kind.kind == "array":
        return {"type": "array", "elementType": inner[0], "containsNull": True}
    if kind.kind == "map":
        key, value = inner
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if kind.is_interval or kind.contains("void", "time", *dt.OPAQUE):
        raise Refused(f"has no type for {path}, which is {kind}. Cast it in the query.")
    return json_name(kind)


def new_field(field: Field, path: str = "") -> Json:
    kind = new_type(field.type, _below(path, field.name))
    return {"name": field.name, "type": kind, "nullable": True, "metadata": {}}


def require_plain_names(struct: Json) -> None:
    for path, field in walk(struct):
        if not re.fullmatch(r"[^ ,;{}()\n\t=\0]+", field["name"]):
            raise Refused(
                f"cannot have a column named {excerpt('.'.join(path))}, because Spark takes no "
                "spaces or any of ,;{}()= there. Rename it with AS, or set the table's property "
                "delta.columnMapping.mode to name."
            )


def assign_ids(struct: Json, last_id: int, *, keeps_names: bool) -> int:
    """Gives new fields what column mapping needs, in place. Returns the last id."""
    inner = (field["type"] for _, field in walk(struct) if not isinstance(field["type"], str))
    for field in (field for each in (struct, *inner) for field in each.get("fields", ())):
        if _ID not in field["metadata"]:
            # Not random, so that a restart finds the name that a staged file has.
            unique = uuid.uuid5(uuid.NAMESPACE_OID, f"{(last_id := last_id + 1)} {field['name']}")
            name = field["name"] if keeps_names else f"col-{unique}"
            field["metadata"] |= {_ID: last_id, _PHYSICAL_NAME: name}
    return last_id


def is_computed(field: Json) -> bool:
    """Whether it gets a value even if a row has none."""
    return GENERATED in field["metadata"] or DEFAULT in field["metadata"]


def children(target: DeltaType) -> list[Json]:
    """A struct's fields, or an array's element or a map's key and value in the same form."""
    if isinstance(target, str):
        return []
    if target["type"] == "struct":
        return list(target["fields"])
    if target["type"] == "array":
        parts = [("element", target["elementType"], target["containsNull"])]
    else:
        parts = [("key", target["keyType"], False)]
        parts.append(("value", target["valueType"], target["valueContainsNull"]))
    return [{"name": n, "type": kind, "nullable": null, "metadata": {}} for n, kind, null in parts]


def walk(target: DeltaType, path: Sequence[str] = ()) -> Iterator[tuple[list[str], Json]]:
    for field in children(target):
        yield [*path, field["name"]], field
        yield from walk(field["type"], [*path, field["name"]])


def stored_name(field: Json) -> str:
    return str(field["metadata"].get(_PHYSICAL_NAME, field["name"]))


def arrow_field(field: Json, *, stored: bool = False) -> pa.Field:
    """With `stored`, under the names and ids that a table with column mapping has in its files."""
    target = field["type"]
    inner = [arrow_field(child, stored=stored) for child in children(target)]
    if isinstance(target, str):
        if not re.fullmatch(_PLAIN, target):
            raise Refused(f"has {field['name']} as {target}, which Tailrace cannot write.")
        layout = parse_type(target).arrow()
    elif target["type"] == "map":
        layout = pa.map_(inner[0].with_nullable(False), inner[1])
    else:
        layout = pa.struct(inner) if target["type"] == "struct" else pa.list_(inner[0])
    if stored and (number := field["metadata"].get(_ID)) is not None:
        return pa.field(stored_name(field), layout, metadata={"PARQUET:field_id": str(number)})
    return pa.field(field["name"], layout)


def require_assignable(kind: Type, target: DeltaType, path: str = "") -> None:
    if kind == dt.VOID:
        return
    name = target if isinstance(target, str) else target["type"]
    if not (kind.kind == name if kind.is_nested else keeps(name, kind)):
        raise Refused(
            f"has {path} as {name}, which cannot keep every {kind} as it is. Cast it in the query."
        )
    wanted, given = children(target), {field.name.lower(): field for field in kind.fields}
    if len(given) < len(kind.fields):
        raise Refused(f"cannot tell two fields of {path} apart. Rename one.")
    for field in wanted:
        place = _below(path, field["name"])
        if found := given.pop(field["name"].lower(), None):
            require_assignable(found.type, field["type"], place)
        elif not (field["nullable"] or is_computed(field)):
            raise Refused(f"needs a value for {place}. Select one in the query.")
    if extra := next(iter(given.values()), None):
        raise Refused(
            f"has no column {_below(path, extra.name)}. Set mergeSchema to add it, or leave it out "
            f"of the query.{suggest(extra.name, (field['name'] for field in wanted))}"
        )


def keeps(name: str, kind: Type) -> bool:
    if not re.fullmatch(_PLAIN, name):
        return False
    target, digits = parse_type(name), _INTEGER_DIGITS.get(kind.kind)
    if target.kind == "decimal" and (digits or kind.kind == "decimal"):
        whole_digits = digits or kind.precision - kind.scale
        return target.scale >= kind.scale and target.precision - target.scale >= whole_digits
    if digits:
        return digits <= (_INTEGER_DIGITS | _EXACT_DIGITS).get(target.kind, 0)
    return target == kind or (kind, target) == (dt.FLOAT, dt.DOUBLE)


def conform(values: pa.Array, field: Json, path: str) -> pa.Array:
    """Converts values that passed `require_assignable` to the table's type. The array must not be a
    slice."""
    layout, inner = arrow_field(field).type, children(field["type"])
    if values.null_count == len(values):
        return pa.nulls(len(values), layout)
    if not inner:
        return values.cast(layout)
    if pa.types.is_struct(layout):
        given = dict(zip(map(str.lower, values.type.names), values.flatten(), strict=True))
        parts = [given.get(child["name"].lower(), pa.nulls(len(values))) for child in inner]
        allowed = values.null_count
    else:
        parts = [values.keys, values.items] if pa.types.is_map(layout) else [values.values]
        allowed = 0
    fitted = []
    for part, child in zip(parts, inner, strict=True):
        place = _below(path, child["name"])
        require_values(part, child, place, allowed)
        fitted.append(conform(part, child, place))
    options = {"type": layout, "mask": values.is_null()}
    if pa.types.is_struct(layout):
        return pa.StructArray.from_arrays(fitted, **options)
    return type(values).from_arrays(values.offsets, *fitted, **options)


def require_values(values: pa.Array, field: Json, path: str, allowed_nulls: int = 0) -> None:
    if not field["nullable"] and values.null_count > allowed_nulls:
        raise BadInput(f"has {path} as NOT NULL, but a row has no value for it.")
    limit = re.fullmatch(r"varchar\((\d+)\)", declared_text_type(field))
    if limit and values.null_count < len(values):
        longest = pc.max(pc.utf8_length(values)).as_py()
        if longest > int(limit[1]):
            raise BadInput(f"has {path} as {limit[0]}, but a value has {longest} characters.")


def declared_text_type(field: Json) -> str:
    return str(field["metadata"].get("__CHAR_VARCHAR_TYPE_STRING", ""))


def _below(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
