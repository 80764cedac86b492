"""Tailrace and Spark behind the same few methods, each in its own Python.

python -m tests.bench.engines ENGINE CORES reads jobs, and answers each, in lines of JSON.
"""

import csv
import json
import os
import sys
import time
import traceback
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.workload import DELAY, EVENT_TIME, Workload

REPLY = "reply: "


@dataclass(frozen=True, kw_only=True)
class Job:
    """One run of a workload."""

    workload: Workload
    root: str
    """Has a folder for each stream and table. The run adds `checkpoint` and `out`."""
    brokers: str | None = None
    topic: str | None = None
    """To read in place of files."""
    arrivals: list = field(default_factory=list)
    """For each step, the files that then join their stream's folder."""

    @property
    def out_topic(self):
        return Path(self.root).name


def has_time(schema):
    return "event_time" in (schema or "")


def manifest(job, executors):
    workload, root = job.workload, job.root

    def source(name, schema):
        topic = {"topics": [job.topic], "startingOffsets": "earliest"}
        options = {"name": name, "schema": schema}
        if job.topic:
            options["kafka"] = {"bootstrapServers": job.brokers, **topic}
        else:
            options["files"] = {"path": f"{root}/{name}"}
        if has_time(schema):
            options["computed"] = {"ts": EVENT_TIME}
        if workload.has_watermark:
            options["watermark"] = {"column": "ts", "delay": DELAY}
        return options

    files = {"path": f"{root}/out", "partitionBy": list(workload.partition_by)}
    sinks = {
        "memory": {"memory": {}},
        "changes": {"memory": {}},
        "discarded": {"console": {"numRows": 1}},
        "kafka": {"kafka": {"bootstrapServers": job.brokers, "topic": job.out_topic}},
        "parquet": {"files": files},
        "csv": {"files": files, "format": "csv", "csv": {"header": False}},
    }
    return {
        "sources": [source(*stream) for stream in workload.streams.items()],
        "tables": [
            {"name": name, "files": {"path": f"{root}/{name}"}, "schema": schema}
            for name, schema in workload.tables.items()
        ],
        "sql": workload.sql,
        "outputMode": workload.output_mode,
        "sink": sinks[workload.sink],
        "checkpoint": {"location": f"{root}/checkpoint"},
        "executors": {"replicas": executors},
    }


class Tailrace:
    def __init__(self, cores):
        import tailrace

        self._start, self._cores = tailrace.start, cores

    def start(self, job):
        self.query = self._start({"spec": manifest(job, self._cores)})

    def catch_up(self):
        self.query.process_all_available()

    def last_batch_s(self):
        return next(p.duration_s for p in self.query.recent_progress[::-1] if p.counts.input_rows)

    def rows(self):
        table = self.query.table()
        return [table.column_names, *zip(*(c.to_pylist() for c in table.columns), strict=True)]


def spark_session(cores):
    from pyspark.sql import SparkSession

    checkpointing = "org.apache.spark.sql.execution.streaming.checkpointing"
    settings = {
        "spark.sql.shuffle.partitions": cores,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.driver.memory": os.environ["BENCH_HEAP"],
        "spark.driver.extraJavaOptions": os.environ["BENCH_JAVA_OPTIONS"],
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": os.environ["BENCH_JARS"],
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        # By default, collect_set and its relatives sort their input beyond 128 groups.
        "spark.sql.objectHashAggregate.sortBased.fallbackThreshold": 1 << 24,
        # Without Hadoop's native library, the default manager starts processes for each file.
        "spark.sql.streaming.checkpointFileManagerClass": (
            f"{checkpointing}.FileSystemBasedCheckpointFileManager"
        ),
        "spark.sql.streaming.checkpoint.fileChecksum.enabled": False,
    }
    spark = SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def unload_state(spark):
    """Or the state of earlier runs would stay in the heap."""
    spark._jvm.org.apache.spark.sql.execution.streaming.state.StateStore.stop()


class Spark:
    def __init__(self, cores):
        self._first = spark_session(cores)

    def start(self, job):
        workload, root = job.workload, job.root
        unload_state(self._first)
        self._first.catalog.clearCache()
        self._spark = spark = self._first.newSession()
        for name, schema in workload.tables.items():
            spark.read.schema(schema).json(f"{root}/{name}").cache().createTempView(name)
        for name, schema in workload.streams.items():
            rows = self._stream(job, name, schema)
            rows = rows.selectExpr("*", f"{EVENT_TIME} AS ts") if has_time(schema) else rows
            rows = rows.withWatermark("ts", DELAY) if workload.has_watermark else rows
            rows.createTempView(name)
        result, options = spark.sql(workload.sql), {"path": f"{root}/out"}
        if workload.sink == "memory":
            self._name = f"result_{uuid.uuid4().hex}"
            options = {"outputMode": "update", "queryName": self._name}
        elif workload.sink == "kafka":
            values = ", ".join(name for name in result.columns if name != "key")
            result = result.selectExpr("key", f"to_json(struct({values})) AS value")
            # The producer batches as Tailrace's does.
            producer = {"bootstrap.servers": job.brokers, "linger.ms": 50, "batch.size": 1_000_000}
            options = {"topic": job.out_topic} | {f"kafka.{k}": v for k, v in producer.items()}
        self.query = result.writeStream.start(
            format=workload.sink,
            partitionBy=workload.partition_by or None,
            checkpointLocation=f"{root}/checkpoint",
            **options,
        )

    def _stream(self, job, name, schema):
        reader, path = self._spark.readStream, f"{job.root}/{name}"
        if not job.topic:
            return reader.json(path, schema, mode="DROPMALFORMED") if schema else reader.text(path)
        reader = reader.format("kafka").option("kafka.bootstrap.servers", job.brokers)
        messages = reader.load(subscribe=job.topic, startingOffsets="earliest")
        return messages.selectExpr(f"from_json(string(value), '{schema}') AS e").select("e.*")

    def catch_up(self):
        self.query.processAllAvailable()

    def last_batch_s(self):
        batch = next(p for p in self.query.recentProgress[::-1] if p["numInputRows"])
        return batch["durationMs"]["triggerExecution"] / 1000

    def rows(self):
        table = self._spark.table(self._name)
        return [table.columns, *table.collect()]


def run(engine, job):
    began, batches = time.perf_counter(), []
    engine.start(job)
    try:
        for step in job.arrivals:
            for path in map(Path, step):
                Path(job.root, path.parent.name, path.name).hardlink_to(path)
            engine.catch_up()
            batches.append(engine.last_batch_s())
        if not job.arrivals:
            engine.catch_up()
        result = {"seconds": time.perf_counter() - began, "done_at": time.time()}
    finally:
        engine.query.stop()
    if job.workload.is_in_memory:
        with Path(job.root, "rows.csv").open("w") as file:
            csv.writer(file).writerows(engine.rows())
    return result | {"batches": batches}


def serve(answer):
    for request in map(json.loads, sys.stdin):
        try:
            reply = answer(request)
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(f"\n{REPLY}{json.dumps(reply)}", flush=True)


def main(name, cores):
    engine = {"Tailrace": Tailrace, "Spark": Spark}[name](int(cores))
    serve(lambda asked: run(engine, Job(**asked | {"workload": Workload(**asked["workload"])})))


if __name__ == "__main__":
    main(*sys.argv[1:])
