"""Statements and DataFrame calls on named tables."""

from functools import partial

import pytest
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from tests.support import spark_client
from tests.support.local_spark import running
from tests.support.tables import rows_of, sql

__all__ = ["sql"]
FORMATS = ["parquet", "json", "csv", "delta", "iceberg"]


@pytest.mark.parametrize("using", FORMATS)
def test_the_forms_of_insert(sql, using):
    sql(
        f"CREATE TABLE t (id INT, v STRING, k STRING) USING {using} PARTITIONED BY (k)",
        "INSERT INTO t VALUES (1L, 'a', 'x'), (2L, 'b', 'a/b')",
        "INSERT INTO t PARTITION (k = 'z') VALUES (3, 'c')",
        "INSERT INTO t (k, id) VALUES ('z', 4)",
        "WITH q AS (SELECT 'x' k, 'e' v, 5 id) INSERT INTO t BY NAME SELECT * FROM q",
    )
    assert sql("SELECT default.t.id, v FROM spark_catalog.default.t WHERE k = 'z'") == [
        (3, "c"),
        (4, None),
    ]
    sql("INSERT OVERWRITE t PARTITION (k = 'a/b') SELECT 6, 'f'")
    assert sql("SELECT id FROM t") == [(1,), (3,), (4,), (5,), (6,)]
    sql("SET spark.sql.sources.partitionOverwriteMode=dynamic")
    assert sql("INSERT OVERWRITE t VALUES (7, 'g', 'z')", "SELECT sum(id) FROM t") == [(19,)]
    sql("RESET spark.sql.sources.partitionOverwriteMode")
    assert sql("INSERT OVERWRITE t VALUES (8, 'h', 'y')", "TABLE t") == [(8, "h", "y")]
    assert sql("TRUNCATE TABLE t", "TABLE t") == []


@pytest.mark.parametrize("using", ["parquet", "delta", "iceberg"])
def test_a_table_is_replaced_by_a_query_of_itself_and_kept_if_that_fails(sql, using):
    sql(f"CREATE TABLE t USING {using} AS SELECT id FROM range(3)")
    for query in ("SELECT 1 div id AS id FROM t", "SELECT 1 div id AS other FROM t"):
        for start in ("CREATE OR REPLACE TABLE t", "CREATE TABLE u"):
            with pytest.raises(PySparkException, match="DIVIDE_BY_ZERO"):
                sql(f"{start} USING {using} AS {query}")
    assert sql("SHOW TABLES") == [("default", "t", False)]
    sql(f"CREATE OR REPLACE TABLE t USING {using} AS SELECT id + 1 AS id FROM t")
    sql(f"REPLACE TABLE t USING {using} TBLPROPERTIES (a = 1) AS SELECT string(sum(id)) s FROM t")
    assert sql("TABLE t") == [("6",)] and sql("SHOW TBLPROPERTIES t ('a')") == [("a", "1")]


@pytest.mark.parametrize("using", ["parquet", "delta"])
def test_the_modes_of_save_as_table(spark, sql, using):
    def save(mode, *items):
        spark.range(2).selectExpr(*items).write.mode(mode).format(using).saveAsTable("t")
        return sql("SELECT id, v FROM t")

    assert save("append", "id", "'a' v") == save("ignore", "9 id") == [(0, "a"), (1, "a")]
    with pytest.raises(PySparkException, match="TABLE_OR_VIEW_ALREADY_EXISTS"):
        save("error", "id")
    assert save("append", "'b' v", "id") == [(0, "a"), (0, "b"), (1, "a"), (1, "b")]
    assert save("overwrite", "'c' v", "id") == [(0, "c"), (1, "c")]
    with pytest.raises(PySparkException, match=f"is a {using} table, not a json one"):
        spark.table("t").write.mode("append").format("json").saveAsTable("t")


