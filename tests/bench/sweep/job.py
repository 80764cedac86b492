"""One PySpark job for both engines: CASES FOLDER RUNS. Prints a line of JSON for each case."""

import json
import sys
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession

from tests.bench.sweep import places, writers
from tests.bench.sweep.timing import family_cpu_s, least, measured, shortest, timed


def time_sql(spark, folder, runs, case):
    spark.conf.set("spark.sql.session.timeZone", case["zone"])
    _read(spark, folder)
    answer = [row.v for row in spark.sql(case["answer"]).collect()]
    return {
        "answer": sorted(answer, key=lambda text: (text is None, text)),
        "baseline": _baseline(spark, runs, case["baseline"]),
        **shortest(runs, lambda: spark.sql(case["sql"]).collect()),
    }


@cache
def _read(spark, folder):
    spark.read.parquet(folder).createOrReplaceTempView("t")


@cache
def _baseline(spark, runs, sql):
    return shortest(runs + 1, lambda: spark.sql(sql).collect())


def time_stream(spark, folder, runs, case):
    """The first run warms the engine up, and gives the answer."""
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    with places.fresh_run(folder, case) as run:
        _drain(spark, case, run)
        found = {}
        if case["reads"]:
            found["answer"] = str(spark.table(run.name).collect())
        elif case["sink"] == "files":
            found["answer"] = places.digest(case, run)
    return found | least([_time_run(spark, folder, case) for _ in range(runs)])


def _time_run(spark, folder, case):
    with places.fresh_run(folder, case) as run:
        return timed(lambda: _drain(spark, case, run), family_cpu_s)


def _drain(spark, case, run):
    writer = writers.writer_of(spark, case, run).trigger(availableNow=True)
    writer.start(checkpointLocation=run.checkpoint).awaitTermination()
    if case["sink"] == "memory":
        spark.catalog.dropTempView(run.name)


TIMERS = {"function": time_sql, "cast": time_sql}
TIMERS |= dict.fromkeys(["format", "sink", "python"], time_stream)
"""By a case's family."""


def main(cases, folder, runs):
    spark = SparkSession.builder.getOrCreate()
    for case in json.loads(Path(cases).read_text()):
        result = measured(TIMERS[case["family"]], spark, folder, int(runs), case)
        print(json.dumps({"name": case["name"], **result}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
