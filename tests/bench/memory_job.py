"""The PySpark job of tests.bench.memory: CASE DATA WORK. It writes Parquet below WORK/out."""

import os
import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

case, data, work = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()


def stream(name):
    path = f"{data}/{name}"
    return spark.readStream.schema(spark.read.parquet(path).schema).parquet(path)


def large_stream():
    return spark.readStream.schema("id BIGINT, text STRING").parquet(f"{data}/large")


def start(frame, name="0", format="parquet", **trigger):
    writer = frame.writeStream.format(format).option("checkpointLocation", f"{work}/{name}")
    return writer.trigger(**trigger or {"availableNow": True}).start(f"{work}/out/{name}")


def hot_pairs():
    return stream("hot_stream").join(spark.read.parquet(f"{data}/hot_table"), "k")


def hot_join():
    start(hot_pairs()).awaitTermination()


def hot_join_deduplicated():
    pairs = hot_pairs().where("v < 2000").select((F.col("id") * 2000 + F.col("v")).alias("n"))
    start(pairs.dropDuplicates()).awaitTermination()


def explode():
    rows = stream("hot_stream").select("id", F.explode(F.sequence("k", F.lit(10_000))))
    start(rows).awaitTermination()


def large_table():
    start(stream("hot_stream").join(spark.read.parquet(f"{data}/large"), "id")).awaitTermination()


def large_file():
    start(large_stream().dropDuplicates(["id"])).awaitTermination()


def large_batch():
    start(large_stream().dropDuplicates(), once=True).awaitTermination()


def large_range():
    spark.range(600_000_000).write.parquet(f"{work}/out/0")


def large_messages():
    options = {"kafka.bootstrap.servers": os.environ["BROKER"], "subscribe": os.environ["TOPIC"]}
    messages = spark.readStream.format("kafka").options(**options, startingOffsets="earliest")
    start(messages.load().select("offset", "value").dropDuplicates(["offset"])).awaitTermination()


def large_frame():
    frame = spark.read.parquet(f"{data}/large")
    assert len(frame.limit(5).collect()) == 5
    frame.dropDuplicates(["id"]).write.parquet(f"{work}/out/0")


def several_queries():
    """The one that calls Python has a process of its own."""
    same = F.udf(lambda n: n, "bigint")
    rows = large_stream().where("id % 2 = 0").dropDuplicates(["id"])
    frames = [rows, rows, rows, rows.where("id < 1000000").withColumn("id", same("id"))]
    for query in [start(frame, str(n)) for n, frame in enumerate(frames)]:
        query.awaitTermination()


def many_columns():
    start(stream("wide"), format="json").awaitTermination()


globals()[case]()
