"""Errors about checkpoints, earlier output and lost data: each piece of advice is followed.

Advice that needs a server is followed in tests/integration, and that of a connector's own errors
mostly in the connector's tests.
"""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from tailrace import QueryError
from tailrace.driver import verification
from tailrace.errors import Refused
from tailrace.storage.local import LocalStore

from tests.support.inspection import output_of
from tests.support.local import read_json_files, run
from tests.support.mistakes import back_up, feed


@pytest.fixture(autouse=True)
def impatient_savepoints(monkeypatch):
    monkeypatch.setattr("tailrace.inspection.savepoints.PUBLISHING_PATIENCE_S", 0)


def spec_of(
    project,
    location="checkpoint",
    sink="out",
    *,
    sql="SELECT v FROM t",
    distinct=True,
    **checkpoint,
):
    return project.spec(
        project.source("v INT", dropDuplicates={} if distinct else None),
        sql,
        sink={"files": {"path": str(project.root / sink)}, "format": "json"},
        checkpoint={"location": str(project.root / location), **checkpoint},
    )


def values(project, sink="out"):
    return sorted(row["v"] for row in read_json_files(project.root / sink))


def crash_before_publishing(project, spec, value, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(LocalStore, "move", lambda *_: 1 / 0)
        feed(project, spec, value)


def start_over(project, way, **changes):
    """With a new checkpoint location. Returns the output."""
    if way == "emptied sink":
        for path in project.out.glob("*.json"):
            path.unlink()
        shutil.rmtree(project.out / "_staging")
    sink = "other" if way == "new sink" else "out"
    run(spec_of(project, "new", sink, **changes), executors=1)
    return values(project, sink)


@pytest.mark.parametrize("way", ["restore", "emptied sink", "new sink"])
def test_a_damaged_checkpoint(project, way, monkeypatch):
    monkeypatch.setattr(verification, "SMALL_STATE_BYTES", 0)
    feed(project, spec := spec_of(project), 1)
    crash_before_publishing(project, spec, 2, monkeypatch)
    (path,) = project.checkpoint.glob("state/0000000002-*.arrows")
    path.write_bytes((intact := path.read_bytes())[::-1])
    with pytest.raises(QueryError, match=r"Restore it from a backup.*new or emptied sinks"):
        feed(project, spec, 1)
    assert values(project) == [1]
    if way == "restore":
        path.write_bytes(intact)
        run(spec)
    assert (values(project) if way == "restore" else start_over(project, way)) == [1, 2]


@pytest.mark.parametrize("way", ["undo", "emptied sink", "new sink"])
def test_an_incompatible_change(project, way):
    feed(project, spec := spec_of(project), 1, 1)
    with pytest.raises(Refused, match=r"Undo that change.*new or emptied sinks"):
        feed(project, spec_of(project, distinct=False), 2)
    if way == "undo":
        run(spec)
        assert values(project) == [1, 2]
    else:
        assert start_over(project, way, distinct=False) == [1, 1, 2]


def test_another_query_gets_its_own_checkpoint(project):
    feed(project, first := spec_of(project), 1)
    with pytest.raises(Refused, match="Give this query its own"):
        run(spec_of(project, sink="other", sql=(sql := "SELECT -v AS w FROM t")))
    feed(project, spec_of(project, "new", "other", sql=sql), 2)
    run(first)
    assert values(project) == [1, 2]
    assert sorted(row["w"] for row in read_json_files(project.root / "other")) == [-2, -1]


@pytest.mark.parametrize("has_unpublished_batch", [False, True])
def test_an_old_copy_goes_on_from_its_savepoint_with_a_new_sink(
    project, monkeypatch, has_unpublished_batch
):
    feed(project, spec := spec_of(project), 1)
    if has_unpublished_batch:  # The copy was made while the query ran.
        crash_before_publishing(project, spec, 2, monkeypatch)
    restore = back_up(project.checkpoint)
    feed(project, spec, 2, 3)
    restore()
    with pytest.raises(Refused, match="take a savepoint of this one"):
        run(spec)
    create = "savepoint", "create", project.checkpoint, "kept"
    if has_unpublished_batch:
        Path(re.search(r"create the empty file (\S+)", output_of(*create, fails=True))[1]).touch()
    output_of(*create)
    saved = str(project.checkpoint / "savepoints/kept")
    feed(project, spec_of(project, location="new", sink="other", fromSavepoint=saved), 1)
    assert values(project, "other") == ([3] if has_unpublished_batch else [2, 3])


@pytest.mark.parametrize("way", ["its checkpoint", "new sink"])
def test_the_output_of_another_checkpoint(project, way):
    feed(project, spec := spec_of(project), 1)
    with pytest.raises(Refused, match=r"Run from that query's checkpoint.*use a new sink"):
        feed(project, spec_of(project, location="new"), 2)
    if way == "its checkpoint":
        run(spec)
    assert (values(project) if way == "its checkpoint" else start_over(project, way)) == [1, 2]


@pytest.mark.parametrize("way", ["bring back", "start over"])
def test_a_sink_that_has_gone_back(project, way):
    feed(project, spec := spec_of(project), 1)
    go_back = back_up(project.out)
    feed(project, spec, 2)
    newest = shutil.copytree(project.out, project.root / "newest")
    go_back()
    with pytest.raises(Refused, match="Bring back its newest state, or empty it and delete"):
        feed(project, spec, 3)
    if way == "bring back":
        shutil.copytree(newest, project.out, dirs_exist_ok=True)
    else:
        shutil.rmtree(project.checkpoint)
        for path in project.out.glob("*.json"):
            path.unlink()
    run(spec)
    assert values(project) == [1, 2, 3]


@pytest.mark.parametrize("way", ["remove", "another folder"])
def test_a_file_in_the_way(project, way):
    feed(project, spec := spec_of(project), 1)
    (first,) = project.out.glob("*.json")
    (taken := first.with_name(first.name.replace("0001-", "0002-", 1))).touch()
    with pytest.raises(Refused, match="Remove it, or write to another folder"):
        feed(project, spec, 2)
    if way == "remove":
        taken.unlink()
    run(spec_of(project, sink="out" if way == "remove" else "other"), executors=1)
    assert values(project) + values(project, "other") == [1, 2]


@pytest.mark.parametrize(("way", "expected"), [("restore", [1, 2]), ("empty file", [2])])
def test_a_lost_draft(project, monkeypatch, way, expected):
    crash_before_publishing(project, spec := spec_of(project), 1, monkeypatch)
    (draft,) = project.out.glob("_staging/*/*")
    rows = draft.read_bytes()
    draft.unlink()
    with pytest.raises(QueryError, match=r"Restore it.*create an empty file.*delete the empty"):
        run(spec)
    draft.write_bytes(rows if way == "restore" else b"")
    run(spec)
    for path in project.out.glob("*.json"):
        if not path.stat().st_size:
            path.unlink()
    feed(project, spec, 2)
    assert values(project) == expected


def test_a_savepoint_waits_for_a_run_that_publishes(project, monkeypatch):
    crash_before_publishing(project, spec := spec_of(project), 1, monkeypatch)
    create = "savepoint", "create", project.checkpoint, "kept"
    assert "Run the query until" in output_of(*create, fails=True)
    run(spec)
    output_of(*create)
    saved = str(project.checkpoint / "savepoints/kept")
    with pytest.raises(Refused, match="Use a new location, or leave the savepoint out"):
        run(spec_of(project, fromSavepoint=saved))
    feed(project, spec_of(project, location="new", fromSavepoint=saved), 1, 2)
    assert values(project) == [1, 2]


@pytest.mark.parametrize("way", ["same savepoint", "new location"])
def test_a_half_restored_checkpoint(project, monkeypatch, way):
    feed(project, spec_of(project), 1)
    output_of("savepoint", "create", project.checkpoint, "kept")
    saved = str(project.checkpoint / "savepoints/kept")
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr("tailrace.checkpoint.log.CheckpointLog.commit", lambda *_: 1 / 0)
        run(spec_of(project, location="half", fromSavepoint=saved))
    with pytest.raises(Refused, match="Start from that savepoint again, or use a new location"):
        run(spec_of(project, location="half"))
    location = "half" if way == "same savepoint" else "new"
    feed(project, spec_of(project, location=location, fromSavepoint=saved), 1, 2)
    assert values(project) == [1, 2]


def test_a_planned_file_is_put_back_as_it_was(project, monkeypatch):
    path = project.add([{"v": 1}])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("tailrace.checkpoint.log.CheckpointLog.commit", lambda *_: 1 / 0)
        run(spec := spec_of(project))
    copy = shutil.copyfile(path, project.root / "copy")  # With another inode and time.
    path.unlink()
    with pytest.raises(QueryError, match="Put it back as it was"):
        run(spec)
    copy.rename(path)
    feed(project, spec, 2)
    assert values(project) == [1, 2]


@pytest.mark.parametrize(("way", "expected"), [("restore", [1]), ("glob", [1, 2])])
def test_a_damaged_log_of_sparks_file_sink(project, way, expected):
    project.add([{"v": 1}], "committed.json")
    project.add([{"v": 2}], "failed.json")
    log = project.add(b"v1\n{", "_spark_metadata/0")
    with pytest.raises(QueryError, match=r"Restore it, or end the path with /\*"):
        run(spec := spec_of(project))
    if way == "restore":
        log.write_text("v1\n" + json.dumps({"path": "file:///committed.json", "action": "add"}))
    else:
        spec["sources"][0]["files"]["path"] += "/*"
    run(spec)
    assert values(project) == expected
