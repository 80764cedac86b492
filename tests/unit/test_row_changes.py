"""MERGE, UPDATE and DELETE, on Delta tables."""

import json
import random
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.errors import PySparkException
from tailrace.connectors.delta.mutable import DeltaRows
from tailrace.connectors.delta.scan import FileScan

from tests.answers.row_changes import CASES, RECORDED, outcome
from tests.integration.test_delta import column, create, read

UPSERT = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"


def append(folder, **columns):
    write_deltalake(folder, pa.table(columns), mode="append")


def merge(spark, folder, source, clauses=UPSERT, on="t.k = s.k"):
    statement = f"MERGE INTO delta.`{folder}` t USING ({source}) s ON {on} {clauses}"
    return spark.sql(statement).first().asDict()


@pytest.mark.parametrize("number", range(len(CASES)))
def test_a_statement_does_what_it_did_in_spark(spark, tmp_path, number):
    recorded = json.loads(RECORDED.read_text())[number]
    assert outcome(spark, str(tmp_path), *CASES[number]) == recorded, CASES[number]


CONDITIONS = {
    "true": lambda t, s: True,
    "t.v < 4": lambda t, s: t["v"] < 4,
    "t.k BETWEEN 5 AND 12": lambda t, s: t["k"] is not None and 5 <= t["k"] <= 12,
    "(t.p = 'a' OR t.k IN (3, 20))": lambda t, s: t["p"] == "a" or t["k"] in (3, 20),
    "s.v > 2": lambda t, s: s["v"] > 2,
    "s.v > t.v": lambda t, s: s["v"] > t["v"],
}
ACTIONS = {
    "DELETE": lambda t, s: None,
    "UPDATE SET v = t.v + 1, p = 'b'": lambda t, s: t | {"v": t["v"] + 1, "p": "b"},
    "UPDATE SET *": lambda t, s: s,
    "UPDATE SET k = t.k + s.v": lambda t, s: t | {"k": None if t["k"] is None else t["k"] + s["v"]},
}


def random_merge(chance, table, source):
    """The statement's end, and the rows that it leaves."""
    of_target, operator = list(CONDITIONS)[:4], chance.choice(["=", "<=>"])
    also, inserts = chance.choice(["true", *CONDITIONS]), chance.choice(["true", "s.v > 2", None])
    matched = [(chance.choice([*CONDITIONS]), chance.choice([*ACTIONS])) for _ in range(2)]
    others = [(chance.choice(of_target), chance.choice([*ACTIONS][:2]))] * (chance.random() < 0.3)

    def matches(t, s):
        is_equal = t["k"] == s["k"] and (t["k"] is not None or operator == "<=>")
        return is_equal and CONDITIONS[also](t, s)

    rows = [s for s in source if inserts and CONDITIONS[inserts](None, s)]
    rows = [s for s in rows if not any(matches(t, s) for t in table)]
    for t in table:
        s = next((s for s in source if matches(t, s)), None)
        actions = [ACTIONS[a] for c, a in (matched if s else others) if CONDITIONS[c](t, s)]
        rows.append(actions[0](t, s) if actions else t)
    clauses = [f"WHEN MATCHED AND {c} THEN {a}" for c, a in matched]
    clauses += [f"WHEN NOT MATCHED AND {inserts} THEN INSERT *"] if inserts else []
    clauses += [f"WHEN NOT MATCHED BY SOURCE AND {c} THEN {a}" for c, a in others]
    return f"ON t.k {operator} s.k AND {also} {' '.join(clauses)}", list(filter(None, rows))


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_and_their_feed_agree_with_a_model(
    spark, spark_host, tmp_path, monkeypatch, seed
):
    chance, name, table = random.Random(seed), f"delta.`{tmp_path}`", []
    if seed == 2:  # Each file is then a task of its own.
        sizes = replace(spark_host.sizes, partition=64, least_partition=64)
        monkeypatch.setattr(spark_host, "sizes", sizes)
    fields = column("k", "long"), column("p", "string"), column("v", "long")
    feed = {"delta.enableChangeDataFeed": "true"}
    create(tmp_path, *fields, partition_by=["p"] * (seed % 2), settings=feed)

    def some_rows():
        start = chance.randrange(20)
        keys = chance.sample([None, *range(start, start + 8)], 5)
        rows = [{"k": k, "p": chance.choice("abc"), "v": chance.randrange(8)} for k in keys]
        return rows, spark.createDataFrame(
            [tuple(r.values()) for r in rows], "k long, p string, v long"
        )

    for _ in range(14):
        (rows, frame), condition = some_rows(), chance.choice(list(CONDITIONS)[1:4])
        hit = [t for t in table if CONDITIONS[condition](t, None)]
        rest = [t for t in table if not CONDITIONS[condition](t, None)]
        match chance.randrange(6):
            case 0 | 1:
                frame.write.save(str(tmp_path), "delta", "append")
                table += rows
            case 2 if chance.random() < 0.5:
                assert spark.sql(f"DELETE FROM {name} t WHERE {condition}").first()[0] == len(hit)
                table = rest
            case 2:
                spark.sql(f"UPDATE {name} t SET k = k + 3 WHERE {condition}")
                table = rest + [t if t["k"] is None else t | {"k": t["k"] + 3} for t in hit]
            case _:
                frame.createOrReplaceTempView("s")
                ending, table = random_merge(chance, table, rows)
                spark.sql(f"MERGE INTO {name} t USING s {ending}")
        assert Counter(read(tmp_path, "SELECT * FROM t")) == Counter(
            tuple(t.values()) for t in table
        )
    replayed = Counter()
    for change in pa.table(DeltaTable(tmp_path).load_cdf(1).read_all()).to_pylist():
        is_added = change["_change_type"] in ("insert", "update_postimage")
        replayed[change["k"], change["p"], change["v"]] += 1 if is_added else -1
    assert replayed == Counter(tuple(t.values()) for t in table)


