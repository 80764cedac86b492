"""`tailrace check`. A comment in the job says what its line should be reported for."""

import re
import socket
import subprocess

import pytest

from tests.support.processes import TAILRACE

HELPER = """
def save(frame):
    writer = frame.write.format("jdbc").option("url", "jdbc:db2://127.0.0.1/db")  # PostgreSQL
    writer.option("dbtable", "t").mode("append").save()
"""
REFUSED = """
import time
import not_installed  # No module named
from pyspark.sql import SparkSession, functions as F
from pyspark.sql.utils import AnalysisException
import helper

spark = (
    SparkSession.builder.appName("job")
    .config("spark.sql.caseSensitive", "true")  # caseSensitive
    .getOrCreate()
)
spark._jvm.com.example.Udfs.register()  # no JVM
spark.sql("CREATE TABLE t (a INT) CLUSTER BY (a)")  # CLUSTER BY
raw = (
    spark.readStream.format("kafka")
    .option("kafka.bootstrap.servers", "127.0.0.1:1")
    .option("kafka.isolation.level", "read_uncommitted")  # isolation.level
    .option("kafka.interceptor.classes", "a.B")  # interceptor.classes
    .option("subscribe", "t")
    .load()
)
rows = raw.select(F.from_json(raw.value.cast("string"), "a int").alias("row")).select("row.*")
rows.select(F.col("a") == 1, "b")  # there is no column b
try:
    rows.select("optional")
except AnalysisException:
    pass
more = rows.select(
    F.java_method(F.lit("a.B"), F.lit("c")).alias("b"),  # java_method
    F.expr("outer_one(inner_one(a)) AS c"),  # inner_one; outer_one
).where("b > 1 AND c.field IS NULL")
(
    more.writeStream
    .format("hbase")  # hbase
    .start()
)
rows.sort("a").writeStream.format("json").start("ab://b/c", checkpointLocation="c")  # ab://; sorted


def each(batch, number):
    if batch.rdd.isEmpty() or batch.count() == 0:
        return
    try:
        batch.writeTo("a.b").clusterBy("a").create()  # clusterBy
    except Exception:
        raise SystemExit(1)
    helper.save(batch.withColumn("n", F.lit(batch.first().a)))


query = rows.writeStream.foreachBatch(each).start()
other = spark.readStream.format("pulsar").load()  # pulsar
other.select("x", F.expr("own(x)")).writeStream.toTable("t")  # function own
while query.isActive:
    print(query.lastProgress["numInputRows"])
    time.sleep(100)
"""
ACCEPTED = """
import os, pathlib, shutil, socket, sqlite3, sys, threading
import multiprocessing.pool, psycopg
from pyspark.sql import SparkSession

port = int(sys.argv[1])
try:
    limit = int("none")
except ValueError:
    limit = 5
spark = SparkSession.builder.getOrCreate()
shutil.rmtree("checkpoint", ignore_errors=True)
pathlib.Path("checkpoint/kept").write_text("changed")
os.system("touch made")
fs = spark._jvm.org.apache.hadoop.fs.FileSystem.get(spark._jsc.hadoopConfiguration())
fs.delete(spark._jvm.org.apache.hadoop.fs.Path("checkpoint"), True)
spark.range(limit).write.mode("overwrite").json("checkpoint")
spark.range(1).foreach(lambda row: open("made", "w"))
spark.sparkContext.parallelize([1]).saveAsTextFile("made")


def each(batch, number):
    socket.create_connection(("127.0.0.1", port)).sendall(b"row")
    sqlite3.connect("made").execute("CREATE TABLE t (a)")
    with psycopg.connect(host="127.0.0.1", port=port) as database:
        database.execute("TRUNCATE t")
        batch.write.jdbc(f"jdbc:postgresql://127.0.0.1:{port}/db", "t", "append")
    values = batch.selectExpr("string(value) AS value").write.format("kafka").option("topic", "t")
    values.option("kafka.bootstrap.servers", f"127.0.0.1:{port}").save()
    if number > 5:
        batch.write.json("made")
    multiprocessing.pool.ThreadPool(1).apply(socket.create_connection, [("127.0.0.1", port)])


rows = spark.readStream.schema("value int").json("absent")
rows.writeStream.option("checkpointLocation", "checkpoint").start("made", "parquet")
threading.Thread(target=rows.writeStream.foreachBatch(each).start).start()
spark.streams.awaitAnyTermination()
threading.Event().wait()
"""


def check(folder, *words):
    command = [*TAILRACE, "check", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


def test_it_lists_every_refusal_with_its_line(tmp_path):
    files, expected = {"job.py": REFUSED, "helper.py": HELPER}, [("options", "--keytab")]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        for number, line in enumerate(text.splitlines(), 1):
            signs = filter(None, line.partition("  # ")[2].split("; "))
            expected += [(f"{name}:{number}", sign) for sign in signs]
    done = check(tmp_path, "--master", "yarn", "--keytab", "k", "job.py")
    found = re.findall(r"^(\S+): (.*)", done.stdout, re.MULTILINE)
    assert done.returncode == 1 and len(found) == len(expected), done.stdout + done.stderr
    for place, sign in expected:
        assert any(place == at and sign in message for at, message in found), (sign, done.stdout)


def test_it_touches_nothing(tmp_path):
    (tmp_path / "job.py").write_text(ACCEPTED)
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint/kept").write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as sink:
        done = check(tmp_path, "job.py", str(sink.getsockname()[1]))
        sink.setblocking(False)
        with pytest.raises(BlockingIOError):
            sink.accept()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "that were checked: 5." in done.stdout
    assert "job.py:31: It was not reached." in done.stdout
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["checkpoint", "job.py", "kept"]
    assert (tmp_path / "checkpoint/kept").read_text() == "kept"
