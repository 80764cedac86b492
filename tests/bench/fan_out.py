"""What a batch costs the driver as executors are added, in CPU time.

The driver, its Ray calls and its checkpoint are always real. Beyond the executors that the machine
has room for, a few processes stand in for all of them.
"""

import argparse
import itertools
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import psutil
import tailrace
from tailrace.runtime import calls
from tailrace.spec.pod_api import Scaling

from tests.bench.stand_in_executor import StandIn
from tests.support.local import Project
from tests.support.processes import actors
from tests.support.servers import wait_until

SQL = "SELECT value, count(*) AS n FROM t GROUP BY value HAVING value = 0"
KEYS, WARM_UP_BATCHES = 10_000, 5
SHARE = b"".join(b'{"value":%d,"note":"%s"}\n' % (k, b"x" * 86) for k in range(KEYS))
"""Each real executor's input: a mebibyte, with every key in it."""


@contextmanager
def stand_ins(processes):
    spawn, started, numbers = calls.spawn, {}, itertools.count()

    def shared(kind, *arguments, **options):
        if (number := next(numbers) % processes) not in started:
            started[number] = spawn(StandIn, *arguments, **options)
        return started[number]

    with mock.patch.object(calls, "spawn", shared):
        yield


def measure_real(query, size, batches, project):
    """The mean CPU seconds of the driver's process and of an executor, for each batch."""
    driver, spent = [psutil.Process()], []
    executors = [psutil.Process(pid) for pid in actors(*driver, "Executor")]
    while len(spent) < WARM_UP_BATCHES + batches:
        (draft := project.root / "next").write_bytes(SHARE * size)
        before = [cpu_s(driver), cpu_s(executors)]
        path = draft.rename(project.inbox / f"{size}-{len(spent)}.json")
        query.process_all_available()
        spent.append(np.subtract([cpu_s(driver), cpu_s(executors)], before))
        assert query.last_progress.reading_executors == size
        path.unlink()
    return np.mean(spent[WARM_UP_BATCHES:], axis=0) / [1, size]


def measure_stand_ins(query, size, batches):
    """The driver's CPU seconds from one trigger to the next, health checks included."""

    def after(count):
        until = query.last_progress.batch + count
        while query.is_active and query.last_progress.batch < until:
            time.sleep(0.05)
        return query.last_progress.batch, time.process_time()

    wait_until(lambda: query.last_progress and query.last_progress.executors == size, "a batch")
    ran, spent_s = -np.subtract(after(WARM_UP_BATCHES), after(batches))
    return spent_s / ran


def cpu_s(processes):
    """From the kernel's clock of each process, since the usual counters tick only every 10 ms."""
    return sum(time.clock_gettime(~each.pid << 3 | 2) for each in processes)


def scale(query, size):
    wait_until(lambda: query.control(Scaling(replicas=size)).executors == size, "executors", 600)


def started(session, project, source, **options):
    spec = project.spec(source, SQL, outputMode="update", executors={"replicas": 1}, **options)
    return session.start({"spec": spec})


def run_real(project, sizes, batches):
    with tailrace.Session(calls_back=True) as session:
        query = started(session, project, project.source("value INT"))
        for size in sizes:
            scale(query, size)
            driver_ms, executor_ms = measure_real(query, size, batches, project) * 1000
            print(f"| {size} | {driver_ms:.1f} ms | {executor_ms:.1f} ms |", flush=True)
            yield driver_ms


def run_stand_ins(project, sizes, batches, processes):
    source = {"name": "t", "rate": {"rowsPerSecond": 10_000_000}}
    with stand_ins(processes), tailrace.Session(calls_back=True) as session:
        query = started(session, project, source, trigger={"processingTime": "1 second"})
        for size in sizes:
            scale(query, size)
            driver_ms = measure_stand_ins(query, size, batches) * 1000
            print(f"| {size} | {driver_ms:.1f} ms | stand-ins |", flush=True)
            yield driver_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    list_of_sizes = {"type": int, "nargs": "*", "metavar": "SIZE"}
    parser.add_argument("--real", default=[2, 4, 8, 16], **list_of_sizes)
    parser.add_argument("--stand-ins", default=[16, 50, 100, 200], **list_of_sizes)
    parser.add_argument("--processes", type=int, default=8, help="for all stand-ins together")
    parser.add_argument("--batches", type=int, default=30, help="cleanup runs in every tenth")
    given = parser.parse_args()
    print("| Executors | The driver's CPU | Each executor's CPU |\n|---|---|---|")
    standing_in = partial(run_stand_ins, processes=given.processes)
    for run, sizes in ((run_real, given.real), (standing_in, given.stand_ins)):
        with tempfile.TemporaryDirectory() as folder:
            figures = list(run(Project(folder), sorted(sizes), given.batches)) if sizes else []
        if len(figures) > 1:
            slope, fixed = np.polyfit(sorted(sizes), figures, 1)
            print(f"| n | {fixed:.1f} + {slope:.2f} n ms, as a straight line | |")


if __name__ == "__main__":
    main()
