"""Columns that go around DuckDB come out as they would have come out of it."""

import random
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from tailrace.datatypes import arrow_schema
from tailrace.duckdb_io.database import Database
from tailrace.errors import QueryError
from tailrace.spec.loader import load_manifest
from tailrace.sql.compiler import compile_query
from tailrace.state.budget import Budget

from tests.support.local import run

SCHEMA = """n INT, s STRING, d DECIMAL(9, 2), m MAP<STRING, INT>,
    c STRUCT<at: TIMESTAMP, tags: ARRAY<STRING>, place: STRUCT<city: STRING, zip: INT>>"""


def drawn(draw, n):
    def maybe(value):
        return None if draw.random() < 0.15 else value

    place = maybe({"city": maybe(f"c{n}"), "zip": maybe(n % 7)})
    tags = maybe([maybe(f"t{k}") for k in range(n % 3)])
    customer = {"at": maybe(datetime.fromtimestamp(n, UTC)), "tags": tags, "place": place}
    values = {"s": "é" * (n % 5), "d": Decimal(n) / 100, "m": [("k", maybe(n))], "c": customer}
    return {"n": n} | {name: maybe(value) for name, value in values.items()}


@pytest.fixture(scope="module")
def records():
    draw = random.Random(1)
    return [drawn(draw, n) for n in range(6000)]


def compiled(sql):
    source = {"name": "t", "files": {"path": "unused"}, "format": "parquet", "schema": SCHEMA}
    spec = {"sources": [source], "sql": sql, "sink": {"memory": {}}}
    return compile_query(load_manifest({"spec": spec}).spec)


def results(query, statement, records):
    whole = pa.Table.from_pylist(records, arrow_schema(query.sources["t"].request.fields))
    rows = pa.Table.from_batches(whole.to_batches(1700)).slice(3)
    with closing(Database(query.layouts, query.kernels)) as database:
        return list(database.stream(statement, input_0=rows))


@pytest.mark.parametrize("part_bytes", [1 << 14, 1 << 24])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT c, m, s, s AS again, c.place.city, c.tags, c.at FROM t",
        "SELECT n + 1, c.place, upper(s), d FROM t",
        "SELECT * FROM t WHERE n % 997 > 0",
        "SELECT * FROM t WHERE c.place.zip IN (1, 2, 3, 4, 5, 9, 10)",
        "SELECT * FROM t WHERE n BETWEEN 2000 AND 4000",
        "SELECT * FROM t WHERE n < 0",
        "SELECT p.city, k FROM (SELECT c.place p, n * 2 k FROM t WHERE d > 1) WHERE k % 3 = 0",
        "SELECT named_struct('a', s, 'b', n + 1).a, current_date() IS NULL FROM t",
    ],
)
def test_the_result_is_duckdbs(sql, part_bytes, records, monkeypatch):
    monkeypatch.setattr(Budget, "part_bytes", part_bytes)
    feed = (query := compiled(sql)).sink_plans[0].feed
    assert feed.bypass
    parts = results(query, feed, records)
    expected = pa.concat_tables(results(query, replace(feed, bypass=None), records))
    assert pa.concat_tables(parts).equals(expected)
    assert pa.concat_tables([*parts, expected]).num_rows == 2 * len(expected)


def test_a_computed_column_still_fails(records):
    query = compiled("SELECT s, 1 DIV (n - 5000) FROM t")
    with pytest.raises(QueryError, match="DIVIDE_BY_ZERO"):
        results(query, query.sink_plans[0].feed, records)


def test_state_mixes_rows_of_large_and_small_batches(project):
    sources = [project.source("k INT, c STRUCT<tags: ARRAY<STRING>>, m MAP<STRING, INT>")]
    sql = "SELECT a.k, a.c.tags, b.m FROM t a JOIN t b ON a.k = -b.k WHERE a.k > 0"
    found = []
    for keys in range(1, 5000), [-7, 0], range(-9000, -4990):
        project.add([{"k": k, "c": {"tags": [str(k)]}, "m": {"k": k}} for k in keys])
        found += run(project.spec(sources, sql), executors=1).rows()
    assert found == [(k, [str(k)], [("k", -k)]) for k in (7, *range(4991, 5000))]
