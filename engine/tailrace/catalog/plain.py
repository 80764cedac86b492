"""A table that is just a folder of files, whose columns the catalog keeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tailrace.catalog.definitions import (
    AddColumn,
    AlterColumn,
    Change,
    SetProperties,
    TableDefinition,
)
from tailrace.catalog.tables import Role, Table
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import QueryError, Refused

PLAIN_FORMATS = ("parquet", "json", "csv", "orc", "avro", "text", "xml")
Edit = Callable[[TableDefinition], TableDefinition]
_ONLY_FOR_INFERENCE = ("inferschema", "mergeschema", "samplingratio")


class PlainTable(Table):
    def __init__(
        self, definition: TableDefinition, save: Callable[[Edit], None] | None = None
    ) -> None:
        """Without `save`, it is a folder that a query names by its path, and has no columns."""
        assert definition.location
        self.format, self.location = definition.format, definition.location
        self._definition, self._save = definition, save

    def describe(self) -> TableDefinition:
        return self._definition

    def spark_options(self) -> Mapping[str, str]:
        return {**self._definition.options, "path": self.location}

    def manifest_fields(self, role: Role) -> dict[str, Any]:
        given = self._definition.options.items()
        options = {k.lower(): v for k, v in given if k.lower() not in _ONLY_FOR_INFERENCE}
        files: dict[str, Any] = {"path": self.location}
        fields: dict[str, Any] = {"files": files, "format": self.format}
        if role == "sink":
            files["partitionBy"] = self._definition.partition_columns
        else:
            fields["schema"] = as_ddl(self._definition.fields)
        compression = options.pop("compression", None)
        if compression and role == "sink":
            files["compression"] = compression.lower()
        if self.format == "csv":
            fields["csv"] = {
                "header": options.pop("header", "false").lower() == "true",
                "separator": options.pop("sep", None) or options.pop("delimiter", ","),
                "escape": "\\",
            }
        if options:
            raise Refused(
                f"the table has the option {min(options)}, which only a PySpark job honours. Use "
                f"files, with the path {self.location}."
            )
        return fields

    def alter(self, changes: Sequence[Change]) -> None:
        if not self._save:
            self.refuse("ALTER TABLE by path")

        def edit(definition: TableDefinition) -> TableDefinition:
            for change in changes:
                definition = self._changed(definition, change)
            return definition

        self._save(edit)

    def _changed(self, table: TableDefinition, change: Change) -> TableDefinition:
        columns, names = list(table.columns), [c.name.lower() for c in table.columns]
        match change:
            case SetProperties(given):
                merged = {"comment": table.comment, **table.properties, **given}
                kept = {key: value for key, value in merged.items() if value is not None}
                return replace(table, comment=kept.pop("comment", None), properties=kept)
            case AddColumn(column, ()) if column.nullable and self.format != "text":
                if column.name.lower() in names:
                    raise QueryError(f"[COLUMN_ALREADY_EXISTS] there is a column {column.name}.")
                columns.insert(len(columns) - len(table.partitioning), column)
            case AlterColumn((name,), None, None, comment):
                if name.lower() not in names:
                    raise QueryError(f"there is no column {name}.")
                at = names.index(name.lower())
                columns[at] = replace(columns[at], comment=comment)
            case _:
                self.refuse("any change but a new last column, a comment or a property")
        return replace(table, columns=tuple(columns))


def as_plain(definition: TableDefinition) -> TableDefinition:
    """Refuses what a folder cannot keep. As in Spark, the partition columns come last."""
    name, by = definition.format, definition.partition_columns
    if name not in PLAIN_FORMATS:
        raise Refused(
            f"a table of the format {name} is not supported. Use delta, iceberg or a format of "
            "files, or else a temporary view."
        )
    if len(by) < len(definition.partitioning):
        raise Refused(f"a partition transform is not supported for {name}. Use iceberg.")
    if any(column.generated for column in definition.columns):
        raise Refused(f"a generated column is not supported for {name}. Use delta.")
    if len(by) == len(definition.columns):
        raise QueryError("[ALL_PARTITION_COLUMNS_NOT_ALLOWED] the files need at least one column.")
    columns = {column.name: replace(column, nullable=True) for column in definition.columns}
    last = [columns.pop(each) for each in by]
    return replace(definition, columns=(*columns.values(), *last))
