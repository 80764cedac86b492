"""DataFrame operations, through PySpark's own client."""

import time
from collections import Counter

import pytest

from tests.answers import doctests, frames, recording
from tests.support.spark_client import client, server

from pyspark.errors import AnalysisException  # isort: skip
from pyspark.errors.exceptions.connect import SparkConnectException  # isort: skip
from pyspark.sql.connect import proto  # isort: skip
from pyspark.sql import Observation, functions  # isort: skip


@pytest.fixture(scope="module")
def host():
    with pytest.MonkeyPatch.context() as patch, server() as serving:
        patch.setenv("TZ", "UTC")  # The client shows times in its own zone.
        time.tzset()
        yield serving
    time.tzset()


@pytest.fixture
def spark(host):
    with client(host) as session:
        yield session


def test_programs_give_sparks_answers(spark):
    known, expected = frames.names(spark), frames.recorded()
    programs = recording.lines_of(frames.PROGRAMS)
    assert {p: frames.answer(p, known) for p in programs} == {p: expected[p] for p in programs}


def test_a_cached_frame_keeps_its_rows_until_it_is_released(spark, tmp_path):
    (path := tmp_path / "a.json").write_text('{"n": 1}')
    read = spark.read.schema("n int").json(str(tmp_path))
    cached, copy = read.where("n > 0").cache(), read.localCheckpoint()
    assert cached.count() == 1
    path.write_text('{"n": 2}\n{"n": 3}')
    assert cached.select(read.n).collect() == copy.collect() == [(1,)]
    assert cached.storageLevel.useMemory
    assert cached.unpersist().count() == 2


def test_a_view_keeps_a_checkpoint_whose_frame_is_gone(host, spark):
    frame = spark.range(2).localCheckpoint()
    frame.createGlobalTempView("kept")
    spark.sql("CREATE TEMP VIEW above AS SELECT * FROM global_temp.kept")
    frame._plan.__del__()
    with client(host) as other:
        assert other.table("global_temp.kept").count() == 2
    spark.catalog.dropGlobalTempView("kept")
    assert spark.sql("SELECT * FROM above").count() == 2
    spark.catalog.dropTempView("above")
    with pytest.raises(AnalysisException, match="rows are gone"):
        frame.count()


def test_views_and_settings(host, spark):
    spark.sql("-- why\nCREATE TEMP VIEW v (a) AS SELECT :n", {"n": 4})
    spark.table("v").createGlobalTempView("shared")
    assert [table.name for table in spark.catalog.listTables()] == ["v"]
    assert spark.sql("SHOW TABLES").collect() == [("", "v", True)]
    with client(host) as other:
        assert other.sql("SELECT a FROM global_temp.shared").collect() == [(4,)]
        assert not other.catalog.tableExists("v")
        assert other.catalog.dropGlobalTempView("shared")
    spark.sql("DROP VIEW v")
    assert not spark.catalog.dropTempView("v")
    spark.sql("SET spark.sql.session.timeZone=Asia/Tokyo")
    assert spark.sql("SELECT hour(timestamp_seconds(0))").first() == (9,)
    with pytest.raises(AnalysisException, match="CREATE FUNCTION is not supported"):
        spark.sql("create function f() return 1")


def test_observations_and_html(spark):
    seen = Observation()
    assert spark.range(5).observe(seen, functions.sum("id").alias("s")).where("id > 3").count() == 1
    assert seen.get == {"s": 10}
    spark.conf.set("spark.sql.repl.eagerEval.enabled", "true")
    assert "<tr><td>&lt;b&gt;</td></tr>" in spark.sql("SELECT '<b>'")._repr_html_()


def test_a_client_that_exits_is_left_with_no_call_in_flight(spark):
    """It reads no further than a result, so only an error makes it wait for the call's end."""
    command = proto.Command(ml_command={"clean_cache": {}})
    with pytest.raises(SparkConnectException, match="no cache of models"):
        spark.client.execute_command(command)
    spark.client._on_exit()


def test_the_doctests_of_pysparks_functions(host):
    found = list(doctests.outcomes("functions"))
    assert [f"{each.name}\n{each.detail}" for each in found if each.verdict == "WRONG"] == []
    assert Counter(each.verdict for each in found)["passed"] >= 0.85 * len(found) > 400
