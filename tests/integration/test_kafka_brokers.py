"""A query goes on while any one of three brokers is stopped or hangs."""

import shutil
from contextlib import closing, suppress

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition
from tailrace import QueryError
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.markers import KafkaMarkers
from tailrace.errors import Unavailable

from tests.support.local import launch_of, run, running
from tests.support.processes import paused
from tests.support.servers import wait_until
from tests.support.topics import Topic, catch_up


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def group_offsets(cluster, group, topic):
    settings = {"bootstrap.servers": cluster.address, "group.id": group, "log_level": 0}
    with closing(Consumer(settings)) as tool, suppress(KafkaException):
        places = [TopicPartition(topic.name, n) for n in range(3)]
        return [place.offset for place in tool.committed(places, timeout=3)]


@pytest.mark.parametrize(
    ("number", "hangs"),
    [(0, False), long(1, False), long(2, False), *(long(n, True) for n in range(3))],
)
def test_source_sink_and_group_go_on_without_one_broker(project, kafka_cluster, number, hangs):
    cluster, broker = kafka_cluster, kafka_cluster.brokers[number]
    topic, out = Topic(cluster, 3), Topic(cluster, 3, **{"min.insync.replicas": "2"})
    only = {"bootstrapServers": broker.address}  # The others are known only from what it says.
    spec = project.spec(topic.source(**only), sink=out.sink(**only))
    group = f"tailrace-{launch_of(spec).name}"
    # Each has one of the brokers as its controller, by chance.
    clients = [Cluster(broker.address) for _ in range(10)]
    for client in clients:
        topics = client.describe([topic.name])

    def relay(first):
        producer = topic.producer(**{"enable.idempotence": True, "socket.timeout.ms": 5000})
        for partition in range(3):
            topic.send([first + partition], partition, producer)
        catch_up(query, tries=3)
        shown = [first // 3 + 1] * 3
        wait_until(
            lambda: query.loop.sample() and group_offsets(cluster, group, topic) == shown, "lag"
        )

    with running(spec) as query:
        relay(0)
        markers = f"tailrace-markers-{out.name}"
        assert clients[0].describe([markers])[markers].replicas == 3
        assert clients[0].setting(markers, "min.insync.replicas") == "2"
        with paused(broker.process) if hangs else broker.down():
            topic.wait_for(3)  # Until Kafka has new leaders, which takes long on a busy machine.
            for client in clients:
                assert client.find([topic.name]) == topics
                assert client.offsets(topics, earliest=False) == {topic.name: [1, 1, 1]}
            relay(3)
            query.loop.recover()
            relay(6)
            assert out.values() == list(range(9))
    cluster.wait_until_whole()


def test_markers_move_off_a_topic_with_too_few_replicas(project, kafka_cluster, monkeypatch):
    cluster, out = kafka_cluster, Topic(kafka_cluster)
    spec, old = (
        project.spec(project.source("v INT"), sink=out.sink()),
        f"tailrace-markers-{out.name}",
    )

    def crash(*_):
        raise Unavailable("planted")

    project.add([{"v": 1}])
    with monkeypatch.context() as patch:
        patch.setattr(KafkaMarkers, "_replicas", lambda _: 1)
        with pytest.raises(Unavailable, match="planted"), running(spec) as query:
            patch.setattr(query.loop._log, "seal", crash)
            query.drain()
    shutil.copytree(project.checkpoint, project.out)
    run(spec)
    assert (
        Cluster(cluster.address).describe([f"{old}.replicated"])[f"{old}.replicated"].replicas == 3
    )
    cluster.admin.delete_topics([old])[old].result()
    project.add([{"v": 2}])
    run(spec)
    with pytest.raises(QueryError, match="old copy"):
        run(spec | {"checkpoint": {"location": str(project.out)}})
    assert out.values() == [1, 2]


@pytest.mark.long
def test_an_error_names_what_keeps_a_running_cluster_from_serving(
    project, kafka_cluster, monkeypatch
):
    strict = Topic(kafka_cluster, 1, **{"min.insync.replicas": "3"})
    with monkeypatch.context() as patch:
        patch.setattr(kafka_cluster, "replicas", 1)
        single = Topic(kafka_cluster, 3)
    project.add([{"v": 1}])
    writing = project.spec(project.source("v INT"), sink=strict.sink(guarantee="atLeastOnce"))
    with kafka_cluster.without(kafka_cluster.brokers[0]):
        with pytest.raises(Unavailable, match=r"is up, but .* has no leader. Start broker 1"):
            run(project.spec(single.source()))
        with pytest.raises(Unavailable, match=r"is up, but .* has 2 of the 3 replicas in sync"):
            run(writing)
