"""Iceberg tables as streams and as static tables. PyIceberg writes them."""

import json
import random
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.manifest import ManifestWriterV2 as ManifestWriter
from pyiceberg.typedef import Record
from tailrace.connectors.iceberg import source, static
from tailrace.datatypes import BIGINT, Field
from tailrace.errors import QueryError, Unavailable
from tailrace.formats.decoding import Request
from tailrace.spec.inputs import Table
from tailrace.storage import Storage

from tests.support.iceberg import Lake, in_order
from tests.support.local import run, running


@pytest.fixture
def lake(project):
    return Lake(project)


def batches(query):
    return [sorted(batch.rows["k"].to_pylist()) for batch in query.batches]


def instant(snapshot):
    return datetime.fromtimestamp(snapshot.timestamp_ms / 1000, UTC).isoformat()


def test_a_stream_begins_with_an_empty_table_and_follows_its_appends(lake):
    lake.create()
    with running(lake.reading()) as query:
        query.drain()
        lake.add(1, 2)
        lake.add(3)
        query.drain()
        lake.table.update_schema().rename_column("k", "renamed").commit()
        lake.table.append(pa.table({"renamed": [4]}))
        assert batches(query.drain()) == [[1, 2, 3], [4]]


def test_limits_and_a_starting_time(lake):
    lake.create()
    snapshots = [lake.add(2 * n, 2 * n + 1) for n in range(4)]
    by_files = run(lake.reading(checkpoint="a", maxFilesPerTrigger=3))
    assert batches(by_files) == [[0, 1, 2, 3, 4, 5], [6, 7]]
    by_rows = run(lake.reading(checkpoint="b", maxRowsPerTrigger=3))
    assert batches(by_rows) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert batches(run(lake.reading(startingTimestamp=instant(snapshots[2])))) == [[4, 5, 6, 7]]
    assert not run(lake.reading(checkpoint="c", startingTimestamp="2200-01-01")).rows()


@pytest.mark.parametrize("seed", range(3))
def test_each_row_comes_once_whatever_the_restarts_and_limits(lake, seed, monkeypatch):
    chance, found, count, read = random.Random(seed), [], 0, source.IcebergReader.read
    lake.create().update_spec().add_field("k", "bucket[3]").commit()

    def failing(reader, share):
        if chance.random() < 0.2:
            raise Unavailable("It has failed.")
        return read(reader, share)

    for _ in range(8):
        for _ in range(chance.randrange(3)):
            lake.project.add([{"k": k} for k in range(count, count + 5)])
            count += 5
            run(lake.writing())
        with monkeypatch.context() as patch:
            patch.setattr(source.IcebergReader, "read", failing)
            with running(lake.reading(maxFilesPerTrigger=chance.randint(1, 4))) as query:
                try:
                    any(not query.loop.step() for _ in range(chance.randrange(4)))
                except Unavailable:
                    query.loop.recover()
        found += query.rows()
    assert sorted(found + run(lake.reading()).rows()) == [(key,) for key in range(count)]


def test_a_large_file_is_shared_out_and_its_rows_keep_their_order(lake):
    lake.create()
    lake.add(*(keys := random.Random(1).sample(range(2**60), 500_000)))
    assert run(lake.reading(), executors=3).table()["k"].to_pylist() == keys


@pytest.mark.parametrize(("kind", "condition"), [("delete", "k < 3"), ("overwrite", "k = 1")])
def test_a_change_of_rows_stops_the_stream_until_it_is_skipped(lake, kind, condition):
    lake.create()
    lake.add(1, 2)
    lake.table.delete(condition)
    lake.add(3)
    with pytest.raises(QueryError, match=f"process {kind} snapshot"), running(lake.reading()) as q:
        q.drain()
    assert q.rows() == [(1,), (2,)]
    assert run(lake.reading(**{f"skip{kind.title()}Snapshots": True})).rows() == [(3,)]


