"""Iceberg beside Spark: scripts/isolated python -m tests.bench.iceberg streams|merge|snapshots.

`streams` and `merge` run the workloads of Delta Lake's benchmarks, in a Hadoop catalog on the local
disk. The first round of each warms the engine up, and is left out. `snapshots` times a one-row
batch as the table ages.
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tailrace

from tests.bench import merge
from tests.bench.delta_streams import CASES
from tests.bench.everyday.__main__ import generated
from tests.bench.report import table
from tests.support import iceberg_servers
from tests.support.local import Project, running
from tests.support.servers import CACHE
from tests.support.spark_client import client, server

CORES = len(os.sched_getaffinity(0))
_JOB = """
if {source!r} == "parquet":
    path = {root!r} + "/parquet"
    rows = spark.readStream.schema(spark.read.parquet(path).schema).parquet(path)
else:
    rows = spark.readStream.options(**{limits!r}).table("lake.db.{source}")
rows.createOrReplaceTempView("t")
writer = spark.sql({sql!r}).writeStream.trigger(availableNow=True)
writer = writer.option("checkpointLocation", {root!r} + "/checkpoints/{name}")
if {is_summary}:
    writer.format("memory").outputMode("complete").queryName("{name}").start().awaitTermination()
else:
    writer.format("iceberg").toTable("lake.db.{name}").awaitTermination()
