"""Plans over static rows, which run at once and in this process."""

import time
from contextlib import closing

import pyarrow as pa

from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.steps import Step
from tailrace.driver.tables import StaticTables
from tailrace.duckdb_io.database import Database, public_table
from tailrace.errors import QueryError, Refused
from tailrace.operators.base import Statement
from tailrace.planner.logical.nodes import Node
from tailrace.spark.connect.planner import Planning, Rows
from tailrace.spec.connectors.trial import MemorySink
from tailrace.spec.sinks import Sink
from tailrace.state.budget import Budget


class ExecutionError(QueryError):
    """A plan failed while it ran, as opposed to while it was analysed."""


def rows_of(planning: Planning, plan: Node, sink: Sink | None = None) -> Rows:
    """The plan's rows, in the form that the sink takes."""
    if plan.streaming:
        raise Refused("Queries with streaming sources must be executed with writeStream.start().")
    if sink is None and (known := planning.given_by(plan)) is not None:
        return known
    spec = planning.spec(sink=sink or Sink(memory=MemorySink()), output_mode="append")
    query, now_s = planning.compiled(plan, spec), time.time()
    [outlet] = query.outlets
    try:
        if sink or query.tables or any(type(step) is not Step for step in query.statics):
            storage = planning.session.storage_for(spec, planning.secrets)
            tables = StaticTables(query, storage, now_s, warn=lambda _: None).tables
            result = _run(query, outlet.feed, tables, now_s)
        else:
            result = _run(query, (query.statics or query.outlets)[0].feed, query.given, now_s)
    except QueryError as error:
        raise (ExecutionError(str(error)) if type(error) is QueryError else error) from None
    return Rows(outlet.columns, public_table(result, outlet.columns) if outlet.columns else result)


def _run(
    query: CompiledQuery, statement: Statement, tables: dict[str, pa.Table], now_s: float
) -> pa.Table:
    with closing(Database(query.layouts, query.kernels, Budget.of(query.spec.state))) as database:
        for name, rows in tables.items():
            database.hold(name, rows)
        return database.run(statement, int(now_s * 1000))