def test_only_files_that_may_match_are_read_and_only_changed_ones_replaced(
    spark, tmp_path, monkeypatch
):
    for start in range(0, 50, 10):
        append(tmp_path, k=list(range(start, start + 10, 2)), v=["old"] * 5)
    names, opened, real = (
        sorted(tmp_path.glob("*.parquet"), key=lambda p: p.stat().st_mtime_ns),
        [],
        FileScan.read,
    )

    def noting(scan, file, *given, **named):
        opened.append((names.index(tmp_path / file["path"]), len(scan.request.fields)))
        return real(scan, file, *given, **named)

    monkeypatch.setattr(FileScan, "read", noting)
    merge(spark, tmp_path, "SELECT explode(array(2, 9, 33, 99)) k, 'new' v")
    assert sorted(set(opened)) == [(0, 1), (0, 2), (3, 1)]
    assert set(map(str, names)) - set(DeltaTable(tmp_path).file_uris()) == {str(names[0])}
    version = DeltaTable(tmp_path).version()
    opened.clear()
    spark.sql(f"DELETE FROM delta.`{tmp_path}` WHERE k < -5 OR (k > 100 AND v = 'old')")
    assert not opened and DeltaTable(tmp_path).version() == version


@pytest.mark.parametrize("rival", ["update", "optimize", "append", "other keys"])
def test_a_merge_that_is_overtaken_loses_nothing(spark, tmp_path, monkeypatch, rival):
    append(tmp_path, k=[1, 2], v=[10, 20])
    append(tmp_path, k=[50], v=[0])
    commit, attempts = DeltaRows.commit, []

    def overtaken(table, rewrite):
        if not attempts and rival == "optimize":
            DeltaTable(tmp_path).optimize.compact()
        elif not attempts and rival == "append":
            spark.sql("SELECT 1L k, 0L v").write.save(str(tmp_path), "delta", "append")
        elif not attempts:
            DeltaTable(tmp_path).update(
                {"v": "v + 100"}, predicate=f"k = {50 if rival == 'other keys' else 2}"
            )
        attempts.append(rewrite)
        commit(table, rewrite)

    monkeypatch.setattr(DeltaRows, "commit", overtaken)
    merge(spark, tmp_path, "SELECT 1 k", "WHEN MATCHED THEN UPDATE SET v = v + 1")
    assert (len(attempts), read(tmp_path, "SELECT * FROM t ORDER BY k, v")) == {
        "update": (2, [(1, 11), (2, 120), (50, 0)]),
        "optimize": (2, [(1, 11), (2, 20), (50, 0)]),
        "append": (1, [(1, 0), (1, 11), (2, 20), (50, 0)]),
        "other keys": (1, [(1, 11), (2, 20), (50, 100)]),
    }[rival]


def test_a_merge_with_a_transaction_is_applied_once(spark, tmp_path):
    append(tmp_path, k=[1], v=[0])
    spark.conf.set("spark.databricks.delta.write.txnAppId", "job")
    for version, key in [(0, 1), (0, 1), (2, 5), (1, 1), (3, 1)]:
        spark.conf.set("spark.databricks.delta.write.txnVersion", version)
        merge(spark, tmp_path, f"SELECT {key} k", "WHEN MATCHED THEN UPDATE SET v = v + 1")
    assert read(tmp_path) == [(1, 2)]


