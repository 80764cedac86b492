"""A query without state keeps the order of its source's rows, and so does what depends on it.

Plans are drawn at random, each with a model in Python that says which rows it gives.
"""

import json
import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pytest
from pyspark.sql import functions as F
from tailrace.connectors.files import splits
from tailrace.dataflow.steps import OrderStep
from tailrace.executor import batch

from tests.support import local_spark
from tests.support.continuous import OFTEN, drain_flow, flow_until
from tests.support.local import launch_of, run, running

KEYS = 12
LISTED = (0, 1, 2, 3, 5, 7, 8, 9, 11)
# The table d has each of some keys once or twice, and any number of others.
MATCHES = {0: 1, 1: 2, 2: 1, 4: 2, 5: 1, 7: 1, 8: 2, 10: 1}
# SQL over a relation with the columns id and k, and the keys that it makes of one row's.
STEPS = [
    ("SELECT id, k FROM {} WHERE k % 5 > 0 AND hash(string(id)) <> 0", lambda k: [k] * (k % 5 > 0)),
    (f"SELECT id, k FROM {{}} WHERE k + 0 IN {LISTED}", lambda k: [k] * (k in LISTED)),
    ("SELECT id, k FROM {} JOIN d USING (k)", lambda k: [k] * MATCHES.get(k, 0)),
    ("SELECT id, k FROM d JOIN {} USING (k)", lambda k: [k] * MATCHES.get(k, 0)),
    ("SELECT id, k FROM {} LEFT JOIN d USING (k)", lambda k: [k] * MATCHES.get(k, 1)),
    ("SELECT id, k FROM d RIGHT JOIN {} USING (k)", lambda k: [k] * MATCHES.get(k, 1)),
    ("SELECT id, k FROM {} SEMI JOIN d USING (k)", lambda k: [k] * (k in MATCHES)),
    (
        "SELECT id, k FROM {} AS s ANTI JOIN d ON s.k = v - 3",
        lambda k: [k] * (k + 3 not in MATCHES),
    ),
    (
        "SELECT id, k FROM {} JOIN VALUES (3), (8) AS e(v) ON k < v",
        lambda k: [k] * ((k < 3) + (k < 8)),
    ),
    ("SELECT id, explode(array(k, (k + 5) % 12)) AS k FROM {}", lambda k: [k, (k + 5) % 12]),
    ("SELECT id, k FROM {} WHERE k IN (SELECT v FROM d)", lambda k: [k] * (k in MATCHES)),
    (
        "SELECT id, k FROM {} AS s WHERE NOT EXISTS (SELECT 1 FROM d WHERE v = s.k + 3)",
        lambda k: [k] * (k + 3 not in MATCHES),
    ),
    (
        "SELECT id, int((k + (SELECT count(*) FROM d WHERE v = s.k)) % 12) AS k FROM {} AS s",
        lambda k: [(k + MATCHES.get(k, 0)) % 12],
    ),
    (
        "SELECT id, k FROM {} AS s, LATERAL (SELECT v FROM d WHERE v = s.k)",
        lambda k: [k] * MATCHES.get(k, 0),
    ),
    ("SELECT id, k FROM {} WHERE rand() < 1", lambda k: [k]),
    ("SELECT id, turned(k) AS k FROM {}", lambda k: [(k + 7) % 12]),
]


@dataclass(frozen=True)
class Plan:
    sql: str = "t"
    model: Any = lambda k: [k]


def drawn(chance, depth):
    if not depth:
        return Plan()
    below = drawn(chance, depth - 1)
    if chance.random() < 0.25:
        other = drawn(chance, chance.randrange(depth))
        sql = f"(SELECT id, k FROM {below.sql} UNION ALL SELECT id, k FROM {other.sql})"
        return Plan(sql, lambda k: below.model(k) + other.model(k))
    sql, step = chance.choice(STEPS)
    return Plan(
        f"({sql.format(below.sql)})", lambda k: [b for a in below.model(k) for b in step(a)]
    )