def test_insert_into_goes_by_position_and_refills_the_tables_caches(spark, sql):
    sql("CREATE TABLE t (a INT, b INT)")
    cached, unrelated = spark.table("t").cache(), spark.sql("SELECT now()").cache()
    assert cached.count() == 0 and (before := unrelated.first())
    spark.sql("SELECT 1 b, 2 a").write.insertInto("t")
    spark.sql("INSERT INTO IDENTIFIER(:t) VALUES (:a, 4)", {"t": "t", "a": 3})
    assert rows_of(cached) == [(1, 2), (3, 4)] and unrelated.first() == before


@pytest.mark.parametrize("using", ["delta", "iceberg"])
def test_write_to_and_merge_into(spark, sql, using):
    def row(number, key):
        return spark.sql(f"SELECT {key}L AS k, {number}L AS id")

    row(1, 1).select("id", "k").writeTo("t").using(using).partitionedBy("k").create()
    row(2, 2).writeTo("t").append()
    row(3, 3).writeTo("t").append()
    row(4, 1).writeTo("t").overwritePartitions()
    row(5, 2).writeTo("t").overwrite(F.col("k") == 2)
    assert sql("TABLE t") == [(3, 3), (4, 1), (5, 2)]
    merge = row(6, 1).union(row(7, 4)).alias("s").mergeInto("t", F.expr("t.k = s.k"))
    merge.whenMatched().update({"id": F.expr("t.id + s.id")}).whenNotMatched().insertAll()
    merge.whenNotMatchedBySource(F.expr("t.k = 3")).delete().merge()
    sql("UPDATE t SET id = -id WHERE k = 4", "DELETE FROM t AS old WHERE old.k = 2")
    assert sql("TABLE t") == [(-7, 4), (10, 1)]


