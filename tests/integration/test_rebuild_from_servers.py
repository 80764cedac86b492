"""Rebuilds from Kafka, and on Ray."""

import pytest
import tailrace
from confluent_kafka import TopicPartition
from tailrace.errors import Refused

from tests.support.local import run
from tests.support.servers import wait_until
from tests.support.topics import Topic


def spec_of(project, source, values, **options):
    spec = project.spec(source, f"SELECT {values} FROM t", outputMode="complete", **options)
    spec["checkpoint"]["onIncompatibleChange"] = "rebuild"
    return spec


def test_a_topic_is_replayed_up_to_the_last_commit_while_it_has_its_history(project, kafka):
    (topic := Topic(kafka)).send([1, 2])
    topic.send([3], partition=1)
    run(spec_of(project, topic.source(), "count(*)"))
    topic.send([10])
    query = run(spec_of(project, topic.source(), "count(*), sum(v)"))
    assert (query.rows(), query.progress.totals.input_rows) == ([(4, 16)], 1)
    (deletion,) = kafka.admin.delete_records([TopicPartition(topic.name, 0, 1)]).values()
    deletion.result()
    with pytest.raises(Refused, match="is needed from offset 0, but now begins at 1"):
        run(spec_of(project, topic.source(), "max(v)"))


def test_a_query_on_ray_rebuilds_and_then_runs(project):
    rate, one = {"name": "t", "rate": {"rowsPerSecond": 100}}, {"executors": {"replicas": 1}}
    with tailrace.start({"spec": spec_of(project, rate, "count(*) n", **one)}) as old:
        wait_until(lambda: old.table().num_rows, "a batch")
    with tailrace.start({"spec": spec_of(project, rate, "count(*) n, sum(value) s", **one)}) as new:
        new.process_all_available()
        wait_until(lambda: new.table().num_rows, "a batch")
    [row] = new.table().to_pylist()
    assert row["s"] == sum(range(row["n"]))
    assert new.recent_progress[0].batch == old.last_progress.batch + 1


def test_topics_may_join_and_leave_a_source(project, kafka):
    first, second = Topic(kafka, 1), Topic(kafka, 1)

    def total(*topics):
        source = first.source(topics=[each.name for each in topics])
        return run(project.spec(source, "SELECT sum(v) FROM t", outputMode="complete")).rows()

    for topic, value in [(first, 1), (second, 10)]:
        topic.send([value])
    assert (total(first), total(first, second)) == ([(1,)], [(11,)])
    for topic, value in [(first, 100), (second, 1000)]:
        topic.send([value])
    assert (total(second), total(first, second)) == ([(1011,)], [(1111,)])
    with pytest.raises(Refused, match="reads t from"):
        total(Topic(kafka, 1))