def test_a_position_that_has_gone_stops_the_stream(lake):
    lake.create()
    first = lake.add(1)
    lake.add(2)
    run(lake.reading())
    lake.table.manage_snapshots().rollback_to_snapshot(first.snapshot_id).commit()
    with pytest.raises(QueryError, match="no longer in its history"):
        run(lake.reading())
    lake.catalog.drop_table("db.t")
    lake.create()
    with pytest.raises(QueryError, match="dropped and made again"):
        run(lake.reading())


@pytest.mark.parametrize("has_expired", [False, True])
def test_a_rebuild_reads_again_up_to_where_the_old_query_stopped(lake, has_expired):
    def totals(sql):
        spec = lake.reading(f"SELECT {sql} FROM t", maxFilesPerTrigger=1) | {"outputMode": "update"}
        return spec | {"checkpoint": spec["checkpoint"] | {"onIncompatibleChange": "rebuild"}}

    lake.create().update_spec().add_identity("k").commit()
    first = lake.add(1)
    lake.add(10, 100)
    with running(totals("count(*)")) as query:
        assert query.loop.step() and query.loop.step()
    if has_expired:
        lake.table.maintenance.expire_snapshots().by_id(first.snapshot_id).commit()
        with pytest.raises(QueryError, match="no longer has those snapshots"):
            run(totals("sum(k)"))
    else:
        assert run(totals("sum(k)")).rows()[-1] == (111,)


def test_a_new_stream_gets_the_rows_of_expired_snapshots_unless_it_follows_spark(lake):
    lake.create()
    first = lake.add(1)
    lake.add(2)
    lake.table.maintenance.expire_snapshots().by_id(first.snapshot_id).commit()
    assert run(lake.reading()).rows() == [(1,), (2,)]
    assert run(lake.reading(checkpoint="spark", readsExpiredRows=False)).rows() == [(2,)]


def test_columns_go_by_their_ids_now_and_in_the_past(lake):
    nested = pa.struct({"x": pa.int32(), "y": pa.string()})
    layout = pa.schema({"k": pa.int32(), "v": pa.string(), "s": pa.list_(nested)})
    lake.create(layout).append(pa.table([[1], ["a"], [[{"x": 5, "y": "b"}]]], schema=layout))
    old = lake.table.current_snapshot()
    lake.table.manage_snapshots().create_tag(old.snapshot_id, "old").commit()
    with lake.table.update_schema() as change:
        change.delete_column("v").rename_column("s.element.x", "z")
        change.update_column("k", types.LongType())
    with lake.table.update_schema() as change:
        change.add_column("v", types.StringType()).add_column(("s", "x"), types.IntegerType())
    lake.add(2**40)
    assert lake.static_rows() == [(1, [{"z": 5, "y": "b", "x": None}], None), (2**40, None, None)]
    for past in ({"versionAsOf": "old"}, {"timestampAsOf": instant(old)}):
        assert lake.static_rows(**past) == [(1, "a", [{"x": 5, "y": "b"}])]
    assert lake.static_rows("k", startSnapshotId=old.snapshot_id) == [(2**40,)]
    for past in ({"versionAsOf": 5}, {"timestampAsOf": "2001-01-01"}):
        with pytest.raises(QueryError, match="Cannot find a snapshot"):
            lake.static_rows(**past)


def test_files_without_field_ids_go_by_the_name_mapping(lake):
    rows = pa.table({"k": [1], "m": pa.array([[("a", 2)]], pa.map_(pa.string(), pa.int64()))})
    pq.write_table(rows, path := str(lake.project.root / "plain.parquet"))
    lake.create(rows.schema).add_files([path])
    lake.table.update_schema().rename_column("k", "id").commit()
    assert lake.static_rows("id, m['a']") == [(1, 2)]


def test_a_condition_rules_out_files(lake):
    lake.create()
    lake.add(1, 2)
    (first,) = lake.files("*.parquet")
    lake.add(3, 4)
    first.unlink()
    spec, key = Table.model_validate({"name": "t", "iceberg": lake.place}), Field("k", BIGINT)
    request = Request(fields=(key,), limits=((key, ">", (2,)),))
    found = static.read_table(spec, Storage(lake.project.root), request, None)
    assert found.rows["k"].to_pylist() == [3, 4]