def test_an_iceberg_catalog_from_the_settings(spark, sql, tmp_path):
    spark.conf.set("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
    spark.conf.set("spark.sql.catalog.lake.type", "hadoop")
    spark.conf.set("spark.sql.catalog.lake.warehouse", str(tmp_path / "lake"))
    sql(
        "CREATE TABLE lake.db.t (id INT, at TIMESTAMP) PARTITIONED BY (days(at), bucket(4, id))",
        "INSERT INTO lake.db.t VALUES (1, now())",
    )
    assert sql("SELECT operation FROM lake.db.t.snapshots") == [("append",)]
    assert sql("USE lake.db", "SELECT id, current_catalog(), current_schema() FROM t") == [
        (1, "lake", "db")
    ]


def test_the_past_of_a_delta_table(sql):
    sql(
        "CREATE TABLE t (id INT) USING delta TBLPROPERTIES (delta.enableChangeDataFeed = true)",
        "INSERT INTO t VALUES (1)",
        "MERGE INTO t USING (SELECT 1 id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = 2",
    )
    assert sql("TABLE t@v1") == sql("SELECT * FROM delta.`$HERE/warehouse/t` VERSION AS OF 1")
    assert sql("SELECT id, _change_type FROM table_changes('t', 2)") == [
        (1, "update_preimage"),
        (2, "update_postimage"),
    ]
    [(_, first, *_)] = [row for row in sql("DESCRIBE HISTORY t") if row[0] == 1]
    instant = f"timestamp_millis({round(first.timestamp() * 1000)})"
    assert sql(f"SELECT * FROM t TIMESTAMP AS OF {instant}") == [(1,)]
    assert sql("RESTORE t TO VERSION AS OF 1", "TABLE t") == [(1,)]


def test_alter_table_tries_a_constraint_on_the_rows(sql):
    sql("CREATE TABLE t USING delta AS SELECT * FROM VALUES (1), (NULL) AS v(id)")
    for change in ("ADD CONSTRAINT c CHECK (id > 0)", "ALTER COLUMN id SET NOT NULL"):
        with pytest.raises(PySparkException, match="the table has rows for which"):
            sql(f"ALTER TABLE t {change}")
    sql("DELETE FROM t WHERE id IS NULL", "ALTER TABLE t ADD CONSTRAINT c CHECK (id > 0)")
    sql(
        "ALTER TABLE t ADD COLUMN v STRING",
        "ALTER TABLE t CHANGE v v STRING COMMENT 'new' FIRST",
        "ALTER TABLE t RENAME TO u",
    )
    assert sql("DESCRIBE u") == [("id", "int", None), ("v", "string", "new")]
    with pytest.raises(PySparkException, match="constraint c"):
        sql("INSERT INTO u (id) VALUES (0)")


def test_optimize_touches_only_the_partitions_that_where_chooses(sql):
    sql("CREATE TABLE t (id INT, day DATE) USING delta PARTITIONED BY (day)")
    sql(*["INSERT INTO t VALUES (1, DATE'2024-01-01'), (2, DATE'2024-02-01')"] * 2)
    [(_, metrics)] = sql("OPTIMIZE t WHERE month(day) = 2")
    assert (metrics.numFilesRemoved, metrics.numFilesAdded) == (2, 1)


def test_a_location_keeps_its_rows_and_gives_its_columns(spark, sql, tmp_path):
    rows = spark.sql("SELECT 1 id, 'a;b' v, 7 k").write.partitionBy("k")
    rows.csv(f"{tmp_path}/csv", header=True, sep=";")
    rows.format("delta").save(f"{tmp_path}/delta")
    options = "OPTIONS (header true, sep ';', inferSchema true)"
    for _ in range(2):
        sql(f"CREATE TABLE c USING csv {options} LOCATION '$HERE/csv'")
        sql("CREATE TABLE d USING delta LOCATION '$HERE/delta'")
        assert sql("TABLE c") == sql("TABLE d") == [(1, "a;b", 7)]
        assert sql("SHOW PARTITIONS c") == [("k=7",)]
        sql("DROP TABLE c PURGE", "DROP TABLE d")
    with pytest.raises(PySparkException, match=r"has the columns \(id int, k int, v string\)"):
        sql("CREATE TABLE d (x INT) USING delta LOCATION '$HERE/delta'")


def test_a_delta_table_may_be_named_before_it_has_columns(spark, sql, tmp_path):
    for name in "ab":
        sql(f"CREATE TABLE IF NOT EXISTS {name} USING delta LOCATION '$HERE/{name}'")
    spark.range(1).write.format("delta").save(f"{tmp_path}/a")
    spark.range(1).write.format("delta").mode("append").saveAsTable("b")
    assert sql("TABLE a") == sql("TABLE delta.`$HERE/b`") == [(0,)]


def test_views_keep_the_tables_that_they_first_found(spark, sql):
    sql("CREATE DATABASE a", "CREATE TABLE a.t AS SELECT 'a' v", "CREATE TABLE t AS SELECT 'b' v")
    sql("USE a", "CREATE VIEW kept (w) AS SELECT * FROM t", "CREATE TEMP VIEW brief AS TABLE t")
    spark.table("t").selectExpr("upper(v)").createOrReplaceTempView("t")
    sql("ALTER TABLE a.t ADD COLUMNS (more INT)", "USE default")
    assert sql("TABLE a.kept") == sql("SELECT v FROM brief") == [("a",)]
    assert sql("TABLE t") == [("A",)] and sql("DROP TABLE t", "TABLE t") == [("b",)]
    with pytest.raises(PySparkException, match="RECURSIVE_VIEW"):
        sql("CREATE OR REPLACE VIEW a.kept AS TABLE a.kept")


def test_another_session_finds_the_tables(spark, spark_host, sql):
    sql("CREATE DATABASE d COMMENT 'mine'", "CREATE TEMP VIEW v AS SELECT 1")
    sql("CREATE TABLE d.t (k INT, id INT COMMENT 'it\\'s') PARTITIONED BY (k) COMMENT 'rows'")
    with spark_client.client(spark_host) as other:
        other.conf.set("spark.sql.warehouse.dir", spark.conf.get("spark.sql.warehouse.dir"))
        catalog = other.catalog
        assert [(d.name, d.description) for d in catalog.listDatabases("d|x")] == [("d", "mine")]
        assert catalog.listTables("d") == [("t", "spark_catalog", ["d"], "rows", "MANAGED", False)]
        columns = [(c.name, c.description, c.isPartition) for c in catalog.listColumns("d.t")]
        assert columns == [("id", "it's", False), ("k", None, True)]
    [(text,)], described = sql("SHOW CREATE TABLE d.t"), sql("DESCRIBE EXTENDED d.t")
    sql("DROP DATABASE d CASCADE", "CREATE DATABASE d", text)
    assert sql("DESCRIBE EXTENDED d.t") == described


def test_a_cached_view_is_computed_once(spark, sql):
    sql("CREATE TEMP VIEW v AS SELECT uuid()", "CACHE TABLE v")
    assert spark.catalog.isCached("v") and (rows := sql("TABLE v")) == sql("TABLE v")
    spark.catalog.uncacheTable("v")
    assert not spark.catalog.isCached("v") and spark.table("v").count() == len(rows)


@pytest.mark.parametrize("using", ["parquet", "delta", "iceberg"])
def test_a_stream_from_one_table_to_another(spark, spark_host, sql, tmp_path, using):
    sql(f"CREATE TABLE a (id INT, k STRING) USING {using}")
    for number in (1, 2):
        sql(f"INSERT INTO a VALUES ({number}, 'x')")
        writer = spark.readStream.table("a").select("k", "id").writeStream.format(using)
        writer.start = partial(writer.partitionBy("k").toTable, "b")
        with running(spark_host, writer, tmp_path / "checkpoint") as query:
            query.drain()
    assert sql("SELECT id, k FROM b") == [(1, "x"), (2, "x")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("CREATE TABLE t (a INT)", "TABLE_OR_VIEW_ALREADY_EXISTS"),
        ("CREATE TABLE no.u (a INT)", "there is no database no"),
        ("CREATE TABLE a.b.u (a INT)", "there is no catalog a"),
        ("CREATE TABLE u (a INT, A INT)", "the column A comes twice"),
        ("CREATE TABLE u (a INT, b INT) PARTITIONED BY (c)", "there is no column c"),
        ("CREATE TABLE u (a CHAR(3))", "CHAR, .* is not supported"),
        ("CREATE TABLE u (a INT DEFAULT 1)", "DEFAULT is not supported"),
        ("CREATE TABLE u (a BIGINT GENERATED ALWAYS AS IDENTITY)", "IDENTITY is not supported"),
        ("CREATE TABLE u (a INT, b DATE GENERATED ALWAYS AS (a)) USING delta", "Add a CAST"),
        ("CREATE TABLE u (a INT) CLUSTERED BY (a) INTO 2 BUCKETS", "CLUSTERED BY is not supp"),
        ("CREATE TABLE u (a INT) USING jdbc", "format jdbc is not supported"),
        ("CREATE TABLE u AS SELECT NULL a", "a has no type"),
        ("CREATE TABLE u USING csv AS SELECT array(1) a", "CSV"),
        ("INSERT INTO t VALUES (1, 2)", "the rows have 2 columns, and the table takes 1"),
        ("INSERT INTO t VALUES (10000000000)", "CAST_OVERFLOW"),
        ("DELETE FROM t", "Make it USING delta"),
        ("SELECT * FROM t VERSION AS OF 0", "has no history"),
        ("SELECT * FROM tt", "tt cannot be found. Did you mean t"),
        ("DROP DATABASE default", "cannot be dropped"),
        ("DROP VIEW t", "is a table"),
        ("USE nowhere", "there is no database nowhere"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(sql, text, problem):
    sql("CREATE TABLE t AS SELECT 1 a")
    with pytest.raises(PySparkException, match=problem):
        sql(text)
    assert sql("SHOW TABLES") == [("default", "t", False)] and sql("TABLE t") == [(1,)]
