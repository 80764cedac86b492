"""Continuous mode with a real broker, and on the embedded Ray."""

import json
import time

import tailrace
from confluent_kafka.admin import NewPartitions
from tailrace.connectors.kafka.tap import KafkaTap
from tailrace.spec.pod_api import Scaling

from tests.support.continuous import NEVER, OFTEN, drain_flow, flow_until
from tests.support.local import running
from tests.support.servers import wait_until
from tests.support.topics import Topic


def test_rows_reach_kafka_at_once_or_else_with_their_epoch(project, kafka):
    source, exact, quick = Topic(kafka), Topic(kafka), Topic(kafka)
    sinks = [exact.sink() | {"name": "a"}, quick.sink(guarantee="atLeastOnce") | {"name": "b"}]
    spec = project.spec(source.source(), trigger=NEVER, sink=None, sinks=sinks)
    with running(spec) as query:
        query.drain()
        for aborts in (True, False):
            producer = source.producer(**{"transactional.id": source.name})
            producer.init_transactions()
            producer.begin_transaction()
            source.send([-1] if aborts else [1, 2], producer=producer)
            producer.abort_transaction() if aborts else producer.commit_transaction()
        flow_until(query, lambda: quick.values() == [1, 2])
        assert exact.values() == []
        query.loop.recover()
        assert (query.drain().progress.is_epoch, exact.values()) == (False, [1, 2])
        source.send([3], partition=1)
        flow_until(query, lambda: 3 in quick.values())
        drain_flow(query)
    assert query.progress.is_epoch
    assert (exact.values(), quick.values()) == ([1, 2, 3], [1, 1, 2, 2, 3])


def test_f3_f9_a_slow_or_new_partition_loses_no_row(project, kafka, monkeypatch):
    topic, wait, stalled = Topic(kafka), KafkaTap.wait, []

    def stalling(tap, seconds):
        has_arrived = wait(tap, seconds)
        return time.sleep(0.01) if tap.marks.keys() & stalled else has_arrived

    monkeypatch.setattr(KafkaTap, "wait", stalling)
    source = topic.source() | {
        "computed": {"ts": "timestamp_seconds(v)"},
        "watermark": {"column": "ts", "delay": "0 seconds"},
    }
    sql = "SELECT unix_seconds(window.start) FROM t GROUP BY window(ts, '10 seconds')"
    with running(project.spec(source, sql, trigger=OFTEN)) as query:
        query.drain()
        stalled.append(f"{topic.name}-1")
        topic.send([10], partition=1)
        for count, second in enumerate([100, 200, 300], 1):
            topic.send([second])
            flow_until(
                query, lambda n=count: query.batches and query.progress.totals.input_rows == n
            )
        stalled.clear()
        flow_until(query, lambda: query.rows() == [(10,), (100,), (200,)])
        kafka.admin.create_partitions([NewPartitions(topic.name, 3)])[topic.name].result()
        topic.wait_for(3)
        topic.send([400], partition=2)
        flow_until(query, lambda: (300,) in query.rows())
    assert not query.progress.totals.late_rows


SLOW = """
import pathlib, time
def slow(values):
    time.sleep(len(values) / 2000 * pathlib.Path(__file__).with_suffix(".on").exists())
    return values
"""


def test_a_query_that_falls_behind_turns_to_batches_until_it_has_caught_up(project, caplog):
    (file := project.root / "slow.py").write_text(SLOW)
    function = {"name": "slow", "file": str(file), "kind": "arrow", "returns": "BIGINT"}
    source, sql = {"name": "t", "rate": {"rowsPerSecond": 4000}}, "SELECT slow(value) AS v FROM t"
    spec = project.spec(source, sql, trigger={"continuous": "500ms"}, functions=[function])

    def is_flowing():
        return query.last_progress and query.last_progress.is_epoch

    with tailrace.start({"spec": spec | {"executors": {"replicas": 1}}}) as query:
        wait_until(is_flowing, "an epoch")
        file.with_suffix(".on").touch()
        try:
            wait_until(lambda: "runs in batches for now" in caplog.text, "the warning", 60)
        finally:
            file.with_suffix(".on").unlink()
        before = query.last_progress.batch
        wait_until(
            lambda: any(not p.is_epoch and p.batch > before for p in query.recent_progress),
            "a batch",
        )
        wait_until(is_flowing, "another epoch")
    values = query.table()["v"].to_pylist()
    assert values == list(range(len(values)))


def test_counts_flow_between_executors_and_outlive_a_rescale(project, kafka):
    topic = Topic(kafka)
    sql = "SELECT v, count(*) AS n FROM t GROUP BY v"
    spec = project.spec(topic.source(), sql, outputMode="update", trigger=NEVER)

    def counts():
        return {row["v"]: row["n"] for row in query.table().to_pylist()}

    with tailrace.start({"spec": spec | {"executors": {"replicas": 2}}}) as query:
        for count, size in enumerate([2, 1, 2], 1):
            wait_until(lambda n=size: query.control(Scaling(replicas=n)).executors == n, "the size")
            topic.send([json.dumps({"v": n}).encode() for n in range(50)], partition=count % 2)
            wait_until(lambda n=count: counts() == dict.fromkeys(range(50), n), "the counts")
        query.process_all_available()
        assert query.last_progress.totals.input_rows == 150
        assert not any(query.control().failures.values())
    assert query.table().num_rows == 150
    assert any(progress.is_epoch for progress in query.recent_progress)
