"""Spark SQL over the state and the dead letters, a piece at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path

import duckdb
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace import temporary
from tailrace.checkpoint.records import Blob, Commit, Run
from tailrace.duckdb_io.database import Database
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.escapes import repaired
from tailrace.expressions.to_text import json_object
from tailrace.expressions.tree import Column, Spelling
from tailrace.inspection import dead_letters
from tailrace.inspection.reader import Checkpoint
from tailrace.inspection.spellings import distinct
from tailrace.inspection.tables import StateTable, state_tables
from tailrace.operators.base import Statement
from tailrace.planner.logical import nodes
from tailrace.planner.physical.stages import Stages
from tailrace.planner.rewrites.column_pruning import prune
from tailrace.planner.rewrites.pushdown import push_filters
from tailrace.sql.compiler import planning
from tailrace.sql.planner import Planner
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import Text
from tailrace.state import rows as state_rows
from tailrace.state.budget import Budget
from tailrace.state.rows import HEADER, HashRange
from tailrace.state.runs import range_of, runs_within

Pieces = Callable[[list[int]], Iterator[pa.Table]]
"""A table's rows, with the columns at the given positions."""

PIECE_BYTES = 16 << 20
_BUDGET = Budget(768 << 20)  # It may share a head pod's memory with the driver.
_RESULT_ROWS = 8192


def query_state(
    checkpoint: Checkpoint, sql: str, *, as_json: bool = False, limit: int | None = None
) -> Iterator[pa.Table]:
    """At least one table. Its columns are text, or with `as_json`, one column of objects."""
    tables = state_tables(checkpoint.metadata.as_of(checkpoint.history().commit))
    stages, names = _planned(checkpoint, tables, Text("--sql", sql), as_json, limit)
    [(outlet, _)] = stages.outputs
    statement = stages.statics[0].feed if stages.statics else outlet
    used = {n: t for n, t in enumerate(tables) if f"stored_{t.name}" in statement.reads}
    with (
        _fetched(checkpoint, list(used)) as (commit, folder),
        closing(_StreamingDatabase(stages.layouts, stages.kernels, _BUDGET)) as database,
    ):
        for n, table in used.items():
            rows = partial(_live_rows, table, commit, commit.state[n], folder)
            database.stream(f"stored_{table.name}", rows)
        if dead_letters.TABLE in statement.reads:
            database.stream(dead_letters.TABLE, dead_letters.reader_of(checkpoint).rows)
        for piece in database.results(statement):
            yield piece.rename_columns(names)


def _planned(
    checkpoint: Checkpoint, tables: list[StateTable], text: Text, as_json: bool, limit: int | None
) -> tuple[Stages, list[str]]:
    relations = {table.name: table.relation for table in tables if table.name}
    if len(relations) == 1:
        [relations["state"]] = relations.values()
    with planning(text, checkpoint.metadata.shape.time_zone):
        plan = Planner(text, {**relations, dead_letters.TABLE: _letters}).plan(text.query())
        plan = nodes.Limit(children=(plan,), count=limit) if limit else plan
        names = list(distinct(column.name for column in plan.columns))
        items = [nodes.Item.named(repaired(cast(c, dt.STRING)), c.name) for c in plan.columns]
        if as_json:
            items = [nodes.Item.named(json_object(names, [*plan.columns], keep_nulls=True), "json")]
        plan = prune(push_filters(nodes.project(plan, items)))
        return Stages(plan, "append", [lambda result: result]), [c.name for c in plan.columns]


def _letters() -> Relation:
    fields = (
        Column(type=f.type, name=f.name, spelling=Spelling(f.name)) for f in dead_letters.FIELDS
    )
    scan = nodes.Scan(table=dead_letters.TABLE, stream=False, fields=dict(enumerate(fields)))
    return Relation.of(scan)


@contextmanager
def _fetched(checkpoint: Checkpoint, places: list[int]) -> Iterator[tuple[Commit, Path]]:
    """One commit's runs on local disk, where cleanup cannot take them half way through."""
    with temporary.directory("inspect") as folder:

        def keep(blob: Blob, data: bytes) -> None:
            with temporary.writing():
                _copy_of(Path(folder), blob).write_bytes(data)

        history, faults = checkpoint.read_newest(
            lambda history: (run.blob for n in places for run in history.commit.state[n]), keep
        )
        if faults:
            raise faults[0]
        yield history.commit, Path(folder)


def _copy_of(folder: Path, blob: Blob) -> Path:
    return folder / Path(blob.key).name


def _live_rows(
    table: StateTable, commit: Commit, runs: list[Run], folder: Path, positions: list[int]
) -> Iterator[pa.Table]:
    wanted = [f"f{n}" for n in positions]
    read = list(dict.fromkeys([*HEADER, *wanted, f"f{table.tombstone or 0}"]))

    def rows_of(run: Run) -> pa.Table:
        with pa.memory_map(str(_copy_of(folder, run.blob))) as file:
            return range_of(run).slice(state_rows.from_bytes(file.read_buffer())).select(read)

    for piece in HashRange.share(0, 1).pieces(sum(run.size for run in runs), PIECE_BYTES):
        if parts := list(map(rows_of, runs_within(runs, piece))):
            yield table.live(state_rows.newest(parts), commit).select(wanted)


class _Stream:
    """DuckDB asks for a new stream at each scan."""

    def __init__(self, schema: pa.Schema, pieces: Pieces, failures: list[QueryError]) -> None:
        self._used, self._pieces, self._failures = schema, pieces, failures
        self._schema = schema or pa.schema({"f0": pa.int8()})

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._schema, self._batches())
        return reader.__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for rows in self._pieces([int(name[1:]) for name in self._used.names]):
                columns = map(dt.relabel, rows.columns, self._used.types)
                shown = list(columns) or [pa.nulls(len(rows), pa.int8())]
                yield from pa.Table.from_arrays(shown, schema=self._schema).to_batches()
        except QueryError as error:
            self._failures.append(error)  # DuckDB would pass on only its traceback.
            raise


class _StreamingDatabase(Database):
    def stream(self, name: str, pieces: Pieces) -> None:
        self._connection.register(name, _Stream(self._schemas[name], pieces, self._failures))

    @cached_property
    def _failures(self) -> list[QueryError]:
        return []

    def results(self, statement: Statement) -> Iterator[pa.Table]:
        """With `execute`, DuckDB would hold the whole result."""
        sql = statement.sql
        parameters = {name: int(time.time() * 1e6) for name in statement.parameters} or None
        try:
            reader = self._connection.sql(sql, params=parameters).to_arrow_reader(_RESULT_ROWS)
            yield reader.schema.empty_table()
            yield from (pa.Table.from_batches([batch]) for batch in reader)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            cause = str(error).partition("\n")[0].split(" Error: ")[-1]
            raise next(iter(self._failures), QueryError(f"--sql: {cause}")) from None
