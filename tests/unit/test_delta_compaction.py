"""A Delta sink merges its own small files in the background."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from tailrace.connectors import compaction
from tailrace.connectors.delta import optimize

from tests.support.local import run, running


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(compaction, "_CROWDED", 4)
    monkeypatch.setattr(compaction, "_LOOK_EVERY", 1)
    monkeypatch.setattr(compaction, "_REST_FACTOR", 0)


def bronze(project, **options):
    return project.spec(
        project.source("k BIGINT"), sink={"delta": {"path": str(project.out)} | options}
    )


def feed(project, keys, **options):
    for k in keys:
        project.add([{"k": k}])
        run(bronze(project, **options))


def found(project):
    table = DeltaTable(project.out)
    return sorted(pa.table(table.scan())["k"].to_pylist()), len(table.file_uris())


def test_a_follower_gets_each_row_once_while_files_are_merged(project):
    write_deltalake(project.out, pa.table({"k": [-1]}))
    (foreign,) = DeltaTable(project.out).file_uris()
    source = {"name": "t", "delta": {"path": str(project.out)}}
    silver = project.spec(source, checkpoint={"location": str(project.root / "silver")})
    with running(bronze(project)) as writing, running(silver) as reading:
        for k in range(20):
            project.add([{"k": k}])
            writing.drain(), reading.drain()
    feed(project, [20])
    assert reading.rows() == [(k,) for k in range(-1, 20)]
    keys, files = found(project)
    assert keys == list(range(-1, 21)) and files <= 4
    assert foreign in DeltaTable(project.out).file_uris()


@pytest.mark.parametrize(
    "options", [{"compact": False}, {"properties": {"delta.autoOptimize.autoCompact": "false"}}]
)
def test_it_can_be_switched_off(project, options):
    feed(project, range(5), **options)
    assert found(project)[1] == 5


def test_a_delete_that_comes_first_wins(project, monkeypatch):
    commit = optimize.commit
    monkeypatch.setattr(
        optimize, "commit", lambda *a: DeltaTable(project.out).delete("k = 0") and commit(*a)
    )
    feed(project, range(4))
    assert found(project) == ([1, 2, 3], 3) and len([*project.out.glob("*.parquet")]) == 4


def test_files_that_hold_all_they_can_are_not_merged_again(project, monkeypatch):
    monkeypatch.setattr(optimize, "_BACKGROUND_MEMORY_BYTES", 1)
    monkeypatch.setattr("tailrace.connectors.row_buffer._GATHERED_BYTES", 1)
    feed(project, range(6))
    assert [each["operation"] for each in DeltaTable(project.out).history()].count("OPTIMIZE") == 1
