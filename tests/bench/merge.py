"""MERGE into a Delta table, beside Spark: scripts/isolated python -m tests.bench.merge.

Each engine gets a copy of the same table, and the same changes as Parquet files: nine updates for
each insert. The first round of each workload warms the engine up, and is left out. It exits with 1
if the two tables then differ.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from tests.support import spark_delta
from tests.support.spark_client import client, server

ROUNDS, FILES = 4, 20
STARS = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
ADDING = (
    "WHEN MATCHED AND s.seen >= t.seen THEN UPDATE SET amount = t.amount + s.amount, seen = s.seen "
    "WHEN NOT MATCHED THEN INSERT *"
)
WORKLOADS = {
    "Keys in one file of 20": (1 / FILES, STARS),
    "Keys in every file": (1, STARS),
    "Keys in every file, with a condition and a sum": (1, ADDING),
}


def orders(keys, seed):
    chance, count = np.random.default_rng(seed), len(keys)
    return pa.table(
        {
            "id": keys,
            "customer": pc.binary_join_element_wise(
                "customer", pa.array(chance.integers(10**6, size=count)).cast("string"), "-"
            ),
            "state": pa.array(["new", "paid", "sent"]).take(chance.integers(3, size=count)),
            "amount": chance.integers(10**5, size=count) / 4,
            "seen": pa.array(chance.integers(10**9, size=count) + seed * 10**9).cast(
                pa.timestamp("us", "UTC")
            ),
        }
    )


def write_inputs(folder, rows, changes, share):
    for keys in np.array_split(np.arange(rows), FILES):
        write_deltalake(folder / "ours", orders(keys, 0), mode="append")
    shutil.copytree(folder / "ours", folder / "sparks")
    for n in range(ROUNDS):
        old = (
            rows - 1 - np.random.default_rng(n).choice(int(rows * share), changes * 9 // 10, False)
        )
        new = rows + n * changes + np.arange(changes // 10)
        pq.write_table(orders(np.concatenate([old, new]), n + 1), folder / f"{n}.parquet")


def cpu_s():
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def timed(run, table, clauses):
    """The median seconds and CPU seconds."""
    spent = []
    for n in range(ROUNDS):
        began = time.monotonic(), cpu_s()
        source = f"parquet.`{table.parent}/{n}.parquet`"
        run(f"MERGE INTO delta.`{table}` t USING {source} s ON t.id = s.id {clauses}")
        spent.append((time.monotonic() - began[0], cpu_s() - began[1]))
    return [statistics.median(each) for each in zip(*spent[1:], strict=True)]


def digest(table):
    files = (
        pq.read_table(path, columns=["id", "amount"]) for path in DeltaTable(table).file_uris()
    )
    return np.sum([(len(f), *(pc.sum(c).as_py() for c in f.columns)) for f in files], 0).tolist()


@contextmanager
def ours():
    with server(executors={"replicas": os.cpu_count()}) as host, client(host) as spark:
        yield lambda statement: spark.sql(statement).collect()


@contextmanager
def sparks():
    cores = os.cpu_count()
    settings = {
        "spark.master": f"local[{cores}]",
        "spark.driver.memory": "3g",
        "spark.sql.shuffle.partitions": str(cores),
        "spark.databricks.delta.snapshotPartitions": str(cores),
    }
    with spark_delta.running(settings) as peer:
        yield peer.sql


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--changes", type=int, default=10_000)
    parser.add_argument("--without-spark", action="store_true")
    given, times = parser.parse_args(), {name: [] for name in WORKLOADS}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, str(n)) for n, name in enumerate(WORKLOADS)}
        for name, (share, _) in WORKLOADS.items():
            write_inputs(folders[name], given.rows, given.changes, share)
        for engine in [ours] if given.without_spark else [ours, sparks]:
            with engine() as run:
                for name, (_, clauses) in WORKLOADS.items():
                    times[name].append(timed(run, folders[name] / engine.__name__, clauses))
        print("| Workload | Tailrace | CPU | Spark | CPU |\n|---|---|---|---|---|")
        for name, pairs in times.items():
            print(f"| {name} |", *(f"{wall:.2f} s | {cpu:.2f} s |" for wall, cpu in pairs))
        if not given.without_spark and any(
            digest(folder / "ours") != digest(folder / "sparks") for folder in folders.values()
        ):
            sys.exit("The tables differ.")


if __name__ == "__main__":
    main()
