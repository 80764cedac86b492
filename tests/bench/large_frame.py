"""Memory for a large static frame: scripts/isolated python -m tests.bench.large_frame --gb 10.

This process is the job, its server and the driver. It writes the input, and then filters,
deduplicates, joins and writes it. It exits with 1 if the answer is wrong or memory is over a limit.
"""

import argparse
import re
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.support.processes import actors
from tests.support.spark_client import client, server

ROW_BYTES = 100
MOST_DRIVER_MB = 500


def peak_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def executors():
    return list(map(psutil.Process, actors(psutil.Process(), "Executor")))


def cpu_s():
    return sum(sum(each.cpu_times()[:2]) for each in [psutil.Process(), *executors()])


@contextmanager
def measured(what):
    began, before_s = time.monotonic(), cpu_s()
    yield
    executor_mb = max(map(peak_mb, executors()), default=0)
    print(
        f"| {what} | {time.monotonic() - began:.1f} s | {cpu_s() - before_s:.1f} s "
        f"| {peak_mb(psutil.Process()):.0f} MB | {executor_mb:.0f} MB |",
        flush=True,
    )


def run(spark, folder, rows):
    """A tenth of the rows repeat an earlier event, and the filter drops a tenth of the events."""
    events, users = rows // 100 * 90, rows // 10
    with measured("Write the input from `range`"):
        spark.range(rows).selectExpr(f"id % {events} AS event").selectExpr(
            "event",
            f"event * 7919 % {users} AS user",
            "event / 4 AS amount",
            "concat(md5(CAST(event AS STRING)), repeat('-', 40)) AS note",
        ).write.parquet(f"{folder}/events")
        names = spark.range(users).selectExpr("id AS user", "concat('user number ', id) AS name")
        names.write.parquet(f"{folder}/users")
    frame = spark.read.parquet(f"{folder}/events")
    with measured("`limit(5)`"):
        assert len(frame.limit(5).collect()) == 5
    with measured("Filter, deduplicate, join and write"):
        kept = frame.where("event % 10 > 0").dropDuplicates(["event"])
        kept.join(spark.read.parquet(f"{folder}/users"), "user").write.parquet(f"{folder}/out")
    with measured("`range`, written"):
        spark.range(min(6 * rows, 10**9)).write.parquet(f"{folder}/range")
    tenths = events // 10
    return events - tenths, events * (events - 1) // 2 - 5 * tenths * (tenths - 1)


def count_and_sum(folder):
    columns = (pq.read_table(path, columns=["event"])[0] for path in folder.glob("*.parquet"))
    counts, sums = zip(*((len(each), pc.sum(each).as_py()) for each in columns), strict=True)
    return sum(counts), sum(sums)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=2, help="of rows, as Arrow holds them")
    parser.add_argument("--executors", type=int, default=2)
    parser.add_argument("--budget-mib", type=int, default=1024, help="for each executor")
    given = parser.parse_args()
    spec = {
        "executors": {"replicas": given.executors},
        "state": {"memoryBudget": f"{given.budget_mib}Mi"},
    }
    with tempfile.TemporaryDirectory() as folder, server(**spec) as host, client(host) as spark:
        print("| Step | Time | CPU | The driver's peak | An executor's peak |")
        print("|---|---|---|---|---|")
        expected = run(spark, folder, int(given.gb * 1e9 / ROW_BYTES))
        driver_mb, executor_mb = peak_mb(psutil.Process()), max(map(peak_mb, executors()))
        checks = {
            "The answer is wrong.": count_and_sum(Path(folder, "out")) == expected,
            "The driver is over its limit.": driver_mb < MOST_DRIVER_MB,
            "An executor is over its budget.": executor_mb * 1e6 < given.budget_mib << 20,
        }
    sys.exit(" ".join(failure for failure, holds in checks.items() if not holds) or 0)


if __name__ == "__main__":
    main()
