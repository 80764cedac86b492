"""One checkpoint is one query's, and has one driver, whatever an operator does to it."""

import re
import shutil
from contextlib import closing
from functools import partial

import pytest
from tailrace import QueryError
from tailrace.checkpoint.log import CheckpointLog
from tailrace.driver.startup.launch import prepare
from tailrace.dstream import StreamingContext
from tailrace.errors import Fenced, Refused
from tailrace.spec.loader import load_manifest
from tailrace.storage.local import LocalStore

from tests.support import dstreams
from tests.support.dstreams import collected
from tests.support.inspection import contents, output_of
from tests.support.local import LocalQuery, launch_of, read_json_files, run


def totals(project, function):
    return project.spec(
        project.source("v INT"), f"SELECT {function}(v) FROM t", outputMode="complete"
    )


def paused_before(monkeypatch, method, folder, meanwhile):
    """The next such write to the folder stands still for as long as `meanwhile` takes."""
    write = getattr(LocalStore, method)

    def late(store, key, data):
        if key.startswith(folder):
            monkeypatch.setattr(LocalStore, method, write)
            meanwhile()
        return write(store, key, data)

    monkeypatch.setattr(LocalStore, method, late)


def test_a_query_that_had_no_batch_yet_leaves_nothing_for_the_one_that_replaced_it(project):
    old = LocalQuery(launch_of(totals(project, "sum")))
    new = LocalQuery(launch_of(totals(project, "max")))
    project.add([{"v": 5}, {"v": 7}])
    before = contents(project.checkpoint)
    with pytest.raises(Fenced):
        old.drain()
    assert contents(project.checkpoint) == before
    project.add([{"v": 1}])
    assert new.drain().rows() == [(7,)]


def replaced_at(project, monkeypatch, folder):
    old = LocalQuery(launch_of(totals(project, "sum")))
    project.add([{"v": 5}, {"v": 7}])

    def start_another():
        if folder == "commits":
            shutil.rmtree(project.checkpoint)
        LocalQuery(launch_of(totals(project, "max"))).close()

    paused_before(monkeypatch, "create", folder, start_another)
    with pytest.raises(Fenced):
        old.drain()
    assert (project.checkpoint / folder / "0000000001").exists()
    project.add([{"v": 1}])


def test_offsets_that_another_query_wrote_late_are_passed_over(project, monkeypatch):
    replaced_at(project, monkeypatch, "offsets")
    assert run(totals(project, "max")).progress.totals.input_rows == 3


def test_a_commit_of_another_query_is_refused_until_it_is_deleted(project, monkeypatch):
    replaced_at(project, monkeypatch, "commits")
    with pytest.raises(QueryError, match="commits/0000000001 belongs to another query") as refusal:
        run(totals(project, "max"))
    for key in re.search(r"delete (\S+) and (\S+) from", str(refusal.value)).groups():
        (project.checkpoint / key).unlink(missing_ok=True)
    assert run(totals(project, "max")).rows() == [(7,)]


def test_a_driver_that_was_paused_at_its_start_leaves_the_live_metadata_alone(project, monkeypatch):
    run(totals(project, "min"))
    project.add([{"v": 5}, {"v": 7}])
    paused_before(monkeypatch, "put", "revisions", lambda: run(totals(project, "max")))
    with pytest.raises(Fenced):
        run(totals(project, "sum"))
    with pytest.raises(Refused, match="keeps"):
        run(totals(project, "sum"))
    project.add([{"v": 1}])
    assert run(totals(project, "max")).rows() == [(7,)]


@pytest.mark.parametrize("has_new_run", [False, True])
@pytest.mark.parametrize("backup_from", [None, "an earlier run", "this run"])
def test_a_query_whose_checkpoint_is_removed_or_replaced_is_fenced(
    project, backup_from, has_new_run
):
    spec, backup = totals(project, "sum"), project.root / "backup"
    if backup_from == "an earlier run":
        run(spec)
        shutil.copytree(project.checkpoint, backup)
    old = LocalQuery(launch_of(spec))
    project.add([{"v": 1}])
    old.drain()
    if backup_from == "this run":
        shutil.copytree(project.checkpoint, backup)
    project.add([{"v": 2}])
    old.drain()

    shutil.rmtree(project.checkpoint)
    if backup_from:
        shutil.copytree(backup, project.checkpoint)
    new = LocalQuery(launch_of(spec)).drain() if has_new_run else None
    project.add([{"v": 4}])
    before = contents(project.checkpoint)
    with pytest.raises(Fenced):
        old.drain()
    assert contents(project.checkpoint) == before
    assert (new.drain() if new else run(spec)).rows() == [(7,)]


