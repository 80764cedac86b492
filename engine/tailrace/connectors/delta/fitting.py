"""Fitting rows to a table: its names and types, generated columns, defaults and constraints."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import columns, schema
from tailrace.connectors.delta.layout import TableLayout
from tailrace.connectors.mutable.rewriting import conformed
from tailrace.connectors.protocols.expressions import CompileExpression, RowExpression
from tailrace.datatypes import Field
from tailrace.errors import BadInput, QueryError, Refused, excerpt


class RowFitter:
    """Making one refuses a table whose SQL cannot be evaluated."""

    def __init__(self, url: str, layout: TableLayout, compile_sql: CompileExpression) -> None:
        self._url, self.layout, self._compile_sql = url, layout, compile_sql
        self._fields = columns.type_of(layout.struct).fields
        self._generated = layout.expressions(schema.GENERATED)
        self._computed = layout.expressions(schema.DEFAULT) | self._generated
        self._values = {
            field.name: self._compiled(f"the column {field.name}", sql, field.type)
            for field in self._fields
            if (sql := self._computed.get(field.name))
        }
        self._constraints = {
            what: self._compiled(what, sql, dt.BOOLEAN)
            for name, sql in layout.conditions().items()
            if (what := f"the constraint {name} ({sql})")
        }

    def __call__(self, rows: pa.Table) -> pa.Table:
        """The result has the table's computed columns, but not others that the rows lack."""
        try:
            return self._fitted(rows)
        except BadInput as error:
            raise BadInput(
                f"The Delta table at {self._url} {error} Nothing was committed. Filter out or fix "
                "such rows in the query, and run again."
            ) from None

    def _fitted(self, rows: pa.Table) -> pa.Table:
        given = dict(zip(map(str.lower, rows.column_names), rows.columns, strict=True))
        fitted = {
            field["name"]: self._conformed(given[field["name"].lower()], field)
            for field in self.layout.fields(given)
        }
        # A generated column may use a default, but no other generated column.
        computed = self.layout.fields(self._values)
        for field in sorted(computed, key=lambda field: field["name"] in self._generated):
            if (name := field["name"]) not in fitted:
                values = _evaluated(self._values[name], pa.table(fitted))
                fitted[name] = self._conformed(values, field)
            elif name in self._generated:
                self._require_generated(name, pa.table(fitted))
        rows = pa.table(
            {field["name"]: fitted[field["name"]] for field in self.layout.fields(fitted)}
        )
        for what, condition in self._constraints.items():
            _require(what, condition, rows)
        return rows

    def _conformed(self, column: pa.ChunkedArray, field: Json) -> pa.Array:
        values, name = pa.concat_arrays([pa.nulls(0, column.type), *column.chunks]), field["name"]
        if name in self.layout.partition_by and values.type == pa.string():
            values = pc.if_else(pc.equal(values, ""), None, values)  # As Spark.
        schema.require_values(values, field, name)
        return schema.conform(values, field, name)

    def _require_generated(self, name: str, rows: pa.Table) -> None:
        kind = next(field.type for field in self._fields if field.name == name)
        quoted, sql = name.replace("`", "``"), self._generated[name]
        value = f"({sql})" if kind.is_nested else f"CAST(({sql}) AS {kind})"
        what = f"the generated column {name} ({sql})"
        _require(what, self._compiled(what, f"`{quoted}` <=> {value}", dt.BOOLEAN), rows)

    def _compiled(self, what: str, sql: str, kind: dt.Type) -> RowExpression:
        try:
            return self._compile_sql(sql, self._fields, Field(what, kind))
        except QueryError as error:
            raise Refused(
                f"The Delta table at {self._url} has SQL that cannot be evaluated, in {error}"
            ) from None


def _evaluated(expression: RowExpression, rows: pa.Table) -> pa.ChunkedArray:
    return expression.evaluate(conformed(rows, expression.uses) if expression.uses else rows)


def _require(what: str, condition: RowExpression, rows: pa.Table) -> None:
    """In Delta, a null result is a violation too."""
    if (index := pc.index(_evaluated(condition, rows).fill_null(False), False).as_py()) >= 0:
        row = conformed(rows.slice(index, 1), condition.uses)
        values = ", ".join(f"{name} = {excerpt(str(row[name][0]))}" for name in row.column_names)
        raise BadInput(
            f"has {what}, which a row breaks: {values}. [DELTA_VIOLATE_CONSTRAINT_WITH_VALUES]"
        )
