"""Cases as manifests, on the real batch loop and one executor in this process."""

import tempfile
from functools import cache

from tests.bench.sweep.rows import SCHEMA
from tests.bench.sweep.timing import least, timed
from tests.support import local


def spec_of(folder, sql, zone="UTC", checkpoint="unused"):
    source = {"name": "t", "files": {"path": folder}, "format": "parquet", "schema": SCHEMA}
    return {
        "sources": [source],
        "sql": sql,
        "timeZone": zone,
        "outputMode": "complete",
        "sink": {"memory": {}},
        "checkpoint": {"location": checkpoint},
    }


def time_sql(folder, runs, case):
    return {
        "baseline": _baseline(folder, runs, case["baseline"]),
        **least([_drain(folder, case["sql"], case["zone"]) for _ in range(runs)]),
    }


@cache
def _baseline(folder, runs, sql):
    return least([_drain(folder, sql, "UTC") for _ in range(runs + 1)])


def _drain(folder, sql, zone):
    with (
        tempfile.TemporaryDirectory() as checkpoint,
        local.running(spec_of(folder, sql, zone, checkpoint), executors=1) as query,
    ):
        return timed(query.drain)


TIMERS = {"function": time_sql, "cast": time_sql}
"""By a case's family."""
