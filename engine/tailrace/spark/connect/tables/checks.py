"""Trying a table's own SQL before the table takes it."""

from collections.abc import Sequence

from tailrace.catalog.definitions import ColumnDefinition
from tailrace.catalog.tables import Table
from tailrace.datatypes import Field, arrow_schema
from tailrace.errors import QueryError
from tailrace.planner.logical import nodes
from tailrace.spark.connect.bounded import table_of
from tailrace.spark.connect.frames import Rows
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.relations.named_tables import read_table
from tailrace.sql.planner import Planner
from tailrace.sql.syntax import SqlText


def require_computable(planner: ConnectPlanner, columns: Sequence[ColumnDefinition]) -> None:
    given = tuple(Field(column.name, column.type) for column in columns if not column.generated)
    for column in (each for each in columns if each.generated):
        text = SqlText(f"The generated column {column.name}", column.generated or "")
        frame = planner.rows(Rows(given, arrow_schema(given).empty_table()))
        value = Planner(text, {}).resolver(frame).per_row(text.expression(), "a generated column")
        if value.type != column.type:
            raise QueryError(
                f"[DELTA_GENERATED_COLUMNS_EXPR_TYPE_MISMATCH] {column.name} is {column.type}, "
                f"and its expression gives a {value.type}. Add a CAST."
            )


def require_met(planner: ConnectPlanner, table: Table, condition: str) -> None:
    frame, text = read_table(planner, table), SqlText("The check", f"({condition}) IS NOT TRUE")
    broken = Planner(text, {}).resolver(frame).conditions(text.expression(), "a check")
    if table_of(planner, nodes.Limit(count=1).over(nodes.where(frame.node, broken))).num_rows:
        raise QueryError(
            f"[DELTA_NEW_CHECK_CONSTRAINT_VIOLATION] the table has rows for which {condition} "
            "does not hold. Nothing was changed. Correct or delete those rows first."
        )
