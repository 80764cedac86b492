"""One PySpark job for both engines: CASES FOLDER RUNS. Prints a line of JSON for each case."""

import json
import sys
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession

from tests.bench.sweep.timing import measured, shortest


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


TIMERS = {"function": time_sql, "cast": time_sql}
"""By a case's family."""


def main(cases, folder, runs):
    spark = SparkSession.builder.getOrCreate()
    for case in json.loads(Path(cases).read_text()):
        result = measured(TIMERS[case["family"]], spark, folder, int(runs), case)
        print(json.dumps({"name": case["name"], **result}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
