"""A Delta table as a stream. deltalake writes the tables; Spark does in test_delta_with_spark."""

import json
import os
import random
import shutil
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.reader import DeltaReader
from tailrace.errors import QueryError, Refused

from tests.support.local import run, running

FEED = {"delta.enableChangeDataFeed": "true"}


class Bronze:
    def __init__(self, project):
        self.project, self.path = project, project.root / "bronze"

    def add(self, *keys, mode="append", **options):
        rows = pa.table({"k": pa.array(keys, pa.int64()), "p": [k % 2 for k in keys]})
        write_deltalake(self.path, rows, mode=mode, **options)

    @property
    def table(self):
        return DeltaTable(self.path)

    def commit(self, version):
        return self.path / "_delta_log" / f"{version:020}.json"

    def spec(self, sql="SELECT k FROM t", schema=None, **options):
        source = {"name": "t", "delta": {"path": str(self.path)} | options, "schema": schema}
        return self.project.spec(source, sql)

    def new_keys(self, **options):
        return [k for (k,) in run(self.spec(**options)).rows()]


@pytest.fixture
def bronze(project):
    return Bronze(project)


def batches(query):
    return [sorted(batch.rows["k"].to_pylist()) for batch in query.batches]


def test_the_snapshot_comes_first_and_then_each_version(bronze):
    bronze.add(1, 2, partition_by=["p"])
    bronze.add(3)
    bronze.table.delete("k = 1")
    with running(bronze.spec("SELECT * FROM t")) as query:
        assert query.drain().rows() == [(2, 0), (3, 1)]
        bronze.add(4)
        bronze.add(6)
        query.drain()
        bronze.table.optimize.compact()
        assert batches(query.drain()) == [[2, 3], [4, 6]]


@pytest.mark.parametrize("seed", range(3))
def test_each_row_comes_once_whatever_the_restarts_limits_and_compactions(
    bronze, seed, monkeypatch
):
    chance, found, count, read = random.Random(seed), [], 0, DeltaReader.read
    for _ in range(6):
        for _ in range(chance.randint(1, 3)):
            bronze.add(*range(count, count := count + chance.randint(1, 4)), partition_by=["p"])
        if chance.random() < 0.4:
            bronze.table.optimize.compact()
        with running(bronze.spec(maxFilesPerTrigger=chance.randint(1, 3))) as query:
            for _ in range(chance.randint(0, 2)):
                query.loop.step()
            monkeypatch.setattr(DeltaReader, "read", lambda *_: 1 / 0)
            try:
                query.loop.step()
            except (ZeroDivisionError, QueryError):
                query.loop.recover()
            monkeypatch.setattr(DeltaReader, "read", read)
        found += [k for (k,) in query.rows()]
    assert sorted(found + bronze.new_keys()) == list(range(count))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"startingVersion": 0}, [[0, 1, 2]]),
        ({"startingVersion": "1", "maxFilesPerTrigger": 1}, [[1], [2]]),
        ({"startingVersion": "latest"}, []),
        ({"startingTimestamp": "1970-01-01T00:00:01.5Z"}, [[1, 2]]),
        ({"startingTimestamp": "1970-01-01T01:00:03+01:00"}, [[2]]),
        ({"startingVersion": 0, "maxBytesPerTrigger": 1}, [[0], [1], [2]]),
        ({"excludeRegex": "p=1"}, [[0, 2]]),
    ],
)
def test_where_it_starts_and_how_much_it_takes(bronze, options, expected):
    for k in range(3):
        bronze.add(k, partition_by=["p"])
        os.utime(bronze.commit(k), (k + 1, k + 1))
    assert batches(run(bronze.spec(**options))) == expected
    bronze.add(4)
    assert bronze.new_keys(**options) == [4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"startingVersion": 2}, "no version 2 .* are 0 to 0"),
        ({"startingVersion": -1}, "must be a version's number, or latest"),
        ({"startingTimestamp": "2999-01-01"}, "is after the newest version"),
        ({"startingVersion": 0, "startingTimestamp": "2020-01-01"}, "not both"),
        ({"readChangeFeed": True}, "delta.enableChangeDataFeed"),
        ({"schema": "k INT"}, "has k as bigint, not int"),
        ({"schema": "kk BIGINT", "sql": "SELECT * FROM t"}, "has no column kk"),
        ({"path": "nowhere"}, "there is no Delta table"),
    ],
)
def test_a_stream_that_cannot_start_says_why(bronze, options, message):
    bronze.add(1)
    with pytest.raises(QueryError, match=message):
        run(bronze.spec(**options))
    assert not list(bronze.project.checkpoint.glob("*/*"))


