"""The Kafka source against a real broker."""

import itertools
from dataclasses import replace

import pytest
import tailrace
from confluent_kafka import Consumer, TopicPartition, Uuid
from confluent_kafka.admin import NewPartitions
from tailrace import QueryError
from tailrace.connectors.kafka import cluster
from tailrace.driver import cap
from tailrace.errors import Unavailable

from tests.support.local import run, running
from tests.support.processes import paused
from tests.support.servers import free_port, wait_until
from tests.support.topics import Topic


@pytest.fixture
def topic(kafka):
    return Topic(kafka)


def values(query):
    return [row[0] for row in query.rows()]


def test_offsets_resume_and_ranges_are_shared_between_executors(project, topic):
    spec = project.spec(topic.source())
    topic.send(range(9000))
    topic.send(range(9000, 9010), partition=1)
    assert values(run(spec, executors=3)) == list(range(9010))
    topic.send([-1], partition=1)
    assert values(run(spec)) == [-1]


def test_latest_is_fixed_at_the_first_start_even_if_no_batch_ran(project, topic):
    spec = project.spec(topic.source(startingOffsets="latest"))
    topic.send([1])
    assert run(spec).batches == []
    topic.send([2])
    assert values(run(spec)) == [2]


def test_several_topics_and_the_message_columns(project, kafka, topic):
    other = Topic(kafka)
    topic.send([b"zero", b"one"], partition=1, key=b"k", headers=[("h", b"x")], timestamp=5000)
    other.send([None], timestamp=6000)
    source = topic.source(None, topics=[topic.name, other.name])
    sql = "SELECT *, key, topic, partition, offset, unix_millis(timestamp), headers[0].key FROM t"
    assert run(project.spec(source, sql)).rows() == [
        ("one", b"k", topic.name, 1, 1, 5000, "h"),
        ("zero", b"k", topic.name, 1, 0, 5000, "h"),
        (None, None, other.name, 0, 0, 6000, None),
    ]


