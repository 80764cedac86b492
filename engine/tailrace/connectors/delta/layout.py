"""What a table asks of the files that are added to it, and the features that we refuse."""

import json
import zlib
from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json, Record
from tailrace.connectors.columns import find_name
from tailrace.connectors.delta import constraints, schema
from tailrace.datatypes import Field
from tailrace.errors import Refused, excerpt, suggest

# Features that do not affect an append, and those that are handled or refused where they apply.
_KNOWN_FEATURES = {
    *("appendOnly", "changeDataFeed", "deletionVectors", "domainMetadata", "v2Checkpoint"),
    *("typeWidening", "vacuumProtocolCheck", "timestampNtz", "variantType", "clustering"),
    *("invariants", "checkConstraints", "columnMapping", "allowColumnDefaults"),
    *("generatedColumns", "identityColumns"),
}
_REFUSED_COLUMNS = {"delta.generationExpression": "generated", "delta.identity.start": "identity"}


class TableLayout(Record):
    writer_version: int
    features: list[str]
    struct: Json
    partition_by: list[str]
    settings: dict[str, str]

    @classmethod
    def for_new_table(cls, columns: Sequence[Field], partition_by: Sequence[str]) -> "TableLayout":
        names, has_ntz = [f.name for f in columns], dt.struct_of(columns).contains("timestamp_ntz")
        for wanted in partition_by:
            if not find_name(wanted, names):
                raise Refused(
                    f"cannot be partitioned by {excerpt(wanted)}, which is no column of the result."
                    + suggest(wanted, names)
                )
        return cls(
            writer_version=7 if has_ntz else 1,
            features=["timestampNtz"] if has_ntz else [],
            struct=schema.new_type(dt.struct_of(columns)),
            partition_by=list({find_name(name, names) or name: None for name in partition_by}),
            settings={},
        )

    @property
    def is_mapped(self) -> bool:
        return self.settings.get("delta.columnMapping.mode", "none").lower() != "none"

    def fields(self, names: Collection[str]) -> list[Json]:
        folded = {name.lower() for name in names}
        return [field for field in self.struct["fields"] if field["name"].lower() in folded]

    def conditions(self) -> dict[str, str]:
        found = {
            key.removeprefix("delta.constraints."): condition
            for key, condition in self.settings.items()
            if key.startswith("delta.constraints.")
        }
        for path, field in schema.walk(self.struct):
            if invariant := field["metadata"].get("delta.invariants"):
                found[f"on {'.'.join(path)}"] = json.loads(invariant)["expression"]["expression"]
        return found

    def fingerprint(self, names: Collection[str]) -> int:
        """Changes if files with these columns may no longer be right for the table."""
        written = [
            (schema.stored_name(f), f["nullable"], schema.declared_text_type(f), f["type"])
            if isinstance(f["type"], str)
            else (schema.stored_name(f), f["nullable"])
            for _, f in schema.walk({"type": "struct", "fields": self.fields(names)})
        ]
        required = [field["name"] for field in self.struct["fields"] if not field["nullable"]]
        rules = [written, required, self.partition_by, sorted(self.conditions().values())]
        return zlib.crc32(json.dumps(rules).encode())

    def require_fit(self, columns: Sequence[Field], partition_by: Sequence[str]) -> None:
        self._require_features()
        schema.require_assignable(dt.struct_of(columns), self.struct)
        ours, theirs = ([n.lower() for n in names] for names in (partition_by, self.partition_by))
        if ours and list(dict.fromkeys(ours)) != theirs:
            raise Refused(
                f"is partitioned by ({', '.join(self.partition_by)}), which differs from "
                "partitionBy. Remove partitionBy."
            )
        given = {column.name.lower() for column in columns}
        for field in self.fields(theirs):
            if field["name"].lower() not in given:
                raise Refused(f"is partitioned by {field['name']}. Select it in the query.")
            if not isinstance(field["type"], str) or field["type"] == "binary":
                raise Refused(f"cannot be partitioned by {field['name']}, as it is no plain value.")
        if given <= set(theirs):
            raise Refused("needs a column that it is not partitioned by. Select one.")
        self.fitted(dt.arrow_schema(columns).empty_table())

    def fitted(self, rows: pa.Table) -> pa.Table:
        """Checks the rows against the table's rules, and converts them to its names and types."""
        given, columns = {name.lower(): name for name in rows.column_names}, {}
        for field in self.fields(given):
            name = field["name"]
            values = pa.concat_arrays(rows[given[name.lower()]].chunks)
            if name in self.partition_by and values.type == pa.string():
                values = pc.if_else(pc.equal(values, ""), None, values)  # As Spark.
            schema.require_values(values, field, name)
            columns[name] = schema.conform(values, field, name)
        for name, condition in self.conditions().items():
            absent = self.fields(constraints.names_in(name, condition) - given.keys())
            nulls = {f["name"]: pa.nulls(len(rows), schema.arrow_field(f).type) for f in absent}
            constraints.enforce_constraint(name, condition, pa.table(columns | nulls))
        return pa.table(columns)

    def _require_features(self) -> None:
        unknown = sorted(set(self.features) - _KNOWN_FEATURES)
        if unknown or self.writer_version > 7:
            what = ", ".join(unknown) or f"writer version {self.writer_version}"
            raise Refused(
                f"uses {what}, which Tailrace cannot keep intact. Write to another table, or "
                "remove it with ALTER TABLE ... DROP FEATURE."
            )
        for path, field in schema.walk(self.struct):
            kinds = [kind for key, kind in _REFUSED_COLUMNS.items() if key in field["metadata"]]
            if not (declared := schema.declared_text_type(field)).startswith("varchar("):
                kinds += filter(None, [declared])
            if kinds:
                raise Refused(
                    f"has the {kinds[0]} column {'.'.join(path)}, which Tailrace cannot fill as "
                    "Spark would. Write to a table in which it is a plain column."
                )
