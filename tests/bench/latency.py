"""From produce to consume, at 10,000 rows a second. See docs/performance.md for the method."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.bench.latency_relays import PARTITIONS, QUERIES
from tests.support import servers, spark
from tests.support.topics import Topic

ROWS_PER_MS, KEYS = 10, 100
CASES = {
    "bare": [("-", "relay")],
    "tailrace": [(executors, query) for query in QUERIES for executors in "12"],
    "spark": [("continuous", "relay"), ("real-time", "relay"), ("real-time", "count")],
    "tuned-spark": [("real-time", "count")],
}
_CLIENT = {"socket.nagle.disable": True, "log_level": 0}
_RECORD = '{"id":%d,"k":%d,"sent":%d,"note":"' + "x" * 60 + '"}'
_PATIENCE_S = 30


def now_us():
    return time.time_ns() // 1000


def feed(broker, topic, first_id, seconds):
    """Returns when each row was sent. A key keeps to one partition, so its rows stay in order.

    The producer waits 5 ms to fill a request, as Kafka's do by default.
    """
    producer = Producer(_CLIENT | {"bootstrap.servers": broker, "enable.idempotence": True})
    producer.list_topics(topic)
    began, sent = time.monotonic(), []
    for tick in range(round(seconds * 1000)):
        time.sleep(max(0, began + tick / 1000 - time.monotonic()))
        for _ in range(ROWS_PER_MS):
            number = first_id + len(sent)
            sent.append(max(now_us(), sent[-1] + 1 if sent else 0))
            record = _RECORD % (number, number % KEYS, sent[-1])
            producer.produce(topic, record, partition=number % KEYS % PARTITIONS)
        producer.poll(0)
    producer.flush()
    return sent


def collect(broker, topic, seconds):
    """Each message with when it came, until the time is up and nothing more comes."""
    consumer = Consumer(_CLIENT | {"bootstrap.servers": broker, "group.id": "reader"})
    consumer.assign([TopicPartition(topic, n, 0) for n in range(PARTITIONS)])
    values, times, until = [], [], time.monotonic() + seconds
    while (first := consumer.poll(2)) is not None or time.monotonic() < until:
        messages = [first, *consumer.consume(1000, 0)] if first is not None else []
        times += [now_us()] * len(messages)
        values += (message.value() for message in messages)
    consumer.close()
    return values, times


def latencies_ms(query, sent, values, times):
    """For each row, until the first message that takes it into account. The answer is checked."""
    rows, sent, times = list(map(json.loads, values)), np.array(sent), np.array(times)
    keys, arrived = np.arange(len(sent)) % KEYS, np.zeros(len(sent), np.int64)
    if query == "relay":
        ids = np.array([row["id"] for row in rows])
        assert np.array_equal(np.sort(ids), np.arange(len(sent))), "rows were lost or repeated"
        arrived[ids] = times
        return (arrived - sent) / 1000
    final = {(row["k"], row["start"]): row["n"] for row in sorted(rows, key=lambda row: row["n"])}
    groups, counts = np.unique([keys, sent // 10_000_000 * 10], axis=1, return_counts=True)
    assert final == dict(zip(map(tuple, groups.T.tolist()), counts, strict=True)), "wrong counts"
    said = np.array([(row["k"], row["sent"]) for row in rows])
    for key in range(KEYS):
        own = said[:, 0] == key
        newest = np.maximum.accumulate(said[own, 1])
        arrived[keys == key] = times[own][np.searchsorted(newest, sent[keys == key])]
    return (arrived - sent) / 1000


def cpu_s(process):
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(member.cpu_times()[:2])
    return total


def cores_used(process, action):
    before, began = cpu_s(process), time.monotonic()
    result = action()
    return result, (cpu_s(process) - before) / (time.monotonic() - began)


def measure(kafka, relay, helpers, mode, query, given):
    source, target = Topic(kafka, PARTITIONS), Topic(kafka, PARTITIONS)
    print(mode, query, source.name, target.name, file=relay.stdin, flush=True)
    assert relay.stdout.readline() == "started\n"
    sent = feed(kafka.address, source.name, 0, 0.01)
    servers.wait_until(target.messages, "the first output")
    seconds = given.warm_up + given.seconds
    collecting = helpers.submit(collect, kafka.address, target.name, seconds)
    feeding = helpers.submit(feed, kafka.address, source.name, len(sent), seconds)
    more, busy = cores_used(relay, feeding.result)
    taken = latencies_ms(query, sent + more, *collecting.result(seconds + _PATIENCE_S))
    _, idle = cores_used(relay, lambda: time.sleep(given.idle))
    print(file=relay.stdin, flush=True)
    assert relay.stdout.readline() == "stopped\n"
    return *np.percentile(taken[-given.seconds * ROWS_PER_MS * 1000 :], [50, 99]), busy, idle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--warm-up", type=int, default=15, help="seconds under load")
    parser.add_argument("--idle", type=int, default=5, help="seconds with no input")
    parser.add_argument("--engines", nargs="+", choices=CASES, default=list(CASES))
    given = parser.parse_args()
    print("| Engine | Query | Median | p99 | Cores | Cores when idle |\n|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.Kafka(folder).running() as kafka,
        ProcessPoolExecutor(2, get_context("spawn")) as helpers,
    ):
        # The first run is not shown: it only warms the broker up.
        for number, engine in enumerate(["bare", *given.engines]):
            python = spark.python() if "spark" in engine else sys.executable
            with psutil.Popen(
                [python, "-m", "tests.bench.latency_relays", engine, kafka.address],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | spark.environment(),
            ) as relay:
                for mode, query in CASES[engine]:
                    figures = measure(kafka, relay, helpers, mode, query, given)
                    line = "| {} {} | {} | {:.1f} ms | {:.1f} ms | {:.2f} | {:.3f} |"
                    if number:
                        print(line.format(engine, mode, query, *figures), flush=True)
                relay.stdin.close()


if __name__ == "__main__":
    main()
