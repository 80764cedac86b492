"""The copy of a query's offsets that lag tools read."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition
from tailrace.connectors.kafka import group as group_module
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.connectors.kafka.group import GroupOffsets

from tests.support.servers import free_port, wait_until
from tests.support.topics import Topic


def test_a_group_with_members_is_left_alone_until_they_go(kafka, monkeypatch):
    monkeypatch.setattr(group_module, "_RETRY_S", 0.1)
    name, warnings = Topic(kafka).name, []
    settings = {"bootstrap.servers": kafka.address, "group.id": name, "enable.auto.commit": False}
    group = GroupOffsets(Cluster(kafka.address), name, warnings.append)
    with closing(Consumer(settings)) as member:
        member.subscribe([name])
        wait_until(lambda: member.poll(0) or member.assignment(), "the member to join")
        group.commit({(name, 0): 7})
        wait_until(lambda: group.poll() or warnings, "the warning")
        assert member.committed([TopicPartition(name, 0)])[0].offset < 0
    with closing(Consumer(settings)) as tool:
        place = [TopicPartition(name, 0)]
        wait_until(lambda: group.poll() or tool.committed(place)[0].offset == 7, "the offset")
        group.commit({(name, 0): 9})
        group.finish()
        wait_until(lambda: group.poll() or tool.committed(place)[0].offset == 9, "the last offset")
    [warning] = warnings
    assert "with no members" in warning


@pytest.mark.parametrize("finishes", [False, True])
def test_brokers_that_are_away_cause_only_a_warning(monkeypatch, finishes):
    monkeypatch.setattr(group_module, "_QUIET_TRIES", 1)
    monkeypatch.setitem(group_module._COMMITTING, "session.timeout.ms", 3000)
    monkeypatch.setitem(group_module._COMMITTING, "heartbeat.interval.ms", 500)
    warnings = []
    group = GroupOffsets(Cluster(f"127.0.0.1:{free_port()}"), "g", warnings.append)
    group.commit({("t", 0): 1})
    if finishes:
        group.finish()
    wait_until(lambda: group.poll() or warnings, "the warning")
    assert "the offsets of the group g cannot be set" in warnings[0]
