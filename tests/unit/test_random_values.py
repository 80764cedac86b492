"""Random values in a stream, where no seed fixes them."""

import random
import statistics
import uuid

import pytest
from pyspark.sql import functions as F
from tailrace.errors import QueryError

from tests.support import local_spark
from tests.support.local import run, running

DRAWN = "SELECT ts, rand(1) AS r, randn() AS g, uuid() AS u, randstr(12) AS s FROM t"


def test_each_row_has_its_own_values_and_a_filter_sees_the_same_ones(project):
    source = project.source("ts TIMESTAMP", watermark={"column": "ts", "delay": "0s"})
    spec = project.spec(source, f"SELECT r, g, u, s FROM ({DRAWN}) WHERE r < 0.5")
    with running(spec) as query:
        for _ in range(2):
            project.add([{"ts": 1}] * 3000)
            query.drain()
        even, normal, ids, texts = zip(*query.rows(), strict=True)
    assert 2700 < len(even) < 3300
    assert 0 <= min(even) < 0.01 < 0.49 < max(even) < 0.5
    assert abs(statistics.mean(normal)) < 0.15
    assert 0.9 < statistics.stdev(normal) < 1.1
    assert len(set(ids)) == len(set(texts)) == len(even)
    assert {uuid.UUID(each).version for each in ids} == {4}


def test_state_over_random_values_survives_a_restart(project):
    sql = "SELECT uniform(0, 2) AS side, count(*) FROM t GROUP BY side"
    spec = project.spec(project.source("n INT"), sql, outputMode="complete")
    for total in (100, 200):
        project.add([{"n": 1}] * 100)
        counts = dict(run(spec).rows())
        assert (counts.keys(), sum(counts.values())) == ({0, 1}, total)


def test_row_numbers_are_refused(project):
    with pytest.raises(QueryError, match="not supported on a stream"):
        run(project.spec(project.source("n INT"), "SELECT monotonically_increasing_id() FROM t"))


@pytest.mark.parametrize(
    "sql",
    [
        "WITH a AS (SELECT uuid() u FROM range(9)) SELECT u FROM a JOIN a b USING (u)",
        "WITH a AS (SELECT rand() r FROM range(9)) SELECT r FROM a WHERE r IN (SELECT r FROM a)",
        "WITH a AS (SELECT randn() r FROM range(9)), b AS (SELECT r, uuid() u FROM a) "
        "SELECT * FROM b UNION SELECT * FROM b",
        "WITH a AS (SELECT uuid() u, space(99) || l.id s, r.id FROM range(9) l JOIN range(99) "
        "r ON l.id = 8 - r.id) SELECT s FROM a WHERE u || id IN (SELECT u || id FROM a)",
    ],
)
def test_a_cte_is_drawn_once(spark, sql):
    assert spark.sql(sql).count() == 9


def test_two_ctes_with_one_text_are_drawn_apart(spark):
    ids = "(SELECT uuid() FROM range(9))"
    sql = f"WITH a AS {ids}, b AS {ids} SELECT * FROM a UNION SELECT * FROM b"
    assert spark.sql(sql).count() == 18


def test_a_cte_over_a_stream_is_drawn_once(project):
    sql = """WITH a AS (SELECT n, rand() r FROM t)
        SELECT n, true FROM a WHERE r < 0.5 UNION ALL SELECT n, false FROM a WHERE r >= 0.5"""
    project.add([{"n": n} for n in range(500)])
    numbers, sides = run(project.spec(project.source("n INT"), sql)).table().columns
    assert numbers.to_pylist() == list(range(500))
    assert 150 < sum(sides.to_pylist()) < 350


def test_each_use_of_a_cte_that_is_drawn_once_keeps_its_place_in_the_checkpoint(project):
    source = project.source("n INT", dropDuplicates={"columns": ["n"]})
    sql = "WITH a AS (SELECT n, uuid() u FROM t) SELECT * FROM a UNION ALL SELECT * FROM a"
    project.add([{"n": 1}, {"n": 1}])
    query = run(project.spec(source, sql))
    first, second = query.rows()
    assert first == second
    assert [each.kind for each in query.launch.query.state_schema.operators] == [
        "deduplication"
    ] * 2


def test_a_computed_column_is_drawn_once(project):
    source = project.source("n INT", computed={"id": "uuid()"})
    project.add([{"n": n} for n in range(50)])
    query = run(project.spec(source, "SELECT a.n, b.n FROM t a JOIN t b USING (id)"))
    assert query.rows() == [(n, n) for n in range(50)]


def test_a_frame_has_the_same_values_wherever_it_is_used(spark):
    ids, other = (spark.range(9).selectExpr("uuid() AS u") for _ in range(2))
    ids.createTempView("ids")
    assert ids.collect() == ids.collect() == spark.table("ids").collect() != other.collect()
    assert ids.join(ids, "u").count() == 9


def test_a_view_in_sql_is_drawn_for_each_use(spark):
    spark.sql("CREATE TEMP VIEW ids AS SELECT uuid() AS u FROM range(9)")
    assert spark.sql("SELECT * FROM ids UNION SELECT * FROM ids").count() == 18


@pytest.fixture
def roll(spark):
    function = F.udf(lambda n: random.random(), "double").asNondeterministic()
    return spark.udf.register("roll", function)


def test_a_function_that_is_not_deterministic_has_one_value_for_a_row(spark, roll):
    drawn = "SELECT roll(id) AS r FROM range(30)"
    assert spark.sql(f"WITH a AS ({drawn}) SELECT * FROM a JOIN a b USING (r)").count() == 30
    assert spark.sql(f"WITH a AS ({drawn}) SELECT * FROM a WHERE r IN (TABLE a)").count() == 30
    values = [row.r for row in spark.sql(f"{drawn} ORDER BY r").collect()]
    assert values == sorted(values)
    rows = spark.sql("SELECT roll(id) AS r, r + 0 AS s FROM range(30) ORDER BY s").collect()
    assert all(row.r == row.s for row in rows)


def test_a_stream_that_is_split_by_chance_loses_no_row(spark, spark_host, project, roll):
    project.add([{"n": n} for n in range(200)])
    rows = spark.readStream.schema("n INT").json(str(project.inbox))
    rows = rows.withColumn("r", roll("n")).withColumn("s", F.rand())
    parts = (rows.where(test).select("n") for test in ("r < s", "r >= s"))
    writer = next(parts).union(next(parts)).writeStream.format("memory").queryName("result")
    with local_spark.running(spark_host, writer, project.checkpoint) as query:
        assert query.drain().table()["n"].to_pylist() == list(range(200))
