"""Overwrites, changes of schema, a table's own SQL, and upserts by key."""

import json
import random
from collections import Counter
from contextlib import nullcontext, suppress
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.errors import PySparkException
from tailrace.connectors.delta.mutable import DeltaRows
from tailrace.connectors.delta.sink import DeltaSink
from tailrace.errors import BadInput, QueryError, Refused
from tailrace.spark.connect import bounded

from tests.integration.test_delta import column, create, into, read
from tests.support.changes import Tables, counted
from tests.support.local import run, running


@pytest.fixture
def save(spark, project):
    def write(query, mode="overwrite", **options):
        spark.sql(query).write.save(str(project.out), "delta", mode, **options)

    return write


def test_each_write_is_one_version(save, project):
    save("SELECT 1 k, 'a' v WHERE false", "append")
    save("SELECT 1 k, 'a' v", "append")
    save("SELECT 1 k WHERE false", "append")
    save("SELECT 2 k", userMetadata="note")
    with pytest.raises(PySparkException, match="Set mergeSchema"):
        save("SELECT 3 k, 1 w", "append")
    save("SELECT 3 k, struct(1 a) w", "append", mergeSchema=True)
    save("SELECT 4 k, struct(2 b) w", "append", mergeSchema=True)
    save("SELECT 'x' k, 1 p", overwriteSchema=True, partitionBy="p")
    save("SELECT 'x' k, 1 p WHERE false")
    assert [read(project.out, version=n) for n in range(7)] == [
        [],
        [(1, "a")],
        [(2, None)],
        [(2, None, None), (3, None, {"a": 1})],
        [(2, None, None), (3, None, {"a": 1, "b": None}), (4, None, {"a": None, "b": 2})],
        [("x", 1)],
        [],
    ]
    assert list(DeltaTable(project.out).history())[4]["userMetadata"] == "note"


def test_part_of_a_table_is_overwritten(save, project):
    rows = "SELECT int(id) k, id % 2 p FROM range({})".format
    save(rows("0, 6"), partitionBy="p", replaceWhere="k < 6")
    save(rows("3, 4"), replaceWhere="k BETWEEN 2 AND 4")
    assert read(project.out) == [(0, 0), (1, 1), (3, 1), (5, 1)]
    with pytest.raises(PySparkException, match="DELTA_REPLACE_WHERE_MISMATCH"):
        save(rows("7, 9"), replaceWhere="p = 1")
    save(rows("7, 8"), partitionOverwriteMode="dynamic")
    save(rows("0"), partitionOverwriteMode="dynamic")
    assert read(project.out) == [(0, 0), (7, 1)]


def test_an_overwrite_does_not_lose_what_was_written_meanwhile(save, project, monkeypatch):
    def meanwhile(change):
        monkeypatch.setattr(DeltaSink, "prepare", lambda *given: [change(), prepare(*given)])

    prepare = DeltaSink.prepare
    for _ in range(2):
        save("SELECT 1L k", "append")
    meanwhile(lambda: DeltaTable(project.out).optimize.compact())
    save("SELECT 2L k")
    meanwhile(lambda: write_deltalake(project.out, pa.table({"k": [3]}), mode="append"))
    with pytest.raises(PySparkException, match="changed rows while"):
        save("SELECT 4L k")
    assert read(project.out) == [(2,), (3,)]


@pytest.mark.parametrize("options", [{}, {"replaceWhere": "k > 0"}])
def test_rearranging_rows_changes_none_despite_an_append(save, project, monkeypatch, options):
    def after_an_append(*given):
        monkeypatch.undo()
        write_deltalake(project.out, pa.table({"k": [2]}), mode="append")
        return read_input(*given)

    save("SELECT 1L k")
    read_input, own_rows = bounded._Execution._table, f"SELECT * FROM delta.`{project.out}`"
    monkeypatch.setattr(bounded._Execution, "_table", after_an_append)
    with nullcontext() if options else pytest.raises(PySparkException, match="changed rows while"):
        save(own_rows, dataChange=False, **options)
    save(own_rows, dataChange=False, **options)
    assert read(project.out) == [(1,), (2,)]
    commit = max(project.out.glob("_delta_log/*.json")).read_text()
    assert '"dataChange": false' in commit and '"dataChange": true' not in commit


def test_complete_mode_replaces_the_rows_even_with_none(project):
    sql = "SELECT k, count(*) n FROM t GROUP BY k HAVING n = 1"
    with running(into(project, sql=sql) | {"outputMode": "complete"}) as query:
        for keys, expected in [([1, 2], [(1, 1), (2, 1)]), ([1], [(2, 1)]), ([2], [])]:
            project.add([{"k": k} for k in keys])
            query.drain()
            assert read(project.out) == expected


