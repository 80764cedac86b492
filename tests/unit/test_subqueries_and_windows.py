"""Subqueries and window functions, beyond the answers in recorded/queries."""

import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from tests.answers import queries
from tests.support import spark_client
from tests.support.local import run


@pytest.fixture(scope="module")
def session(spark_host):
    with spark_client.client(spark_host) as spark:
        queries.create_views(spark)
        yield spark


@pytest.mark.parametrize("test", ["true", "c = e"])
def test_a_scalar_subquery_may_give_only_one_row(session, test):
    with pytest.raises(PySparkException, match="SCALAR_SUBQUERY_TOO_MANY_ROWS"):
        session.sql(f"SELECT (SELECT d FROM r WHERE {test}) FROM s").collect()


@pytest.mark.parametrize(
    "first",
    [
        "SELECT v FROM {} ORDER BY h DESC LIMIT 1",
        "SELECT v FROM (SELECT * FROM {} ORDER BY h DESC) WHERE v >= 0 LIMIT 1",
        "SELECT v FROM (SELECT * FROM {} ORDER BY h DESC LIMIT 30) LIMIT 1 OFFSET 0",
    ],
)
def test_a_correlated_limit_takes_the_first_rows_of_its_sort(session, first):
    rows = "(SELECT id % 7 AS k, id AS v, hash(id) AS h FROM range(40)) b WHERE k <= a.id"
    first = first.format(rows)
    found = session.sql(f"SELECT ({first}), (SELECT max_by(v, h) FROM {rows}) FROM range(7) a")
    limited, greatest = zip(*found.collect(), strict=True)
    assert limited == greatest


def test_a_subquery_may_call_python_on_its_own_rows(session):
    session.udf.register("twice", F.udf(lambda n: n and 2 * n, "int"))
    found = session.sql("SELECT e FROM s WHERE e IN (SELECT twice(c) FROM r)")
    assert sorted(row.e for row in found.collect()) == [2, 6]
    for value in ("twice(e)", "twice(c) FROM r WHERE c < e"):
        with pytest.raises(PySparkException, match="depend on the outer query"):
            session.sql(f"SELECT e FROM s WHERE e IN (SELECT {value})").collect()


def test_a_stream_is_ranked_by_a_ratio(project):
    watermark = {"column": "ts", "delay": "0s"}
    source = project.source("ts TIMESTAMP, k STRING, clicks INT", watermark=watermark)
    sql = """SELECT k, place FROM (
        SELECT k, rank() OVER (
            PARTITION BY window, int(k) % 2 ORDER BY sum(clicks) / count(*) DESC) AS place
        FROM t GROUP BY k, window(ts, '10 seconds')) WHERE place = 1"""
    clicks = [("1", 4), ("1", 0), ("3", 3), ("2", 1), ("4", 0)]
    project.add([{"ts": 1, "k": k, "clicks": n} for k, n in clicks] + [{"ts": 20, "k": "0"}])
    assert run(project.spec(source, sql)).rows() == [("2", 1), ("3", 1)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT c AS user, upper(user) FROM t",
        "SELECT a AS localtime, localtime + 1 FROM t",
        "SELECT (SELECT current_time) FROM (SELECT a AS current_time FROM t)",
    ],
)
def test_an_alias_that_spark_takes_for_a_function_is_refused(session, sql):
    with pytest.raises(PySparkException, match="not supported here, where Spark reads it as"):
        session.sql(sql).collect()


def test_the_advice_for_such_an_alias_works(session):
    named = "SELECT (SELECT x.user) FROM (SELECT c AS user FROM t WHERE a = 1) x"
    assert session.sql(named).collect() == [("x",)]
    grouped = "SELECT c AS user, count(*) FROM t WHERE a = 1 GROUP BY user"
    assert session.sql(grouped).collect() == [("x", 1)]
