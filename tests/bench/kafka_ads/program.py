"""Ad count from Kafka on one engine: ENGINE CORES. It reads runs from standard input."""

import json
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass

from tests.bench import engines, workload

_TYPES = {"STRING": "string", "BIGINT": "long"}
_FIELDS = map(str.split, workload.SCHEMA.split(", "))
AVRO = {
    "type": "record",
    "name": "Ad",
    "fields": [{"name": name, "type": _TYPES[kind]} for name, kind in _FIELDS],
}


@dataclass(frozen=True, kw_only=True)
class Run:
    brokers: str
    topic: str
    campaigns: str
    """A folder."""
    registry: str | None
    """Its address, if the messages are Avro."""


class Manifest:
    def __init__(self, cores):
        import tailrace

        self._start, self._cores = tailrace.start, cores

    def drain(self, run, root):
        job = engines.Job(workload=workload.ADS, root=root, brokers=run.brokers, topic=run.topic)
        spec = engines.manifest(job, self._cores)
        [source], [campaigns] = spec["sources"], spec["tables"]
        source["onBadRecord"], campaigns["files"]["path"] = "permissive", run.campaigns
        if run.registry:
            source["format"], source["kafka"]["schemaRegistry"] = "avro", {"url": run.registry}
        self.query = self._start({"spec": spec})
        self.query.process_all_available()

    def rows(self):
        return [tuple(row.values()) for row in self.query.table().to_pylist()]


class PySpark:
    def __init__(self, spark):
        self._spark = spark

    def drain(self, run, root):
        from pyspark.sql import functions as F
        from pyspark.sql.avro.functions import from_avro

        spark, self._name = self._spark, f"result_{uuid.uuid4().hex}"
        spark.catalog.clearCache()
        campaigns = spark.read.schema(workload.CAMPAIGNS_SCHEMA).json(run.campaigns).cache()
        reader = spark.readStream.format("kafka").option("kafka.bootstrap.servers", run.brokers)
        messages = reader.load(subscribe=run.topic, startingOffsets="earliest")
        if run.registry:
            ad = from_avro(F.expr("substring(value, 6)"), json.dumps(AVRO), {"mode": "PERMISSIVE"})
        else:
            ad = F.from_json(F.col("value").cast("string"), workload.SCHEMA)
        ads = messages.select(ad.alias("ad")).select("ad.*")
        ads = ads.withColumn("ts", F.expr(workload.EVENT_TIME)).withWatermark("ts", workload.DELAY)
        views = ads.where(F.col("event_type") == "view").join(campaigns, "ad_id")
        counts = views.groupBy("campaign_id", F.window("ts", "10 seconds")).count()
        result = counts.select("campaign_id", F.unix_seconds("window.start"), "count")
        self.query = result.writeStream.start(
            format="memory", outputMode="update", queryName=self._name, checkpointLocation=root
        )
        self.query.processAllAvailable()

    def rows(self):
        return map(tuple, self._spark.table(self._name).collect())


def timed(engine, run):
    with tempfile.TemporaryDirectory() as root:
        began = time.perf_counter()
        engine.drain(run, root)
        seconds = time.perf_counter() - began
        engine.query.stop()
        return {"seconds": seconds, "answer": workload.counts_digest(engine.rows())}


def main(name, cores):
    if name == "Manifest":
        engine = Manifest(cores)
    elif name == "Spark":
        engine = PySpark(engines.spark_session(cores))
    else:
        from pyspark.sql import SparkSession

        engine = PySpark(SparkSession.builder.getOrCreate())
    engines.serve(lambda request: timed(engine, Run(**request)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
