"""Files that are met while they are being written."""

import gzip
import os
from types import SimpleNamespace

import pytest
from tailrace import QueryError
from tailrace.connectors.files import table
from tailrace.storage.local import LocalStore
from tailrace.storage.open_files import is_open_for_writing

from tests.support import local_spark
from tests.support.local import Clock, run, running
from tests.unit.test_files_rewritten import FORMS, each_form, later, rows, spec_for
from tests.unit.test_files_source import append, values

NUMBERS = [1, 2, 123456]


def bounded(spec):
    return spec | {"trigger": {"availableNow": True}}


@each_form
def test_a_stalled_writer_is_waited_for_while_it_has_the_file_open(project, name):
    data, clock = FORMS[name](rows(NUMBERS)), Clock()
    with running(spec_for(project, name), clock=clock) as query:
        with (project.inbox / name).open("wb", buffering=0) as file:
            file.write(data[:-9])
            clock.ahead_s = 3600
            query.drain()
            file.write(data[-9:])
        assert values(query.drain()) == NUMBERS
    assert project.dead_letters() == []


@each_form
def test_a_bounded_run_waits_for_a_writer_before_its_first_batch(project, name):
    data = FORMS[name](rows(NUMBERS))
    path = project.add(data[:-9], name)
    with running(bounded(spec_for(project, name)), clock=lambda: path.stat().st_mtime + 6) as query:
        assert query.loop.awaits_writer()
        append(path, data[-9:])
        assert not query.loop.awaits_writer()
        assert [batch.rows["v"].to_pylist() for batch in query.drain().batches] == [NUMBERS]


@each_form
def test_a_bounded_run_leaves_what_stays_unfinished_for_the_next(project, name):
    data, spec = FORMS[name](rows(NUMBERS)), bounded(spec_for(project, name))
    with (project.inbox / name).open("wb", buffering=0) as file:
        file.write(data[:-9])
        first = run(spec)
        file.write(data[-9:])
    assert f"{name} may still be being written" in first.warnings
    assert values(first) + values(run(spec)) == NUMBERS


def test_a_bounded_run_waits_for_a_copy_that_is_between_two_lines(project):
    path = project.inbox / "a.json"
    spec, clock = bounded(spec_for(project)), lambda: path.stat().st_mtime
    with path.open("wb", buffering=0) as file:
        file.write(b'{"v": 1}\n')
        with running(spec, clock=clock) as query:
            assert query.loop.awaits_writer()
            file.close()
            assert not query.loop.awaits_writer()


def test_a_bounded_run_does_not_wait_for_old_files_or_an_open_log(project):
    os.utime(project.add(b"one", "old.txt"), (1, 1))
    spec = bounded(project.spec({"name": "t", "files": {"path": str(project.inbox)}}))
    with (project.inbox / "app.log").open("wb", buffering=0) as file, running(spec) as query:
        file.write(b"two\nthr")
        assert not query.loop.awaits_writer()
        assert values(query.drain()) == ["one", "two"]


@pytest.mark.parametrize("is_open", [None, False])
def test_only_a_closed_file_that_grows_is_soon_taken_as_finished(project, monkeypatch, is_open):
    monkeypatch.setattr(LocalStore, "is_open", lambda *_: is_open)
    spec = bounded(project.spec({"name": "t", "files": {"path": str(project.inbox)}}))
    path = project.add(b"1\n")
    run(spec)
    append(path, b"2\n")
    run(spec)
    append(path, b"3")
    assert values(run(spec)) == ([] if is_open is None else ["3"])


CUT_RECORDS = {
    "a.csv": (b"s,v\na,1\nb,12", b"3456\nc,7\n", 12),
    "quoted.csv": (b'v,s\n1,a\n123456,"b\n', b'8,b"\n7,c\n', 123456),
    "a.csv.gz": (gzip.compress(b"s,v\na,1\nb,12"), gzip.compress(b"3456\nc,7\n"), 12),
}


