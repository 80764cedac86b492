"""How two versions' schemas differ, and whether a stream can read the one's files as the other."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.columns import physical_name, type_of
from tailrace.connectors.delta.schema import keeps
from tailrace.connectors.mutable.widening import widened

Kind = Literal["add", "rename", "drop", "widen", "other"]


class SchemaChange(NamedTuple):
    kind: Kind
    column: str
    """The older name of the top-level column, or the name of a new one. Empty for partitioning."""
    description: str


def schema_changes(old: Json, new: Json) -> list[SchemaChange]:
    """Between two `metaData` actions."""
    (before, old_parts), (after, new_parts) = map(_layout, (old, new))
    found = list(_struct_changes(before, after, []))
    if old_parts != new_parts:
        found.append(SchemaChange("other", "", "the partitioning was changed"))
    return found


def _layout(metadata: Json) -> tuple[Json, set[str]]:
    """Its schema, in which each field has its `stored` name, and the partition columns' names."""
    mode = (metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none").lower()

    def with_stored_name(each: Json) -> Json:
        is_field = "name" in each and "type" in each
        return each | {"stored": physical_name(each, mode).lower()} if is_field else each

    struct = json.loads(metadata["schemaString"], object_hook=with_stored_name)
    names = {name.lower() for name in metadata.get("partitionColumns") or ()}
    return struct, {f["stored"] for f in struct["fields"] if f["name"].lower() in names}


def _struct_changes(old: Json, new: Json, path: list[str]) -> Iterator[SchemaChange]:
    left = {field["stored"]: field for field in new["fields"]}
    for field in old["fields"]:
        place = [*path, field["name"]]
        if not (now := left.pop(field["stored"], None)):
            yield _change("drop", place, "was dropped")
            continue
        if now["name"].lower() != field["name"].lower():
            yield _change("rename", place, f"was renamed to {now['name']}")
        yield from _type_changes(field["type"], now["type"], place)
    for field in left.values():
        yield _change("add", [*path, field["name"]], "was added")


def _type_changes(old: Any, new: Any, path: list[str]) -> Iterator[SchemaChange]:
    kinds = {each["type"] if isinstance(each, dict) else "" for each in (old, new)}
    if kinds == {"struct"}:
        yield from _struct_changes(old, new, path)
    elif kinds in ({"array"}, {"map"}):
        for part in sorted(old.keys() & {"elementType", "keyType", "valueType"}):
            yield from _type_changes(old[part], new[part], path)
    elif (before := type_of(old)) != (after := type_of(new)):
        is_wider = isinstance(new, str) and (keeps(new, before) or widened(before, after) == after)
        kind: Kind = "add" if before.kind == "void" else "widen" if is_wider else "other"
        yield _change(kind, path, f"was changed from {before} to {after}")


def _change(kind: Kind, path: list[str], what: str) -> SchemaChange:
    return SchemaChange(kind, path[0], f"{'.'.join(path)} {what}")
