"""Continuous mode, with the real loops on threads of this process."""

import json
import random
import socket
from collections import Counter
from contextlib import contextmanager

import pytest
from tailrace import QueryError
from tailrace.errors import ExecutorLost
from tailrace.executor.local_pool import LocalTransport
from tailrace.monitor.events import EarlyRows
from tailrace.state.budget import Budget

from tests.support.continuous import NEVER, OFTEN, drain_flow, flow_until
from tests.support.local import Project, launch_of, run, running

EVENTS = {
    "format": "json",
    "schema": "id INT, k INT, s INT",
    "computed": {"ts": "timestamp_seconds(s)"},
    "watermark": {"column": "ts", "delay": "20 seconds"},
}


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(60)
        yield listening


def spec_for(project, server, sql, trigger=OFTEN, source=(), **options):
    address = {"host": "127.0.0.1", "port": server.getsockname()[1]}
    return project.spec(
        {"name": "t", "socket": address, **EVENTS, **dict(source)}, sql, trigger=trigger, **options
    )


@contextmanager
def connected(server, spec, executors=2):
    with running(spec, executors) as query, server.accept()[0] as connection:
        query.send = lambda *rows: connection.sendall(
            b"".join(json.dumps(row).encode() + b"\n" for row in rows)
        )
        query.drain()
        yield query


def rows_in(query):
    return query.progress.totals.input_rows if query.batches else 0


def early_rows(query):
    arrived = [e.rows for e in query.events if isinstance(e, EarlyRows) and e.rows is not None]
    return [tuple(row.values()) for rows in arrived for row in rows.to_pylist()]


def test_rows_are_joined_and_passed_on_before_any_checkpoint(project, server):
    project.add([{"k": 1, "name": "one"}])
    names = {"name": "names", "files": {"path": str(project.inbox)}, "schema": "k INT, name STRING"}
    sql = "SELECT name, count(*) FROM t JOIN names USING (k) GROUP BY name"
    spec = spec_for(project, server, sql, NEVER, tables=[names], outputMode="update")
    with connected(server, spec) as query:
        for count in (1, 2):
            query.send({"k": 1}, {"k": 2})
            flow_until(query, lambda n=count: ("one", n) in early_rows(query))
        assert not query.batches and not list(project.checkpoint.glob("commits/*"))
        drain_flow(query)
    assert query.rows() == [("one", 1), ("one", 2)]
    assert query.progress.is_epoch