def test_f3_a_partition_read_far_ahead_makes_no_row_late(project, kafka):
    topic = Topic(kafka, partitions=3)  # The third stays empty, and must hold nothing back (F2).
    topic.send([10 + n * 10 for n in range(100)], partition=0)
    topic.send([10 + n // 10 for n in range(100)], partition=1)
    source = topic.source(maxOffsetsPerTrigger=20) | {
        "computed": {"ts": "timestamp_seconds(v)"},
        "watermark": {"column": "ts", "delay": "0s"},
    }
    query = run(project.spec(source, "SELECT count(*) FROM t GROUP BY window(ts, '10 seconds')"))
    assert len(query.batches) >= 10
    assert (values(query), query.progress.totals.late_rows) == ([1] * 98 + [101], 0)


def test_f6_bad_messages_name_their_partition_and_offset(project, topic):
    topic.send([1, b"{broken", b'{"v": "\xff"}', b"\0\0\0\0\7\2", b'{"v": 1.5}', 2], partition=1)
    with pytest.raises(QueryError, match=f"Source t .* topic {topic.name}, partition 1, offset 1"):
        run(project.spec(topic.source() | {"onBadRecord": "fail"}))
    assert run(project.spec(topic.source(), "SELECT v, offset FROM t")).rows() == [(1, 0), (2, 5)]
    assert [letter["position"][-8:] for letter in project.dead_letters()] == [
        f"offset {n}" for n in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize(("name", "value"), [("json", b'{"v": 1}'), ("csv", b"1")])
def test_a_tombstone_is_a_row_of_nulls_and_no_bad_record(project, topic, name, value):
    topic.send([None] * 12 + [value, None], key=b"k")
    source = topic.source(maxOffsetsPerTrigger=10) | {"format": name, "onBadRecord": "fail"}
    rows = run(project.spec(source, "SELECT offset, key, v FROM t")).table().to_pylist()
    assert rows == [{"offset": n, "key": b"k", "v": 1 if n == 12 else None} for n in range(14)]


def test_json_may_have_a_registry_s_header(project, topic):
    header = (7).to_bytes(5)
    bad = [header + b'{"v": "x"}', header + b"\2"]
    topic.send([header + b'{"v": 1}', 2, None, *bad, header + b' [{"v": 3}]'])
    query = run(project.spec(topic.source(), "SELECT offset, v FROM t"))
    assert query.rows() == [(0, 1), (1, 2), (2, None), (5, 3)]
    wrong_type, avro = (letter["reason"] for letter in project.dead_letters())
    assert "registry" not in wrong_type
    assert "schema registry's header" in avro


def test_f7_offsets_lost_to_retention_stop_the_query_unless_allowed(project, kafka, topic):
    topic.send(range(3))
    run(project.spec(topic.source()))
    topic.send(range(3, 10))
    (deletion,) = kafka.admin.delete_records([TopicPartition(topic.name, 0, 7)]).values()
    deletion.result()
    with pytest.raises(QueryError, match=f"Offsets 3 to 6 of topic {topic.name}, partition 0"):
        run(project.spec(topic.source()))
    query = run(project.spec(topic.source(failOnDataLoss=False)))
    assert (values(query), query.progress.totals.skipped) == ([7, 8, 9], 4)


def test_f8_a_recreated_topic_stops_the_query_even_if_it_has_grown(project, kafka, topic):
    topic.send(range(3))
    with running(project.spec(topic.source())) as query:
        query.drain()
        topic.delete()
        topic.create(2)
        topic.send(range(10, 15))
        with pytest.raises(QueryError, match="deleted and created again"):
            query.drain()
    with pytest.raises(QueryError, match="deleted and created again"):
        run(project.spec(topic.source()))
    assert values(run(project.spec(topic.source(failOnDataLoss=False)))) == [10, 11, 12, 13, 14]


@pytest.mark.parametrize("choice", ["topics", pytest.param("assign", marks=pytest.mark.long)])
def test_a_deleted_topic_is_waited_for_if_data_may_be_lost(project, kafka, topic, choice):
    chosen = {"topics": None, "assign": {topic.name: [0, 1]}} if choice == "assign" else {}
    lenient = project.spec(topic.source(failOnDataLoss=False, **chosen))
    topic.send([1, 2])
    with running(lenient) as query:
        query.drain()
        topic.delete()
        assert query.loop.sample()
        assert f"{topic.name} was deleted" in query.drain().warnings
        topic.create(1)
        topic.send([3])
        assert values(query.drain()) == [1, 2, 3]
    topic.delete()
    with pytest.raises(QueryError, match="does not exist"):
        run(lenient | {"checkpoint": {"location": str(project.out)}})
    with running(lenient) as query:
        topic.create(2)
        topic.send([4], partition=1)
        assert values(query.drain()) == [4]
    with running(project.spec(topic.source(**chosen))) as query:
        topic.delete()
        with pytest.raises(QueryError, match=r"was deleted, .* failOnDataLoss to false"):
            query.drain()


def test_a_topic_that_gains_an_id_in_an_upgrade_is_the_same_topic(project, topic, monkeypatch):
    find, spec = cluster.Cluster.find, project.spec(topic.source())

    def as_before_kafka_2_8(brokers, names):
        return {n: replace(t, id=str(Uuid(0, 0))) for n, t in find(brokers, names).items()}

    with monkeypatch.context() as old:
        old.setattr(cluster.Cluster, "find", as_before_kafka_2_8)
        with running(spec) as query:
            topic.send([1])
            query.drain()
            topic.send([2])
            assert query.loop.has_work()
            old.undo()
            assert values(query.drain()) == [1, 2]
            topic.send([3])
            assert values(query.drain()) == [1, 2, 3]
            old.setattr(cluster.Cluster, "find", as_before_kafka_2_8)  # One has yet to be upgraded.
            topic.send([4])
            assert (values(query.drain()), query.warnings) == ([1, 2, 3, 4], "")
    topic.delete()
    topic.create(2)
    topic.send(range(10))
    with pytest.raises(QueryError, match="deleted and created again"):
        run(spec)


def test_a_broker_that_is_behind_with_the_news_causes_no_loss(project, topic, monkeypatch):
    find, answers = cluster.Cluster.find, itertools.count()
    with running(project.spec(topic.source(failOnDataLoss=False))) as query:
        monkeypatch.setattr(
            cluster.Cluster, "find", lambda *given: find(*given) if next(answers) % 2 else {}
        )
        for value in (1, 2):
            topic.send([value])
            query.drain()
    assert (values(query), query.warnings) == ([1, 2], "")


def test_f9_new_partitions_are_read_from_their_start(project, kafka, topic):
    def grow(count):
        kafka.admin.create_partitions([NewPartitions(topic.name, count)])[topic.name].result()
        topic.wait_for(count)
        topic.send([count], partition=count - 1)

    spec = project.spec(topic.source(startingOffsets="latest"))
    with running(spec) as query:
        grow(3)
        assert values(query.drain()) == [3]
    grow(4)
    assert values(run(spec)) == [4]


@pytest.mark.parametrize("cap_offsets", [1, 1000])
def test_f10_only_committed_records_are_read_and_lag_reaches_zero(project, topic, cap_offsets):
    producer = topic.producer(**{"transactional.id": topic.name})
    producer.init_transactions(60)

    def begin(*sent):
        producer.begin_transaction()
        topic.send(sent, producer=producer)

    def wait_for_end(offset):
        asked = cluster.Cluster(topic.kafka.address)
        described = asked.describe([topic.name])
        wait_until(
            lambda: asked.offsets(described, earliest=False)[topic.name][0] == offset, "markers"
        )

    for sent, end in [((1, 2), "commit"), ((3, 4), "abort"), ((5,), "commit"), ((6,), "abort")]:
        begin(*sent)
        getattr(producer, f"{end}_transaction")(30)
    begin(7)
    wait_for_end(10)
    with running(project.spec(topic.source(maxOffsetsPerTrigger=cap_offsets))) as query:
        assert values(query.drain()) == [1, 2, 5]
        producer.commit_transaction(30)
        wait_for_end(12)
        assert values(query.drain()) == [1, 2, 5, 7]
    assert (query.progress.backlog_bytes, query.progress.totals.skipped) == (0, 0)


def test_f10_compaction_gaps_are_no_loss(project, kafka):
    settings = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = Topic(kafka, 1, **settings)
    topic.send([0], key=b"first", timestamp=1000)
    topic.send(range(1, 50), key=b"same", timestamp=2000)
    topic.send([50], key=b"last")
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "unused"})

    def compacted():
        consumer.assign([TopicPartition(topic.name, 0, 1)])
        message = consumer.poll(5)
        return message is not None and message.offset() == 49

    wait_until(compacted, "compaction")
    consumer.close()
    query = run(project.spec(topic.source(maxOffsetsPerTrigger=7)))
    assert (values(query), query.progress.totals.skipped) == ([0, 49, 50], 0)


def test_f11_the_first_batch_is_capped_by_default(project, topic, monkeypatch):
    monkeypatch.setattr(cap, "FIRST_BYTES", 50_000)
    topic.send(range(5000))
    query = run(project.spec(topic.source()))
    assert query.batches[0].progress.counts.input_rows < 500
    assert values(query) == list(range(5000))


def test_an_unknown_topic_or_unreachable_broker_is_refused(project, topic, monkeypatch):
    with pytest.raises(QueryError, match=f"does not exist .* Did you mean {topic.name}"):
        run(project.spec(topic.source(topics=[topic.name + "x"])))
    monkeypatch.setattr(cluster, "TIMEOUT_S", 1)
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(QueryError, match=f"Cannot reach Kafka at {address}"):
        run(project.spec(topic.source(bootstrapServers=address)))
    assert not project.checkpoint.exists()


def test_a_broker_outage_is_a_visible_retry(project, kafka, topic, caplog):
    with tailrace.start({"spec": project.spec(topic.source())}) as query:
        topic.send([1])
        query.process_all_available()
        with kafka.down():
            wait_until(lambda: "Cannot reach Kafka" in caplog.text, "the warning")
        topic.wait_for(2)
        topic.send([2])
        query.process_all_available()
        assert query.table()["v"].to_pylist() == [1, 2]


def test_a_leader_that_does_not_answer_is_an_outage_and_no_offset(kafka, topic, monkeypatch):
    topic.send([1])
    brokers = cluster.Cluster(kafka.address)
    topics = brokers.describe([topic.name])
    ends = brokers.offsets(topics, earliest=False)
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "TIMEOUT_S", 0.5)
        with paused(kafka.process), pytest.raises(Unavailable, match="Cannot reach Kafka"):
            brokers.offsets(topics, earliest=False)
    assert brokers.offsets(topics, earliest=False) == ends
