"""A sink that rejects a batch's rows leaves a way on, before the commit and after it."""

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from tailrace import QueryError
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.driver.publisher import Publisher

from tests.integration.test_postgres import db, into  # noqa: F401
from tests.support.local import run
from tests.support.servers import wait_until
from tests.support.topics import Topic


def commit_only(spec, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Publisher, "publish", lambda *_: 1 / 0)
        run(spec, executors=1)


def test_a_constraint_in_postgresql(project, db, monkeypatch):  # noqa: F811
    db("CREATE TABLE out (k int CHECK (k > 0))")
    filtered = into(project, db, sql="SELECT k FROM t WHERE k > 0")
    project.add([{"k": 1}, {"k": -1}])
    with pytest.raises(QueryError, match="Change the table or the query"):
        run(into(project, db), executors=1)
    run(filtered, executors=1)

    project.add([{"k": 2}, {"k": 200}])
    commit_only(filtered, monkeypatch)
    db("ALTER TABLE out ADD CONSTRAINT small CHECK (k < 100)")
    with pytest.raises(QueryError, match=r"(?s)small.*Batch 2 is committed.*lift its constraint"):
        run(filtered, executors=1)
    db("ALTER TABLE out DROP CONSTRAINT small")
    run(filtered, executors=1)
    assert db("SELECT k FROM out ORDER BY k") == [(1,), (2,), (200,)]


def test_a_message_that_is_too_large_for_kafka(project, kafka, monkeypatch):
    topic = Topic(kafka, 1, **{"max.message.bytes": "20000"})

    def limit(size):
        name, value = "max.message.bytes", str(size)
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic.name, incremental_configs=[entry])
        kafka.admin.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: Cluster(kafka.address).setting(topic.name, name) == value, "the limit")

    def spec(condition):
        sql = f"SELECT v, repeat('x', v) AS padding FROM t WHERE {condition}"
        return project.spec(project.source("v INT"), sql, sink=topic.sink())

    project.add([{"v": 1}, {"v": 50_000}])
    with pytest.raises(QueryError, match=r"max\.message\.bytes"):
        run(spec("true"), executors=1)
    run(filtered := spec("v < 20000"), executors=1)

    project.add([{"v": 10_000}])
    commit_only(filtered, monkeypatch)
    limit(5000)
    with pytest.raises(QueryError, match="Batch 2 is committed"):
        run(filtered, executors=1)
    limit(20_000)
    run(filtered, executors=1)
    assert topic.values() == [1, 10_000]
