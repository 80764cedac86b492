"""Static frames on real executors. Tiny sizes stand in for large input."""

import os
import signal
import threading

import psutil
import pytest
from tailrace.dataflow.bounded import Sizes
from tailrace.spark.dstream.rdd.shared import Accumulator

from tests.support.local import Project
from tests.support.processes import actors
from tests.support.servers import wait_until

from pyspark import TaskContext  # isort: skip
from pyspark.accumulators import AddingAccumulatorParam  # isort: skip
from pyspark.errors import PySparkException, PythonException  # isort: skip
from pyspark.sql import functions as sf  # isort: skip


@pytest.fixture(autouse=True)
def tiny(spark_host, monkeypatch):
    sizes = Sizes(local=4000, partition=4000, broadcast=1000)
    monkeypatch.setattr(spark_host, "sizes", sizes)
    monkeypatch.setattr("tailrace.driver.tables.StaticTables._sizes", sizes)


def test_executors_shuffle_and_write(spark, tmp_path):
    spark.range(3000).selectExpr("id % 1500 AS k").write.parquet(str(tmp_path / "in"))
    squares = spark.range(2000).selectExpr("id AS k", "id * id AS square")
    frame = spark.read.parquet(str(tmp_path / "in")).dropDuplicates().join(squares, "k")
    frame.orderBy("k").write.format("delta").save(str(tmp_path / "out"))
    written = spark.read.format("delta").load(str(tmp_path / "out"))
    assert written.orderBy("k").collect() == [(k, k * k) for k in range(1500)]


def test_python_runs_on_the_executors(spark):
    total = Accumulator(0, AddingAccumulatorParam(0))

    @sf.udf("struct<pid: long, partition: long>", useArrow=False)
    def place(n):
        total.add(n)
        return os.getpid(), TaskContext.get().partitionId()

    places = {row[0] for row in spark.range(2000).select(place("id")).collect()}
    pids = {each.pid for each in places}
    assert len(pids) == 2
    assert pids <= actors(psutil.Process(), "Executor")  # Other tests' sessions have some too.
    assert sorted(each.partition for each in places) == [0, 1, 2, 3]
    assert total.value == sum(range(2000))
    with pytest.raises(PythonException, match="ZeroDivisionError"):
        spark.range(2000).select(sf.udf(lambda n: 1 // (n - 1999), useArrow=False)("id")).collect()


def test_an_interrupted_write_leaves_no_rows(spark, tmp_path):
    begun, gate, errors = tmp_path / "begun", tmp_path / "gate", []

    def waiting(batches):
        begun.touch()
        wait_until(gate.exists, "the gate")
        yield from batches

    def write():
        try:
            spark.range(4000).mapInArrow(waiting, "id long").write.json(str(tmp_path / "out"))
        except PySparkException as error:
            errors.append(str(error))

    (thread := threading.Thread(target=write)).start()
    wait_until(begun.exists, "the first task")
    spark.interruptAll()
    thread.join()
    gate.touch()
    assert "OPERATION_CANCELED" in errors[0]
    spark.range(1).write.json(str(tmp_path / "out"))  # It waits for the other write's end.
    assert spark.read.json(str(tmp_path / "out")).count() == 1


def test_a_lost_executor_costs_no_rows(spark, tmp_path):
    def kills_once(n):
        if n == 1500 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    cached = spark.range(2000).cache()
    kept = cached.localCheckpoint()
    frame = cached.select(sf.udf(kills_once, "long", useArrow=False)("id").alias("n"))
    frame.write.json(str(tmp_path / "out"))
    assert (tmp_path / "killed").exists()
    assert sorted(row["n"] for row in Project(tmp_path).written()) == list(range(2000))
    assert kept.agg(sf.sum("id")).first() == (sum(range(2000)),)


def test_a_stream_joins_a_large_frame_and_writes_large_batches(spark, tmp_path):
    project, out = Project(tmp_path), str(tmp_path / "out")
    project.add([{"k": n % 1000} for n in range(3000)])
    squares = spark.range(2000).selectExpr("id AS k", "id * id AS square")
    stream = spark.readStream.schema("k long").json(str(project.inbox)).join(squares, "k")
    writer = stream.writeStream.foreachBatch(
        lambda batch, _: batch.distinct().write.mode("append").json(out)
    )
    writer.trigger(availableNow=True).start().awaitTermination()
    assert sorted(row["square"] for row in project.written()) == [k * k for k in range(1000)]
