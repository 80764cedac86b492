"""MERGE in foreachBatch, and on the executors."""

import threading
from dataclasses import replace

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from tailrace.spark.connect.callbacks import InProcessFunction

from tests.integration.test_delta import read


def test_two_queries_keep_their_own_views_and_transactions(spark, project):
    project.add([{"k": 1}])
    in_step, queries = threading.Barrier(2, timeout=60), []

    def merging_into(folder, version):
        def merge(batch, _):
            batch.createOrReplaceTempView("updates")
            batch.sparkSession.conf.set("spark.databricks.delta.write.txnAppId", "job")
            batch.sparkSession.conf.set("spark.databricks.delta.write.txnVersion", version)
            in_step.wait()
            for _ in range(2):
                batch.sparkSession.sql(
                    f"MERGE INTO delta.`{folder}` t USING updates s ON t.k = s.k "
                    "WHEN MATCHED THEN UPDATE SET v = t.v + s.v"
                )

        return InProcessFunction(merge, spark)

    for v in (10, 20):
        write_deltalake(folder := project.root / str(v), pa.table({"k": [1], "v": [0]}))
        frame = spark.readStream.schema("k INT").json(str(project.inbox)).selectExpr("k", f"{v} v")
        writer = frame.writeStream.foreachBatch(merging_into(folder, v))
        queries.append(writer.trigger(availableNow=True).start())
    for query, v in zip(queries, (10, 20), strict=True):
        query.awaitTermination()
        assert read(project.root / str(v)) == [(1, v)]
        assert DeltaTable(project.root / str(v)).transaction_version("job") == v
    assert spark.conf.get("spark.databricks.delta.write.txnVersion", None) is None


def test_executors_merge_into_a_table_in_s3(spark, spark_host, bucket, monkeypatch):
    monkeypatch.setattr(spark_host, "sizes", replace(spark_host.sizes, local=1 << 16))
    table = f"delta.`{bucket}/table`"
    for start in (0, 20_000, 40_000):
        rows = spark.range(start, start + 20_000).selectExpr("id k", "1 v")
        rows.write.save(f"{bucket}/table", "delta", "append")
    counts = spark.sql(f"""MERGE INTO {table} t USING range(25000, 65000, 2) s ON k = id
        WHEN MATCHED AND id % 10 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET v = v + 1
        WHEN NOT MATCHED THEN INSERT (k, v) VALUES (id, 3)""")
    assert tuple(counts.first()) == (20_000, 14_000, 3500, 2500)
    query = "SELECT v, count(*) FROM t GROUP BY v ORDER BY v"
    found = read(f"{bucket}/table", query, storage_options={"aws_allow_http": "true"})
    assert found == [(1, 42_500), (2, 14_000), (3, 2500)]