def test_a_tables_rules_hold_for_changed_rows(spark, tmp_path):
    doubled = column("g", "long", **{"delta.generationExpression": "v * 2"})
    settings = {"delta.constraints.odd": "v % 2 = 1"}
    create(tmp_path, column("k", "long", False), column("v", "long"), doubled, settings=settings)
    merge(spark, tmp_path, "SELECT id k, 1 v FROM range(2)")
    spark.sql(f"UPDATE delta.`{tmp_path}` SET v = 3 WHERE k = 1")
    for assignment, message in [("v = 2", "odd"), ("g = 1", "column g"), ("k = NULL", "NOT NULL")]:
        with pytest.raises(PySparkException, match=message):
            spark.sql(f"UPDATE delta.`{tmp_path}` SET {assignment}")
    with pytest.raises(PySparkException, match="DELTA_MULTIPLE_SOURCE_ROW"):
        merge(spark, tmp_path, "SELECT 1 k, 5 v FROM range(2)")
    assert read(tmp_path) == [(0, 1, 2), (1, 3, 6)]


def test_a_table_that_cannot_be_changed_is_left_untouched(spark, tmp_path):
    k = column("k", "long")
    for fields, options, message in [
        ([k], {"features": ["rowTracking"]}, "uses rowTracking"),
        ([k, column("i", "long", **{"delta.identity.start": 1})], {}, "identity column i"),
    ]:
        create(tmp_path, *fields, **options)
        with pytest.raises(PySparkException, match=message):
            spark.sql(f"UPDATE delta.`{tmp_path}` SET k = 1")
        assert len(list(tmp_path.rglob("*"))) == 2
    create(tmp_path, k, settings={"delta.appendOnly": "true"})
    merge(spark, tmp_path, "SELECT 1 k")
    with pytest.raises(PySparkException, match="only allows appends"):
        merge(spark, tmp_path, "SELECT 1 k")
    assert len(list(tmp_path.glob("*.parquet"))) == 1


def test_the_setting_evolves_a_schema_and_the_table_may_allow_wider_types(spark, tmp_path):
    frame = spark.sql("SELECT 1 k, array(1.5) l, 1 n")
    frame.write.option("delta.enableTypeWidening", True).save(str(tmp_path), "delta")
    spark.conf.set("spark.databricks.delta.schema.autoMerge.enabled", True)
    merge(spark, tmp_path, "SELECT 3000000000 k, array(0.25) l, 2.0 n, 'x' more")
    table = spark.read.load(str(tmp_path), "delta").sort("k")
    assert table.schema.simpleString() == "struct<k:bigint,l:array<decimal(3,2)>,n:int,more:string>"
    assert list(map(tuple, table.collect())) == [(1, [1.5], 1, None), (3 * 10**9, [0.25], 2, "x")]


def test_whole_partitions_are_deleted_unread(spark, tmp_path, monkeypatch):
    rows = spark.range(12).selectExpr("id k", "date_add('2023-12-30', int(nullif(id % 4, 3))) day")
    options = {"delta.enableChangeDataFeed": True}
    rows.write.save(str(tmp_path), "delta", partitionBy="day", **options)
    monkeypatch.setattr(FileScan, "read", None)
    statement = f"DELETE FROM delta.`{tmp_path}` WHERE year(day) <> 2024 OR day IS NULL"
    assert spark.sql(statement).first()[0] == 9
    assert read(tmp_path, "SELECT k FROM t ORDER BY k") == [(2,), (6,), (10,)]
    assert pa.table(DeltaTable(tmp_path).load_cdf(1).read_all()).num_rows == 9


@pytest.mark.parametrize(
    ("own", "given"),
    [
        ("concat(repeat('é', 31), chr(id * 20 + 10), '-')",) * 2,
        ("timestamp_micros(id * 300 - 1000)",) * 2,
        ("date_from_unix_date(int(id))", "timestamp_seconds(id * 86400)"),
        ("CAST(id / 4 AS DECIMAL(5,2))", "CAST(id / 4 AS DECIMAL(30,9))"),
        ("tinyint(id)", "CAST(id AS DECIMAL(4,1))"),
        ("int(id * 3)", "string(id * 3)"),
        ("string(id * 3)", "id * 3"),
        ("if(id = 3, double('NaN'), id)",) * 2,
    ],
)
def test_statistics_hide_no_match(spark, tmp_path, own, given):
    for start in (0, 4):
        rows = spark.range(start, start + 4).selectExpr("id n", f"{own} k")
        rows.write.save(str(tmp_path), "delta", "append")
    for number in (3, 4):
        source = f"SELECT {given} k FROM range({number}, {number + 1})"
        merge(spark, tmp_path, source, "WHEN MATCHED THEN DELETE")
    spark.sql(f"DELETE FROM delta.`{tmp_path}` WHERE {given.replace('id', '7L')} <= k")
    assert read(tmp_path, "SELECT n FROM t ORDER BY n") == [(0,), (1,), (2,), (5,), (6,)]
