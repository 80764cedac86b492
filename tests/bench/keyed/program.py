"""The program that each engine runs: ENGINE. It reads runs from standard input."""

import sys
import time
from dataclasses import dataclass
from functools import cache

from tests.bench import engines

SCHEMA = (
    "order_id STRING, ts TIMESTAMP, customer BIGINT, name STRING, status STRING, quantity INT, "
    "total DECIMAL(12,2), weight DOUBLE, coupon STRING, tags ARRAY<STRING>"
)


@dataclass(frozen=True)
class Run:
    folder: str
    checkpoint: str
    key: str
    streams: bool
    sink: dict
    format: str
    options: dict

    @property
    def columns(self):
        others = [each.split()[0] for each in SCHEMA.split(", ")[1:]]
        return [f"order_id AS `{self.key}`", *others]


@cache
def _session(engine):
    from pyspark.sql import SparkSession

    builder = SparkSession.builder
    if engine == "Spark":
        builder = builder.master("local[1]").config("spark.ui.enabled", False)
    return builder.getOrCreate()


def _as_job(engine, run):
    def save(batch, _):
        batch.write.format(run.format).options(**run.options).mode("append").save()

    orders = _session(engine).readStream.schema(SCHEMA).parquet(run.folder)
    writer = orders.selectExpr(*run.columns).writeStream.trigger(availableNow=True)
    if run.streams:
        writer = writer.format(run.format).options(**run.options)
    else:
        writer = writer.foreachBatch(save)
    writer.start(checkpointLocation=run.checkpoint).awaitTermination()


def _as_manifest(engine, run):
    import tailrace

    source = {"name": "t", "files": {"path": run.folder}, "format": "parquet", "schema": SCHEMA}
    spec = {
        "sources": [source],
        "sql": f"SELECT {', '.join(run.columns)} FROM t",
        "sink": run.sink,
        "trigger": {"availableNow": True},
        "executors": {"replicas": 1},
        "checkpoint": {"location": run.checkpoint},
    }
    tailrace.start({"spec": spec}).await_termination()


def main(engine):
    def answer(request):
        began = time.perf_counter()
        (_as_manifest if engine == "Manifest" else _as_job)(engine, Run(**request))
        return {"seconds": time.perf_counter() - began}

    engines.serve(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
