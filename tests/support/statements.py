"""A query's statement over given tables, with and without the compiled kernels."""

import math
from contextlib import closing
from unittest.mock import patch

from pyarrow.types import is_date32, is_timestamp
from tailrace import QueryError
from tailrace.duckdb_io.database import Database, public_table
from tailrace.formats.by_column import Warmup
from tailrace.spec.loader import load_manifest
from tailrace.sql.compiler import compile_query

from tests.support.local import run_stateless


def plain(answer):
    """Comparable, even with NaN and far times."""
    if isinstance(answer, str):
        return answer
    return [repr(_times_as_numbers(column).to_pylist()) for column in answer.columns]


def _times_as_numbers(column):
    if is_timestamp(column.type):
        return column.cast("int64")
    return column.cast("int32") if is_date32(column.type) else column


def answers(schema, sql, tables):
    """For each table its result or its error: first from Python alone, and then from kernels."""
    source = {"name": "t", "files": {"path": "unused"}, "format": "parquet", "schema": schema}
    spec = {"sources": [source], "sql": sql, "sink": {"memory": {}}}
    query = compile_query(load_manifest({"spec": spec}).spec)

    def answer(table):
        try:
            return public_table(run_stateless(database, query, table), query.columns)
        except QueryError as error:
            return str(error)

    with closing(Database(query.layouts, query.kernels)) as database:
        with patch.object(Warmup, "ROWS", math.inf):
            slow = list(map(answer, tables))
        with patch.object(Warmup, "ROWS", 0):
            return slow, list(map(answer, tables))