def test_generated_columns_and_defaults_are_filled_in_the_querys_zone(project):
    day = column("day", "date", **{"delta.generationExpression": "CAST(t AS DATE)"})
    fields = column("k", "integer"), column("t", "timestamp"), day
    default = column("s", "string", CURRENT_DEFAULT="upper('a')")
    create(project.out, *fields, default, partition_by=["day"])
    project.add([{"k": 1}])
    sql = "SELECT k, timestamp_seconds(-k) t {} FROM t".format
    with pytest.raises(BadInput, match="generated column day"):
        run(into(project, sql=sql(", DATE '1969-12-31' day")) | {"timeZone": "Asia/Tokyo"})
    run(into(project, sql=sql("")) | {"timeZone": "Asia/Tokyo"})
    assert read(project.out, "SELECT day, s FROM t") == [(date(1970, 1, 1), "A")]


@pytest.mark.parametrize(
    ("setting", "value", "counted"),
    [
        ("NumIndexedCols", "2", {"k": 0, "R": {"a": 0}}),
        ("StatsColumns", "`r`.b, s", {"R": {"b": 0}, "s": 0}),
        ("StatsColumns", "r", {"R": {"a": 0, "b": 0}}),
    ],
)
def test_the_table_chooses_its_statistics(save, project, setting, value, counted):
    options = {f"delta.dataSkipping{setting}": value, "partitionBy": "p"}
    save("SELECT 1 p, 2 k, struct(3 a, 4 b) R, 'x' s", **options)
    last = (project.out / "_delta_log" / f"{0:020}.json").read_text().splitlines()[-1]
    assert json.loads(json.loads(last)["add"]["stats"])["nullCount"] == counted


def test_a_new_table_gets_the_lowest_protocol_for_its_properties(save, project):
    for name, message in [("enableRowTracking", "not supported as"), ("apendOnly", "appendOnly")]:
        with pytest.raises(PySparkException, match=message):
            save("SELECT 1 k", **{f"delta.{name}": "true"})
    save("SELECT 1 `a k`", **{"delta.columnMapping.mode": "name"})
    save("SELECT 2 `a k`, 3 b", "append", mergeSchema=True)
    assert DeltaTable(project.out).protocol()[:2] == (2, 5)
    assert read(project.out, "SELECT * FROM t ORDER BY 1") == [(1, None), (2, 3)]


@pytest.mark.parametrize("key", [["k"], ["K", "r"]])
def test_upserts_keep_each_keys_last_row_through_failures(project, monkeypatch, key):
    chance, model, commit = random.Random(5), {}, DeltaRows.commit
    sql = "SELECT k, struct(k / 2 AS half) r, v, v % 2 p FROM t"
    spec = into(project, "k INT, v INT", sql, key=key, partitionBy=["p"])
    faults = [commit, lambda *_: 1 / 0, lambda *given: [commit(*given), 1 / 0]]
    for batch in range(6):
        keys = chance.choices([None, *range(batch * 3, batch * 3 + 8)], k=10)
        project.add(rows := [{"k": k, "v": chance.randrange(99)} for k in keys])
        model |= {row["k"]: row["v"] for row in rows}
        with monkeypatch.context() as patch, suppress(ZeroDivisionError):
            patch.setattr(DeltaRows, "commit", faults[batch % 3])
            run(spec)
        run(spec)
        assert Counter(read(project.out, "SELECT k, v FROM t")) == Counter(model.items())
    assert DeltaTable(project.out).version() == 6


def test_update_mode_needs_a_key_and_may_add_columns(project):
    spec = into(project, sql="SELECT k, count(*) n FROM t GROUP BY k") | {"outputMode": "update"}
    with pytest.raises(QueryError, match="delta needs a key"):
        run(spec)
    spec["sink"]["delta"] |= {"key": ["kk"], "mergeSchema": True}
    with pytest.raises(Refused, match="The key 'kk' is no column"):
        run(spec)
    spec["sink"]["delta"]["key"] = ["k"]
    write_deltalake(project.out, pa.table({"k": [1, 1, 9]}))
    for keys in ([1, 2], [2]):
        project.add([{"k": k} for k in keys])
        run(spec)
    assert read(project.out) == [(1, 1), (2, 2), (9, None)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, g, s FROM a WHERE v > 0",
        "SELECT g, s, count(*) n, min(x) x FROM a GROUP BY g, s",
        "SELECT sum(v) total FROM a",
    ],
)
def test_a_table_follows_a_querys_changes(tmp_path, sql):
    tables = Tables(tmp_path, random.Random(1))
    spec = tables.spec(sql, sink={"delta": {"path": str(tables.project.out)}})
    with running(spec) as query:
        for _ in range(6):
            tables.change("a")
            query.drain()
            assert counted(read(tables.project.out, "SELECT * FROM t")) == tables.answer(sql)
