"""A batch whose foreachBatch function fails, and PySpark queries that share a checkpoint."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F
from pyspark.sql.connect.session import SparkSession
from tailrace import QueryError
from tailrace.checkpoint.log import CheckpointLog
from tailrace.errors import Refused, UserCodeError

from tests.support.local import LocalQuery
from tests.support.local_spark import launch_of

CALLS = []
RELEASED = Path(__file__).parents[1] / "checkpoints/format-2-foreach-batch"


def positive_only(batch, number):
    rows = sorted(map(tuple, batch.collect()))
    if any(row[0] < 0 for row in rows):
        raise ValueError("negative")
    CALLS.append((number, rows))


def ignore(batch, number):
    pass


@pytest.fixture
def finish(spark, spark_host, project, monkeypatch):
    # Here the function is called on the test's own thread, whose active session it replaces.
    monkeypatch.setattr(SparkSession._active_session, "session", spark, raising=False)
    CALLS.clear()

    def finish(frame, mode="append", function=positive_only, name=None, **options):
        writer = frame.writeStream.outputMode(mode).foreachBatch(function).options(**options)
        writer = writer.queryName(name) if name else writer
        with closing(LocalQuery(launch_of(spark_host, writer, project.checkpoint))) as query:
            query.drain().loop.close()

    return finish


@pytest.fixture
def rows(spark, project):
    return spark.readStream.schema("v INT").json(str(project.inbox))


def add(project, *values):
    project.add([{"v": value} for value in values])


@pytest.mark.parametrize(
    ("mode", "after", "second", "third"),
    [
        ("append", lambda rows: rows, [(1,), (2,)], [(2,)]),
        ("append", lambda rows: rows.dropDuplicates(["v"]), [(2,)], []),
        ("complete", lambda rows: rows.groupBy("v").count(), [(1, 2), (2, 1)], [(1, 2), (2, 2)]),
    ],
)
def test_a_changed_query_computes_the_failed_batch_again_from_the_same_input(
    finish, rows, project, mode, after, second, third
):
    add(project, 1)
    finish(after(rows), mode)
    add(project, 1, -1, 2)
    with pytest.raises(UserCodeError, match="negative"):
        finish(after(rows), mode)
    add(project, 2)
    finish(after(rows.filter("v > 0")), mode)
    assert CALLS[1:] == [(1, second), (2, third)]


def test_a_failed_batch_gets_a_new_column_and_type(finish, rows, project):
    add(project, -1)
    with pytest.raises(UserCodeError):
        finish(rows)
    finish(rows.select(F.abs("v").cast("double"), F.lit("new")))
    assert CALLS == [(0, [(1.0, "new")])]


def test_a_batch_is_given_again_after_a_crash_only_if_it_had_not_committed(
    finish, rows, project, monkeypatch
):
    add(project, 1)
    for step in ("commit", "seal"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(CheckpointLog, step, lambda *_: 1 / 0)
            finish(rows)
    finish(rows)
    assert CALLS == [(0, [(1,)])] * 2


def test_a_batch_that_was_committed_before_its_foreach_batch_call_still_gets_it(
    finish, spark, spark_host, project, monkeypatch
):
    """The function of 0.2.0 failed on in/1.json."""
    shutil.copytree(RELEASED, project.root, dirs_exist_ok=True)
    monkeypatch.setitem(vars(spark_host), "folder", project.root)
    rows = spark.readStream.schema("v INT").json("in")
    with pytest.raises(UserCodeError, match="handle them in your function"):
        finish(rows, function=lambda batch, number: 1 / 0)
    project.add([{"v": 2}])
    for _ in range(2):
        finish(rows)
    assert CALLS == [(0, [(1,)]), (1, [(2,)])]


def test_try_cast_may_replace_cast_in_the_keys_of_drop_duplicates(finish, spark, project):
    texts = spark.readStream.schema("v STRING").json(str(project.inbox))
    strict, lenient = (
        texts.select(value.alias("n")).dropDuplicates(["n"]).na.drop()
        for value in (F.col("v").cast("int"), F.col("v").try_cast("int"))
    )
    add(project, "1")
    finish(strict)
    add(project, "1", "?", "2")
    with pytest.raises(QueryError, match="try_cast"):
        finish(strict)
    finish(lenient)
    assert CALLS == [(0, [(1,)]), (1, [(2,)])]


def test_a_query_of_another_name_is_refused_unless_it_was_only_renamed(finish, rows, project):
    add(project, 1)
    finish(rows, name="first")
    finish(rows, name="second")
    for frame, function in [(rows.filter("v > 0"), positive_only), (rows, ignore)]:
        with pytest.raises(Refused, match="belongs to the query second"):
            finish(frame, function=function, name="third")
    add(project, 2)
    finish(rows.filter("v > 0"), name="third", renamedFrom="second")
    assert CALLS == [(0, [(1,)]), (1, [(2,)])]


def note_orders(batch, number):
    larger, by_key = batch.sparkSession.range(5000).toDF("k"), Window.partitionBy("k")
    joined = batch.join(larger, "k")
    frames = (
        joined,
        larger.join(batch.persist(), "k"),
        joined.withColumn("n", F.monotonically_increasing_id()).orderBy("n"),
        joined.orderBy(F.desc("k")),
        joined.select("k", F.row_number().over(by_key.orderBy(F.col("k") + 1)).alias("n"), "step")
        .where("n = step"),
        joined.select("k", F.collect_list("step").over(by_key).alias("all"), "step")
        .select("k", F.element_at("all", F.col("step")).alias("step")),
        joined.withColumn("n", F.rank().over(by_key.orderBy(F.col("k") + 1)))
        .withColumn("first", F.first("step").over(by_key.orderBy(F.col("k") + 1)))
        .where("n = 1 AND first = 1"),
    )  # fmt: skip
    for frame in frames:
        CALLS.append(steps := {})
        for row in frame.collect():
            steps.setdefault(row.k, []).append(row.step)


def test_a_batch_keeps_its_order_through_joins_sorts_and_windows(spark, project, finish):
    project.add([{"k": k, "step": step} for step in range(1, 11) for k in range(50)])
    stream = spark.readStream.schema("k BIGINT, step INT").json(str(project.inbox))
    finish(stream.join(spark.range(5000).toDF("k"), "k"), function=note_orders)
    assert [{k: list(range(1, 11)) for k in range(50)}] * 7 == CALLS
