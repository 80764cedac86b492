"""What ALTER TABLE does to a table's schema and properties."""

import copy
import re

from tailrace.catalog import definitions as sql
from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import columns, properties, schema, settings
from tailrace.connectors.delta.layout import CONSTRAINT, MAPPING_MODE, TableLayout
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.datatypes import Field
from tailrace.errors import Refused, suggest

_OPERATIONS = {
    sql.AddColumn: "ADD COLUMNS",
    sql.RenameColumn: "RENAME COLUMN",
    sql.DropColumn: "DROP COLUMNS",
    sql.SetProperties: "SET TBLPROPERTIES",
}
_TIMESTAMPS = "delta.enableInCommitTimestamps"


def column_field(column: sql.ColumnDefinition) -> Json:
    notes = {"comment": column.comment, schema.GENERATED: column.generated}
    metadata = {key: value for key, value in notes.items() if value is not None}
    field = schema.new_field(Field(column.name, column.type))
    return field | {"nullable": column.nullable, "metadata": metadata}


class Alteration:
    """Its refusals lack their subject, as a layout's do."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._old = TableLayout.of(snapshot)
        self._old.require_features()
        self._struct, self._settings = copy.deepcopy(snapshot.struct), dict(snapshot.settings)
        self._partition_by = snapshot.partition_by
        self.description: str | None = snapshot.metadata.get("description")
        self.operation = ""

    def layout(self) -> TableLayout:
        return self._old.changed(self._struct, self._partition_by, self._settings)

    def apply(self, change: sql.Change) -> None:
        self.operation = self.operation or _OPERATIONS.get(type(change), "CHANGE COLUMN")
        match change:
            case sql.AddColumn(column, parent):
                if not column.nullable or column.generated:
                    raise Refused(f"cannot get {column.name} as NOT NULL or as generated.")
                self._require_free(fields := self._fields_at(parent), column.name)
                fields.append(column_field(column))
            case sql.MoveColumn(path, after):
                (fields := self._fields_at(path[:-1])).remove(field := self._field(path))
                before = after and self._field((*path[:-1], after))
                fields.insert(fields.index(before) + 1 if before else 0, field)
            case sql.RenameColumn(path, name):
                field = self._unused(path, "rename")
                self._require_free([f for f in self._fields_at(path[:-1]) if f != field], name)
                if len(path) == 1:
                    self._partition_by = [
                        name if n == field["name"] else n for n in self._partition_by
                    ]
                field["name"] = name
            case sql.DropColumn(path):
                (fields := self._fields_at(path[:-1])).remove(field := self._unused(path, "drop"))
                if not fields or (len(path) == 1 and field["name"] in self._partition_by):
                    raise Refused(f"cannot drop {field['name']}, a partition or its last field.")
            case sql.AlterColumn():
                self._alter_column(change)
            case sql.SetProperties(given):
                self._set_properties(dict(given))
            case sql.SetConstraint(name, condition):
                self._set_constraint(name, condition)
            case _:
                raise Refused("keeps its partitioning. To change that, replace the table.")

    def _alter_column(self, change: sql.AlterColumn) -> None:
        field = self._field(change.path)
        if change.type and change.type != (kind := columns.type_of(field["type"])):
            raise Refused(
                f"cannot change {field['name']} from {kind} to {change.type}. Overwrite the table "
                "with the option overwriteSchema."
            )
        if change.nullable is not None:
            field["nullable"] = change.nullable
        if change.comment is not None:
            field["metadata"]["comment"] = change.comment

    def _set_properties(self, given: dict[str, str | None]) -> None:
        self.description = given.pop("comment", self.description)
        for name in (name for name, value in given.items() if value is None):
            self._settings.pop(properties.canonical_name(name), None)
        self._settings |= properties.checked({k: v for k, v in given.items() if v is not None})
        old, new = (each.get(MAPPING_MODE, "none") for each in (self._old.settings, self._settings))
        if old.lower() != new.lower() and (old.lower(), new.lower()) != ("none", "name"):
            raise Refused(f"cannot change {MAPPING_MODE} from {old} to {new}.")
        if settings.is_on(self._settings, _TIMESTAMPS) > settings.is_on(
            self._old.settings, _TIMESTAMPS
        ):
            raise Refused(f"can have {_TIMESTAMPS} set only when it is created, or by Spark.")

    def _set_constraint(self, name: str, condition: str | None) -> None:
        key = CONSTRAINT + name.lower()
        self.operation = "ADD CONSTRAINT" if condition else "DROP CONSTRAINT"
        if (key in self._settings) == bool(condition):
            raise Refused(f"has {'a' if condition else 'no'} constraint named {name}.")
        if condition:
            self._settings[key] = condition
        else:
            del self._settings[key]

    def _unused(self, path: sql.Path, verb: str) -> Json:
        """The field, unless files or the table's own SQL know it by its name."""
        field, old = self._field(path), self._old
        if not old.is_mapped:
            raise Refused(f"cannot {verb} a column until {MAPPING_MODE} is set to name.")
        word = re.compile(rf"(?<!\w){re.escape(field['name'])}(?!\w)", re.IGNORECASE)
        texts = [*old.conditions().values(), *old.expressions(schema.GENERATED).values()]
        texts.append(old.settings.get("delta.dataSkippingStatsColumns", ""))
        if text := next(filter(word.search, texts), None):
            raise Refused(f"cannot {verb} {field['name']}, which it uses in {text}.")
        return field

    def _field(self, path: sql.Path) -> Json:
        fields = self._fields_at(path[:-1])
        if not (field := columns.field_named({"fields": fields}, path[-1])):
            advice = suggest(path[-1], [each["name"] for each in fields])
            raise Refused(f"has no column {'.'.join(path)}.{advice}")
        return field

    def _fields_at(self, path: sql.Path) -> list[Json]:
        """Those of a struct, to change in place. A path may lead through `element` or `value`."""
        kind = self._struct
        for name in path:
            if not (field := columns.field_named({"fields": schema.children(kind)}, name)):
                raise Refused(f"has no column {'.'.join(path)}.")
            kind = field["type"]
        if isinstance(kind, str) or kind["type"] != "struct":
            raise Refused(f"has {'.'.join(path)} as no struct.")
        fields: list[Json] = kind["fields"]
        return fields

    @staticmethod
    def _require_free(fields: list[Json], name: str) -> None:
        if columns.field_named({"fields": fields}, name):
            raise Refused(f"has a column {name} already.")