def events(chance, count):
    """Some stretches have few rows that pass a filter, which DuckDB would hold back."""
    rare = [chance.random() < 0.5 for _ in range(count // 2048 + 1)]
    return [
        {"id": n, "k": 10 if rare[n // 2048] and n % 99 else chance.randrange(KEYS), "s": n}
        for n in range(count)
    ]


def spec_for(project, chance, source, sql, **options):
    keys = [k for k, count in MATCHES.items() for _ in range(count)]
    keys += range(100, 100 + chance.choice([0, 300, 20_000]))
    project.add([{"k": k, "v": k} for k in keys], folder=project.root / "d")
    table = {"name": "d", "files": {"path": str(project.root / "d")}, "schema": "k INT, v INT"}
    (project.root / "turning.py").write_text("def turned(k): return (k + 7) % 12")
    function = {"name": "turned", "file": str(project.root / "turning.py"), "returns": "INT"}
    if chance.random() < 0.4:
        source["computed"] = {"ts": "timestamp_seconds(s)"}
        source["watermark"] = {"column": "ts", "delay": "1 day"}
    source |= {"name": "t", "format": "json", "schema": "id INT, k INT, s INT"}
    return project.spec(source, sql, tables=[table], functions=[function], **options)


def from_files(project, chance, rows, sql, **options):
    project.add(rows)
    source = {"files": {"path": str(project.inbox)}}
    return run(spec_for(project, chance, source, sql, **options), chance.randint(1, 4))


def flowing(project, chance, rows, sql, **options):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        source = {"socket": {"host": "127.0.0.1", "port": server.getsockname()[1]}}
        spec = spec_for(project, chance, source, sql, trigger=OFTEN, **options)
        with running(spec, chance.randint(1, 3)) as query, server.accept()[0] as connection:
            query.drain()
            for end in (len(rows) // 2, len(rows)):
                sent = rows[len(rows) // 2 * (end == len(rows)) : end]
                connection.sendall("".join(f"{json.dumps(row)}\n" for row in sent).encode())
                flow_until(
                    query, lambda n=end: query.batches and query.progress.totals.input_rows == n
                )
            drain_flow(query)
    assert any(each.progress.is_epoch for each in query.batches)
    return query


@pytest.fixture
def chance(request, monkeypatch):
    monkeypatch.setattr(splits, "SMALLEST_SHARE_BYTES", 1000)
    return random.Random(f"{request.node.name} {request.config.getoption('--seed')}")


def draws(quick, long):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.long) for n in range(quick, long))]


@pytest.mark.parametrize("draw", draws(16, 150))
@pytest.mark.parametrize("mode", [from_files, flowing])
def test_a_random_plan_keeps_the_order(project, chance, mode, draw):
    plan, rows = drawn(chance, chance.randint(1, 4)), events(chance, chance.choice([20, 500, 6000]))
    found = mode(project, chance, rows, f"SELECT id, k FROM {plan.sql}").table()
    expected = [(row["id"], k) for row in rows for k in plan.model(row["k"])]
    assert found["id"].to_pylist() == [n for n, _ in expected], plan.sql
    assert sorted(zip(*found.to_pydict().values(), strict=True)) == sorted(expected), plan.sql


@pytest.mark.parametrize("draw", draws(4, 40))
@pytest.mark.parametrize("mode", [from_files, flowing])
def test_aggregates_see_that_order(project, chance, mode, draw):
    plan, rows = drawn(chance, chance.randint(1, 3)), events(chance, 6000)
    sql = f"SELECT k, first(id), last(id), collect_list(id) FROM {plan.sql} GROUP BY k"
    found = mode(project, chance, rows, sql, outputMode="update").table()
    expected = {}
    for row in rows:
        for k in plan.model(row["k"]):
            expected.setdefault(k, []).append(row["id"])
    newest = {k: values for k, *values in zip(*found.to_pydict().values(), strict=True)}
    assert newest == {k: [ids[0], ids[-1], ids] for k, ids in expected.items()}, plan.sql


@pytest.mark.parametrize(
    "test", ["k % 5 > 0", f"k + 0 IN {LISTED}", f"array_contains(array{LISTED}, k)"]
)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, hash(string(id)) FROM t WHERE {}",
        "SELECT explode(collect_list(id)) AS id, max(hash(string(id))) FROM t WHERE {} GROUP BY k",
    ],
)
def test_a_filter_lets_no_row_overtake_another(project, sql, test):
    """The hash is computed in Python, for which DuckDB would gather the few rows that pass."""
    rows = [{"id": n, "k": 1 if n >= 2048 or n % 99 == 0 else 10} for n in range(5000)]
    project.add(rows)
    spec = project.spec(project.source("id INT, k INT"), sql.format(test), outputMode="update")
    assert run(spec, 1).table()["id"].to_pylist() == [row["id"] for row in rows if row["k"] == 1]


def test_what_one_row_becomes_stays_in_its_order(project, chance):
    spread = "SELECT id, explode(array(8, 0, 2)) AS k FROM t UNION ALL SELECT id, 5 FROM t"
    most = "(SELECT max(v) FROM d WHERE v = s.k)"
    sql = f"SELECT id, k, {most} FROM ({spread}) s SEMI JOIN d USING (k)"
    found = from_files(project, chance, events(chance, 300), sql).table()
    assert found["k"].to_pylist() == [8, 0, 2, 5] * 300


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, explode(array(k, turned(k))) FROM t WHERE k > 1",
        "SELECT v, count(*), max(id) FROM t JOIN d USING (k) GROUP BY v",
        "SELECT * FROM (SELECT k, last(id) FROM t GROUP BY k) JOIN d USING (k)",
    ],
)
def test_nothing_is_sorted_where_no_order_is_lost_or_needed(project, chance, sql):
    spec = spec_for(project, chance, {"files": {"path": "in"}}, sql, outputMode="update")
    assert not [step for step in launch_of(spec).query.steps if isinstance(step, OrderStep)]


