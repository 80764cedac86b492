"""The PySpark program that both engines run: ENGINE CORES. It reads runs from standard input."""

import sys
import time

from pyspark.sql import SparkSession

from tests.bench import engines
from tests.bench.everyday import parsing, python, stateful, transforms  # noqa: F401
from tests.bench.everyday.job import JOBS, Run


def writer_of(spark, run):
    built = JOBS[run.name].build(spark, run)
    if hasattr(built, "writeStream"):
        built = built.writeStream.format("parquet").option("path", run.out)
    return built.trigger(availableNow=True)


def timed(spark, run):
    for name, value in (settings := JOBS[run.name].settings).items():
        spark.conf.set(name, value)
    try:
        began = time.perf_counter()
        query = writer_of(spark, run).start(checkpointLocation=f"{run.root}/checkpoint")
        query.awaitTermination()
        return {"seconds": time.perf_counter() - began}
    finally:
        spark.catalog.clearCache()
        for name in settings:
            spark.conf.unset(name)


def main(engine, cores):
    is_spark = engine == "Spark"
    spark = engines.spark_session(int(cores)) if is_spark else SparkSession.builder.getOrCreate()

    def answer(request):
        if is_spark:
            engines.unload_state(spark)
        return timed(spark, Run(**request))

    engines.serve(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
