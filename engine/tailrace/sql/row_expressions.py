"""SQL that a table keeps about its own rows: constraints, generated columns and defaults."""

import time
from contextlib import closing
from functools import lru_cache

import pyarrow as pa

from tailrace.connectors.protocols.expressions import RowExpression
from tailrace.datatypes import Field
from tailrace.datatypes.semantics import Semantics, using
from tailrace.duckdb_io.database import Database, public_table
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical.nodes import NamedExpr, Scan, project
from tailrace.planner.physical.stages import Stages
from tailrace.planner.rewrites.positions import with_positions
from tailrace.sql.compiler import planning
from tailrace.sql.planner import Planner
from tailrace.sql.row_changes.assignments import stored_as
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText


def resolved(sql: str, place: str, row: Relation | None) -> Expr:
    tree = (text := SqlText(place, sql)).expression()
    value = Planner(text, {}).resolver(row).per_row(tree, "a table's definition")
    text.require_read(tree)
    return value


@lru_cache(256)
def compiled(
    semantics: Semantics, sql: str, fields: tuple[Field, ...], result: Field
) -> RowExpression:
    with using(semantics), planning(SqlText(result.name, sql), semantics.zone):
        columns = (Column(type=field.type, name=field.name) for field in fields)
        scan = Scan(table="given", stream=False, fields=dict(enumerate(columns)))
        value = stored_as(resolved(sql, result.name, Relation.of(scan)), result.type, result.name)
        used = {n: column for n, column in scan.fields.items() if column.id in value.columns()}
        rows = Scan(table="given", stream=False, fields=used)
        plan = with_positions(project(rows, [NamedExpr.named(value, "")]))
        stages = Stages(plan, "append", [lambda node: node])
    [(statement, _)], names = stages.outputs, [column.name for column in used.values()]

    def evaluate(rows: pa.Table) -> pa.ChunkedArray:
        with closing(Database(stages.layouts, stages.kernels)) as database:
            values = database.run(statement, int(time.time() * 1000), given=rows.select(names))
        return public_table(values, [result])[0]

    return RowExpression([fields[n] for n in used], evaluate)
