"""Kafka to bronze to silver: tailrace submit medallion_job.py BROKER TOPIC FOLDER [unprotected]

The MERGE adds to silver's totals, so a batch that is merged twice shows.
"""

import sys

from delta.tables import DeltaTable
from pyspark.sql import SparkSession

broker, topic, folder, *flags = sys.argv[1:]
spark = SparkSession.builder.config("spark.sql.warehouse.dir", folder).getOrCreate()
spark.conf.set("spark.sql.streaming.checkpointLocation", f"{folder}/_checkpoints")
spark.sql("CREATE TABLE IF NOT EXISTS silver (key BIGINT, n BIGINT, total BIGINT) USING delta")

options = {"kafka.bootstrap.servers": broker, "subscribe": topic, "startingOffsets": "earliest"}
messages = spark.readStream.format("kafka").options(**options).load()
rows = messages.selectExpr("from_json(string(value), 'id BIGINT').id AS id", "partition", "offset")
rows.writeStream.queryName("bronze").format("delta").toTable("bronze")


def add(batch, number):
    if not flags:
        batch.sparkSession.conf.set("spark.databricks.delta.write.txnAppId", "silver")
        batch.sparkSession.conf.set("spark.databricks.delta.write.txnVersion", number)
    batch.createOrReplaceTempView("batch")
    batch.sparkSession.sql("""
        MERGE INTO silver
        USING (SELECT id div 50 AS key, count(*) AS n, sum(id) AS total FROM batch GROUP BY 1) new
        ON silver.key = new.key
        WHEN MATCHED THEN UPDATE SET n = silver.n + new.n, total = silver.total + new.total
        WHEN NOT MATCHED THEN INSERT *
    """)


spark.readStream.table("bronze").writeStream.queryName("silver").foreachBatch(add).start()
while not spark.streams.awaitAnyTermination(2):
    for name in ("bronze", "silver"):
        DeltaTable.forName(spark, name).optimize().executeCompaction()
