"""How a sink evaluates its table's own SQL. Executors load the planner only if one does."""

from dataclasses import dataclass

import pyarrow as pa

from tailrace.datatypes import Field
from tailrace.datatypes.semantics import Semantics


@dataclass(frozen=True)
class TableSql:
    semantics: Semantics

    def __call__(
        self, sql: str, fields: tuple[Field, ...], result: Field, rows: pa.Table
    ) -> pa.ChunkedArray:
        from tailrace.sql.row_expressions import compiled

        return compiled(self.semantics, sql, fields, result)(rows)
