"""Jobs that compute columns, and keep no state."""

from pyspark.sql import Window
from pyspark.sql import functions as F

from tests.bench.everyday.job import ORDER, job


@job()
def higher_order(spark, run):
    """Higher-order functions"""
    amounts = F.transform("items", lambda item: (item.quantity * item.price).cast("double"))
    categories = F.transform("items", lambda item: item.category)
    return run.orders(spark).select(
        "order_id",
        F.aggregate(amounts, F.lit(0.0), lambda total, each: total + each).alias("amount"),
        F.filter("items", lambda item: item.price > 50).alias("dear"),
        F.exists("items", lambda item: item.quantity > 2).alias("has_bulk"),
        F.array_join(F.array_sort(F.array_distinct(categories)), ",").alias("categories"),
    )


@job()
def zones_and_hashes(spark, run):
    """Zones, `date_format`, hashes, decimals"""
    local = F.from_utc_timestamp("ts", "America/New_York")
    return run.orders(spark).select(
        F.md5("order_id").alias("key"),
        F.sha2(F.lower("customer.email"), 256).alias("email_hash"),
        F.pmod(F.xxhash64("customer.id"), F.lit(64)).alias("bucket"),
        F.date_format(local, "yyyy-MM-dd HH:mm").alias("local_time"),
        F.date_format(local, "EEEE").alias("weekday"),
        F.date_trunc("hour", "ts").alias("hour"),
        F.round(F.col("total") / F.lit("1.19").cast("decimal(4, 2)"), 2).alias("net"),
    )


@job()
def masking(spark, run):
    """Masking personal data: `regexp_replace`, `split`, `initcap`"""
    return run.orders(spark).select(
        "order_id",
        F.regexp_replace("customer.email", r"^(.)[^@]*", "$1***").alias("email"),
        F.substring_index("customer.email", "@", -1).alias("domain"),
        F.initcap(F.split("customer.name", " ").getItem(0)).alias("first_name"),
        F.rpad(F.substring("customer.address.zip", 1, 2), 5, "x").alias("zip"),
        F.regexp_replace("note", r"\d{3}-\d{4}", "[phone]").alias("note"),
        F.concat_ws("/", "customer.address.country", F.upper("customer.address.city")).alias("at"),
    )


@job()
def rules_in_sql(spark, run):
    """Business rules in SQL, with a CTE used twice"""
    run.orders(spark).createOrReplaceTempView("orders")
    return spark.sql("""
        WITH scored AS (
            SELECT order_id, ts, total, status,
                CASE WHEN total > 800 THEN 40 WHEN total > 300 THEN 15 ELSE 0 END
                + IF(customer.tier = 'basic' AND coupon LIKE 'SAVE2%', 25, 0)
                + IF(array_contains(tags, 'express') AND hour(ts) NOT BETWEEN 6 AND 22, 20, 0)
                + IF(customer.address.country IN ('BR', 'IN') AND currency = 'USD', 10, 0) AS risk
            FROM orders WHERE order_id IS NOT NULL
        )
        SELECT order_id, ts, 'review' AS action, risk FROM scored WHERE risk >= 35
        UNION ALL
        SELECT order_id, ts, 'refund', risk FROM scored WHERE status = 'cancelled' AND total > 50
    """)


@job()
def enrichment(spark, run):
    """Joins with two tables"""
    products = run.table(spark, "products").select("sku", "brand")
    customers = run.table(spark, "customers").select("id", "joined")
    lines = run.orders(spark).select("order_id", "ts", "customer.id", F.inline("items"))
    joined = lines.join(F.broadcast(products), "sku").join(customers, "id", "left")
    return joined.withColumn("days_a_customer", F.datediff(F.to_date("ts"), "joined"))


@job()
def maps(spark, run):
    """Maps: look up, merge and explode"""
    rates = {"USD": 1.0, "EUR": 1.08, "GBP": 1.27, "JPY": 0.0064}
    rate = F.create_map(*(F.lit(each) for pair in rates.items() for each in pair))
    labels = F.map_concat("attributes", F.create_map(F.lit("channel"), F.col("channel")))
    dollars = (F.col("total") * rate[F.col("currency")]).alias("dollars")
    return run.orders(spark).select("order_id", dollars, F.explode(labels))


@job()
def parquet_to_parquet(spark, run):
    """Parquet to Parquet: filter and reshape"""
    orders = spark.readStream.schema(ORDER).parquet(f"{run.data}/parquet")
    kept = orders.where("status <> 'cancelled'").drop("note", "attributes")
    return kept.withColumn("customer", F.col("customer").dropFields("email", "name"))


@job()
def batch_two_outputs(spark, run):
    """`foreachBatch`: cache, and write twice"""

    def write(batch, number):
        batch.persist()
        for name, condition in {"good": "total > 0", "bad": "total IS NULL"}.items():
            batch.where(condition).write.mode("append").parquet(f"{run.out}/{name}")
        batch.unpersist()

    orders = run.orders(spark).select("order_id", "ts", "status", "customer", "total")
    return orders.writeStream.foreachBatch(write)


@job(answer="SELECT DISTINCT ON (id) * FROM output ORDER BY id, ts DESC, order_id DESC")
def batch_latest(spark, run):
    """`foreachBatch`: each customer's latest order"""

    def write(batch, number):
        newest_first = Window.partitionBy("id").orderBy(F.desc("ts"), F.desc("order_id"))
        ranked = batch.withColumn("rank", F.row_number().over(newest_first))
        ranked.where("rank = 1").drop("rank").write.mode("append").parquet(run.out)

    orders = run.orders(spark).select("customer.id", "order_id", "ts", "status", "total")
    return orders.writeStream.foreachBatch(write)
