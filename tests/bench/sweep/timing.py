"""Both clocks of one case."""

import os
import time
from contextlib import suppress
from functools import cache

import psutil


@cache
def _engine():
    """spark-submit starts Python from the JVM, which does the work."""
    parent = psutil.Process(os.getppid())
    return parent if parent.name() == "java" else None


def _cpu_s():
    with suppress(psutil.Error):
        if _engine():
            return sum(_engine().cpu_times()[:4]) + time.process_time()
    return time.process_time()


def family_cpu_s():
    """A stream also runs in Ray's actors, or in Spark's Python workers."""
    head, total = _engine() or psutil.Process(), 0
    for member in [head, *head.children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(member.cpu_times()[:4])
    return total


def timed(action, cpu_s=_cpu_s):
    before_s, began_s = cpu_s(), time.perf_counter()
    action()
    return {"wall": time.perf_counter() - began_s, "cpu": cpu_s() - before_s}


def least(times):
    return {clock: min(each[clock] for each in times) for clock in times[0]}


def shortest(runs, action):
    return least([timed(action) for _ in range(runs)])


def measured(timer, *arguments):
    """A case that fails is reported with the others."""
    try:
        return timer(*arguments)
    except Exception as error:
        return {"error": str(error).strip().partition("\n")[0][:200] or type(error).__name__}