@pytest.mark.parametrize("mode", ["update", "append"])
def test_state_is_exact_through_failures_rescales_and_changes_of_mode(
    project, server, mode, request
):
    chance = random.Random(request.config.getoption("--seed"))
    sql = (
        "SELECT k, unix_seconds(window.start), count(*) FROM t GROUP BY k, window(ts, '10 seconds')"
    )
    once = {"dropDuplicates": {"columns": ["id", "ts"]}}
    sent, emitted, epochs = [], [], 0
    for trigger, executors in [(OFTEN, 3), ({"processingTime": "0s"}, 2), (OFTEN, 1), (OFTEN, 2)]:
        spec = spec_for(project, server, sql, trigger, once, outputMode=mode)
        with connected(server, spec, executors) as query:
            before = len(sent)
            for step in range(8):
                for _ in range(3):
                    second = 100 + len(sent) // 4 - chance.randrange(5)
                    rows = [{"id": len(sent), "k": chance.randrange(9), "s": second}, *sent[-2:]]
                    query.send(*rows)
                    sent += rows[:1]
                    query.loop.step()
                if step == 4:  # Whatever has flowed since the last commit is lost.
                    query.loop.recover()
                wanted = 3 * (len(sent) - before) - 3 * (before == 0)
                if step % 2:
                    flow_until(query, lambda n=wanted: rows_in(query) == n)
            drain_flow(query)
        emitted += zip(*(column.to_pylist() for column in query.table().columns), strict=True)
        epochs += sum(batch.progress.is_epoch for batch in query.batches)
        assert not query.progress.totals.late_rows
    counts = Counter((row["k"], row["s"] // 10 * 10) for row in sent)
    if mode == "append":
        closed = max(row["s"] for row in sent) - 20
        assert sorted(emitted) == sorted(
            (*key, n) for key, n in counts.items() if key[1] + 10 <= closed
        )
    else:
        assert {(k, start): n for k, start, n in emitted} == counts
        assert len(set(emitted)) == len(emitted)
    assert epochs > 5


@pytest.mark.parametrize("more", ["", ", sum(CAST(id AS DECIMAL(9, 2))), min(string(id))"])
def test_small_steps_come_to_the_same_aggregates_as_one_batch(project, server, more):
    chance = random.Random(3)
    sql = (
        "SELECT k, window.start, count(*), count(id), count_if(id > 2), sum(id), avg(id), max(ts)"
        f"{more} FROM t GROUP BY k, window(ts, '10 seconds', '5 seconds')"
    )
    rows = [
        {"id": chance.choice([None, None, n]), "k": chance.choice([None, *range(20)]), "s": s}
        for n, s in enumerate(chance.choices(range(100, 115), k=120))
    ]
    with connected(server, spec_for(project, server, sql, outputMode="update")) as query:
        for count in range(10, 121, 10):
            query.send(*rows[count - 10 : count])
            flow_until(query, lambda n=count: rows_in(query) == n)
        query.send({"k": 1, "s": 200})
        flow_until(query, lambda: query.progress.batch_watermark_ms == 180_000)
        query.send({"k": 1, "s": 100}, {"k": 1, "s": 100})
        flow_until(query, lambda: rows_in(query) == 123)
        drain_flow(query)
    assert query.progress.totals.late_rows == 2
    batch = Project(project.root / "batch")
    batch.add([*rows, {"k": 1, "s": 200}])
    wanted = run(batch.spec(batch.source(**EVENTS), sql, outputMode="update")).rows()
    assert list({row[:2]: row for row in query.rows()}.values()) == wanted


def test_the_watermark_moves_between_epochs_with_no_more_input(project, server):
    sql = "SELECT unix_seconds(window.start), count(*) FROM t GROUP BY window(ts, '10 seconds')"
    with connected(server, spec_for(project, server, sql)) as query:
        query.send({"s": 100}, {"s": 200})
        flow_until(query, lambda: query.rows() == [(100, 1)])
        query.send({"s": 101}, "not a record")
        flow_until(query, lambda: query.progress.totals.bad_records)
        batches = len(query.batches)
        drain_flow(query)
    assert (query.progress.totals.late_rows, len(query.batches)) == (1, batches)
    assert [letter["record"] for letter in project.dead_letters()] == ['"not a record"']


def test_a_full_epoch_is_cut_early_and_takes_no_more(project, monkeypatch):
    monkeypatch.setattr(Budget, "batch_bytes", lambda *_, **__: 16 * 100)
    spec = project.spec({"name": "t", "rate": {"rowsPerSecond": 2000}}, trigger=NEVER)
    with running(spec) as query:
        flow_until(query, lambda: sum(batch.progress.is_epoch for batch in query.batches) > 3)
        query.loop.program.allows_continuous = False
        query.loop.step()
    values = query.table()["value"].to_pylist()
    assert values == list(range(len(values)))


def test_a_lost_block_fails_the_epoch(project, server, monkeypatch):
    deliver, lost = LocalTransport.deliver, []

    def losing(transport, peer, message):
        if any(data.size for _, data in message.blocks) and not lost:
            lost.append(message)
            raise ExecutorLost("Rows were lost on their way.")
        deliver(transport, peer, message)

    monkeypatch.setattr(LocalTransport, "deliver", losing)
    spec = spec_for(project, server, "SELECT k, count(*) FROM t GROUP BY k", outputMode="update")
    with connected(server, spec) as query:
        query.send(*({"k": k} for k in range(20)))
        with pytest.raises(ExecutorLost, match="lost on their way"):
            flow_until(query, lambda: query.batches)
        query.loop.recover()
        flow_until(query, lambda: query.rows() == [(k, 1) for k in range(20)])


def test_a_failure_in_the_flow_ends_the_query_and_commits_nothing(project, server):
    with connected(server, spec_for(project, server, "SELECT 1 div k FROM t")) as query:
        query.send({"k": 0})
        with pytest.raises(QueryError, match="DIVIDE_BY_ZERO"):
            flow_until(query, lambda: False)
    assert not query.batches


@pytest.mark.parametrize(
    ("sql", "options", "named"),
    [
        ("SELECT count(*) FROM t", {"outputMode": "complete"}, "the output mode complete"),
        ("SELECT a.id FROM t a JOIN t b ON a.ts = b.ts", {}, "a join of two streams"),
        ("SELECT k FROM t GROUP BY k, session_window(ts, '1 minute')", {}, "a session aggregate"),
    ],
)
def test_what_cannot_flow_is_refused_by_name(project, server, sql, options, named):
    with pytest.raises(QueryError, match=f"continuous trigger cannot run {named}"):
        launch_of(spec_for(project, server, sql, **options))


def test_files_cannot_flow(project):
    with pytest.raises(QueryError, match="cannot run the files source t"):
        launch_of(project.spec(project.source("k INT"), trigger=OFTEN))