@pytest.mark.parametrize(
    ("change", "option", "expected"),
    [
        ("p = 0", "ignoreDeletes", [9]),
        ("p = 0", "skipChangeCommits", [9]),
        ("k = 1", "skipChangeCommits", [9]),
        ("k = 1", "ignoreChanges", [3, 9]),
    ],
)
def test_a_delete_stops_it_after_the_rows_before_it(bronze, change, option, expected):
    bronze.add(1, 2, 3, partition_by=["p"])
    with running(bronze.spec(ignoreDeletes=change == "k = 1")) as query:
        query.drain()
        bronze.add(5)
        bronze.table.delete(change)
        bronze.add(9)
        with pytest.raises(Refused, match=r"Version 2 .*\(DELETE\)"):
            query.drain()
    assert batches(query) == [[1, 2, 3], [5]]
    assert bronze.new_keys(**{option: True}) == expected


def test_the_change_feed_keeps_an_update_in_one_batch(bronze):
    bronze.add(1, 2, partition_by=["p"], configuration=FEED)
    os.utime(bronze.commit(0), (5, 5))
    sql = "SELECT _commit_version, k, _change_type, _commit_timestamp FROM t"
    with running(bronze.spec(sql, readChangeFeed=True, maxFilesPerTrigger=1)) as query:
        assert query.drain().rows()[0] == (0, 1, "insert", datetime(1970, 1, 1, 0, 0, 5, 0, UTC))
        bronze.table.update({"k": "k + 10"})
        bronze.table.optimize.compact()
        bronze.add(7, mode="overwrite")
        assert sorted(batches(query.drain())) == [[1], [1, 2, 11, 12], [2], [7, 11, 12]]
    assert [row[:3] for row in query.rows()[2:]] == [
        *((1, k, "update_preimage") for k in (1, 2)),
        *((1, k, "update_postimage") for k in (11, 12)),
        (2, 7, "insert"),
        *((2, k, "delete") for k in (11, 12)),
    ]


def test_a_new_column_stops_it_until_it_is_started_again(bronze):
    bronze.add(1)
    wider = pa.table({"k": [3], "p": [1], "note": ["new"]})
    with running(bronze.spec("SELECT * FROM t")) as query:
        bronze.add(2)
        write_deltalake(bronze.path, wider, mode="append", schema_mode="merge")
        with pytest.raises(QueryError, match=r"version 2 .* note was added"):
            query.drain()
    assert query.rows() == [(1, 1), (2, 0)]
    assert run(bronze.spec("SELECT * FROM t")).rows() == [(3, 1, "new")]


def test_a_source_that_lists_some_columns_is_unmoved_by_the_others(bronze):
    bronze.add(1)
    with running(bronze.spec(schema="K BIGINT")) as query:
        rows = pa.table({"k": [2], "note": ["new"]})
        write_deltalake(bronze.path, rows, mode="append", schema_mode="merge")
        assert query.drain().rows() == [(1,), (2,)]


def test_files_of_another_schema_are_never_read_as_the_new_one(bronze):
    bronze.add(1)
    bronze.new_keys()
    bronze.add(2)
    write_deltalake(bronze.path, pa.table({"k": ["a"]}), mode="overwrite", schema_mode="overwrite")
    with pytest.raises(Refused, match="k was changed from bigint to string"):
        bronze.new_keys(skipChangeCommits=True)


def test_a_vacuumed_file_stops_it(bronze):
    bronze.add(1)
    bronze.new_keys()
    bronze.add(2)
    bronze.table.optimize.compact()
    bronze.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(QueryError, match=r"lacks its file part-.*VACUUM"):
        bronze.new_keys()


def test_expired_versions_stop_it_unless_loss_is_allowed(bronze):
    bronze.add(0)
    bronze.new_keys()
    for k in (1, 2, 3):
        bronze.add(k)
    bronze.table.create_checkpoint()
    for version in (0, 1, 2):
        bronze.commit(version).unlink()
    with pytest.raises(Refused, match=r"Versions 1 to 2 .* failOnDataLoss"):
        bronze.new_keys()
    query = run(bronze.spec(failOnDataLoss=False))
    assert query.rows() == [(3,)] and "Their rows are skipped" in query.warnings


