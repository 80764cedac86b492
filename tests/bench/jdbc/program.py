"""The program that each engine runs: ENGINE. It reads runs from standard input."""

import sys
import time
from dataclasses import dataclass
from functools import cache

from tests.bench import engines


@dataclass(frozen=True)
class Run:
    reads: bool
    folder: str
    schema: str
    summary: list[str]
    """Aggregates that need every value."""
    checkpoint: str
    entry: dict
    """The manifest's sink or table."""
    options: dict
    """Spark's."""


@cache
def _session(engine):
    from pyspark.sql import SparkSession

    return engines.spark_session(1) if engine == "Spark" else SparkSession.builder.getOrCreate()


def _as_job(engine, run):
    def save(batch, _):
        batch.write.save(format="jdbc", mode="append", **run.options)

    if run.reads:
        table = _session(engine).read.load(format="jdbc", **run.options)
        return table.selectExpr(*run.summary).first()[0]
    writer = _session(engine).readStream.schema(run.schema).parquet(run.folder).writeStream
    writer = writer.trigger(availableNow=True).foreachBatch(save)
    return writer.start(checkpointLocation=run.checkpoint).awaitTermination()


def _as_manifest(engine, run):
    import tailrace

    files = {"files": {"path": run.folder}, "format": "parquet", "schema": run.schema}
    spec = {
        "sources": [{"name": "t", **files}],
        "sql": "SELECT * FROM t",
        "sink": run.entry,
        "trigger": {"availableNow": True},
        "executors": {"replicas": 1},
        "checkpoint": {"location": run.checkpoint},
    }
    tailrace.start({"spec": spec}).await_termination()


def main(engine):
    def answer(request):
        began = time.perf_counter()
        count = (_as_manifest if engine == "Manifest" else _as_job)(engine, Run(**request))
        return {"seconds": time.perf_counter() - began, "count": count}

    engines.serve(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
