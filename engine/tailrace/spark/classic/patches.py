"""Patches PySpark's Connect client to accept what classic PySpark jobs do."""

import os
from typing import Any

from tailrace.spark import dstream
from tailrace.spark.classic import aliases
from tailrace.spark.connect.callbacks import InProcessFunction
from tailrace.spark.connect.host import Host
from tailrace.spark.dstream import job_host

import pyspark.sql  # isort: skip
from pyspark.sql import SparkSession  # isort: skip
from pyspark.sql.connect import session as remote  # isort: skip
from pyspark.sql.connect.dataframe import DataFrame  # isort: skip
from pyspark.sql.connect.readwriter import DataFrameReader  # isort: skip
from pyspark.sql.connect.streaming.readwriter import DataStreamWriter  # isort: skip


def allow_classic_jobs(host: Host) -> None:
    """Makes the job's SparkSession connect to this host, whatever master it names."""
    os.environ.pop("MASTER", None)
    host.runs_job = True
    settings = pyspark.SparkConf()

    def connected(builder: Any) -> Any:
        context = job_host.spark_context
        given = dict(context.getConf().getAll() if context else []) | builder._options
        options = {k: v for k, v in given.items() if k != "spark.master"}
        settings.setAll(list(options.items()))
        return remote.SparkSession.builder.config(map=options | {"spark.remote": host.url})

    builder: Any = SparkSession.Builder
    builder._validate_startup_urls = lambda self: None
    builder.getOrCreate = lambda self: connected(self).getOrCreate()
    builder.create = lambda self: connected(self).create()

    writer: Any = DataStreamWriter
    by_value = writer.foreachBatch
    writer.foreachBatch = lambda self, func: by_value(self, InProcessFunction(func, self._session))

    conf: Any = pyspark.SparkConf
    conf.toDebugString = lambda self: "\n".join(
        f"{key}={host.settings().shown(key, value)}" for key, value in sorted(self.getAll())
    )

    job_host.use(host)
    aliases.install()
    _allow_rdds(settings)


def _allow_rdds(settings: pyspark.SparkConf) -> None:
    """Rows go between RDDs and DataFrames through the driver, where SQL on them runs."""
    session: Any = remote.SparkSession
    of_rows, close = session.createDataFrame, session.stop

    def create(self: Any, data: Any, schema: Any = None, *args: Any, **named: Any) -> Any:
        is_rdd = hasattr(type(data), "getNumPartitions")
        if is_rdd and not (data := data.collect()) and isinstance(schema, list | tuple | None):
            raise ValueError("RDD is empty")
        return of_rows(self, data, schema, *args, **named)

    def stop(self: Any) -> None:
        if job_host.spark_context:
            job_host.spark_context.stop()
        close(self)

    session.createDataFrame, session.stop = create, stop
    session.sparkContext = property(lambda self: dstream.SparkContext.getOrCreate(settings))
    session._sc, session._jsc = session.sparkContext, property(lambda self: self.sparkContext._jsc)
    frame: Any = DataFrame
    frame.rdd = property(lambda self: self.sparkSession.sparkContext.parallelize(self.collect()))
    as_json = frame.toJSON
    frame.toJSON = lambda self: self.sparkSession.sparkContext.parallelize(
        [row[0] for row in as_json(self).collect()]
    )
    reader: Any = DataFrameReader
    of_paths = reader.json

    def json(self: Any, path: Any, *args: Any, **named: Any) -> Any:
        if hasattr(type(path), "getNumPartitions"):
            path = of_rows(self._client, [(text,) for text in path.collect()], "value STRING")
        return of_paths(self, path, *args, **named)

    reader.json = json
    vars(pyspark.sql)["SQLContext"] = SQLContext
    classic: Any = SparkSession
    classic.__new__ = SQLContext.__new__


class SQLContext:
    """The old entry point. It returns the SparkSession, which has all its methods."""

    def __new__(cls, sparkContext: Any, sparkSession: Any = None) -> Any:
        return sparkSession or SparkSession.builder.getOrCreate()

    getOrCreate = classmethod(__new__)
