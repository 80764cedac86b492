"""Has DuckDB plan every statement, so that one that it cannot run is refused at the start."""

from contextlib import closing
from dataclasses import replace

from tailrace.dataflow.continuous_rules import require_continuous_support
from tailrace.dataflow.graph import CompiledQuery
from tailrace.duckdb_io.database import Database


def check_statements(query: CompiledQuery) -> None:
    if query.spec.trigger.continuous:
        require_continuous_support(query)
    with closing(Database(query.layouts, query.kernels)) as database:
        for statement in (*(static.feed for static in query.statics), *query.statements):
            database.run(replace(statement, sql=f"SELECT * FROM ({statement.sql}) LIMIT 0"))
