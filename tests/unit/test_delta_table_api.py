"""`delta.tables.DeltaTable`"""

import pytest
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import functions as F
from tailrace.spark.delta import DeltaTable

from tests.support.tables import rows_of, sql

__all__ = ["sql"]


def test_changes_by_text_and_by_the_tables_own_columns(spark, tmp_path):
    path = str(tmp_path / "it's `a` ${table}")
    assert not DeltaTable.isDeltaTable(spark, path)
    with pytest.raises(AnalysisException, match="is not a Delta table"):
        DeltaTable.forPath(spark, path)
    with pytest.raises(AnalysisException, match=r"Path does not exist.*is not a Delta") as raised:
        spark.read.format("delta").load(path).count()
    assert raised.value.getCondition() == "PATH_NOT_FOUND"
    spark.range(3).write.format("delta").save(path)
    table, new = DeltaTable.forPath(spark, path), spark.range(10, 13)
    table.update("id = 1", {"id": "id + 10"})
    table.update(table.toDF().id == 2, {"id": F.lit(22)})
    table.delete(F.col("id") == 0)
    merge = table.alias("t").merge(new.alias("s"), "t.id = s.id")
    assert merge.whenMatchedDelete().whenNotMatchedInsertAll().execute().first() == (3, 0, 1, 2)
    merge = table.merge(new, table.toDF().id == new.id).whenMatchedUpdate(set={"id": new.id * 2})
    merge.whenNotMatchedBySourceUpdate("id > 0", {"id": "-id"}).execute()
    assert rows_of(table.toDF()) == [(-22,), (20,), (24,)]
    assert [row.operation for row in table.history(3).collect()] == ["MERGE", "MERGE", "DELETE"]
    table.restoreToVersion(0)
    assert rows_of(table.toDF()) == [(0,), (1,), (2,)]


def test_the_builders(spark, sql):
    note = "it's \\ ${env:HOME}"
    for start in (DeltaTable.create, DeltaTable.createIfNotExists, DeltaTable.createOrReplace):
        builder = start(spark).tableName("t").addColumn("id", "INT", nullable=False)
        builder.addColumn("odd", "INT", generatedAlwaysAs="id % 2").partitionedBy("odd")
        table = builder.comment(note).property("owner's", note).execute()
    sql(*["INSERT INTO t (id) VALUES (1), (2)"] * 2, "CREATE DATABASE d", "USE d")
    assert table.optimize().where("odd = 1").executeCompaction().first().metrics.numFilesAdded == 1
    detail = table.detail().first()
    assert (detail.name, detail.numFiles) == ("spark_catalog.default.t", 3)
    assert detail.description == detail.properties["owner's"] == note
    assert rows_of(table.toDF().distinct()) == [(1, 1), (2, 0)]
    with pytest.raises(AnalysisException, match="RETENTION_PERIOD_TOO_SHORT"):
        table.vacuum(0)
    sql("CREATE TABLE plain (Provider STRING)")
    with pytest.raises(AnalysisException, match="is not a Delta table"):
        DeltaTable.forName(spark, "plain")


def test_a_folder_of_parquet_files_is_converted_in_place(spark, sql, tmp_path):
    rows = spark.sql("SELECT * FROM VALUES (1, '07', 'a b%'), (2, '08', NULL) AS t(id, k, v)")
    rows.write.partitionBy("k", "v").parquet(str(tmp_path / "files"))
    name = f"parquet.`{tmp_path}/files`"
    for wrong, problem in [(None, r"partitioned by \(k, v\)"), ("k INT, v INT", "is not int")]:
        with pytest.raises(PySparkException, match=problem):
            DeltaTable.convertToDelta(spark, name, wrong)
    for _ in range(2):
        table = DeltaTable.convertToDelta(spark, name, "k STRING, v STRING")
        assert rows_of(table.toDF()) == rows_of(rows)
    rows.write.partitionBy("v").saveAsTable("t")
    assert sql("CONVERT TO DELTA t", "DELETE FROM t WHERE id = 2", "TABLE t") == [(1, "07", "a b%")]
