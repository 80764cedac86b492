"""Time travel, OPTIMIZE, VACUUM, RESTORE, log checkpoints and compaction of Delta tables."""

import json
import os
import random
import time
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.errors import PySparkException
from tailrace.connectors.compaction import Candidate, due_groups
from tailrace.connectors.delta import checkpoints, optimize
from tailrace.connectors.delta.actions import removal
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import at_version, existing
from tailrace.connectors.delta.table_format import FORMAT
from tailrace.connectors.delta.transaction import Transaction, commit
from tailrace.connectors.mutable.protocol import Conflict
from tailrace.errors import QueryError, Refused
from tailrace.storage import Storage

FEED = {"delta.enableChangeDataFeed": "true"}


@pytest.fixture
def folder(tmp_path):
    return TableFolder.at("table", Storage(tmp_path))


@pytest.fixture
def table(folder):
    """Versions 0 to 3, each with one row, committed 1 to 4 seconds after the epoch."""
    for k in range(4):
        add(folder, k, partition_by=["p"], configuration=None if k else FEED)
        os.utime(log_file(folder, k), (k + 1, k + 1))
    return FORMAT.open(folder.url, folder.storage)


def add(folder, *keys, **options):
    rows = pa.table({"k": keys, "p": [k % 2 for k in keys]})
    write_deltalake(folder.url, rows, mode="append", **options)


def log_file(folder, version):
    return Path(folder.url, "_delta_log", f"{version:020}.json")


def keys(folder):
    return sorted(pa.table(DeltaTable(folder.url).scan())["k"].to_pylist())


def test_time_travel_and_a_range_of_changes(spark, table):
    def read(suffix="", **options):
        return sorted(
            r.k for r in spark.read.load(table.location + suffix, "delta", **options).collect()
        )

    spark.conf.set("spark.sql.session.timeZone", "+01:00")
    assert read(versionAsOf=1) == read("@v1") == read("@19700101010002999") == [0, 1]
    assert read(timestampAsOf="1970-01-01 01:00:03") == [0, 1, 2]
    assert read(readChangeFeed=True, startingVersion=2, endingVersion=9) == [2, 3]
    times = {"startingTimestamp": "1970-01-01 01:00:01.5", "endingTimestamp": "1970-01-01 01:00:03"}
    assert read(readChangeFeed=True, **times) == [1, 2]
    for options, message in [
        ({"versionAsOf": 4}, "versions are 0 to 3"),
        ({"timestampAsOf": "1970-01-01"}, "Use 1970-01-01T00:00:01.000Z or later"),
        ({"timestampAsOf": "1970-01-02"}, "Use 1970-01-01T00:00:04.000Z or earlier"),
        ({"timestampAsOf": "soon"}, "is not a timestamp"),
        ({"readChangeFeed": True}, "needs startingVersion"),
        ({"readChangeFeed": True, "startingVersion": 2, "endingVersion": 1}, "no earlier"),
    ]:
        with pytest.raises(PySparkException, match=message):
            read(**options)


def test_history_and_detail(table):
    history = table.history(2).to_pylist()
    assert [(row["version"], row["operation"]) for row in history] == [(3, "WRITE"), (2, "WRITE")]
    assert history[0]["timestamp"] == datetime(1970, 1, 1, 0, 0, 4, tzinfo=UTC)
    (detail,) = table.detail().to_pylist()
    assert (detail["numFiles"], detail["partitionColumns"]) == (4, ["p"])


def test_optimize_merges_the_chosen_partitions_and_vacuum_takes_only_what_is_unused(folder, table):
    assert table.optimize([{"p": 1}], [])["metrics"][0]["numFilesRemoved"].as_py() == 2
    assert table.optimize(None, [])["metrics"][0]["numFilesRemoved"].as_py() == 2
    assert table.optimize(None, [])["metrics"][0]["numFilesRemoved"].as_py() == 0
    outside = folder.storage.open("outside")
    spared = {"_hidden/a.parquet", "checkpoint/state", "inner/a.parquet", "inner/_delta_log/0"}
    for key in (*spared, "p=0/left.parquet"):
        folder.store.put(key, b"1")
    outside.put("a.parquet", b"1")
    Path(folder.url, "link").symlink_to(outside.url)
    for entry in folder.store.entries():
        os.utime(f"{folder.url}/{entry.key}", (1, 1))
    assert table.vacuum(None, dry_run=True, is_checked=True).to_pydict() == {
        "path": [f"file:{folder.url}/p=0/left.parquet"]
    }
    with pytest.raises(Refused, match="keeps files for 168 hours"):
        table.vacuum(0, dry_run=False, is_checked=True)
    time.sleep(0.002)
    table.vacuum(0, dry_run=False, is_checked=False)
    left = [entry.key for entry in folder.store.entries() if not entry.key.startswith("_delta")]
    assert len(left) == 7 and {*spared, "link/a.parquet"} < set(left)
    assert keys(folder) == [0, 1, 2, 3]
    with pytest.raises(Refused, match="cannot be restored"):
        table.restore(version=1, timestamp_us=None)


