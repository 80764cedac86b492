"""A CTE or a DataFrame that is used twice does its costly work once, and no answer changes."""

import random
from contextlib import contextmanager

import pytest
from tailrace.planner.physical import stages
from tailrace.planner.physical.bounded import planner

from tests.support import local_spark
from tests.support.local import Project, run
from tests.unit.test_bounded import distributed, table_of  # noqa: F401
from tests.unit.test_common_calls import MASKED, PARTS, logged_doubling, matched, spec_of  # noqa: F401

# Each takes a relation with the columns id, k and s, and gives another.
BODIES = [
    "SELECT id, k, regexp_replace(s, 'a|b', string(id % 3)) s FROM {}",
    "SELECT id, length(md5(s)) + k k, upper(s) s FROM {}",
    "SELECT id, aggregate(array(k, id), 0L, (a, b) -> a + b) % 9 k, s FROM {}",
    "SELECT * FROM {} WHERE id % 4 > 0",
    "SELECT * FROM {} WHERE sha1(s) > '3'",
    "SELECT id, explode(array(k, k + 1)) k, s FROM {}",
    "SELECT id, k, s || v s FROM {} JOIN VALUES (0, 'x'), (1, 'y'), (3, 'z') d(k, v) USING (k)",
    "SELECT id, k, coalesce(v, s) s FROM {} LEFT JOIN VALUES (0, 'x') d(k, v) USING (k)",
]
USES = [
    "SELECT id, k, s FROM c",
    "SELECT id, k, '' FROM c",
    "SELECT id, 0, sha1(s) FROM c",
    "SELECT id, k, s FROM c WHERE length(s) > 1",
    "SELECT id, k, s FROM c WHERE k > 2",
    "SELECT id, k, s FROM c WHERE id < 500",
    "SELECT id, k, s FROM t",
]
STATIC_BODIES = [
    "SELECT max(id) id, k, min(s) s FROM {} GROUP BY k",
    "SELECT sum(id) id, count(k) k, s FROM {} GROUP BY s",
]
STATIC_USES = [
    "SELECT a.id, b.k, a.s FROM c a JOIN c b ON a.id <=> b.id",
    "SELECT id, k, s FROM c WHERE k > (SELECT avg(k) FROM c)",
    "SELECT id, k, s FROM c a WHERE EXISTS (SELECT 1 FROM c b WHERE b.id = a.id + 1)",
]


@contextmanager
def unmerged():
    with pytest.MonkeyPatch.context() as patch:
        for module in (stages, planner):
            patch.setattr(module, "with_copies_merged", lambda plan: plan)
        yield


@pytest.fixture
def chance(request):
    return random.Random(f"{request.node.name} {request.config.getoption('--seed')}")


def drawn(chance, bodies, uses):
    body = "t"
    for step in [*chance.choices(bodies, k=chance.randint(0, 2)), chance.choice(bodies[:3])]:
        body = f"({step.format(body)})"
    return f"WITH c AS {body} " + " UNION ALL ".join(chance.choices(uses, k=chance.randint(2, 4)))


@pytest.mark.parametrize("number", range(25))
def test_a_stream_gives_the_same_rows_in_the_same_order(tmp_path, chance, number):
    sql = drawn(chance, BODIES, USES)
    texts = [None, "", "a", "é", "abc"]
    rows = [{"id": n * 7, "k": chance.randrange(6), "s": chance.choice(texts)} for n in range(150)]

    def result(name):
        (project := Project(tmp_path / name)).add(rows)
        spec = project.spec(project.source("id LONG, k LONG, s STRING"), sql)
        return run(spec, executors=1).table().to_pylist()

    with unmerged():
        expected = result("plain")
    assert result("ours") == expected, sql


@pytest.mark.parametrize("number", range(12))
def test_a_frame_gives_the_same_rows(spark, distributed, tmp_path, chance, number):  # noqa: F811
    table_of(spark, tmp_path / "t", chance, 200).createOrReplaceTempView("t")
    sql = drawn(chance, STATIC_BODIES + BODIES, USES + STATIC_USES * 2)

    def result():
        return sorted(map(repr, spark.sql(sql).collect()))

    with unmerged():
        expected = result()
    assert result() == expected, sql
    with distributed():
        assert result() == expected, sql


@pytest.mark.parametrize(
    "uses",
    [
        "SELECT x FROM c UNION ALL SELECT upper(x) FROM c",
        "SELECT x FROM c WHERE x LIKE '2%' UNION ALL SELECT value FROM c WHERE x NOT LIKE '2%'",
        "SELECT x FROM c UNION ALL SELECT x FROM c UNION ALL SELECT x || value FROM c",
        "SELECT x, count(*) FROM (SELECT x FROM c UNION ALL SELECT lower(x) FROM c) GROUP BY x",
    ],
)
def test_a_pattern_is_matched_once_for_all_uses(tmp_path, matched, uses):  # noqa: F811
    sql = f"WITH c AS (SELECT {MASKED} x, value FROM t) {uses}"
    assert run(spec_of(tmp_path, sql, outputMode="update"), executors=1).rows()
    assert list(matched.values()) == [200]


def test_a_call_that_can_fail_sees_no_row_that_each_use_removes(tmp_path):
    cte = f"WITH c AS (SELECT int({PARTS['c']}) n, value FROM t)"
    uses = [f"SELECT n FROM c WHERE value LIKE '% u{user} %'" for user in (1, 2)]
    assert len(run(spec_of(tmp_path, f"{cte} {' UNION ALL '.join(uses)}")).rows()) == 52


def test_the_state_does_not_change(tmp_path):
    sql = f"WITH c AS (SELECT {MASKED} x FROM t) SELECT a.x FROM c a JOIN c b ON a.x = b.x"
    with unmerged():
        plain = run(spec_of(tmp_path / "plain", sql))
    query = run(spec_of(tmp_path / "ours", sql))
    assert query.rows() == plain.rows() != []
    assert query.launch.query.state_schema == plain.launch.query.state_schema


def test_a_udf_is_called_once_for_all_uses(spark, spark_host, project):
    project.add([{"n": n} for n in range(4)])
    doubled = logged_doubling(calls := project.root / "calls")

    def split(rows):
        rows = rows.withColumn("twice", doubled("n"))
        return rows.where("twice > 2").union(rows.where("twice <= 2").selectExpr("-n", "twice"))

    stream = spark.readStream.schema("n INT").json(str(project.inbox))
    writer = split(stream).writeStream.format("memory").queryName("result")
    expected = [(-1, 2), (0, 0), (2, 4), (3, 6)]
    with local_spark.running(spark_host, writer, project.checkpoint, executors=1) as query:
        assert query.drain().rows() == expected
    frame = spark.read.schema("n INT").json(str(project.inbox))
    assert sorted(map(tuple, split(frame).collect())) == expected
    assert calls.read_text().split() == list(map(str, range(4))) * 2
