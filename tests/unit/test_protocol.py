"""Those invariants of docs/protocol.md that have no test elsewhere."""

import re
import threading
from contextlib import closing
from pathlib import Path

import pytest
from tailrace import QueryError
from tailrace.checkpoint.log import CheckpointLog
from tailrace.checkpoint.records import StagedFile
from tailrace.connectors.files import staging
from tailrace.driver import publisher, verification
from tailrace.errors import ExecutorLost, Unavailable
from tailrace.storage.local import LocalStore

from tests.support.local import LocalQuery, launch_of, run, running
from tests.support.pages import ROOT

VALUES = list(range(3 * publisher.FEW_FILES))


@pytest.fixture
def spec(project):
    """It has state, and writes a file for each row."""
    project.add([{"v": v} for v in VALUES])
    sink = {"files": {"path": str(project.out), "partitionBy": ["p"]}, "format": "json"}
    source = project.source("v INT", dropDuplicates={})
    return project.spec(source, "SELECT v, v AS p FROM t", sink=sink)


def values(project):
    return sorted(row["v"] for row in project.written())


def raising(error):
    def action(*_):
        raise error

    return action


def test_the_page_names_tests_that_exist():
    named = re.findall(r"`(test_\w+\.py)::(\w+)`", (ROOT / "docs/protocol.md").read_text())
    assert len(named) > 10
    for file, test in named:
        assert f"def {test}(" in Path(__file__).with_name(file).read_text()


def test_a_batch_commits_while_the_next_executes_and_its_files_come_first(
    project, spec, monkeypatch
):
    for value in VALUES[:3]:
        project.add([{"v": -1 - value}])
    order, commit = [], CheckpointLog.commit

    def checked_commit(log, record):
        assert all(log.store.stat(blob.key) for blob in record.blobs())
        order.append(("commit", record.batch))
        commit(log, record)

    monkeypatch.setattr(CheckpointLog, "commit", checked_commit)
    with running(spec) as query:
        submit = query.pool.submit
        query.pool.submit = lambda job, tasks: (
            order.append(("execute", tasks[0].batch)) or submit(job, tasks)
        )
        query.loop._cap, query.loop._adapt_cap = 100, lambda *_: None
        query.drain()
    assert order[:4] == [("execute", 1), ("execute", 2), ("commit", 1), ("execute", 3)]
    assert values(project) == [-3, -2, -1, *VALUES]


@pytest.mark.parametrize("failure", [None, ExecutorLost(), Unavailable("timed out"), "crash"])
def test_publishing_is_finished_once_whoever_fails(project, spec, failure):
    shares = []

    def call(moves):
        for move in moves:
            shares.append({file.key.rpartition("/")[2].split("-")[2] for file in move.args[0]})
            move()
            if failure:
                raise KeyboardInterrupt if failure == "crash" else failure

    with closing(LocalQuery(launch_of(spec), executors=3)) as query:
        query.pool.call = call
        try:
            query.drain()
        except Unavailable as error:
            assert not isinstance(error, ExecutorLost) and 0 < len(values(project)) < len(VALUES)
            query.loop.recover()
        except KeyboardInterrupt:
            run(spec, executors=2)
    assert shares == ([{"000"}] if failure else [{"000"}, {"001"}, {"002"}])
    assert values(project) == VALUES


def test_remote_files_move_at_once_but_after_their_notes_and_before_the_success_mark():
    meeting, moved = threading.Barrier(3, timeout=30), []

    class Remote:
        def open(self, url):
            return self

        def move(self, draft, key):
            if key.startswith("part"):
                meeting.wait()
            moved.append(key)

    keys = ["_SUCCESS", "part-0", "part-1", "_part-2.values", "part-2"]
    staging.publish([StagedFile(url="s3://b", staged_key="d", key=key) for key in keys], Remote())
    assert (moved[0], len(moved), moved[-1]) == ("_part-2.values", 5, "_SUCCESS")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"short")])
def test_executors_verify_a_large_state_before_anything_is_published(
    project, spec, monkeypatch, damage
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(LocalStore, "move", raising(ZeroDivisionError))
        run(spec, executors=3)
    monkeypatch.setattr(verification, "SMALL_STATE_BYTES", 0)
    paths = list(project.checkpoint.glob("state/*.arrows"))
    assert len(paths) == 3
    for executors, path in enumerate(paths, 2):
        intact = path.read_bytes()
        damage(path)
        query = LocalQuery(launch_of(spec), executors)  # The driver reads no state.
        with closing(query), pytest.raises(QueryError, match=f"{path} is (missing|truncated)"):
            query.loop.step()
        assert values(project) == []
        path.write_bytes(intact)
    run(spec)
    assert values(project) == VALUES


@pytest.mark.parametrize("has_landed", [False, True])
def test_a_batch_is_reported_once_if_its_commit_is_in_doubt(project, spec, monkeypatch, has_landed):
    commit = CheckpointLog.commit

    def time_out(log, record):
        if has_landed:
            commit(log, record)
        raise Unavailable("timed out")

    with running(spec) as query:
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(CheckpointLog, "commit", time_out)
            query.drain()
        query.loop.recover()
        query.loop.recover()
        assert len(query.batches) == has_landed
        assert [each.progress.batch for each in query.drain().batches] == [1]
    assert values(project) == VALUES
