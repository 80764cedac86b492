"""`tailrace test` on PySpark jobs."""

from pathlib import Path

import pytest

from tests.support.commands import tailrace

JOB = """
import shutil, sys
from pyspark.sql import SparkSession, functions as F

spark = SparkSession.builder.getOrCreate()
shutil.rmtree("keep")

@F.udf("int")
def halved(amount):
    steps = 0
    while steps < 200_000:
        steps += 1
    return int(sys.argv[1]) * steps // 200_000 // amount

payments = (
    spark.readStream.format("kafka").name("payments")
    .option("kafka.bootstrap.servers", "127.0.0.1:1").option("subscribe", "payments").load()
    .select(F.from_json(F.col("value").cast("string"), "card STRING, amount INT").alias("p"))
    .select("p.*")
)
cards = spark.read.schema("card STRING, owner STRING").csv("keep")
totals = payments.join(cards, "card").groupBy("owner").agg(F.sum("amount").alias("total"))
totals.writeStream.queryName("totals").outputMode("update").foreachBatch(
    lambda rows, _: rows.write.parquet("totals")
).start()
payments.select(halved("amount").alias("share")).writeStream.start("out", checkpointLocation="c")
spark.streams.awaitAnyTermination()
"""
SUITE = """
args: ["100"]
tests:
  - name: totals grow
    query: totals
    input: {table_0: [{card: a, owner: Ada}]}
    steps:
      - input: {payments: [{value: '{"card": "a", "amount": 10}'}]}
        expect: {rows: [[Ada, 10]]}
      - input: {payments: [{value: '{"card": "a", "amount": 5}'}]}
        expect: {rows: [[Ada, 15]]}
  - name: wrong share
    query: query-1
    input: {payments: [{value: '{"amount": 4}'}]}
    expect: {rows: [[24]]}
  - name: a function fails
    query: query-1
    input: {payments: [{value: '{"amount": 0}'}]}
    expect: {rows: [[null]]}
  - name: no query
    expect: {rows: []}
"""


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_query_runs_on_the_tests_rows_and_nothing_is_touched():
    Path("keep").mkdir()
    Path("keep/cards.csv").write_text("a,Someone else\n")
    Path("job.py").write_text(JOB)
    Path("job.test.yaml").write_text(SUITE)
    output = tailrace("test", "job.py").output
    assert "ok     totals grow" in output, output
    assert "unexpected: {share: 25}" in output
    assert "ZeroDivisionError" in output
    assert "say which query it tests: totals, query-1." in output
    assert "1 passed, 3 failed." in output
    assert sorted(path.name for path in Path().iterdir()) == ["job.py", "job.test.yaml", "keep"]


def test_a_job_that_would_be_refused_runs_no_test():
    Path("job.py").write_text(
        "from pyspark.sql import SparkSession\n"
        "rows = SparkSession.builder.getOrCreate().readStream.format('rate').load()\n"
        "rows.selectExpr('no_such(value) AS x').writeStream.format('console').start()\n"
    )
    Path("q.yaml").write_text("spec: {python: {file: job.py}}")
    Path("q.test.yaml").write_text("tests: [{name: a, expect: {rows: []}}]")
    done = tailrace("test")
    assert done.exit_code == 1
    assert "no test was run" in done.output and "job.py:3: " in done.output
    assert "no_such" in done.output