def test_a_joined_table_is_refreshed(lake):
    lake.create()
    lake.tick()
    with running(lake.joining("k")) as query:
        for change in (
            lambda: lake.add(1, 2),
            lambda: lake.add(3),
            lambda: lake.table.delete("k = 2"),
        ):
            change()
            lake.tick()
            assert sorted({*batches(query.drain())[-1]}) == lake.keys()


def add_deletes(lake, monkeypatch, rows, ids, content, file_format=FileFormat.PARQUET):
    """PyIceberg writes no delete files, so its writer of data manifests is made to."""
    fields = [
        f.with_metadata({"PARQUET:field_id": str(n)}) for f, n in zip(rows.schema, ids, strict=True)
    ]
    path = lake.warehouse / f"deletes-{len(lake.files())}.parquet"
    pq.write_table(rows.cast(pa.schema(fields)), path)
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=file_format,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        equality_ids=ids if content == DataFileContent.EQUALITY_DELETES else None,
    )
    with monkeypatch.context() as patch:
        if content != DataFileContent.DATA:
            patch.setattr(ManifestWriter, "content", lambda _: ManifestContent.DELETES)
        with lake.table.transaction() as change, change.update_snapshot().fast_append() as append:
            append.append_data_file(file)


@pytest.mark.parametrize("seed", range(3))
def test_deletes_apply_to_older_rows_by_equality_and_by_position(lake, seed, monkeypatch):
    chance, layout = (
        random.Random(seed),
        pa.schema({"a": pa.int64(), "b": pa.string(), "n": pa.int64()}),
    )
    lake.create(layout)
    live = {}

    def key():
        return chance.choice([1, 2, 3, None]), chance.choice(["x", "y", None])

    for step in range(4):
        known = set(lake.files("0*.parquet"))
        rows = [(*key(), step * 100 + n) for n in range(20)]
        lake.table.append(pa.table(list(zip(*rows, strict=True)), schema=layout))
        (path,) = set(lake.files("0*.parquet")) - known
        live |= {(f"file://{path}", n): row for n, row in enumerate(rows)}
        width = chance.choice([1, 2, 2])
        keys = [key()[:width] for _ in range(width)]
        deletes = pa.table(list(zip(*keys, strict=True)), schema=pa.schema(list(layout)[:width]))
        add_deletes(lake, monkeypatch, deletes, [1, 2][:width], DataFileContent.EQUALITY_DELETES)
        live = {place: row for place, row in live.items() if row[:width] not in keys}
        places = sorted(chance.sample(sorted(live), 2))
        deletes = pa.table(list(zip(*places, strict=True)), names=["file_path", "pos"])
        ids = [2147483546, 2147483545]
        add_deletes(lake, monkeypatch, deletes, ids, DataFileContent.POSITION_DELETES)
        live = {place: row for place, row in live.items() if place not in places}
    assert lake.static_rows() == in_order(live.values())
    lake.table.update_schema().delete_column("a").commit()
    assert lake.static_rows("s.n") == sorted(row[2:] for row in live.values())


def test_what_cannot_be_read_is_named(lake, monkeypatch):
    lake.create()
    lake.add(1)
    (data,) = lake.files("*.parquet")
    for damage, named in [
        (lambda: data.write_bytes(b"PAR1"), "valid Parquet"),
        (data.unlink, "missing"),
    ]:
        damage()
        with pytest.raises(QueryError, match=named):
            lake.static_rows()
    add_deletes(lake, monkeypatch, pa.table({"k": [1]}), [1], DataFileContent.DATA, FileFormat.ORC)
    with pytest.raises(QueryError, match="has ORC files"):
        lake.static_rows()
    newest = lake.files("*.metadata.json")[-1]
    text = newest.read_text()
    for content, named in [
        (text.replace('"long"', '"timestamp_ns"'), "has k as timestamp_ns"),
        (json.dumps(json.loads(text) | {"format-version": 4}), "format version 4"),
        (text[:100], "not a whole, valid Iceberg metadata file"),
    ]:
        newest.write_text(content)
        with pytest.raises(QueryError, match=named):
            lake.static_rows()