@pytest.mark.parametrize("own_batches", [0, 1])
def test_a_commit_that_follows_another_past_is_refused(project, monkeypatch, own_batches):
    spec, backup = totals(project, "sum"), project.root / "backup"
    old = LocalQuery(launch_of(spec))
    shutil.copytree(project.checkpoint, backup)
    project.add([{"v": 1}])
    old.drain()
    project.add([{"v": 2}])

    def restore():
        shutil.rmtree(project.checkpoint)
        shutil.copytree(backup, project.checkpoint)
        if own_batches:
            run(spec)

    paused_before(monkeypatch, "create", "commits", restore)
    with pytest.raises(Fenced):
        old.drain()
    with pytest.raises(QueryError, match="commits/0000000002 does not follow"):
        run(spec)
    (project.checkpoint / "commits/0000000002").unlink()
    project.add([{"v": 4}])
    assert run(spec).rows() == [(7,)]


def test_the_check_after_a_record_is_never_skipped(project, monkeypatch):
    query = LocalQuery(launch_of(totals(project, "sum")))
    project.add([{"v": 1}])
    paused_before(
        monkeypatch, "create", "offsets", lambda: CheckpointLog(LocalStore(project.checkpoint))
    )
    monkeypatch.setattr(CheckpointLog, "require_recent_owner", lambda self: None)
    with pytest.raises(Fenced):
        query.drain()
    assert not (project.checkpoint / "commits").exists()


ALL, POSITIVE, NEGATED = "SELECT v FROM t", "SELECT v FROM t WHERE v > 0", "SELECT -v AS w FROM t"


def take_turn(project, name, sql, folder, **checkpoint):
    """Adds one row, and says whether the folder got it."""
    sink = {"files": {"path": str(project.root / folder)}, "format": "json"}
    spec = project.spec(project.source("v INT"), sql, sink=sink)
    spec["checkpoint"] |= checkpoint
    manifest = load_manifest({"metadata": {"name": name} if name else {}, "spec": spec})
    before = len(read_json_files(project.root / folder))
    project.add([{"v": 1}])
    with closing(LocalQuery(prepare(manifest, "unused"), 1)) as query:
        query.drain().loop.close()
    return len(read_json_files(project.root / folder)) > before


@pytest.mark.parametrize(
    "turns",
    [
        [("a", ALL, "x"), ("a", NEGATED, "y"), ("a", ALL, "x")],
        [("a", ALL, "x"), ("b", ALL, "x")],
        [(None, ALL, "x"), ("a", POSITIVE, "x"), (None, POSITIVE, "y")],
        [(None, ALL, "x"), (None, POSITIVE, "y")],
        [(None, ALL, "x"), (None, NEGATED, "x"), (None, ALL, "x"), (None, ALL, "y")],
    ],
)
def test_a_query_may_change_its_sql_its_sinks_or_only_its_name(project, turns):
    assert all(take_turn(project, *turn) for turn in turns)


