"""Peak memory where the data is far larger than the budget. See docs/performance.md."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.bench.report import table
from tests.support import servers
from tests.support.topics import Topic

JOB = Path(__file__).with_name("memory_job.py")
LARGE_ROWS, TEXT_BYTES, MESSAGES = 4_000_000, 500, 15_000
DRIVER_MIB, STOP_MIB = 500e6 / 2**20, 4096
CASES = {
    "hot_join": ("Join with a table on one key, 20,000 by 10,000 rows", 200_000_000),
    "hot_join_deduplicated": ("A fifth of that join, deduplicated", 40_000_000),
    "explode": ("`explode`, 20,000 by 10,000 rows", 200_000_000),
    "large_table": ("Join with a table of 2 GB", 20_000),
    "large_file": ("`dropDuplicates` over one file of 2 GB", LARGE_ROWS),
    "large_batch": ("The same in one batch, by all columns", LARGE_ROWS),
    "large_range": ("`range(6e8).write`", 600_000_000),
    "large_messages": ("1.5 GB of Kafka messages of 100 kB", MESSAGES),
    "large_frame": ("`limit` and `dropDuplicates` of a static frame of 2 GB", LARGE_ROWS),
    "several_queries": ("Four queries over the large file", 3 * LARGE_ROWS // 2 + 500_000),
    "many_columns": ("1,000 columns to JSON", 2000),
}
"""Each function of the job, with its title and the number of rows that it must write."""


class Outcome(NamedTuple):
    executors_mib: float
    driver_mib: float
    cpu_s: float
    failure: str

    def cells(self):
        if self.failure:
            return [self.failure, "", ""]
        return [f"{self.executors_mib:,.0f}", f"{self.driver_mib:,.0f}", f"{self.cpu_s:.0f}"]


def generate(folder):
    small = {
        "hot_stream": {"id": np.arange(20_000), "k": np.ones(20_000, np.int32)},
        "hot_table": {"k": np.ones(10_000, np.int32), "v": np.arange(10_000)},
        "wide": {f"c{n}": np.arange(2000) for n in range(1000)},
    }
    for name in [*small, "large"]:
        (folder / name).mkdir()
    for name, columns in small.items():
        pq.write_table(pa.table(columns), folder / name / "0.parquet")
    schema = pa.schema({"id": pa.int64(), "text": pa.string()})
    with pq.ParquetWriter(folder / "large" / "0.parquet", schema) as writer:
        for ids in map(pa.array, np.split(np.arange(LARGE_ROWS), 40)):
            text = pc.utf8_lpad(ids.cast(pa.string()), TEXT_BYTES, "x")
            writer.write_table(pa.table([ids, text], schema))
    for path in folder.glob("*/*"):
        os.utime(path, (0, time.time() - 60))  # Or the source waits for its writer.


def kafka_backlog(stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    broker = stack.enter_context(servers.Kafka(folder).running())
    topic = Topic(broker, partitions=1)
    for _ in range(MESSAGES // 500):
        topic.send([os.urandom(50_000).hex().encode()] * 500)
    return {"BROKER": broker.address, "TOPIC": topic.name}


def measure(python, case, data, budget_mib, variables):
    """One cold run with one executor."""
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryFile("w+") as log:
        budget = f"spark.tailrace.state.memoryBudget={budget_mib}Mi"
        submit = [python, "-m", "tailrace", "submit", "--no-ui", "--executors=1", "--conf", budget]
        command = [*submit, JOB, case, data, work]
        with psutil.Popen(command, env=os.environ | variables, stdout=log, stderr=log) as job:
            peaks, cpu_s = watch(job)
        failure = ""
        if peaks.total() > STOP_MIB:
            failure = f"Over {STOP_MIB:,}"
        elif job.returncode:
            log.seek(0)
            print(log.read()[-2000:], file=sys.stderr)
            failure = "Fails"
        elif (rows := rows_written(Path(work) / "out")) != CASES[case][1]:
            failure = f"Writes {rows:,} rows"
    return Outcome(peaks["executors"], peaks["driver"], cpu_s, failure)


def watch(job):
    """The peak RSS in MiB of the driver and of all executor processes together, and their CPU."""
    peaks, cpu_s, family, listed_at = Counter(), {}, [], 0
    while job.poll() is None:
        now = Counter()
        if time.monotonic() - listed_at > 0.5:
            with suppress(psutil.Error):
                family, listed_at = job.children(recursive=True), time.monotonic()
        for process in [job, *family]:
            with suppress(psutil.Error):
                is_executor = "".join(process.cmdline()).startswith("ray::Executor")
                if is_executor or process is job:
                    now["executors" if is_executor else "driver"] += process.memory_info().rss >> 20
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
        peaks |= now
        for process in [job, *family] if peaks.total() > STOP_MIB else []:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
    return peaks, sum(cpu_s.values())


def rows_written(folder):
    lines = sum(path.read_bytes().count(b"\n") for path in folder.glob("*/*.json"))
    return lines + sum(pq.read_metadata(path).num_rows for path in folder.glob("*/*.parquet"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--budget-mib", type=int, default=1024)
    parser.add_argument("--peer", help="The Python of another version of Tailrace.")
    options = parser.parse_args()
    pythons, lines, too_large = list(filter(None, [sys.executable, options.peer])), [], []
    with tempfile.TemporaryDirectory() as data:
        generate(Path(data))
        for case in options.only:
            with ExitStack() as stack:
                variables = kafka_backlog(stack) if case == "large_messages" else {}
                found = [
                    measure(each, case, data, options.budget_mib, variables) for each in pythons
                ]
            lines.append([CASES[case][0], *(cell for each in found for cell in each.cells())])
            print(case, *found, file=sys.stderr)
            ours = found[0]
            if (
                ours.failure
                or ours.executors_mib > options.budget_mib
                or ours.driver_mib > DRIVER_MIB
            ):
                too_large.append(case)
    heads = ["Executor, MiB", "Driver, MiB", "CPU, s"]
    heads += ["Peer's executor, MiB", "Peer's driver, MiB", "Peer's CPU, s"]
    print(table([f"Budget of {options.budget_mib:,} MiB", *heads[: 3 * len(pythons)]], lines))
    if too_large:
        raise SystemExit(f"Failed, or over the budget: {', '.join(too_large)}")


if __name__ == "__main__":
    main()
