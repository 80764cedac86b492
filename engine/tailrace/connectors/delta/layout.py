"""What a table asks of the files that are added to it, and the changes that a write makes to it."""

import json
import uuid
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json, Record
from tailrace.connectors.columns import find_name
from tailrace.connectors.delta import evolution, protocol_versions, schema
from tailrace.connectors.delta.actions import now_ms
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.settings import is_on
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.statistics import as_json, indexed_paths
from tailrace.datatypes import Field
from tailrace.errors import Refused, excerpt, suggest

MAPPING_MODE, CONSTRAINT = "delta.columnMapping.mode", "delta.constraints."
_LAST_ID = "delta.columnMapping.maxColumnId"
_OF_THE_FEED = ("_change_type", "_commit_version", "_commit_timestamp")


@contextmanager
def naming(folder: TableFolder) -> Iterator[None]:
    """A layout's refusals lack their subject."""
    try:
        yield
    except Refused as error:
        if not str(error)[:1].islower():
            raise
        raise Refused(f"The Delta table at {folder.url} {error}") from None


def require_writable(snapshot: Snapshot) -> None:
    with naming(snapshot.folder):
        TableLayout.of(snapshot).require_features()


class TableLayout(Record):
    protocol: Json = {}  # noqa: RUF012  Pydantic copies a default.
    struct: Json
    partition_by: list[str]
    settings: dict[str, str]

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        return cls(
            protocol=snapshot.protocol,
            struct=snapshot.struct,
            partition_by=snapshot.partition_by,
            settings=snapshot.settings,
        )

    @classmethod
    def new(cls, struct: Json, partition_by: Sequence[str], settings: Mapping[str, str]) -> Self:
        return cls(struct={}, partition_by=[], settings={}).changed(struct, partition_by, settings)

    def changed(
        self,
        struct: Json | None = None,
        partition_by: Sequence[str] | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> Self:
        """With ids for new columns, and the protocol that it then needs."""
        given = dict(self.settings if settings is None else settings)
        struct = json.loads(json.dumps(struct or self.struct))
        if given.get(MAPPING_MODE, "none").lower() == "none":
            schema.require_plain_names(struct)
        else:
            last_id = int(self.settings.get(_LAST_ID, 0))
            # Files that were written without mapping keep their columns' names.
            keeps_names = bool(self.struct) and not self.is_mapped
            given[_LAST_ID] = str(schema.assign_ids(struct, last_id, keeps_names=keeps_names))
        names = [field["name"] for field in struct["fields"]]
        wanted = self.partition_by if partition_by is None else partition_by
        if unknown := next((name for name in wanted if not find_name(name, names)), None):
            raise Refused(
                f"cannot be partitioned by {excerpt(unknown)}, which is no column of it."
                + suggest(unknown, names)
            )
        layout = type(self)(
            protocol=protocol_versions.protocol_for(struct, given, self.protocol),
            struct=struct,
            partition_by=list({find_name(name, names) or name: None for name in wanted}),
            settings=protocol_versions.without_protocol(given),
        )
        layout._require_valid()
        return layout

    def evolved(self, columns: Sequence[Field]) -> Self:
        """With those of the columns and their struct fields that it lacks."""
        struct = evolution.evolved(self.struct, dt.struct_of(columns), widens=self.widens_types)
        return self if struct == self.struct else self.changed(struct)

    def actions_after(self, snapshot: Snapshot | None, **metadata: str | None) -> list[Json]:
        """The actions that give the table this layout, and such metadata as a description."""
        old = snapshot.metadata if snapshot else {"id": str(uuid.uuid4()), "createdTime": now_ms()}
        new = {"format": {"provider": "parquet", "options": {}}} | old | metadata
        if not snapshot or self != TableLayout.of(snapshot):
            new["schemaString"], new["configuration"] = as_json(self.struct), self.settings
            new["partitionColumns"] = self.partition_by
        new = {name: value for name, value in new.items() if value is not None}
        is_same = snapshot and snapshot.protocol == self.protocol
        actions = [] if is_same else [{"protocol": self.protocol}]
        is_kept = all(new.get(name) == old.get(name) for name in new | old)
        return actions if is_kept else [*actions, {"metaData": new}]

    @property
    def features(self) -> list[str]:
        return self.protocol.get("writerFeatures") or []

    @property
    def is_mapped(self) -> bool:
        return self.settings.get(MAPPING_MODE, "none").lower() != "none"

    @property
    def records_changes(self) -> bool:
        return is_on(self.settings, "delta.enableChangeDataFeed")

    @property
    def widens_types(self) -> bool:
        return is_on(self.settings, "delta.enableTypeWidening")

    @property
    def is_append_only(self) -> bool:
        return is_on(self.settings, "delta.appendOnly")

    def fields(self, names: Collection[str]) -> list[Json]:
        folded = {name.lower() for name in names}
        return [field for field in self.struct["fields"] if field["name"].lower() in folded]

    def expressions(self, key: str) -> dict[str, str]:
        """By column, the SQL under a key of its metadata."""
        return {
            f["name"]: f["metadata"][key] for f in self.struct["fields"] if key in f["metadata"]
        }

    def conditions(self) -> dict[str, str]:
        found = {
            key.removeprefix(CONSTRAINT): condition
            for key, condition in self.settings.items()
            if key.startswith(CONSTRAINT)
        }
        for path, field in schema.walk(self.struct):
            if invariant := field["metadata"].get("delta.invariants"):
                found[f"on {'.'.join(path)}"] = json.loads(invariant)["expression"]["expression"]
        return found

    def indexed(self) -> list[list[str]]:
        """The paths of the columns and struct fields that get statistics, as files name them."""
        fields = [f for f in self.struct["fields"] if f["name"] not in self.partition_by]
        wants_all = "clustering" in self.features
        return indexed_paths(fields, self.settings, is_mapped=self.is_mapped, wants_all=wants_all)

    def fingerprint(self, names: Collection[str]) -> int:
        """Changes if files with these columns may no longer be right for the table."""
        written = [
            (schema.stored_name(f), f["nullable"], schema.declared_text_type(f), f["type"])
            if isinstance(f["type"], str)
            else (schema.stored_name(f), f["nullable"])
            for _, f in schema.walk({"type": "struct", "fields": self.fields(names)})
        ]
        required = [field["name"] for field in self.struct["fields"] if not field["nullable"]]
        conditions = [*self.conditions().values(), *self.expressions(schema.GENERATED).values()]
        rules = [written, required, self.partition_by, sorted(conditions)]
        return zlib.crc32(json.dumps(rules).encode())

    def require_fit(self, columns: Sequence[Field], partition_by: Sequence[str]) -> None:
        self.require_features()
        schema.require_assignable(dt.struct_of(columns), self.struct)
        ours, theirs = ([n.lower() for n in names] for names in (partition_by, self.partition_by))
        if ours and list(dict.fromkeys(ours)) != theirs:
            raise Refused(
                f"is partitioned by ({', '.join(self.partition_by)}), which differs from "
                "partitionBy. Remove partitionBy."
            )
        given = {column.name.lower() for column in columns}
        for field in self.fields(theirs):
            if field["name"].lower() not in given and not schema.is_computed(field):
                raise Refused(f"is partitioned by {field['name']}. Select it in the query.")
        if given <= set(theirs):
            raise Refused("needs a column that it is not partitioned by. Select one.")

    def require_features(self) -> None:
        protocol_versions.require_writable(self.protocol["minWriterVersion"], self.features)
        for path, field in schema.walk(self.struct):
            declared = schema.declared_text_type(field)
            kind = "identity" if "delta.identity.start" in field["metadata"] else declared
            if kind and not kind.startswith("varchar("):
                raise Refused(
                    f"has the {kind} column {'.'.join(path)}, which Tailrace cannot fill as Spark "
                    "would. Write to a table in which it is a plain column."
                )
        for field in self.fields(self.partition_by):
            if not isinstance(field["type"], str) or field["type"] == "binary":
                raise Refused(f"cannot be partitioned by {field['name']}, as it is no plain value.")

    def require_plain_types(self) -> None:
        """To replace a file, every column must be written."""
        for field in self.struct["fields"]:
            schema.arrow_field(field)

    def _require_valid(self) -> None:
        self.require_features()
        if len(self.partition_by) == len(self.struct["fields"]):
            raise Refused("needs a column that it is not partitioned by. Add one.")
        if self.records_changes and (taken := self.fields(_OF_THE_FEED)):
            raise Refused(
                f"cannot have a change data feed and the column {taken[0]['name']}, which the feed "
                "adds. Drop or rename the column."
            )
