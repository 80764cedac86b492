"""What a batch costs the driver as executors are added, in CPU time.

The driver, its Ray calls and its checkpoint are always real. Beyond the executors that the machine
has room for, a few processes stand in for all of them.
"""

import argparse
import itertools
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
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

KEYS, WARM_UP_BATCHES = 10_000, 10
SHARE = b"".join(b'{"k":%d,"note":"%s"}\n' % (k, b"x" * 90) for k in range(KEYS))
"""Each executor's input: a mebibyte, with every key in it."""


@contextmanager
def stand_ins(processes):
    spawn, started, numbers = calls.spawn, {}, itertools.count()

    def shared(kind, *arguments, **options):
        if (number := next(numbers) % processes) not in started:
            started[number] = spawn(StandIn, *arguments, **options)
        return started[number]

    with mock.patch.object(calls, "spawn", shared):
        yield


def write_input(path, size, *, is_read):
    """Stand-ins read nothing, so their file is sparse, with enough line ends to cut it at."""
    with path.open("wb") as file:
        if is_read:
            file.writelines([SHARE] * size)
        else:
            for end in range(size * len(SHARE), 0, -len(SHARE) // 8):
                os.pwrite(file.fileno(), b"\n", end - 1)


def measure(project, query, size, batches):
    """The mean CPU milliseconds of the driver's process and of an executor."""
    wait_until(lambda: query.control(Scaling(replicas=size)).executors == size, "executors", 600)
    driver, spent = psutil.Process(), []
    executors = [psutil.Process(pid) for pid in actors(driver, "Executor")]
    while len(spent) < WARM_UP_BATCHES + batches:
        write_input(draft := project.root / "next", size, is_read=bool(executors))
        before, batch = [cpu_s([driver]), cpu_s(executors)], query.last_progress.batch
        path = draft.rename(project.inbox / f"{size}-{len(spent)}.json")
        query.process_all_available()
        spent.append(np.subtract([cpu_s([driver]), cpu_s(executors)], before))
        assert (query.last_progress.batch, query.last_progress.executors) == (batch + 1, size)
        path.unlink()
    driver_s, executors_s = np.mean(spent[WARM_UP_BATCHES:], axis=0)
    return driver_s * 1000, executors_s * 1000 / size


def cpu_s(processes):
    """From the kernel's clock of each process, since the usual counters tick only every 10 ms."""
    return sum(time.clock_gettime(~each.pid << 3 | 2) for each in processes)


def run(sizes, batches, stand_in_processes=0):
    with ExitStack() as stack:
        if stand_in_processes:
            stack.enter_context(stand_ins(stand_in_processes))
        project = Project(stack.enter_context(tempfile.TemporaryDirectory()))
        session = stack.enter_context(tailrace.Session(calls_back=True))
        sql = "SELECT k, count(*) AS n FROM t GROUP BY k HAVING k = 0"
        spec = project.spec(project.source("k INT"), sql, outputMode="update")
        project.add([{"k": 0}])
        query = session.start({"spec": spec | {"executors": {"replicas": 1}}})
        query.process_all_available()
        figures = []
        for size in sizes:
            driver_ms, executor_ms = measure(project, query, size, batches)
            own = "stand-ins" if stand_in_processes else f"{executor_ms:.1f} ms"
            print(f"| {size} | {driver_ms:.1f} ms | {own} |", flush=True)
            figures.append(driver_ms)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=int, nargs="*", default=[2, 4, 8, 16], metavar="SIZE")
    parser.add_argument(
        "--stand-ins", type=int, nargs="*", default=[16, 50, 100, 200], metavar="SIZE"
    )
    parser.add_argument("--processes", type=int, default=8, help="for all stand-ins")
    parser.add_argument("--batches", type=int, default=30, help="cleanup runs every tenth")
    given = parser.parse_args()
    print("| Executors | The driver's CPU | Each executor's CPU |\n|---|---|---|")
    fits = {}
    for kind, sizes, processes in (
        ("real executor", sorted(given.real), 0),
        ("stand-in", sorted(given.stand_ins), given.processes),
    ):
        if sizes and len(figures := run(sizes, given.batches, processes)) > 1:
            fits[kind] = np.polyfit(sizes, figures, 1)
    for kind, (slope, fixed) in fits.items():
        print(f"The driver takes {fixed:.1f} ms, and {slope:.2f} ms for each {kind}.")


if __name__ == "__main__":
    main()
