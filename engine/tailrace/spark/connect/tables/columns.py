"""Fitting a frame's columns to a table's."""

from collections.abc import Mapping, Sequence

from tailrace.catalog.definitions import ColumnDefinition
from tailrace.catalog.plain import PlainTable
from tailrace.catalog.tables import Table
from tailrace.datatypes.semantics import overriding
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.tree import Expr, literal
from tailrace.planner.logical.nodes import NamedExpr, project
from tailrace.sql.row_changes.assignments import stored_as
from tailrace.sql.scope import Relation


def column_named(name: str, columns: Sequence[ColumnDefinition]) -> ColumnDefinition:
    if (found := next((c for c in columns if c.name.lower() == name.lower()), None)) is None:
        raise QueryError(f"there is no column {name}.{suggest(name, [c.name for c in columns])}")
    return found


def by_name(frame: Relation, table: Table) -> Relation:
    """A table format's writer matches the columns itself, since it can add those that are new."""
    if not isinstance(table, PlainTable):
        return frame
    columns = table.describe().columns
    _require_count(frame, columns)
    return filled(frame, columns, named_values(frame, columns))


def named_values(frame: Relation, columns: Sequence[ColumnDefinition]) -> dict[str, Expr]:
    wanted = distinct_columns([each.name for each in frame.shown()], columns)
    pairs = zip(wanted, frame.shown(), strict=True)
    return {column.name: stored_as(value, column.type, column.name) for column, value in pairs}


def positional_values(frame: Relation, columns: Sequence[ColumnDefinition]) -> dict[str, Expr]:
    _require_count(frame, columns)
    return {c.name: converted(v, c) for c, v in zip(columns, frame.shown(), strict=True)}


def converted(value: Expr, column: ColumnDefinition) -> Expr:
    """As in Spark, a value that does not fit fails in any mode."""
    try:
        with overriding(ansi=True):
            return cast(value, column.type)
    except QueryError:
        raise QueryError(
            f"[INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST] {column.name} is {column.type}, "
            f"which cannot take a {value.type}."
        ) from None


def filled(
    frame: Relation, columns: Sequence[ColumnDefinition], values: Mapping[str, Expr]
) -> Relation:
    """A column with no value is null, unless the table's writer computes it."""
    items = [
        NamedExpr.named(values.get(column.name) or literal(None, column.type), column.name)
        for column in columns
        if column.name in values or not column.generated
    ]
    return Relation.of(project(frame.node, items))


def distinct_columns(
    names: Sequence[str], columns: Sequence[ColumnDefinition]
) -> list[ColumnDefinition]:
    require_distinct(names)
    return [column_named(name, columns) for name in names]


def require_distinct(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            raise QueryError(f"[COLUMN_ALREADY_EXISTS] the column {name} comes twice. Rename one.")
        seen.add(name.lower())


def partition_columns(table: Table, given: Sequence[str]) -> list[str]:
    """What a write to the table passes as `partitionBy`."""
    if not isinstance(table, PlainTable):
        return list(given)
    own = table.describe().partition_columns
    if given and list(map(str.lower, given)) != list(map(str.lower, own)):
        raise QueryError(
            f"the table is partitioned by ({', '.join(own)}), not by ({', '.join(given)}). Remove "
            "partitionBy."
        )
    return own


def _require_count(frame: Relation, columns: Sequence[ColumnDefinition]) -> None:
    if (count := len(frame.shown())) != len(columns):
        kind = "TOO_MANY" if count > len(columns) else "NOT_ENOUGH"
        raise QueryError(
            f"[INSERT_COLUMN_ARITY_MISMATCH.{kind}_DATA_COLUMNS] the rows have {count} columns, "
            f"and the table takes {len(columns)}: {', '.join(c.name for c in columns)}."
        )
