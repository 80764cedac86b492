"""Hadoop's spellings of a path."""

from pathlib import Path

import pytest
from tailrace.errors import QueryError
from tailrace.storage import Storage

from tests.support.local_spark import running

from pyspark.errors import AnalysisException  # isort: skip

SPELLINGS = {
    "/a/b": ["/a/b", "file:/a/b", "file:///a/b/", "FILE:////a//b", "file://localhost/a/b"],
    "/here/run:1/x y%20": ["run:1/x y%20", "./run:1/x y%20", "file:/here/run:1/x y%20"],
    "s3://b/x/y": ["s3://b/x/y", "s3a://b/x/y/", "s3n://b//x//y", "S3A://b/x/./z/../y"],
    "s3://b": ["s3a://b", "s3a://b/"],
    "gs://b/x": ["gs://b/x", "GS://b//x/"],
    "abfss://c@a.dfs.core.windows.net/x@y": [
        "abfs://c@a.dfs.core.windows.net/x@y/",
        "wasbs://c@A.blob.core.windows.net//x@y",
    ],
    "hdfs://n:8020/x": ["hdfs://n:8020/x", "hdfs://n:8020//x/"],
}


def test_each_place_has_one_spelling():
    for place, spellings in SPELLINGS.items():
        assert set(map(Storage(Path("/here")).resolve, spellings)) == {place}


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        *((path, "is not supported") for path in ("dbfs:/mnt/x", "adl://b/x", "C:\\x", " s3://b")),
        *((path, "three slashes") for path in ("file:x", "file://tmp/x", "file://")),
        *((path, "its bucket") for path in ("s3a:/b/x", "s3:///x", "s3:b")),
        *(
            (f"abfss://{root}/x", "its container and account")
            for root in ("c", "a.dfs.core.windows.net", "c@a.dfs.core.windows.net.example")
        ),
        *((path, "its NameNode") for path in ("hdfs:/x", "hdfs:///x")),
    ],
)
def test_a_path_that_names_no_place_is_refused(path, advice):
    with pytest.raises(QueryError, match=advice):
        Storage(Path("/here")).resolve(path)


def test_a_job_reads_and_writes_by_urls(spark, spark_host, tmp_path, monkeypatch):
    monkeypatch.setattr(spark_host, "folder", tmp_path / "job")
    spark.range(3).write.json(f"file:{tmp_path}/in")
    rows = spark.readStream.schema("id long").json(f"file:{tmp_path}/in/*.json")
    writer = rows.writeStream.option("path", f"file:{tmp_path}/out")
    with running(spark_host, writer, f"file:{tmp_path}/checkpoint") as query:
        query.drain()
    assert sorted(spark.read.parquet(f"file://{tmp_path}/out").collect()) == [(0,), (1,), (2,)]
    with pytest.raises(AnalysisException, match="dbfs:// is not supported"):
        spark.range(3).write.json("dbfs:/mnt/out")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out", "checkpoint"}
