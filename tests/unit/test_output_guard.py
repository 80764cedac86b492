"""A folder that has output which the checkpoint does not know."""

import shutil
from contextlib import closing
from dataclasses import replace

import duckdb
import pyarrow.dataset
import pytest
from tailrace.connectors.files import markers, staging
from tailrace.connectors.guard import UnknownOutput
from tailrace.errors import Refused
from tailrace.spark.dstream import StreamingContext

from tests.support.dstreams import local_context
from tests.support.local import LocalQuery, launch_of, read_json_files, run
from tests.support.mistakes import Mistakes, Output, advised, back_up, feed, spec_of


@pytest.fixture
def output(project):
    return Output(
        project.file_sink(),
        lambda: sorted(row["v"] for row in project.written()),
        lambda: [path.unlink() for path in project.out.glob("*.json")],
    )


class TestFiles(Mistakes):
    pass


@pytest.mark.parametrize("has_markers", [True, False])
def test_a_restored_checkpoint_goes_on_once_the_later_files_are_gone(project, output, has_markers):
    feed(project, spec := spec_of(project, output), 1)
    restore = back_up(project.checkpoint)
    feed(project, spec, 2, 3)
    restore()
    if not has_markers:
        shutil.rmtree(project.out / markers.FOLDER)
    for path in sorted(project.out.glob("*.json"))[1:]:
        with pytest.raises(UnknownOutput, match="old copy"):
            run(spec)
        path.unlink()
    feed(project, spec, 4)
    assert output.values() == [1, 2, 3, 4]


def test_a_copy_whose_batch_had_no_rows_still_notices_the_others(project, output):
    feed(project, spec := spec_of(project, output, "SELECT * FROM t WHERE v > 0"), 1)
    copy = shutil.copytree(project.checkpoint, project.root / "copy")
    feed(project, spec, 0)
    feed(project, spec | {"checkpoint": {"location": str(copy)}}, 2)
    with pytest.raises(UnknownOutput, match="Batch 2"):
        run(spec)


def test_a_folder_that_goes_back_stops_the_query_but_an_emptied_one_does_not(project, output):
    feed(project, spec := spec_of(project, output), 1)
    restore = back_up(project.out)
    feed(project, spec, 2)
    restore()
    with pytest.raises(Refused, match=r"wrote batch 2 .* gone back") as refusal:
        feed(project, spec, 3)
    run(spec_of(project, output, acceptOutput=advised(refusal)))
    assert output.values() == [1, 3]
    shutil.rmtree(project.out)
    feed(project, spec, 4)
    assert output.values() == [4]


def test_dead_letters_are_not_written_twice_either(project):
    rejects = project.root / "rejects"
    spec = project.spec(project.source("v INT"), deadLetters={"files": {"path": str(rejects)}})
    feed(project, spec, "bad")
    shutil.rmtree(project.checkpoint)
    with pytest.raises(UnknownOutput, match=str(rejects)):
        run(spec)
    assert len(read_json_files(rejects)) == 1


def test_a_published_file_is_never_overwritten(project, output):
    feed(project, spec := spec_of(project, output), 1)
    (first,) = project.out.glob("*.json")
    taken = first.with_name(first.name.replace("0001-", "0002-", 1))
    taken.write_text('{"v": 7}\n')
    with pytest.raises(Refused, match="would be overwritten"):
        feed(project, spec, 2)
    assert staging.owner_and_batch(taken.name)[1] == 2 and output.values() == [1, 7]


def test_readers_see_nothing_but_the_rows(project, output):
    output.sink = {"files": {"path": str(project.out), "partitionBy": ["p"]}}
    feed(project, spec_of(project, output, "SELECT v, 'a' AS p FROM t"), 1, 2)
    assert len(list((project.out / markers.FOLDER).iterdir())) == 1
    everything = f"SELECT * FROM read_parquet('{project.out}/**/*') ORDER BY v"
    assert duckdb.sql(everything).fetchall() == [(1, "a"), (2, "a")]
    assert pyarrow.dataset.dataset(project.out, partitioning="hive").count_rows() == 2


def test_a_name_makes_it_the_same_query_and_a_table_another(project, output):
    def start(name, sql, table):
        project.add([{"v": 1, "w": int(table)}], folder=project.root / table)
        tables = [
            {"name": "u", "files": {"path": str(project.root / table)}, "schema": "v INT, w INT"}
        ]
        spec = spec_of(project, output, sql, project.root / f"checkpoint-{table}")
        launch = replace(launch_of(spec | {"tables": tables}), name=name, is_named=True)
        with closing(LocalQuery(launch)) as query:
            query.drain()

    project.add([{"v": 1}])
    start("first", sql := "SELECT w AS v FROM t JOIN u USING (v)", "10")
    start("second", sql, "20")
    with pytest.raises(UnknownOutput):
        start("first", f"{sql} WHERE v > 0", "30")
    assert output.values() == [10, 20]


def test_runs_without_a_checkpoint_start_afresh_and_leave_no_marker(project, monkeypatch):
    monkeypatch.chdir(project.root)
    spec = project.spec(project.source("v INT"))
    del spec["checkpoint"]
    project.add(["bad"])
    for name in "ab":
        launch = replace(launch_of(spec), checkpoint=str(project.root / name))
        with closing(LocalQuery(launch)) as query:
            query.drain()
    (letters,) = (project.root / "_dead-letters").iterdir()
    assert len(read_json_files(letters)) == 2 and not (letters / markers.FOLDER).exists()


def test_a_dstream_job_neither_repeats_nor_overwrites_its_files(project):
    def save(batches, location=project.checkpoint):
        with local_context(project.root) as (context, runtime):
            ssc = StreamingContext.getOrCreate(str(location), lambda: set_up(context, location))
            ssc.start()
            runtime.tick(batches)

    def set_up(context, location):
        (ssc := StreamingContext(context, 1)).checkpoint(str(location))
        ssc.textFileStream(str(project.inbox)).saveAsTextFiles(str(project.out / "lines"))
        return ssc

    save(1)
    restore = back_up(project.checkpoint)
    save(2)
    restore()
    with pytest.raises(UnknownOutput, match="old copy"):
        save(2)
    with pytest.raises(Refused, match="would be overwritten"):
        save(1, project.root / "another")
    shutil.rmtree(project.out)
    save(2)
    assert len(list(project.out.glob("lines-*/_SUCCESS"))) == 1
