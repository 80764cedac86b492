import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.sql.datasource import DataSource, DataSourceReader
from tailrace.connectors.delta import table as delta_table
from tailrace.errors import QueryError

from tests.support.local import running
from tests.support.static_join import joining


def test_a_table_is_read_again_on_its_interval_and_survives_a_bad_version(project):
    def write(content):
        return project.add(content, "rates.json", project.root / "rates")

    def rate_after(seconds):
        query.clock.ahead_s += seconds
        project.add([{"k": "a"}])
        return query.drain().batches[-1].rows["top"].to_pylist()

    write([{"k": "a", "rate": 1}])
    files = {"path": str(project.root / "rates")}
    table = {"name": "u", "files": files, "schema": "k STRING, rate INT", "refreshInterval": "1h"}
    sql = "SELECT top FROM t JOIN (SELECT k, max(rate) AS top FROM u GROUP BY k) USING (k)"
    with running(project.spec(project.source("k STRING"), sql, tables=[table])) as query:
        write([{"k": "a", "rate": 2}])
        assert (rate_after(0), rate_after(3600)) == ([1], [2])
        path = write(b'{"k": "a", "ra\n')
        assert rate_after(3600) == [2]
        assert "Table u: bad record at" in query.warnings
        path.unlink()
        assert rate_after(3600) == [2]
        assert "its files have gone" in query.warnings
        write([{"k": "a", "rate": 3}])
        assert rate_after(3600) == [3]


def test_a_job_sees_its_files_change_but_no_new_ones(spark, spark_host, project):
    folder = project.root / "names"
    project.add([{"k": 1, "v": "old"}], "a.json", folder)
    with joining(spark, spark_host, project, spark.read.json(str(folder))) as join:
        project.add([{"k": 2, "v": "added"}], "b.json", folder)
        assert join.next_batch() == {1: "old"}
        path = project.add([{"k": 1, "v": "new"}], "a.json", folder)
        assert join.next_batch() == {1: "new"}
        path.unlink()
        assert join.next_batch() == {1: "new"}
        assert "a.json has gone" in join.query.warnings


def test_a_job_sees_a_cache_until_it_is_dropped_or_filled_again(spark, spark_host, project):
    def names(value):
        project.add([{"k": 1, "v": value}], "a.json", project.root / "names")
        return spark.read.schema("k INT, v STRING").json(str(project.root / "names"))

    with joining(spark, spark_host, project, first := names("a").cache()) as join:
        second = names("b")
        assert join.next_batch() == {1: "a"}
        first.unpersist()
        second.cache()
        assert join.next_batch() == {1: "b"}
        names("c")
        assert join.next_batch() == {1: "b"}
        second.unpersist()
        assert join.next_batch() == {1: "c"}


def test_a_job_reads_a_python_table_for_each_batch(spark, spark_host, project):
    path = project.root / "name"

    class Name(DataSource, DataSourceReader):
        def schema(self):
            return "k INT, v STRING"

        def reader(self, schema):
            return self

        def read(self, partition):
            yield 1, path.read_text()

    path.write_text("old")
    spark.dataSource.register(Name)
    with joining(spark, spark_host, project, spark.read.format("Name").load()) as join:
        path.write_text("new")
        assert join.next_batch() == {1: "new"}


@pytest.mark.parametrize("folders", [None, ["k"], ["k", "v"]])
def test_a_job_follows_a_delta_table_and_reads_appends_alone(
    spark, spark_host, project, monkeypatch, folders
):
    def write(k, v, mode="append", **more):
        rows = pa.table({"k": [k], "v": [v], **more})
        write_deltalake(path, rows, mode=mode, partition_by=folders, schema_mode="merge")

    path, read, reads = project.root / "names", delta_table._files, []
    monkeypatch.setattr(delta_table, "_files", lambda *a: reads.append(1) or read(*a))
    write(1, "a", unused=[0])
    with joining(spark, spark_host, project, spark.read.load(str(path), "delta")) as join:
        assert join.next_batch() == {1: "a"}
        reads.clear()
        write(2, "b: 50%", unused=[0])
        write(2, "b: 50%", unused=[0])
        assert join.next_batch() == {1: "a", 2: "b: 50%"}
        DeltaTable(path).optimize.compact()
        assert join.next_batch() == {1: "a", 2: "b: 50%"}
        assert len(join.query.batches[-1].rows) == 3
        assert not reads
        DeltaTable(path).update(new_values={"v": "c"}, predicate="k = 1")
        assert join.next_batch() == {1: "c", 2: "b: 50%"}
        write(3, "d", "overwrite", more=[0])
        assert join.next_batch() == {3: "d"}
        shutil.rmtree(path)
        for _ in range(9):
            write(1, "e", "overwrite", more=[0])
        assert join.next_batch() == {1: "e"}
        shutil.rmtree(path)
        with pytest.raises(QueryError, match="there is no Delta table"):
            join.next_batch()