@pytest.fixture
def frames(spark, project):
    """A stream of three updates for each key, and a table that is far larger."""
    project.add([{"k": k, "step": step} for step in (1, 2, 3) for k in range(5)])
    stream = spark.readStream.schema("k BIGINT, step INT").json(str(project.inbox))
    return stream, spark.range(5000).toDF("k")


def rows_of(host, project, frame, mode="append"):
    writer = frame.writeStream.outputMode(mode).format("memory").queryName("result")
    with local_spark.running(host, writer, project.checkpoint) as query:
        return [tuple(row.values()) for row in query.drain().table().to_pylist()]


def test_deduplication_after_a_join_keeps_the_first_row(spark_host, project, frames):
    stream, table = frames
    found = rows_of(spark_host, project, stream.join(table, "k").dropDuplicates(["k"]))
    assert sorted(found) == [(k, 1) for k in range(5)]


def test_keyed_state_after_a_join_sees_the_order(spark_host, project, frames):
    def steps(key, parts, state):
        yield pd.DataFrame({"steps": ["".join(str(n) for part in parts for n in part["step"])]})

    stream, table = frames
    grouped = stream.join(table, "k").groupBy("k")
    frame = grouped.applyInPandasWithState(steps, "steps STRING", "n INT", "append", "NoTimeout")
    assert rows_of(spark_host, project, frame) == [("123",)] * 5


def test_a_union_waits_for_a_function_that_reads_ahead(spark_host, project, frames, monkeypatch):
    @F.pandas_udf("int")
    def at_the_end(parts: Iterator[pd.Series]) -> Iterator[pd.Series]:
        yield from list(parts)

    monkeypatch.setattr(batch, "_GATHER_BYTES", 1)
    project.add([{"k": k, "step": 4} for k in range(5)])
    stream, _ = frames
    odd = stream.where("step % 2 = 1").withColumn("step", at_the_end("step"))
    found = rows_of(spark_host, project, odd.union(stream.where("step % 2 = 0")))
    assert found == [(k, step) for step in (1, 2, 3, 4) for k in range(5)]


def test_a_subquery_in_select_leaves_the_rows_sorted(spark):
    sql = """SELECT id, (SELECT count(*) FROM range(9000) b WHERE b.id * 2 = a.id)
        FROM range(6) a ORDER BY id DESC"""
    assert [row.id for row in spark.sql(sql).collect()] == [5, 4, 3, 2, 1, 0]