def test_versions_without_rows_move_the_position_before_they_can_expire(bronze):
    bronze.add(0)
    bronze.new_keys()
    for version in range(1, 13):
        bronze.commit(version).write_text(json.dumps({"commitInfo": {"operation": "VACUUM END"}}))
    assert bronze.new_keys() == []
    bronze.table.create_checkpoint()
    for version in range(12):
        bronze.commit(version).unlink()
    bronze.add(1)
    assert bronze.new_keys() == [1]


def test_a_table_that_was_made_again_stops_it(bronze):
    bronze.add(1)
    with running(bronze.spec()) as query:
        query.drain()
        shutil.rmtree(bronze.path)
        for k in (1, 2):
            bronze.add(k)
        with pytest.raises(Refused, match="deleted and made again"):
            query.drain()
    with pytest.raises(Refused, match="deleted and made again"):
        bronze.new_keys()


def test_a_feature_that_cannot_be_read_is_refused_by_name(bronze):
    bronze.add(1)
    features = {"readerFeatures": ["catalogManaged"], "writerFeatures": ["catalogManaged"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7} | features
    with running(bronze.spec()) as query:
        query.drain()
        bronze.commit(1).write_text(json.dumps({"protocol": protocol}))
        for attempt in (query.drain, bronze.new_keys):
            with pytest.raises(Refused, match="uses catalogManaged"):
                attempt()


def test_a_batch_reads_only_its_own_commit(bronze, monkeypatch):
    for k in range(5):
        bronze.add(k)
    with running(bronze.spec()) as query:
        query.drain()
        bronze.add(5)
        asked, commit = [], TableFolder.commit
        monkeypatch.setattr(TableFolder, "commit", lambda *a: asked.append(a[1]) or commit(*a))
        monkeypatch.setattr("tailrace.connectors.delta.listing.Listing.of", None)
        assert batches(query.drain())[-1] == [5]
    assert min(asked) == 5 and asked.count(5) == 1


def test_a_large_file_is_shared_out_by_row_groups(bronze, monkeypatch):

    monkeypatch.setattr("tailrace.connectors.delta.source._DIVISIBLE_BYTES", 1)
    monkeypatch.setattr("tailrace.connectors.delta.source._SMALLEST_SHARE_BYTES", 4)
    bronze.add(*range(10_000), writer_properties=WriterProperties(max_row_group_size=700))
    assert run(bronze.spec(), executors=3).rows() == [(k,) for k in range(10_000)]


@pytest.mark.parametrize("settings", [FEED, None])
def test_with_a_primary_key_the_result_follows_updates_and_deletes(bronze, settings):
    bronze.add(*range(8), partition_by=["p"], configuration=settings)
    spec = bronze.spec("SELECT k, p FROM t", maxFilesPerTrigger=1) | {"outputMode": "changes"}
    spec["sources"][0]["primaryKey"] = ["k"]
    for change in (
        lambda: None,
        lambda: bronze.table.update({"k": "k + 1"}),  # Each new key is another row's old one.
        lambda: (bronze.table.delete("k = 3"), bronze.add(3), bronze.table.delete("k = 4")),
        lambda: (bronze.table.optimize.compact(), bronze.table.update({"p": "7"}, predicate="k=2")),
        lambda: bronze.add(2, 20, mode="overwrite"),
    ):
        change()
        expected = zip(*pa.table(bronze.table.scan(["k", "p"])).to_pydict().values(), strict=True)
        shown = run(spec, executors=3).batches[-1].rows
        assert sorted(zip(*shown.to_pydict().values(), strict=True)) == sorted(expected)


def test_a_rebuild_replays_the_table_up_to_the_position_unless_files_have_gone(bronze):
    def spec(value):
        made = bronze.spec(f"SELECT {value} FROM t", maxFilesPerTrigger=1)
        made["checkpoint"]["onIncompatibleChange"] = "rebuild"
        return made | {"outputMode": "complete"}

    bronze.add(1, 2, partition_by=["p"])
    with running(spec("count(*)")) as query:
        bronze.add(4, 7)
        for _ in range(3):  # The last stops within version 1.
            query.loop.step()
    bronze.table.optimize.compact()
    bronze.add(8)
    query = run(spec("sum(k)"))
    assert query.rows() == [(22,)] and len(query.batches) == 2
    bronze.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(Refused, match="no longer has its file"):
        run(spec("max(k)"))
