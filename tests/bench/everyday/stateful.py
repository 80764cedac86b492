"""Jobs that aggregate, deduplicate and join streams."""

from pyspark.sql import functions as F

from tests.bench.everyday.job import job


def timed_orders(spark, run, **options):
    orders = run.orders(spark, **options).where("ts IS NOT NULL")
    return orders.withWatermark("ts", "10 minutes")


@job()
def deduplication(spark, run):
    """Deduplication"""
    return timed_orders(spark, run).dropDuplicates(["order_id", "ts"])


@job()
def deduplication_in_steps(spark, run):
    """`dropDuplicatesWithinWatermark`, a file to a batch"""
    orders = timed_orders(spark, run, maxFilesPerTrigger=1)
    narrow = orders.select("order_id", "ts", "customer.id", "status", "total")
    return narrow.dropDuplicatesWithinWatermark(["order_id"])


@job()
def many_groups(spark, run):
    """Many groups: each customer's hour"""
    groups = timed_orders(spark, run).groupBy(F.window("ts", "1 hour"), "customer.id")
    return groups.agg(
        F.count("*").alias("orders"),
        F.sum("total").alias("spent"),
        F.avg("total").alias("average"),
        F.max("ts").alias("last"),
    )


@job()
def sliding_windows(spark, run):
    """Sliding windows, with `stddev`"""
    lines = timed_orders(spark, run).select("ts", "channel", F.inline("items"))
    groups = lines.groupBy(F.window("ts", "10 minutes", "2 minutes"), "category", "channel")
    return groups.agg(
        F.sum("quantity").alias("units"),
        F.min("price").alias("cheapest"),
        F.stddev("price").alias("spread"),
    )


@job()
def sessions(spark, run):
    """Sessions"""
    orders = timed_orders(spark, run).select("ts", "customer.id", "total")
    visits = orders.groupBy(F.session_window("ts", "5 minutes"), "id")
    return visits.agg(F.count("*").alias("orders"), F.sum("total").alias("spent"))


@job(sketches={"buyers": 0.1, "median": 0.02, "p95": 0.02})
def sketches(spark, run):
    """Sketches"""
    groups = timed_orders(spark, run).groupBy(F.window("ts", "30 minutes"), "channel")
    total = F.col("total").cast("double")
    return groups.agg(
        F.approx_count_distinct("customer.id").alias("buyers"),
        F.percentile_approx(total, 0.5).alias("median"),
        F.percentile_approx(total, 0.95).alias("p95"),
    )


@job()
def collected(spark, run):
    """`collect_set` and `max_by`"""
    groups = timed_orders(spark, run).groupBy(F.window("ts", "1 hour"), "customer.id")
    return groups.agg(
        F.sort_array(F.collect_set(F.col("attributes")["campaign"])).alias("campaigns"),
        F.max_by("status", F.struct("ts", "order_id")).alias("last_status"),
        F.count_if(F.col("coupon").isNotNull()).alias("coupons"),
    )


@job()
def windows_of_windows(spark, run):
    """Minutes rolled up to hours"""
    orders = timed_orders(spark, run)
    minutes = orders.groupBy(F.window("ts", "1 minute"), "customer.address.city").count()
    hours = minutes.groupBy(F.window("window", "1 hour"), "city")
    return hours.agg(F.max("count").alias("peak"), F.sum("count").alias("orders"))


def _with_payments(spark, run, how):
    orders = timed_orders(spark, run).select("order_id", "ts", "customer.id", "total")
    payments = run.payments(spark).withColumnRenamed("order_id", "paid_order")
    soon = "order_id = paid_order AND paid_at BETWEEN ts AND ts + INTERVAL 5 MINUTES"
    return orders.join(payments.withWatermark("paid_at", "10 minutes"), F.expr(soon), how)


@job()
def stream_join(spark, run):
    """A join of streams"""
    return _with_payments(spark, run, "inner").drop("paid_order")


@job()
def unpaid_orders(spark, run):
    """An outer join of streams"""
    joined = _with_payments(spark, run, "left_outer")
    return joined.select("order_id", "ts", "total", F.col("paid_at").isNull().alias("is_unpaid"))


@job(answer="SELECT word, max(count) AS count FROM output GROUP BY word")
def word_count(spark, run):
    """Word count in update mode"""
    words = run.csv(spark).select(F.explode(F.split(F.lower("note"), r"\W+")).alias("word"))
    counts = words.where(F.length("word") > 2).groupBy("word").count()
    return counts.writeStream.outputMode("update").foreachBatch(
        lambda batch, number: batch.write.mode("append").parquet(run.out)
    )


@job()
def best_sellers(spark, run):
    """Best sellers in complete mode, two files to a batch"""
    lines = run.orders(spark, maxFilesPerTrigger=2).select(F.inline("items"))
    sales = lines.groupBy("sku").agg(F.sum(F.col("quantity") * F.col("price")).alias("revenue"))
    best = sales.orderBy(F.desc("revenue"), "sku").limit(100)
    return best.writeStream.outputMode("complete").foreachBatch(
        lambda batch, number: batch.write.mode("overwrite").parquet(run.out)
    )