@pytest.mark.parametrize(
    "turns",
    [
        [("a", ALL, "x"), ("b", POSITIVE, "y")],
        [("a", ALL, "x"), ("b", ALL, "y")],
        [("a", ALL, "x"), ("b", POSITIVE, "x")],
        [("a", ALL, "x"), ("b", ALL, "x"), ("a", ALL, "x")],
        [("a", ALL, "x"), (None, POSITIVE, "y")],
        [(None, ALL, "x"), ("b", POSITIVE, "y")],
        [(None, ALL, "x"), (None, NEGATED, "y")],
        [(None, ALL, "x"), (None, POSITIVE, "y"), (None, ALL, "x")],
        [(None, ALL, "x"), (None, ALL, "y"), (None, ALL, "x")],
    ],
)
def test_another_query_is_refused_unless_it_says_that_it_was_renamed(project, turns):
    *earlier, (name, sql, folder) = turns
    assert all(take_turn(project, *turn) for turn in earlier)
    before = contents(project.checkpoint)
    with pytest.raises(Refused, match="this is another one") as refusal:
        take_turn(project, name, sql, folder)
    assert contents(project.checkpoint) == before
    old_name = re.search(r"renamedFrom to (\w+)", str(refusal.value))[1]
    for _ in range(2):
        assert take_turn(project, name or "new", sql, folder, renamedFrom=old_name)
    with pytest.raises(Refused, match="this is another one"):
        take_turn(project, *earlier[-1])


def test_two_unnamed_queries_with_one_sink_are_refused_at_the_third_turn(project):
    assert all(take_turn(project, None, sql, "x") for sql in [ALL, POSITIVE] * 2)
    with pytest.raises(Refused, match="twice before"):
        take_turn(project, None, ALL, "x")
    assert take_turn(project, "new", ALL, "x", renamedFrom="query")


def test_versions_that_commit_nothing_may_alternate_for_ever(project):
    for _ in range(4):
        with pytest.raises(QueryError, match="DIVIDE_BY_ZERO"):
            take_turn(project, None, "SELECT v / 0 AS v FROM t", "y")
        assert take_turn(project, None, ALL, "x")


def test_another_dstream_job_is_refused_and_a_new_version_is_not(tmp_path):
    def start(file, code):
        (tmp_path / file).write_text(code)
        with local_context(tmp_path, python={"file": file}) as (sc, runtime):
            ssc = StreamingContext(sc, 1)
            collected(ssc.queueStream([[1]]))
            ssc.start()
            runtime.tick()

    local_context = partial(dstreams.local_context, checkpoint={"location": "checkpoint"})
    for file, code in [("a.py", "1"), ("a.py", "2"), ("b.py", "2"), ("b.py", "3")]:
        start(file, code)
    with pytest.raises(Refused, match="its code, appName, file name and output folders all"):
        start("c.py", "4")
    start("b.py", "4")


def test_a_query_of_any_name_may_start_from_a_savepoint(project):
    take_turn(project, "a", ALL, "x")
    output_of("savepoint", "create", project.checkpoint, "kept")
    start = {
        "location": f"{project.root}/new",
        "fromSavepoint": f"{project.checkpoint}/savepoints/kept",
    }
    assert take_turn(project, "b", NEGATED, "y", **start)
    assert take_turn(project, "b", NEGATED, "y", **start)


@pytest.fixture
def refused_deletes(monkeypatch):
    def refuse(store, keys):
        if list(keys):
            raise QueryError(f"Cannot delete from {store.url}: access was denied.")

    monkeypatch.setattr(LocalStore, "delete", refuse)
    return monkeypatch


def test_batches_go_on_while_the_store_refuses_deletes(project, refused_deletes):
    spec = project.spec(project.source("v INT", dropDuplicates={}), sink=project.file_sink())
    run(totals(project, "sum"))
    with closing(LocalQuery(launch_of(spec), 1)) as query:
        for value in range(12):
            with (project.inbox / "growing.json").open("a") as file:
                file.write(f'{{"v": {value}}}\n')
            query.drain()
        query.loop.close()
        assert "Cannot delete" in query.warnings
        assert query.loop.cleanup_failures
    refused_deletes.undo()
    run(spec)
    assert [row["v"] for row in project.written()] == list(range(12))
    assert len(list(project.checkpoint.glob("commits/*"))) == 2


def test_bad_input_can_be_mended_while_the_store_refuses_deletes(project, refused_deletes):
    spec = project.spec(project.source("v INT", onBadRecord="fail"))
    for value in (1, 2):
        path = project.add(b"bad\n")
        with pytest.raises(QueryError, match="Fix it"):
            run(spec)
        assert "is intact" in output_of("inspect", project.checkpoint, "--check")
        project.add([{"v": value}], path.name)
        assert run(spec).rows() == [(value,)]
