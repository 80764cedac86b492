"""The sink's producers against a real broker, read back by librdkafka."""

import gc
import random
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing

import pyarrow as pa
import pytest
from confluent_kafka.admin import NewPartitions
from tailrace import QueryError
from tailrace.connectors.kafka import sender as sending
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.network.client import Future, errors
from tailrace.connectors.kafka.network.connections import Connections
from tailrace.connectors.kafka.producing import by_column
from tailrace.connectors.kafka.sender import Interrupted, Sender, TransactionalSender
from tailrace.errors import Unavailable
from tailrace.spec.connectors.kafka import KafkaSink

from tests.support.messages import fields_of, random_messages
from tests.support.servers import wait_until
from tests.support.topics import Topic


@pytest.fixture
def chance(request):
    return random.Random(f"{request.config.getoption('--seed')} {request.node.name}")


def connected(out, **options):
    brokers = Cluster(out.kafka.address, {"security.protocol": "PLAINTEXT"})
    return KafkaSink.model_validate(out.sink(**options)["kafka"]), brokers


def transactional(out, **options):
    return closing(TransactionalSender(*connected(out, **options), out.name))


def numbers(values):
    return pa.table({"key": [""] * len(values), "value": [f'{{"v": {v}}}' for v in values]})


def deliver(sender, rows, markers):
    sender.begin()
    assert sender.send(rows) == len(rows)
    sender.commit(markers.name, "task", "1", [])


def read_back(out):
    """By partition. Rows that may go to any are counted apart."""
    placed, free = defaultdict(list), Counter()
    for each in out.messages():
        fields = each.key(), each.value(), each.headers() or []
        if each.key() is None:
            free[repr(fields)] += 1
        else:
            placed[each.partition()].append(fields)
    return placed, free


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_consumer_reads_what_librdkafka_would_have_written(kafka, chance, codec):
    partitions, limit = chance.randint(1, 9), chance.choice([60_000, 1_000_000])
    out, model = (Topic(kafka, partitions, **{"max.message.bytes": str(limit)}) for _ in range(2))
    tables = [random_messages(chance, count, partitions) for count in (1, 3000, 40)]
    tables.append(tables[1].select(["value"]))
    properties, markers = {"compression.type": codec}, Topic(kafka)
    began_ms = time.time_ns() // 10**6
    with transactional(out, properties=properties) as sender:
        for rows in tables:
            deliver(sender, rows, markers)
    with closing(Sender(*connected(model, properties=properties), is_urgent=True)) as sender:
        for rows in tables:
            sender.send(rows)
        sender.flush()
    assert read_back(out) == read_back(model)
    messages = out.messages()
    assert sorted(repr((m.key(), m.value(), m.headers() or [])) for m in messages) == sorted(
        repr(fields_of(row)) for rows in tables for row in rows.to_pylist()
    )
    assert all(began_ms <= each.timestamp()[1] <= time.time() * 1000 for each in messages)


@pytest.fixture
def losing(monkeypatch):
    """Given a test of a request's name, the broker's answers to those requests are lost."""
    request, lost = Connections.request, Counter()

    def arrange(is_lost):
        def unreliable(self, node, asked):
            if not is_lost(name := type(asked).__name__):
                return request(self, node, asked)
            lost[name] += 1
            failing = Future()
            error = errors.KafkaConnectionError("planted")
            request(self, node, asked).add_both(lambda _: failing.failure(error))
            return failing

        monkeypatch.setattr(Connections, "request", unreliable)
        return lost

    return arrange


@pytest.mark.parametrize("is_transactional", [True, False])
def test_lost_answers_neither_repeat_nor_reorder_rows(kafka, chance, losing, is_transactional):
    out, markers, seen = Topic(kafka), Topic(kafka), Counter()

    def is_lost(name):
        seen[name] += 1
        return name != "EndTxnRequest" and (seen[name] == 1 or chance.random() < 0.2)

    lost, rows, small = losing(is_lost), numbers(range(3000)), {"batch.size": 2000}
    if is_transactional:
        with transactional(out, properties=small) as sender:
            deliver(sender, rows[:1000], markers)
            deliver(sender, rows[1000:], markers)
    else:
        with closing(Sender(*connected(out, properties=small))) as sender:
            sender.send(rows)
            sender.flush()
    assert lost["ProduceRequest"] and lost["InitProducerIdRequest"]
    assert [each.value().decode() for each in out.messages()] == rows["value"].to_pylist()


def test_a_commit_whose_answer_is_lost_is_not_sent_again(kafka, losing):
    out, lost = Topic(kafka), losing(lambda name: name == "EndTxnRequest")
    with transactional(out) as sender, pytest.raises(Unavailable, match="got no answer"):
        deliver(sender, numbers([1]), Topic(kafka))
    assert (lost, out.values()) == ({"EndTxnRequest": 1}, [1])


