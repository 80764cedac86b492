"""Iceberg's types, in the JSON of its metadata, and how they relate to Spark's and Arrow's."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.datatypes import Field, Type
from tailrace.datatypes.ddl import json_name
from tailrace.errors import Refused

IcebergType = Any
"""A name, or a mapping for a nested type."""
FIELD_ID = b"PARQUET:field_id"

_SPARK_TYPES = {
    "boolean": dt.BOOLEAN,
    "int": dt.INT,
    "long": dt.BIGINT,
    "float": dt.FLOAT,
    "double": dt.DOUBLE,
    "date": dt.DATE,
    "timestamp": dt.TIMESTAMP_NTZ,
    "timestamptz": dt.TIMESTAMP,
    "string": dt.STRING,
    "binary": dt.BINARY,
}
_NEW_TYPES = {kind: name for name, kind in _SPARK_TYPES.items()} | dict.fromkeys(
    (dt.TINYINT, dt.SMALLINT), "int"
)
_READ_TYPES = _SPARK_TYPES | {
    "uuid": dt.STRING,
    "fixed": dt.BINARY,
    "time": dt.time_of_day(),
    "variant": dt.VARIANT,
}


def kind_of(target: IcebergType) -> str:
    """The type's name without its parameters."""
    return re.split(r"[(\[]", target)[0] if isinstance(target, str) else str(target["type"])


def parameters(name: str) -> list[int]:
    """The numbers in a name such as `decimal(9, 2)` or `bucket[16]`."""
    return [int(number) for number in re.findall(r"\d+", name)]


def children(target: IcebergType) -> list[Json]:
    """A struct's fields, or a list's element or a map's key and value in the same form."""
    if isinstance(target, str):
        return []
    if target["type"] == "struct":
        return list(target["fields"])
    return [
        {
            "id": target[f"{part}-id"],
            "name": part,
            "type": target[part],
            "required": target.get(f"{part}-required", True),
        }
        for part in (["element"] if target["type"] == "list" else ["key", "value"])
    ]


def walk(target: IcebergType, above: Sequence[Json] = ()) -> Iterator[list[Json]]:
    """Each field at any depth, after those that lead to it."""
    for field in children(target):
        yield (path := [*above, field])
        yield from walk(field["type"], path)


def dotted(path: Sequence[Json]) -> str:
    return ".".join(field["name"] for field in path)


def is_repeated(path: Sequence[Json]) -> bool:
    return any(kind_of(field["type"]) != "struct" for field in path[:-1])


def child_named(target: IcebergType, name: str) -> Json | None:
    fields = children(target)
    exact = (field for field in fields if field["name"] == name)
    return next(exact, None) or next((f for f in fields if f["name"].lower() == name.lower()), None)


def spark_fields(struct: Json) -> tuple[Field, ...]:
    return tuple(Field(field["name"], spark_type(field)) for field in children(struct))


def spark_type(field: Json) -> Type:
    target, kind = field["type"], kind_of(field["type"])
    if inner := spark_fields(target):
        return Type("array" if kind == "list" else kind, fields=inner)
    if kind == "decimal":
        return dt.decimal(*parameters(target))
    if kind not in _READ_TYPES:
        raise Refused(f"has {field['name']} as {kind}, a type that Tailrace does not support.")
    return _READ_TYPES[kind]


def spark_json(field: Json) -> Json:
    """The field as Spark's JSON has it, with its NOT NULL."""
    kind, inner = kind_of(field["type"]), list(map(spark_json, children(field["type"])))
    target: Any
    if kind == "struct":
        target = {"type": kind, "fields": inner}
    elif kind == "list":
        target = {"type": "array", "elementType": inner[0]["type"]}
        target["containsNull"] = inner[0]["nullable"]
    elif kind == "map":
        target = {"type": kind, "keyType": inner[0]["type"], "valueType": inner[1]["type"]}
        target["valueContainsNull"] = inner[1]["nullable"]
    else:
        target = json_name(spark_type(field))
    notes = {"CURRENT_DEFAULT": ""} if field.get("write-default") is not None else {}
    is_nullable = not field["required"]
    return {"name": field["name"], "type": target, "nullable": is_nullable, "metadata": notes}


def stored_field(field: Json) -> pa.Field:
    """The field as a data file has it."""
    kind, inner = kind_of(field["type"]), list(map(stored_field, children(field["type"])))
    if kind == "map":
        layout = pa.map_(inner[0].with_nullable(False), inner[1])
    elif inner:
        layout = pa.struct(inner) if kind == "struct" else pa.list_(inner[0])
    elif kind in ("uuid", "fixed"):
        layout = pa.uuid() if kind == "uuid" else pa.binary(*parameters(field["type"]))
    else:
        layout = spark_type(field).arrow()
    return pa.field(field["name"], layout, metadata={FIELD_ID: str(field["id"])})


def new_struct(fields: Sequence[Field], ids: Iterator[int] | None = None) -> Json:
    """As in Iceberg's library, a struct's own fields are numbered before those below them."""
    ids = ids or count(1)
    numbers = [next(ids) for _ in fields]
    if len({field.name.lower() for field in fields}) < len(fields):
        raise Refused("cannot have two columns of one name. Rename one with AS.")
    made = [
        {"id": number, "name": field.name, "required": False, "type": new_type(field, ids)}
        for number, field in zip(numbers, fields, strict=True)
    ]
    return {"type": "struct", "fields": made}


def new_type(field: Field, ids: Iterator[int]) -> IcebergType:
    kind = field.type
    if kind.kind == "struct":
        return new_struct(kind.fields, ids)
    if kind.is_nested:
        made: Json = {"type": "list" if kind.kind == "array" else "map"}
        for part in new_struct(kind.fields, ids)["fields"]:
            made |= {f"{part['name']}-id": part["id"], part["name"]: part["type"]}
        return made | {f"{kind.fields[-1].name}-required": False}
    if kind.kind == "decimal":
        return f"decimal({kind.precision}, {kind.scale})"
    if kind not in _NEW_TYPES:
        raise Refused(f"has no type for {field.name}, which is {kind}. Cast it in the query.")
    return _NEW_TYPES[kind]


def last_id(struct: Json) -> int:
    return max((int(path[-1]["id"]) for path in walk(struct)), default=0)


def can_promote(old: IcebergType, new: IcebergType) -> bool:
    if kind_of(old) == kind_of(new) == "decimal":
        (digits, scale), (new_digits, new_scale) = parameters(old), parameters(new)
        return scale == new_scale and digits <= new_digits
    return (old, new) in (("int", "long"), ("float", "double")) or old == new
