"""Streaming from and appending to Delta Lake beside Spark: python -m tests.bench.delta_streams."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.bench import engines

ENGINES = ("Spark", "PySpark", "Manifest")
_SUMMARY = """
    SELECT status, customer.tier, count(*) n, sum(total) total, max(order_id) last, max(ts) ts
    FROM t GROUP BY 1, 2"""
_CLEANED = """
    SELECT order_id, ts, upper(status) status, customer.id customer, total, size(items) items
    FROM t WHERE status <> 'cancelled'"""
_SMALL_VERSIONS, _SMALL_ROWS = 40, 1000
CASES = {
    "aggregate": {"source": "bronze", "sql": _SUMMARY, "is_summary": True},
    "append": {"source": "parquet", "sql": "SELECT * FROM t"},
    "bronze_to_silver": {"source": "bronze", "sql": _CLEANED},
    "small_batches": {"source": "small", "sql": _CLEANED, "files": 1},
}


@dataclass(frozen=True, kw_only=True)
class Run:
    data: str
    root: str
    source: str
    sql: str
    is_summary: bool = False
    files: int | None = None

    @property
    def limits(self):
        return {"maxFilesPerTrigger": self.files} if self.files else {}


def run_job(spark, run):
    path, reader = f"{run.data}/{run.source}", spark.readStream.options(**run.limits)
    if run.source == "parquet":
        rows = reader.schema(spark.read.parquet(path).schema).parquet(path)
    else:
        rows = reader.load(path, "delta")
    rows.createOrReplaceTempView("t")
    writer = spark.sql(run.sql).writeStream.trigger(availableNow=True)
    if run.is_summary:
        writer = writer.format("memory").outputMode("complete").queryName("summary")
    else:
        writer = writer.format("delta").option("path", f"{run.root}/out")
    query = writer.start(checkpointLocation=f"{run.root}/checkpoint")
    query.awaitTermination()
    return sum(row.n for row in spark.table("summary").collect()) if run.is_summary else None


def run_manifest(cores, run):
    import tailrace

    place = {"path": f"{run.data}/{run.source}"} | run.limits
    source = {"files": place, "format": "parquet"} if run.source == "parquet" else {"delta": place}
    spec = {
        "sources": [{"name": "t"} | source],
        "sql": run.sql,
        "outputMode": "complete" if run.is_summary else "append",
        "sink": {"memory": {}} if run.is_summary else {"delta": {"path": f"{run.root}/out"}},
        "checkpoint": {"location": f"{run.root}/checkpoint"},
        "executors": {"replicas": cores},
    }
    query = tailrace.start({"spec": spec})
    query.process_all_available()
    query.stop()
    return sum(query.table()["n"].to_pylist()) if run.is_summary else None


def serve(engine, cores):
    if engine != "Manifest":
        from pyspark.sql import SparkSession

        is_spark = engine == "Spark"
        spark = engines.spark_session(cores) if is_spark else SparkSession.builder.getOrCreate()

    def answer(request):
        began, run = time.perf_counter(), Run(**request)
        rows = run_manifest(cores, run) if engine == "Manifest" else run_job(spark, run)
        return {"seconds": time.perf_counter() - began, "rows": rows}

    engines.serve(answer)


def engine_named(name):
    from tests.bench import trial
    from tests.support import processes, spark_delta

    class Engine(trial.Engine):
        def command(self, cores):
            _, environment = super().command(cores)
            environment["PYTHONPATH"] = str(Path(__file__).parents[2])
            arguments = [__file__, "--serve", name, cores]
            if name == "PySpark":
                return [
                    *processes.TAILRACE,
                    "submit",
                    "--executors",
                    cores,
                    *arguments,
                ], environment
            if name == "Manifest":
                return [sys.executable, "-P", *arguments], environment
            settings = spark_delta.SETTINGS | {"spark.databricks.delta.snapshotPartitions": cores}
            environment["BENCH_JAVA_OPTIONS"] += "".join(f" -D{k}={v}" for k, v in settings.items())
            environment["BENCH_JARS"] = spark_delta.class_path()
            return [environment["PYSPARK_PYTHON"], "-P", *arguments], environment

    return Engine(name)


def make_tables(folder, rows):
    import pyarrow.parquet as pq
    from deltalake import write_deltalake

    from tests.bench.everyday.__main__ import generated
    from tests.support.servers import CACHE

    (folder / "parquet").symlink_to(generated(CACHE / "everyday", rows) / "full" / "parquet")
    for path in sorted((folder / "parquet").iterdir()):
        write_deltalake(folder / "bronze", orders := pq.read_table(path), mode="append")
    for start in range(0, _SMALL_VERSIONS * _SMALL_ROWS, _SMALL_ROWS):
        write_deltalake(
            folder / "small", orders.take([*range(start, start + _SMALL_ROWS)]), mode="append"
        )


def measure(engine, case, data, repeats):
    """The medians of warm runs, and how many rows came out."""
    from deltalake import DeltaTable

    runs = []
    for _ in range(repeats + 1):
        with tempfile.TemporaryDirectory(prefix="delta-streams-") as root:
            runs.append(reply := engine.ask(Run(data=data, root=root, **CASES[case])))
            rows = reply["rows"] or DeltaTable(f"{root}/out").count()
    return *(statistics.median(run[key] for run in runs[1:]) for key in ("seconds", "cpu_s")), rows


def main():
    from tests.bench.report import table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    given, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory(prefix="delta-streams-") as data:
        make_tables(Path(data), given.rows)
        for name in given.engines:
            with engine_named(name) as engine:
                for case in given.only:
                    results[case, name] = measure(engine, case, data, given.repeats)
                    print(name, case, results[case, name], file=sys.stderr)
    lines = []
    for case in given.only:
        found = [results[case, name] for name in given.engines]
        assert len({rows for *_, rows in found}) == 1, f"The engines disagree on {case}: {found}"
        lines.append(
            [case, *(f"{seconds:.2f} s, {cpu_s:.2f} CPU s" for seconds, cpu_s, _ in found)]
        )
    print(f"{given.rows:,} orders, {len(os.sched_getaffinity(0))} cores\n")
    print(table(["Case", *given.engines], lines))


if __name__ == "__main__":
    serve(sys.argv[2], int(sys.argv[3])) if sys.argv[1:2] == ["--serve"] else main()
