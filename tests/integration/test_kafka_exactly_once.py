"""F14: whatever happens to a transaction, a reader sees each row once and is not held back."""

import json
import shutil

import pytest
from tailrace import QueryError
from tailrace.connectors.kafka import cluster, sender
from tailrace.connectors.kafka.task_producer import TaskProducer
from tailrace.errors import Fenced, Unavailable

from tests.support.local import LocalQuery, launch_of, run, running
from tests.support.servers import wait_until
from tests.support.topics import Topic, catch_up


class Relay:
    """Files to a topic, with rows on every task."""

    def __init__(self, project, kafka):
        self.project, self.out, self.count = project, Topic(kafka), 0

    def spec(self, **options):
        source = self.project.source("v INT", dropDuplicates={})
        return self.project.spec(source, sink=self.out.sink(**options))

    def add(self):
        self.project.add([{"v": self.count + n} for n in range(30)])
        self.count += 30

    def fail(self, query, owner, method, before=lambda *arguments: None):
        """Run a batch that ends in place of the given call."""

        def failing(*arguments):
            before(*arguments)
            raise Unavailable("planted")

        self.add()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Unavailable, match="planted"):
            patch.setattr(owner, method, failing)
            query.drain()

    def is_exact(self):
        return self.out.values() == list(range(self.count))


@pytest.fixture
def relay(project, kafka):
    return Relay(project, kafka)


def test_f14_failures_at_every_step_and_fenced_producers(relay):
    with running(relay.spec()) as query:
        pool, log = query.pool, query.loop._log
        relay.fail(query, log, "commit")
        assert relay.out.has_open_transaction()
        query.loop.recover()
        assert relay.out.values() == []
        query.drain()
        relay.fail(query, pool, "publish", lambda n, parts: pool.workers[0].publish(n, parts[0]))
        query.loop.recover()
        assert relay.is_exact()
        relay.fail(query, log, "seal")  # The first task's producer was fenced while it was idle.
        query.loop.recover()
        assert relay.is_exact()


def test_f14_a_replaced_driver_delivers_nothing_and_fewer_tasks_leave_nothing_open(relay):
    old, held = LocalQuery(launch_of(relay.spec()), executors=3), []
    relay.fail(old, old.pool, "publish", lambda *arguments: held.extend(arguments))
    with running(relay.spec(), executors=1) as new:
        assert relay.is_exact()
        with pytest.raises(Unavailable, match="interrupted"):
            old.pool.publish(*held)
        with pytest.raises(Fenced):
            old.loop._publisher.publish_again(old.loop._committer.last)
        old.close()
    old = LocalQuery(launch_of(relay.spec()), executors=3)
    relay.fail(old, old.loop._log, "commit")
    with running(relay.spec(), executors=1) as new:
        new.drain()
        assert relay.is_exact()
    old.close()


def test_f14_a_transaction_expires_during_an_outage(relay, kafka, monkeypatch):
    spec = relay.spec(properties={"transaction.timeout.ms": 6000})
    with running(spec, executors=1) as query:
        held = []
        relay.fail(query, query.pool, "publish", lambda *arguments: held.extend(arguments))
        with kafka.down(), monkeypatch.context() as patch:
            patch.setattr(sender, "SILENCE_S", 1)
            patch.setattr(cluster, "TIMEOUT_S", 1)
            for step in (lambda: query.pool.publish(*held), query.loop.recover):
                with pytest.raises(Unavailable, match="Cannot reach Kafka"):
                    step()
            query.pool.close()
        relay.out.wait_for(2)
        wait_until(lambda: not relay.out.has_open_transaction(), "the expiry", every=0.2)
        assert relay.out.values() == []
        query.loop.recover()
        relay.add()
        catch_up(query)
    assert relay.is_exact()


def test_a_batch_too_large_for_its_quota_commits_in_pieces_and_once(project, kafka, monkeypatch):
    out, commit, cut_off = Topic(kafka, **{"max.message.bytes": "50000"}), TaskProducer._commit, []
    kafka.limit(out.name, bytes_per_s=100_000)
    sink = out.sink(properties={"client.id": out.name, "transaction.timeout.ms": 4000})
    project.add([{"v": v} for v in range(800)])

    def spec(size):
        sql = f"SELECT v, '' AS key, repeat('x', {size}) AS padding FROM t"
        return project.spec(project.source("v INT"), sql, sink=sink)

    def crash_after_a_piece(task, marker):
        commit(task, marker)
        if marker.rows and not cut_off:
            cut_off.append(marker.rows)
            assert out.values() == list(range(marker.rows))
            raise Unavailable("planted")

    # It comes too late for the first transaction, and still stops the batch before its commit.
    with (
        pytest.raises(QueryError, match="Raise the topic's max"),
        running(spec("if(v = 799, 60000, 1000)"), executors=1) as query,
    ):
        catch_up(query)
    assert not query.batches
    monkeypatch.setattr(TaskProducer, "_commit", crash_after_a_piece)
    with running(spec(1000), executors=1) as query:
        catch_up(query)
    assert 0 < cut_off[0] < 800
    assert [json.loads(message.value())["v"] for message in out.messages()] == list(range(800))


def test_an_old_checkpoint_or_a_lost_marker_stops_the_query(relay, project, kafka, tmp_path):
    with running(relay.spec(), executors=1) as query:
        relay.add()
        query.drain()
        shutil.copytree(project.checkpoint, tmp_path / "copy")
        relay.fail(query, query.loop._log, "seal")
        with pytest.raises(QueryError, match=r"Batch 2 of this query.* old copy"):
            run(relay.spec() | {"checkpoint": {"location": str(tmp_path / "copy")}}, executors=1)
        markers = f"tailrace-markers-{relay.out.name}"
        kafka.admin.delete_topics([markers])[markers].result()
        wait_until(lambda: markers not in kafka.admin.list_topics().topics, "the deletion")
        with pytest.raises(QueryError, match="has lost the marker"):
            query.loop.recover()
        assert relay.is_exact()
        query.loop.close = lambda: None
    run(relay.spec(guarantee="atLeastOnce"))
    assert relay.out.values() == sorted([*range(60), *range(30, 60)])
