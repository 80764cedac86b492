"""Jobs whose work is mostly to decode and encode."""

import json

from pyspark.sql import functions as F
from pyspark.sql.avro.functions import from_avro

from tests.bench.everyday.job import AVRO, FLAT_ORDER, ORDER, job

ACCESS = r'^(\S+) \S+ (\S+) \[([^\]]+)\] "(\S+) (\S+) [^"]*" (\d{3}) (\d+) "([^"]*)" "([^"]*)"$'


def kafka_orders(spark, run):
    parsed = F.from_json(F.col("value").cast("string"), ORDER)
    return run.topic(spark, "orders").select(parsed.alias("order")).select("order.*")


def requests(spark, run):
    names = ["ip", "user", "time", "method", "url", "status", "bytes", "referrer", "agent"]
    parts = [F.regexp_extract("value", ACCESS, n).alias(name) for n, name in enumerate(names, 1)]
    matched = run.lines(spark, "log").select(*parts).where(F.col("ip") != "")
    return matched.withColumns(
        {
            "time": F.to_timestamp("time", "dd/MMM/yyyy:HH:mm:ss Z"),
            "status": F.col("status").cast("int"),
            "bytes": F.col("bytes").cast("long"),
        }
    )


@job(uses_kafka=True)
def kafka_to_parquet(spark, run):
    """Kafka, `from_json`, to Parquet"""
    return kafka_orders(spark, run).where(F.col("order_id").isNotNull())


@job(uses_kafka=True)
def kafka_window(spark, run):
    """Kafka, `from_json`, a window"""
    paid = kafka_orders(spark, run).where("status = 'paid'").withWatermark("ts", "10 minutes")
    by_country = paid.groupBy(F.window("ts", "5 minutes"), "customer.address.country")
    return by_country.agg(F.count("*").alias("orders"), F.sum("total").alias("revenue"))


@job(uses_kafka=True)
def kafka_avro(spark, run):
    """Kafka, `from_avro`, to Parquet"""
    decoded = from_avro("value", json.dumps(AVRO), {"mode": "PERMISSIVE"})
    orders = run.topic(spark, "avro").select(decoded.alias("order"), "partition", "offset")
    return orders.select("order.*", "partition", "offset").where("status <> 'cancelled'")


@job(uses_kafka=True, writes_kafka=True)
def kafka_to_kafka(spark, run):
    """Kafka to Kafka: alerts as JSON"""
    large = kafka_orders(spark, run).where("total > 300 AND status <> 'cancelled'")
    alert = F.struct("order_id", "ts", "customer.email", "total", F.size("items").alias("lines"))
    alerts = large.select(
        F.col("customer.id").cast("string").alias("key"), F.to_json(alert).alias("value")
    )
    producer = {"bootstrap.servers": run.brokers, "linger.ms": 50, "batch.size": 1_000_000}
    options = {f"kafka.{name}": value for name, value in producer.items()}
    return alerts.writeStream.format("kafka").options(topic=run.out_topic, **options)


@job()
def json_explode(spark, run):
    """Nested JSON files, `explode`"""
    lines = run.orders(spark).select("order_id", "ts", "customer", F.explode("items").alias("item"))
    amount = F.col("item.quantity") * F.col("item.price")
    return lines.select(
        "order_id", "ts", "customer.id", "customer.address.country", "item.*", amount.alias("sum")
    )


@job()
def json_archive(spark, run):
    """JSON files to Parquet, by day and hour"""
    orders = run.orders(spark).where("ts IS NOT NULL")
    dated = orders.withColumns(
        {"day": F.to_date("ts"), "hour": F.hour("ts"), "file": F.col("_metadata.file_name")}
    )
    return dated.writeStream.partitionBy("day", "hour").format("parquet").option("path", run.out)


@job()
def json_paths(spark, run):
    """`get_json_object`"""
    paths = {
        "order_id": "$.order_id",
        "country": "$.customer.address.country",
        "first_sku": "$.items[0].sku",
        "device": "$.attributes.device",
        "total": "$.total",
    }
    picked = [F.get_json_object("value", path).alias(name) for name, path in paths.items()]
    rows = run.lines(spark, "orders").select(*picked)
    return rows.withColumn("total", F.col("total").cast("double")).where("device <> 'desktop'")


@job()
def json_tuple(spark, run):
    """`json_tuple`"""
    names = ["order_id", "status", "customer", "coupon"]
    rows = run.lines(spark, "orders").select(F.json_tuple("value", *names).alias(*names))
    return rows.where(F.col("status").isin("paid", "shipped"))


@job()
def variants(spark, run):
    """`try_parse_json`, `variant_get`"""
    parsed = run.lines(spark, "orders").select(F.try_parse_json("value").alias("v"))
    return parsed.where("v IS NOT NULL").select(
        F.variant_get("v", "$.order_id", "string").alias("order_id"),
        F.variant_get("v", "$.customer.id", "long").alias("customer_id"),
        F.variant_get("v", "$.items[0].price", "double").alias("first_price"),
        F.variant_get("v", "$.total", "decimal(12, 2)").alias("total"),
        F.try_variant_get("v", "$.coupon", "string").alias("coupon"),
    )


@job()
def to_json(spark, run):
    """`to_json`"""
    payload = F.to_json(F.struct("order_id", "ts", "customer", "items", "total", "coupon"))
    return run.orders(spark).select(F.col("order_id").alias("key"), payload.alias("value"))


@job()
def csv_cleaning(spark, run):
    """CSV: fill, trim and filter"""
    rows = run.csv(spark).dropna(subset=["ts", "total"]).fillna({"coupon": "NONE", "note": ""})
    return rows.withColumns(
        {
            "email": F.lower(F.trim("email")),
            "status": F.upper("status"),
            "average": F.round(F.col("total") / F.col("items"), 2),
        }
    ).where(F.col("total") > 5)


@job()
def from_csv(spark, run):
    """`from_csv`"""
    rows = run.lines(spark, "csv").select(F.from_csv("value", FLAT_ORDER).alias("row"))
    chosen = rows.select("row.order_id", "row.ts", "row.country", "row.total", "row.channel")
    return chosen.where("channel <> 'store'")


@job()
def access_log(spark, run):
    """An access log: `regexp_extract`, `to_timestamp`"""
    return requests(spark, run)


@job()
def campaign_errors(spark, run):
    """An access log: `parse_url`, error rates by window"""
    url = F.concat(F.lit("https://shop.example"), "url")
    campaign = F.parse_url(url, F.lit("QUERY"), F.lit("utm_campaign"))
    hits = requests(spark, run).withColumn("campaign", campaign).withWatermark("time", "2 minutes")
    return hits.groupBy(F.window("time", "10 minutes"), "campaign").agg(
        F.count("*").alias("hits"),
        F.avg(F.when(F.col("status") >= 400, 1).otherwise(0)).alias("error_rate"),
        F.sum("bytes").alias("bytes"),
    )
