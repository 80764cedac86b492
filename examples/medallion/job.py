"""Bronze, silver and gold Delta tables, with no server: tailrace submit job.py [EVENTS]

Bronze has every order event, silver each order's newest state, and gold the totals for each status.
The tables and checkpoints are in out/, and a second run goes on from the first.
"""

import sys

from delta.tables import DeltaTable
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

spark = SparkSession.builder.config("spark.sql.warehouse.dir", "out/warehouse").getOrCreate()
spark.sql("CREATE DATABASE IF NOT EXISTS shop")
spark.sql("""
    CREATE TABLE IF NOT EXISTS shop.silver (id BIGINT, event BIGINT, status STRING, amount INT)
    USING delta TBLPROPERTIES (delta.enableChangeDataFeed = true)
""")


def writer(frame, name):
    every_second = frame.writeStream.queryName(name).trigger(processingTime="1 second")
    return every_second.option("checkpointLocation", f"out/checkpoints/{name}")


# Each order has three events. A real job would read them from Kafka.
numbers = spark.readStream.format("rate").option("rowsPerSecond", 130).load()
events = numbers.selectExpr(
    "value div 300 * 100 + value % 100 AS id",
    "value AS event",
    "array('placed', 'paid', 'shipped')[int(value div 100 % 3)] AS status",
    "int(10 + value % 100) AS amount",
)
bronze = writer(events, "bronze").format("delta").toTable("shop.bronze")


def upsert(batch, number):
    """A batch may come again after a crash. The test of `event` makes that harmless."""
    rank = F.row_number().over(Window.partitionBy("id").orderBy(F.desc("event")))
    newest = batch.withColumn("rank", rank).where("rank = 1").drop("rank")
    (
        DeltaTable.forName(spark, "shop.silver")
        .alias("old")
        .merge(newest.alias("new"), "old.id = new.id")
        .whenMatchedUpdateAll("new.event > old.event")
        .whenNotMatchedInsertAll()
        .execute()
    )


silver = writer(spark.readStream.table("shop.bronze"), "silver").foreachBatch(upsert).start()

# An update comes as the old row and the new one, so the old one is taken off the totals.
changes = spark.readStream.option("readChangeFeed", True).table("shop.silver")
sign = F.when(F.col("_change_type").isin("insert", "update_postimage"), 1).otherwise(-1)
totals = changes.groupBy("status").agg(
    F.sum(sign).alias("orders"), F.sum(sign * F.col("amount")).alias("amount")
)
gold = writer(totals, "gold").outputMode("complete").format("delta").toTable("shop.gold")

wanted = int(sys.argv[1]) if sys.argv[1:] else 1000
wanted += spark.table("shop.bronze").count()
while spark.table("shop.bronze").count() < wanted:
    bronze.awaitTermination(1)
bronze.stop()
for query in (silver, gold):
    query.processAllAvailable()
    query.stop()
spark.table("shop.gold").orderBy("status").show()
spark.sql("DESCRIBE HISTORY shop.silver LIMIT 3").select("version", "operation").show()
