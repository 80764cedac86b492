"""A key's updates reach PostgreSQL and Kafka in their order, from several Kafka partitions."""

import json

import pytest
from tailrace.connectors.kafka import source as kafka_source

from tests.support.local import run
from tests.support.topics import Topic

STEPS, KEYS = 40, 6
SQL = """SELECT string(k) AS key, step, name FROM (
    SELECT * FROM t WHERE step % 2 = 1 UNION ALL SELECT * FROM t WHERE step % 2 = 0
) JOIN names USING (k)"""


@pytest.fixture
def spec(project, kafka, monkeypatch):
    monkeypatch.setattr(kafka_source, "_SMALLEST_SHARE_RECORDS", 1)
    topic = Topic(kafka, partitions=3)
    for partition in range(3):
        keys = range(partition, KEYS, 3)
        rows = ({"k": k, "step": n} for n in range(STEPS) for k in keys)
        topic.send([json.dumps(row).encode() for row in rows], partition)
    project.add([{"k": k, "name": f"n{k}"} for k in range(2000)])
    names = {"name": "names", "files": {"path": str(project.inbox)}, "schema": "k INT, name STRING"}
    timed = {"watermark": {"column": "ts", "delay": "0s"}, "computed": {"ts": "timestamp(step)"}}
    return project.spec(topic.source("k INT, step INT") | timed, SQL, tables=[names])


def test_an_upsert_keeps_the_newest_row(spec, postgres, monkeypatch):
    for name, value in postgres.variables.items():
        monkeypatch.setenv(name, value)
    database = postgres.make_database()
    run(spec | {"sink": {"postgres": postgres.options(database, table="out", key=["key"])}}, 2)
    with postgres.connect(database) as connection:
        assert connection.execute("SELECT step FROM out").fetchall() == [(STEPS - 1,)] * KEYS


def test_kafka_gets_each_key_in_turn(spec, kafka):
    out, steps = Topic(kafka), {}
    run(spec | {"sink": out.sink()}, 2)
    for message in out.messages():
        steps.setdefault(message.key(), []).append(json.loads(message.value())["step"])
    assert list(steps.values()) == [list(range(STEPS))] * KEYS
