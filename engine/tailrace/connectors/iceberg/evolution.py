"""Changing a table's schema, partitioning and properties. Every refusal here needs `naming`."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import count

from tailrace.catalog import definitions as changes
from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import schema, transforms
from tailrace.connectors.iceberg.metadata import Metadata, last_partition_id
from tailrace.datatypes import VOID, Field
from tailrace.errors import Refused, suggest

DERIVED = ("current-snapshot-id", "format")
"""Spark shows these as properties, but the table does not keep them."""
_OLD_PARTITIONING = "has format-version 1, whose partitioning Tailrace cannot change."


def new_ids(base: Metadata) -> Iterator[int]:
    return count(base.content["last-column-id"] + 1)


def schema_updates(base: Metadata, struct: Json) -> list[Json]:
    if struct == base.schema():
        return []
    number = 1 + max(each["schema-id"] for each in base.content["schemas"])
    last_id = max(base.content["last-column-id"], schema.last_id(struct))
    return [
        {
            "action": "add-schema",
            "schema": struct | {"schema-id": number},
            "last-column-id": last_id,
        },
        {"action": "set-current-schema", "schema-id": -1},
    ]


def spec_updates(base: Metadata, fields: list[Json]) -> list[Json]:
    specs = base.content["partition-specs"]
    if fields == base.spec():
        return []
    if same := [spec["spec-id"] for spec in specs if spec["fields"] == fields]:
        return [{"action": "set-default-spec", "spec-id": same[0]}]
    spec = {"spec-id": 1 + max(each["spec-id"] for each in specs), "fields": fields}
    return [{"action": "add-spec", "spec": spec}, {"action": "set-default-spec", "spec-id": -1}]


def merged(base: Metadata, columns: Sequence[Field]) -> Json:
    """The table's schema with the columns' new fields, and their wider types."""
    struct, ids = deepcopy(base.schema()), new_ids(base)

    def merge(target: schema.IcebergType, fields: Sequence[Field]) -> None:
        for field in fields:
            if (old := schema.child_named(target, field.name)) is None:
                if schema.kind_of(target) == "struct":
                    target["fields"] += schema.new_struct([field], ids)["fields"]
            elif field.type.is_nested:
                merge(old["type"], field.type.fields)
            elif field.type != VOID and schema.can_promote(
                old["type"], wider := schema.new_type(field, ids)
            ):
                _set(target, old, "type", wider)

    merge(struct, columns)
    return struct


def partition_field(base: Metadata, wanted: changes.PartitionField, struct: Json, n: int) -> Json:
    """A field that an earlier spec had keeps its id. Otherwise it gets the `n`th new one."""
    made = transforms.new_field(wanted, struct, last_partition_id(base.content) + 1 + n)
    earlier = (field for spec in base.content["partition-specs"] for field in spec["fields"])
    if old := next((field for field in earlier if _is_same(field, made)), None):
        return dict(old)
    is_numbered = wanted.argument is not None
    return made | ({"name": f"{made['name']}_{wanted.argument}"} if is_numbered else {})


def altered(base: Metadata, wanted: Sequence[changes.Change]) -> list[Json]:
    struct, spec, ids = deepcopy(base.schema()), list(base.spec()), new_ids(base)
    updates: list[Json] = []
    for n, change in enumerate(wanted):
        match change:
            case changes.SetProperties(properties):
                if "format-version" in properties:
                    if properties["format-version"] != str(base.format_version):
                        raise Refused("cannot get another format-version from Tailrace. Use Spark.")
                    properties = {k: v for k, v in properties.items() if k != "format-version"}
                given = {name: value for name, value in properties.items() if value is not None}
                updates.append({"action": "set-properties", "updates": given})
                updates.append(
                    {"action": "remove-properties", "removals": [*{*properties} - {*given}]}
                )
            case changes.SetPartitionField(field, is_dropped):
                spec = _respecified(base, spec, partition_field(base, field, struct, n), is_dropped)
                transforms.require_distinct(spec, struct)
            case changes.SetConstraint():
                raise Refused("cannot have a CHECK constraint. Iceberg has none.")
            case changes.AddColumn(column, parent):
                _add(_found(struct, parent)[1]["type"] if parent else struct, column, ids)
            case _:
                _change_column(base, struct, change)
    return [*schema_updates(base, struct), *spec_updates(base, spec), *updates]


def replaced(base: Metadata, struct: Json, definition: changes.TableDefinition) -> list[Json]:
    """For REPLACE TABLE. A column with the name and type of an old one keeps its id."""
    old, ids, fields = base.schema(), new_ids(base), []
    for field, own in zip(struct["fields"], definition.fields, strict=True):
        same = schema.child_named(old, own.name)
        is_kept = same and schema.spark_type(same) == schema.spark_type(field)
        (made,) = [same] if same and is_kept else schema.new_struct([own], ids)["fields"]
        fields.append(field | {"id": made["id"], "type": made["type"]})
    new = {"type": "struct", "schema-id": old["schema-id"], "fields": fields}
    spec = [partition_field(base, each, new, n) for n, each in enumerate(definition.partitioning)]
    if base.format_version == 1 and spec != base.spec():
        raise Refused(_OLD_PARTITIONING)
    comment = {"comment": definition.comment} if definition.comment else {}
    updates = altered(base, [changes.SetProperties({**definition.properties, **comment})])
    if base.content.get("default-sort-order-id"):
        updates.append({"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}})
        updates.append({"action": "set-default-sort-order", "sort-order-id": -1})
    return [*schema_updates(base, new), *spec_updates(base, spec), *updates]


def _is_same(one: Json, other: Json) -> bool:
    return all(one[name] == other[name] for name in ("source-id", "transform"))


def _respecified(base: Metadata, spec: list[Json], field: Json, is_dropped: bool) -> list[Json]:
    if base.format_version == 1:
        raise Refused(_OLD_PARTITIONING)
    others = [each for each in spec if not _is_same(each, field)]
    if is_dropped == (others == spec):
        raise Refused(f"is {'not' if is_dropped else 'already'} partitioned by {field['name']}.")
    return others if is_dropped else [*spec, field]


def _found(struct: Json, path: changes.Path) -> tuple[schema.IcebergType, Json]:
    """The field, after the type that holds it."""
    holder, field = struct, {"type": struct}
    for name in path:
        holder = field["type"]
        if (child := schema.child_named(holder, name)) is None:
            known = (each["name"] for each in schema.children(holder))
            raise Refused(f"has no column {'.'.join(path)}.{suggest(name, known)}")
        field = child
    return holder, field


def _set(holder: Json, field: Json, name: str, value: object) -> None:
    if holder["type"] == "struct":
        field[name] = value
    else:
        holder[field["name"] if name == "type" else f"{field['name']}-{name}"] = value


def _add(holder: schema.IcebergType, column: changes.ColumnDefinition, ids: Iterator[int]) -> None:
    if schema.kind_of(holder) != "struct" or schema.child_named(holder, column.name):
        raise Refused(f"cannot get {column.name}: it exists, or its parent is no struct.")
    if not column.nullable or column.generated:
        raise Refused(f"cannot get {column.name} as a NOT NULL or generated column.")
    (field,) = schema.new_struct([Field(column.name, column.type)], ids)["fields"]
    holder["fields"].append(field | ({"doc": column.comment} if column.comment else {}))


def _change_column(
    base: Metadata,
    struct: Json,
    change: changes.AlterColumn | changes.RenameColumn | changes.DropColumn | changes.MoveColumn,
) -> None:
    (holder, field), name = _found(struct, change.path), ".".join(change.path)
    if holder["type"] != "struct" and not isinstance(change, changes.AlterColumn):
        raise Refused(f"cannot rename, move or drop {name}, which is no field of a struct.")
    match change:
        case changes.RenameColumn(_, new_name):
            if schema.child_named(holder, new_name) not in (None, field):
                raise Refused(f"has a column {new_name} already.")
            field["name"] = new_name
        case changes.DropColumn():
            _require_unused(base, field, name)
            holder["fields"].remove(field)
            if not holder["fields"]:
                raise Refused(f"cannot lose {name}, which is the last of its fields.")
        case changes.MoveColumn(path, after):
            holder["fields"].remove(field)
            before = after and _found(struct, (*path[:-1], after))[1]
            holder["fields"].insert(holder["fields"].index(before) + 1 if before else 0, field)
        case changes.AlterColumn(_, kind, nullable, comment):
            if kind is not None and kind != schema.spark_type(field):
                wider = schema.new_type(Field(name, kind), count())
                if not schema.can_promote(field["type"], wider):
                    raise Refused(
                        f"cannot change {name} from {schema.spark_type(field)} to {kind}."
                    )
                _set(holder, field, "type", wider)
            if nullable is not None:
                _set(holder, field, "required", not nullable)
            if comment is not None and holder["type"] == "struct":
                field["doc"] = comment


def _require_unused(base: Metadata, field: Json, name: str) -> None:
    ids = {field["id"], *(path[-1]["id"] for path in schema.walk(field["type"]))}
    users = [*base.content["partition-specs"], *base.content.get("sort-orders", ())]
    used = {each.get("source-id") for user in users for each in user["fields"]}
    if ids & {*used, *base.schema().get("identifier-field-ids", ())}:
        raise Refused(f"cannot lose {name}, by which it is or was partitioned, sorted or keyed.")
