"""What stands between the two topics: python -m tests.bench.latency_relays ENGINE BROKER

It runs in the engine's own Python. Each line of input, `MODE QUERY FROM TO`, starts a query, and
an empty line stops it.
"""

import os
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import partial

PARTITIONS = 2
SCHEMA = "id BIGINT, k INT, sent BIGINT, note STRING"
EVENT_TIME, DELAY = "timestamp_micros(sent)", "5 seconds"
QUERIES = {
    "relay": "SELECT id, k, sent FROM t WHERE k >= 0",
    "count": "SELECT k, unix_seconds(window.start) AS start, count(*) AS n, max(sent) AS sent "
    "FROM t GROUP BY k, window(ts, '10 seconds')",
}


@contextmanager
def bare(broker, mode, query, source, target, checkpoint):
    """It copies each message, and neither reads it nor keeps its place."""
    from confluent_kafka import Consumer, Producer, TopicPartition

    client = {"bootstrap.servers": broker, "socket.nagle.disable": True}
    consumer = Consumer(client | {"group.id": "bare", "enable.auto.commit": False})
    producer, stopping = (
        Producer(client | {"linger.ms": 0.5, "enable.idempotence": True}),
        threading.Event(),
    )
    consumer.assign([TopicPartition(source, n, 0) for n in range(PARTITIONS)])

    def copy():
        while not stopping.is_set():
            if (first := consumer.poll(0.1)) is not None:
                for message in (first, *consumer.consume(1000, 0)):
                    producer.produce(target, message.value())
                producer.poll(0)

    (thread := threading.Thread(target=copy)).start()
    yield
    stopping.set()
    thread.join()
    producer.flush()
    consumer.close()


def tailrace(broker, mode, query, source, target, checkpoint):
    """`mode` is the number of executors."""
    import tailrace

    topic = {"bootstrapServers": broker, "topics": [source], "startingOffsets": "earliest"}
    timed = {"computed": {"ts": EVENT_TIME}, "watermark": {"column": "ts", "delay": DELAY}}
    sink = {"bootstrapServers": broker, "topic": target, "guarantee": "atLeastOnce"}
    spec = {
        "sources": [
            {"name": "t", "kafka": topic, "schema": SCHEMA} | (timed if query == "count" else {})
        ],
        "sql": QUERIES[query],
        "outputMode": "update",
        "trigger": {"continuous": "1s"},
        "sink": {"kafka": sink},
        "checkpoint": {"location": checkpoint},
        "executors": {"replicas": int(mode)},
    }
    return tailrace.start({"spec": spec})


@contextmanager
def spark(broker, mode, query, source, target, checkpoint, tuning=None):
    """Real-time mode needs a slot for every task of every stage at once. Its batches are five
    minutes long, as Spark has them by default, so no checkpoint falls in the measurement."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.sql.shuffle.partitions": PARTITIONS,
        "spark.ui.enabled": False,
        "spark.driver.memory": "4g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraClassPath": os.environ["SPARK_KAFKA_JARS"],
    } | (tuning or {})
    session = (
        SparkSession.builder.master(f"local[{2 * PARTITIONS}]").config(map=settings).getOrCreate()
    )
    session.sparkContext.setLogLevel("ERROR")
    brokers = {"kafka.bootstrap.servers": broker}
    messages = session.readStream.load(
        format="kafka", subscribe=source, startingOffsets="earliest", **brokers
    )
    rows = messages.selectExpr(f"from_json(string(value), '{SCHEMA}') AS e").select("e.*")
    if query == "count":
        rows = rows.selectExpr("*", f"{EVENT_TIME} AS ts").withWatermark("ts", DELAY)
    rows.createOrReplaceTempView("t")
    writer = session.sql(QUERIES[query]).selectExpr("to_json(struct(*)) AS value").writeStream
    trigger = {"continuous": "1 second"} if mode == "continuous" else {"realTime": "5 minutes"}
    running = writer.trigger(**trigger).start(
        format="kafka",
        outputMode="append" if mode == "continuous" else "update",
        topic=target,
        checkpointLocation=checkpoint,
        **brokers | {"kafka.linger.ms": 1},
    )
    yield
    if error := running.exception():
        raise error
    running.stop()


# Its shuffle then waits 1 ms to fill a buffer, which is much less than by default.
tuned_spark = partial(spark, tuning={"spark.shuffle.streaming.networkBufferMaxWaitTimeMs": 1})
ENGINES = {"bare": bare, "tailrace": tailrace, "spark": spark, "tuned-spark": tuned_spark}

if __name__ == "__main__":
    engine, address = ENGINES[sys.argv[1]], sys.argv[2]
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as folder, engine(address, *line.split(), folder):
            print("started", flush=True)
            sys.stdin.readline()
        print("stopped", flush=True)
