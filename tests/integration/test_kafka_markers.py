"""A topic that does not fit the checkpoint."""

import shutil

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from tailrace.connectors.guard import UnknownOutput
from tailrace.errors import Refused

from tests.integration.test_kafka_exactly_once import Relay
from tests.support.local import LocalQuery, launch_of, run, running
from tests.support.mistakes import Mistakes, Output, advised, drain, feed, spec_of
from tests.support.topics import Topic, read_topic


@pytest.fixture
def topic(kafka):
    return Topic(kafka, 1)


@pytest.fixture
def output(kafka, topic):
    def empty():
        (answer,) = kafka.admin.delete_records([TopicPartition(topic.name, 0, OFFSET_END)]).values()
        answer.result()

    return Output(topic.sink(), topic.values, empty)


class TestKafka(Mistakes):
    @pytest.mark.long  # The tests of transactions have an old copy too.
    def test_a_restored_checkpoint_is_refused_and_the_ways_on_work(self, project, output):
        super().test_a_restored_checkpoint_is_refused_and_the_ways_on_work(project, output)


def test_a_copy_with_fewer_executors_fences_all_of_the_others_tasks(project, kafka):
    relay = Relay(project, kafka)
    relay.add()
    run(spec := relay.spec(), executors=1)
    copy = shutil.copytree(project.checkpoint, project.root / "copy")
    first, held = LocalQuery(launch_of(spec), executors=3), []
    relay.fail(first, first.pool, "publish", lambda *arguments: held.extend(arguments))
    with running(spec | {"checkpoint": {"location": str(copy)}}, executors=1) as second:
        assert not relay.out.has_open_transaction()
        drain(second)
    with pytest.raises(UnknownOutput):
        first.loop.recover()
    first.close()
    assert relay.is_exact()


def test_markers_that_go_back_stop_the_query(project, kafka, topic, output):
    feed(project, spec := spec_of(project, output), 1)
    markers = f"tailrace-markers-{topic.name}"
    *_, first = read_topic(kafka, markers)
    feed(project, spec, 2)
    (producer := topic.producer()).produce(
        markers, first.value(), first.key(), headers=first.headers()
    )
    producer.flush()
    with pytest.raises(Refused, match="only those up to 1") as refusal:
        run(spec)
    feed(project, spec_of(project, output, acceptOutput=advised(refusal)), 3)
    assert output.values() == [1, 2, 3]