"""


def settings_for(root):
    return iceberg_servers.catalog_settings("lake", type="hadoop", warehouse=root)


@contextmanager
def ours(root):
    """Yields a function that runs Python with `spark`, and returns what it assigned to `result`."""
    with server(executors={"replicas": CORES}) as host, client(host) as spark:
        for key, value in settings_for(root).items():
            spark.conf.set(key, value)

        def run(code):
            exec(code, scope := {"spark": spark})
            return scope.get("result")

        yield run


@contextmanager
def sparks(root):
    tuning = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.memory": "3g",
        "spark.sql.shuffle.partitions": str(CORES),
        "spark.ui.enabled": "false",
        "spark.log.level": "OFF",
    }
    with iceberg_servers.real_spark(tuning | settings_for(root)) as peer:
        yield peer.run


def medians(actions):
    spent = []
    for action in actions:
        began = time.monotonic(), merge.cpu_s()
        action()
        spent.append((time.monotonic() - began[0], merge.cpu_s() - began[1]))
    return "{:.2f} s, {:.2f} CPU s".format(*map(statistics.median, zip(*spent[1:], strict=True)))


def load(run, name, paths):
    run(f"spark.read.parquet({str(paths[0])!r}).limit(0).writeTo('lake.db.{name}').create()")
    for path in paths:
        run(f"spark.read.parquet({str(path)!r}).coalesce(1).writeTo('lake.db.{name}').append()")


def job(run, root, name, source, sql, is_summary=False, files=None):
    limits = {"streaming-max-files-per-micro-batch": files} if files else {}
    terms = {"root": root, "name": name, "source": source, "sql": sql, "limits": limits}
    run(_JOB.format(is_summary=is_summary, **terms))


def manifest(session, root, name, source, sql, is_summary=False, files=None):
    place = {"catalog": {"type": "hadoop", "warehouse": root}}
    entry = {"iceberg": place | {"table": f"db.{source}", "maxFilesPerTrigger": files}}
    if source == "parquet":
        entry = {"files": {"path": f"{root}/parquet"}, "format": "parquet"}
    spec = {
        "sources": [{"name": "t"} | entry],
        "sql": sql,
        "outputMode": "complete" if is_summary else "append",
        "sink": {"memory": {}} if is_summary else {"iceberg": place | {"table": f"db.{name}"}},
        "checkpoint": {"location": f"{root}/checkpoints/{name}"},
        "executors": {"replicas": CORES},
    }
    query = session.start({"spec": spec})
    query.process_all_available()
    query.stop()


def streams(root, given):
    Path(root, "parquet").symlink_to(
        generated(CACHE / "everyday", given.rows or 10**6) / "full/parquet"
    )
    paths = sorted(Path(root, "parquet").resolve().iterdir())
    orders, small = pq.read_table(paths[0]), [Path(root, f"{n}.parquet") for n in range(40)]
    for n, path in enumerate(small):
        pq.write_table(orders.slice(n * 1000, 1000), path)
    lines = {case: [case] for case in CASES}

    def measure(engine, start, runner):
        for case, terms in CASES.items():
            names = (f"{case}_{engine}_{n}" for n in range(given.repeats + 1))
            lines[case].append(
                medians(lambda n=n, t=terms: start(runner, root, n, **t) for n in names)
            )
            print(engine, lines[case], flush=True)

    with ours(root) as run:
        load(run, "bronze", paths)
        load(run, "small", small)
        measure("pyspark", job, run)
    with tailrace.Session() as session:
        measure("manifest", manifest, session)
    if given.without_spark:
        return
    with sparks(root) as run:
        measure("spark", job, run)
    with ours(root) as run:
        for case in (case for case, terms in CASES.items() if not terms.get("is_summary")):
            names = [f"lake.db.{case}_{engine}_0" for engine in ("spark", "pyspark", "manifest")]
            counts = run(f"result = [spark.table(name).count() for name in {names}]")
            assert len(set(counts)) == 1, f"The engines disagree on {case}: {counts}"
    print(table(["Case", "PySpark", "Manifest", "Spark"], list(lines.values())))


def merges(root, given):
    rows, changes, lines, digests = given.rows or 10**7, 10_000, {}, set()
    paths = [Path(root, f"{n}.parquet") for n in range(merge.FILES)]
    for path, keys in zip(paths, np.array_split(np.arange(rows), merge.FILES), strict=True):
        pq.write_table(merge.orders(keys, 0), path)
    for engine in [ours] if given.without_spark else [ours, sparks]:
        with engine(root) as run:
            load(run, name := engine.__name__, paths)
            for number, (workload, (share, clauses)) in enumerate(merge.WORKLOADS.items()):
                statements = []
                for n in range(number * 10, number * 10 + given.repeats + 1):
                    old = np.random.default_rng(n).choice(
                        int(rows * share), changes * 9 // 10, False
                    )
                    keys = np.concatenate(
                        [rows - 1 - old, rows + n * changes + np.arange(changes // 10)]
                    )
                    pq.write_table(merge.orders(keys, n + 1), path := f"{root}/changes-{n}.parquet")
                    source = f"parquet.`{path}` s ON t.id = s.id"
                    statements.append(f"MERGE INTO lake.db.{name} t USING {source} {clauses}")
                spent = medians(lambda s=s, run=run: run(f"spark.sql({s!r})") for s in statements)
                lines.setdefault(workload, [workload]).append(spent)
                print(name, lines[workload], flush=True)
            totals = f"SELECT count(*), sum(id), sum(amount) FROM lake.db.{name}"
            digests.add(tuple(run(f"result = list(spark.sql({totals!r}).first())")))
    print(table(["Workload", "Tailrace", "Spark"][: 3 - given.without_spark], list(lines.values())))
    assert len(digests) == 1, f"The tables differ: {digests}"


def snapshots(root, given):
    """Each figure is the mean of the 100 batches from there on, with compaction's thread."""
    project, lines, last = Project(root), [], given.rows or 10_000
    source = {"name": "t", "rate": {"rowsPerSecond": 1}}
    spec = project.spec(source, sink={"iceberg": {"path": str(project.out)}})
    with running(spec, executors=1) as query:
        for first in range(0, last + 1, 100):
            began = time.process_time()
            for _ in range(100):
                query.clock.ahead_s += 1
                query.loop.step()
            query.events.clear()
            if first in (100, 1000, 3000, last):
                cost_ms = (time.process_time() - began) * 10
                newest = max((project.out / "metadata").glob("v*.json"), key=os.path.getmtime)
                size = newest.stat().st_size >> 10
                lines.append([f"{first:,}", f"{cost_ms:.1f}", str(size)])
                print(lines[-1], flush=True)
    print(table(["Batch", "CPU ms", "KiB of metadata"], lines))


def main():
    parts = {"streams": streams, "merge": merges, "snapshots": snapshots}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--without-spark", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="iceberg-bench-") as root:
        parts[given.part](root, given)


if __name__ == "__main__":
    main()
