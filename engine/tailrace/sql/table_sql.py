"""Gives sinks the means to compile their tables' SQL. Executors load the planner only for that."""

from dataclasses import dataclass

from tailrace.connectors.protocols.expressions import RowExpression
from tailrace.datatypes import Field
from tailrace.datatypes.semantics import Semantics


@dataclass(frozen=True)
class TableSql:
    semantics: Semantics

    @property
    def zone(self) -> str:
        return self.semantics.zone

    def __call__(self, sql: str, fields: tuple[Field, ...], result: Field) -> RowExpression:
        from tailrace.sql.row_expressions import compiled

        return compiled(self.semantics, sql, fields, result)