def test_a_producer_that_is_fenced_as_it_sends_leaves_its_successor_alone(kafka):
    out, markers = Topic(kafka), Topic(kafka)
    with transactional(out) as old:
        old.begin()
        old.send(numbers([1]))
        old.flush()
        with transactional(out) as new:
            new.begin()
            new.send(numbers([2]))
            new.flush()
            old.send(numbers([3]))
            with pytest.raises(Interrupted, match="old epoch"):
                old.flush()
            old.close()
            new.commit(markers.name, "task", "1", [])
    assert out.values() == [2]


def test_nothing_commits_after_a_refusal_and_closing_aborts(kafka):
    out = Topic(kafka, **{"cleanup.policy": "compact"})
    for commits in (False, True):
        with transactional(out) as sender:
            sender.begin()
            sender.send(numbers([1]))
            sender.flush()
            assert out.has_open_transaction()
            sender.send(numbers([2]).drop_columns("key"))
            with pytest.raises(QueryError, match="needs a key"):
                sender.commit(out.name, "task", "1", []) if commits else sender.flush()
        if commits:
            with transactional(out):  # A commit that has begun is left to the next producer.
                pass
        assert out.messages() == []


@pytest.mark.parametrize("is_urgent", [False, True])
def test_the_producers_own_limit_on_a_message(kafka, is_urgent):
    out = Topic(kafka)
    options = connected(out, properties={"message.max.bytes": "2000"})
    with closing(Sender(*options, is_urgent=is_urgent)) as sender:
        sender.send(pa.table({"value": ["x" * 1900] * 3}))
        sender.flush()
        with pytest.raises(QueryError, match="too large"):
            sender.send(pa.table({"value": ["x" * 2001]}))
            sender.flush()
    assert len(out.messages()) == 3


def test_batches_fit_each_topic_that_rows_name(kafka):
    roomy, tight = Topic(kafka), Topic(kafka, **{"max.message.bytes": "2000"})
    rows = numbers(range(2000)).append_column("topic", [[roomy.name, tight.name] * 1000])
    with closing(Sender(*connected(roomy, topic=None))) as sender:
        sender.send(rows)
        wait_until(lambda: len(tight.messages()) == 1000, "the rows, without a flush")
        sender.flush()
    assert (roomy.values(), tight.values()) == (list(range(0, 2000, 2)), list(range(1, 2000, 2)))


def test_new_partitions_are_used(kafka, monkeypatch):
    out = Topic(kafka, 1)
    with closing(Sender(*connected(out))) as sender:
        sender.send(numbers([1]))
        sender.flush()
        kafka.admin.create_partitions([NewPartitions(out.name, 7)])[out.name].result()
        out.wait_for(7)
        monkeypatch.setattr(by_column, "_REFRESH_S", 0)

        def has_moved():
            sender.send(numbers([2]))
            sender.flush()
            return out.messages()[-1].partition() == 2  # The empty key's, of seven.

        wait_until(has_moved, "the new partitions")


def test_a_deleted_topic_is_named(kafka, monkeypatch):
    out = Topic(kafka)
    with closing(Sender(*connected(out))) as sender:
        sender.send(numbers([1]))
        sender.flush()
        out.delete()
        monkeypatch.setattr(sending, "SILENCE_S", 1)

        def fails():
            sender.send(numbers([2]))
            sender.flush()

        with pytest.raises(Unavailable, match=f"the topic {out.name} has been deleted"):
            wait_until(fails, "the failure")


def test_a_sender_that_is_dropped_ends_its_thread(kafka):
    before, out = set(threading.enumerate()), Topic(kafka)
    sender = TransactionalSender(*connected(out), out.name)
    [thread] = [t for t in set(threading.enumerate()) - before if t.name == "kafka-producer"]
    del sender
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_a_job_that_writes_may_have_its_own_module_named_kafka(kafka, tmp_path):
    out = Topic(kafka)
    (tmp_path / "kafka.py").write_text(f"SINK = {out.sink()['kafka']!r}")
    (job := tmp_path / "job.py").write_text(
        """from kafka import SINK
from tailrace.connectors.kafka.sender import KafkaSink, TransactionalSender, cluster
brokers = cluster.Cluster(SINK["bootstrapServers"], {"security.protocol": "PLAINTEXT"})
sender = TransactionalSender(KafkaSink.model_validate(SINK), brokers, SINK["topic"])
sender.begin()
sender.commit(SINK["topic"], "task", '{"v": 1}', [])
"""
    )
    subprocess.run([sys.executable, job], check=True)
    assert out.values() == [1]