def test_restore_brings_back_rows_and_columns(folder, table):
    other = pa.table({"x": [1], "p": [1]})
    write_deltalake(folder.url, other, mode="overwrite", schema_mode="overwrite")
    assert table.restore(version=None, timestamp_us=2_500_000)["num_restored_files"][0].as_py() == 2
    assert keys(folder) == [0, 1]


def test_z_order_narrows_each_file_in_both_columns(folder, monkeypatch):
    chance = random.Random(0)
    rows = [
        {"k": chance.randrange(1000), "s": f"key {chance.randrange(1000):03}"} for _ in range(4000)
    ]
    write_deltalake(folder.url, pa.Table.from_pylist([*rows, {"k": -1, "s": None}]))
    monkeypatch.setattr(optimize, "_MEMORY_BYTES", 10_000)
    table = FORMAT.open(folder.url, folder.storage)
    table.optimize(None, ["K", "s"])
    found = [json.loads(each["stats"]) for each in existing(folder).files]
    for name, value in (("k", 300), ("s", "key 300")):
        holding = [
            each for each in found if each["minValues"][name] <= value <= each["maxValues"][name]
        ]
        assert len(found) >= 16 and len(holding) <= len(found) / 2
    assert keys(folder) == sorted([-1, *(row["k"] for row in rows)])
    with pytest.raises(Refused, match="cannot order by kk"):
        table.optimize(None, ["kk"])


@pytest.mark.parametrize(
    ("theirs", "is_conflict"),
    [
        (lambda t: add(t, 5), False),
        (lambda t: DeltaTable(t.url).delete("k = 1"), False),
        (lambda t: DeltaTable(t.url).delete("k = 0"), True),
        (lambda t: DeltaTable(t.url).alter.add_constraint({"small": "k < 9"}), True),
    ],
)
def test_a_commit_goes_on_top_of_others_unless_they_touch_its_files(
    folder, table, theirs, is_conflict
):
    snapshot = existing(folder)
    even = [removal(each) for each in snapshot.files if each["partitionValues"]["p"] == "0"]
    theirs(folder)
    if is_conflict:
        with pytest.raises(Conflict, match="Version 4"):
            commit(snapshot, Transaction("DELETE", {}, even))
    else:
        assert commit(snapshot, Transaction("DELETE", {}, even)).version == 5
        assert not {0, 2} & {*keys(folder)}


@pytest.mark.parametrize("seed", range(2))
def test_checkpoints_agree_with_another_reader(folder, table, seed):
    chance = random.Random(seed)
    for k in range(4, 12):
        add(folder, k)
        if chance.random() < 0.5:
            DeltaTable(folder.url).delete(f"k = {chance.randrange(k)}")
        before = keys(folder)
        chance.choice(
            [
                lambda: checkpoints.write_checkpoint(existing(folder)),
                DeltaTable(folder.url).create_checkpoint,
                bool,
            ]
        )()
        theirs = DeltaTable(folder.url)
        ours = at_version(folder, theirs.version()).files
        assert {f"{folder.url}/{each['path']}" for each in ours} == {*theirs.file_uris()}
        assert keys(folder) == before


def test_expired_commits_go_only_behind_a_checkpoint(folder, table):
    checkpoints.write_checkpoint(at_version(folder, 2))
    add(folder, 4)
    checkpoints.write_checkpoint(newest := existing(folder))
    checkpoints.remove_expired(newest)
    assert [row["version"] for row in table.history(None).to_pylist()] == [4, 3, 2]
    assert len(at_version(folder, 3).files) == 4 and keys(folder) == [0, 1, 2, 3, 4]


def test_a_damaged_log_is_read_around_or_named(folder, table):
    checkpoints.write_checkpoint(at_version(folder, 1))
    folder.store.put(f"_delta_log/{1:020}.checkpoint.parquet", b"cut short")
    assert len(at_version(folder, 3).files) == 4
    folder.store.put(f"_delta_log/{2:020}.json", b'{"add": {"pa')
    with pytest.raises(QueryError, match=r"02\.json is damaged"):
        at_version(folder, 3)
    log_file(folder, 2).unlink()
    with pytest.raises(QueryError, match=r"02\.json has expired or was deleted"):
        at_version(folder, 3)


@pytest.mark.parametrize("file_bytes", [2_000, 100_000, 3_000_000])
def test_the_policy_keeps_few_small_files_and_rewrites_each_byte_few_times(file_bytes):
    files, rewritten = {}, 0
    for second in range(3000):
        files[second] = Candidate(second, second // 1000, file_bytes, second * 1000)
        for n, group in enumerate(
            due_groups(files.values(), second * 1000) if second % 8 == 0 else ()
        ):
            merged = [files.pop(name) for name in group]
            size = sum(each.size_bytes for each in merged)
            files[second, n] = Candidate((second, n), merged[0].partition, size, second * 1000)
            rewritten += size
            assert len({each.partition for each in merged}) == 1
    small = [each.partition for each in files.values() if each.size_bytes < 8 << 20]
    assert small.count(0) < 4 and small.count(2) < 72
    assert rewritten < 5 * 3000 * file_bytes