@pytest.mark.parametrize("name", CUT_RECORDS)
@pytest.mark.parametrize(("way", "rest"), [("ignore", [7]), ("reread", [7, 123456])])
def test_the_rest_of_a_record_that_was_read_too_soon_is_no_row(project, name, way, rest):
    head, tail, cut = CUT_RECORDS[name]
    path, spec = project.add(head, name), spec_for(project, name)
    assert values(run(spec, clock=later())) == [1, cut]
    append(path, tail)
    with pytest.raises(QueryError, match="has grown within its record at byte 8, of which"):
        run(spec)
    query = run(spec := spec_for(project, name, onEdit=way))
    assert values(query) == rest
    assert "has grown within its record" in query.warnings
    assert values(run(spec_for(project, name))) == project.dead_letters() == []


@pytest.mark.parametrize("name", ["a.json", "pretty.json"])
def test_a_json_record_that_was_read_too_soon_is_read_again_whole(project, name):
    data = FORMS[name](rows([1, 123456, 7]))
    path = project.add(data[: (cut := data.index(b"3456"))], name)
    assert values(run(spec := spec_for(project), clock=later())) == [1]
    append(path, data[cut:])
    assert values(query := run(spec)) == [7, 123456]
    assert "The whole record is read now" in query.warnings
    assert len(project.dead_letters()) == 1


def test_a_line_that_keeps_growing_is_skipped_to_its_end(project):
    source = {"name": "t", "files": {"path": str(project.inbox), "onEdit": "ignore"}}
    path, seen = project.add(b"", "a.txt"), []
    for part in (b"1", b"2", b"3\n4", b"\n5", b"\r\n6\n"):
        append(path, part)
        seen += values(run(project.spec(source), clock=later()))
    assert seen == ["1", "4", "5", "6"]


def test_titles_wait_for_their_header(project):
    with (project.inbox / "a.csv").open("wb", buffering=0) as file:
        file.write(b"Sales, all\nMarch\n")
        assert values(run(spec := spec_for(project, "a.csv"))) == []
        file.write(b"v,s\n1,a\n")
    assert values(run(spec)) == [1]


def test_a_reader_is_no_writer(tmp_path):
    with (path := tmp_path / "a").open("wb"):
        assert is_open_for_writing(str(path))
    with path.open("rb"):
        assert is_open_for_writing(str(path)) is False
    assert is_open_for_writing(f"{path}-absent") is None


def test_a_job_takes_a_closed_file_as_it_stands_and_ignores_an_edit(spark, spark_host, project):
    lines = spark.readStream.text(str(project.inbox))
    writer = lines.writeStream.format("memory").queryName("lines")
    with local_spark.running(spark_host, writer, project.checkpoint) as query:
        with (project.inbox / "a.txt").open("wb", buffering=0) as file:
            file.write(b"12")
            assert values(query.drain()) == []
            file.write(b"3\n45")
        assert values(query.drain()) == ["123", "45"]
        project.add(b"0\n45", "a.txt")
        assert values(query.drain()) == ["123", "45"]


def test_a_static_table_waits_for_its_writer(project, monkeypatch):
    given = {"name": "u", "files": {"path": str(project.root / "u.csv")}, "format": "csv"}
    project.add([{"v": 123}])
    sql = "SELECT v FROM t JOIN u USING (v)"
    spec = project.spec(
        project.source("v INT"), sql, tables=[given | {"schema": "s STRING, v INT"}]
    )
    with (project.root / "u.csv").open("wb", buffering=0) as file:
        file.write(b"s,v\nx,12")
        with monkeypatch.context() as patch, pytest.raises(QueryError, match="still being written"):
            patch.setattr(table, "WRITERS_WAIT_S", 0)
            run(spec)
        clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: file.write(b"3\n"))
        monkeypatch.setattr(table, "time", clock)
        assert values(run(spec)) == [123]
