"""A job that runs on Spark and on Tailrace. Its arguments name the queries to run."""

import os
import sys

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()


def events():
    stream = spark.readStream.schema("ts TIMESTAMP, k STRING, v INT").json("in")
    return stream.withWatermark("ts", "10 seconds")


def windows():
    groups = events().dropDuplicates(["v", "ts", "k"]).groupBy(F.window("ts", "1 minute"), "k")
    return groups.agg(F.sum("v").alias("total"), F.avg("v").alias("mean")).drop("window")


def lists():
    groups = events().groupBy(F.window("ts", "1 minute"), "k")
    return groups.agg(F.array_sort(F.collect_list("v")).alias("vs")).drop("window")


def remembered():
    def remember(key, frames, state):
        import pandas as pd

        seen, first = state.get if state.exists else (0, None)
        if state.hasTimedOut:
            state.remove()
            yield pd.DataFrame({"k": key, "seen": [seen], "first": [str(first)]})
            return
        for frame in frames:
            seen, first = seen + int(frame.v.sum()), first or frame.ts.min().to_pydatetime()
        state.update((seen, first))
        state.setTimeoutTimestamp(int(first.timestamp() * 1000) + 50_000)

    schemas = "k STRING, seen LONG, first STRING", "seen LONG, first TIMESTAMP"
    groups = events().groupBy("k")
    return groups.applyInPandasWithState(remember, *schemas, "append", "EventTimeTimeout")


def rate():
    return spark.readStream.format("rate").load()


def kafka():
    reader = spark.readStream.format("kafka").option("startingOffsets", "earliest")
    reader = reader.option("kafka.bootstrap.servers", os.environ["BROKER"])
    rows = reader.option("subscribe", os.environ["TOPIC"]).load()
    return rows.select("partition", "offset")


def delta():
    return spark.readStream.format("delta").load(os.path.abspath("table"))  # noqa: PTH100


for name in sys.argv[1:]:
    writer = globals()[name]().writeStream.format("delta" if name == "delta" else "json")
    if os.environ.get("REBUILD"):
        writer = writer.option("onIncompatibleChange", "rebuild")
    writer = writer.option("checkpointLocation", f"checkpoints/{name}").trigger(availableNow=True)
    writer.start(os.path.abspath(f"out/{name}")).awaitTermination()  # noqa: PTH100
