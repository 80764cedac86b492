"""As tests/unit/test_advice.py, for the errors of sources and sinks that have a server."""

import shutil

import pytest
from confluent_kafka import TopicPartition
from tailrace import QueryError
from tailrace.driver.publisher import Publisher

from tests.integration import test_delta
from tests.integration.test_postgres import db, into  # noqa: F401
from tests.integration.test_postgres_markers import replica_of
from tests.support.local import run
from tests.support.mistakes import back_up, feed
from tests.support.topics import Topic


def crash_before_publishing(project, spec, value, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Publisher, "publish", lambda *_: 1 / 0)
        feed(project, spec, value)


def read(table):
    return test_delta.read(table, "SELECT v FROM t ORDER BY v")


def to_delta(project, path):
    return project.spec(project.source("v INT"), sink={"delta": {"path": str(path)}})


@pytest.mark.parametrize("way", ["restore", "old path"])
def test_a_delta_table_that_lacks_a_committed_file(project, monkeypatch, way):
    crash_before_publishing(project, spec := to_delta(project, project.out), 1, monkeypatch)
    moved, restore = to_delta(project, project.root / "moved"), back_up(project.out)
    if way == "restore":
        next(project.out.glob("part-*")).unlink()
    with pytest.raises(QueryError, match="Restore it, or run once with the old path"):
        run(spec if way == "restore" else moved)
    restore()
    run(spec)
    feed(project, moved, 2)
    assert (read(project.out), read(project.root / "moved")) == ([(1,)], [(2,)])


def test_a_deleted_delta_table_is_brought_back(project):
    feed(project, spec := to_delta(project, project.out), 1)
    shutil.move(project.out, project.root / "aside")
    with pytest.raises(QueryError, match="Bring back its newest state"):
        feed(project, spec, 2)
    shutil.move(project.root / "aside", project.out)
    run(spec)
    assert read(project.out) == [(1,), (2,)]


def test_a_table_that_has_gone_back_is_emptied_to_start_over(project, db):  # noqa: F811
    feed(project, spec := into(project, db, "v INT"), 1)
    fail_over = replica_of(db)
    feed(project, spec, 2, 3)
    fail_over()
    with pytest.raises(QueryError, match="empty it and delete the checkpoint"):
        run(spec)
    db("TRUNCATE out")
    shutil.rmtree(project.checkpoint)
    run(spec)
    assert db("SELECT v FROM out ORDER BY v") == [(1,), (2,), (3,)]


def test_a_column_is_widened(project, db):  # noqa: F811
    db("CREATE TABLE out (v varchar(2))")
    with pytest.raises(QueryError, match="Widen the column"):
        feed(project, spec := into(project, db, "v STRING"), "abc")
    db("ALTER TABLE out ALTER v TYPE text")
    run(spec)
    assert db("TABLE out") == [("abc",)]


def test_a_marker_topic_is_changed_back(project, kafka, monkeypatch):
    out, source = Topic(kafka), project.source("v INT")
    feed(project, spec := project.spec(source, sink=out.sink()), 1)
    crash_before_publishing(project, spec, 2, monkeypatch)
    with pytest.raises(QueryError, match="change it back"):
        run(project.spec(source, sink=out.sink(markerTopic=f"{out.name}-other")), executors=1)
    feed(project, spec, 3)
    assert out.values() == [1, 2, 3]


def test_a_query_starts_over_after_retention(project, kafka):
    (topic := Topic(kafka, 1)).send([0])
    run(spec := project.spec(topic.source(), sink=project.file_sink()), executors=1)
    topic.send([1, 2])
    (deletion,) = kafka.admin.delete_records([TopicPartition(topic.name, 0, 2)]).values()
    deletion.result()
    with pytest.raises(QueryError, match=r"new checkpoint location.* new or emptied sinks"):
        run(spec, executors=1)
    shutil.rmtree(project.out)
    run(spec | {"checkpoint": {"location": str(project.root / "new")}}, executors=1)
    assert project.written() == [{"v": 2}]
