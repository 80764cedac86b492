"""TPC-H's queries, kept up to date under inserts and deletes, at two sizes of the data.

The queries come from Spark's test jar, and the data from tpchgen. Each result is compared with
DuckDB's. A cost is the median CPU time of a batch of about 1,000 changes, with one executor.
"""

import argparse
import statistics
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import servers, spark
from tests.support.changes import rows_of
from tests.support.local import running

KEYS = {
    "lineitem": ["l_orderkey", "l_linenumber"],
    "orders": ["o_orderkey"],
    "customer": ["c_custkey"],
    "partsupp": ["ps_partkey", "ps_suppkey"],
    "part": ["p_partkey"],
    "supplier": ["s_suppkey"],
    "nation": ["n_nationkey"],
    "region": ["r_regionkey"],
}
CHANGES = {
    "lineitem": 700,
    "orders": 180,
    "partsupp": 80,
    "part": 20,
    "customer": 18,
    "supplier": 2,
}
"""In each batch, in about the proportions of the tables. Half are deletes."""
BATCHES = 7


def queries():
    folder = servers.CACHE / "tpch"
    if not (jars := list(folder.glob("*.jar"))):
        artifact = f"-Dartifact=org.apache.spark:spark-sql_2.13:{spark.VERSION}:jar:tests"
        servers.run_tool("mvn", "-q", "dependency:copy", artifact, f"-DoutputDirectory={folder}")
        jars = list(folder.glob("*.jar"))
    with zipfile.ZipFile(jars[0]) as jar:
        return {n: jar.read(f"tpch/q{n}.sql").decode() for n in range(1, 23)}


class History:
    """Each table's first rows, and then its changes, as Parquet files."""

    def __init__(self, folder, scale):
        self.folder, self.last, rng = folder, {}, np.random.default_rng(0)
        program = str(Path(sys.executable).with_name("tpchgen-cli"))
        servers.run_tool(program, "parquet", "-s", str(scale), f"--output-dir={folder}")
        for name in KEYS:
            rows = duckdb.read_parquet(str(folder / f"{name}.parquet")).to_arrow_table()
            half = CHANGES.get(name, 0) // 2
            chosen = rng.choice(len(rows), (2, BATCHES, half), replace=False)
            is_there = np.ones(len(rows), bool)
            is_there[chosen[0]] = False
            self._write(name, 0, rows.filter(is_there), 0)
            for batch, (added, removed) in enumerate(zip(*chosen, strict=True), 1):
                self._write(name, batch, rows.take(np.append(added, removed)), half)
                is_there[added], is_there[removed] = True, False
            self.last[name] = rows.filter(is_there)

    def _write(self, name, batch, rows, deletes):
        is_deleted = pa.array(np.arange(len(rows)) >= len(rows) - deletes)
        pq.write_table(rows.append_column("__deleted", is_deleted), self.file(name, batch))

    def file(self, name, batch):
        return self.folder / f"{name}-{batch}.parquet"

    def answer(self, sql):
        with duckdb.connect() as database:
            for name, rows in self.last.items():
                database.register(name, rows)
            return database.sql(sql).fetchall()


def batch_cost_s(history, sql, folder):
    """Also says whether the last result is right."""
    sources = [
        {
            "name": name,
            "files": {"path": str(folder / name)},
            "format": "parquet",
            "primaryKey": key,
        }
        for name, key in KEYS.items()
    ]
    spec = {"sources": sources, "sql": sql, "outputMode": "changes", "sink": {"memory": {}}}

    def arrive(batch):
        for name in KEYS:
            (folder / name).mkdir(exist_ok=True)
            (folder / name / f"{batch}.parquet").hardlink_to(history.file(name, batch))

    arrive(0)
    costs = []
    with running(spec | {"checkpoint": {"location": str(folder / "checkpoint")}}, 1) as query:
        query.drain()
        for batch in range(1, BATCHES + 1):
            arrive(batch)
            began = time.process_time()
            query.drain()
            costs.append(time.process_time() - began)
        return statistics.median(costs), are_equal(rows_of(query.table()), history.answer(sql))


def are_equal(ours, theirs):
    """DuckDB divides decimals as doubles, where Spark keeps six decimals."""
    ours, theirs = list(ours), list(theirs)

    def is_close(a, b):
        is_double = isinstance(b, float) and a is not None
        return abs(float(a) - b) <= 1e-6 + 1e-12 * abs(b) if is_double else a == b

    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(all(map(is_close, a, b)) for a, b in pairs)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.tpch", description=__doc__)
    parser.add_argument("--scale", type=float, default=0.1, help="the larger size is ten times it")
    parser.add_argument("--only", type=int, nargs="+", default=range(1, 23))
    given, texts, wrong = parser.parse_args(), queries(), []
    with tempfile.TemporaryDirectory(prefix="tpch-") as root:
        scales = (given.scale, given.scale * 10)
        histories = [History(Path(root, str(scale)), scale) for scale in scales]
        print(
            f"| Query | ms at scale {scales[0]:g} | at {scales[1]:g} | Ratio |\n|---|---|---|---|"
        )
        for number in given.only:
            costs = []
            for history in histories:
                with tempfile.TemporaryDirectory(dir=root) as folder:
                    cost_s, is_right = batch_cost_s(history, texts[number], Path(folder))
                costs.append(cost_s * 1000)
                wrong += [] if is_right else [f"q{number}"]
            small, large = costs
            print(f"| q{number} | {small:.0f} | {large:.0f} | {large / small:.1f} |", flush=True)
    sys.exit(f"Unlike DuckDB's answer: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
