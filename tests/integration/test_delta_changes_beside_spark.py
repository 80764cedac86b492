"""Real Spark reads what MERGE, UPDATE, DELETE and overwrites leave, and changes the same tables."""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support import spark_delta

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

COLUMNS = "k INT NOT NULL, t TIMESTAMP, r STRUCT<a: DECIMAL(20,2), l: ARRAY<STRING>>, p STRING"
ROWS = """SELECT int(id) k, timestamp_micros(id * 40000000001) t,
    named_struct('a', CAST(id / 4 AS DECIMAL(20,2)), 'l', array(string(id), NULL)) r,
    nullif(concat('p ', id % 3), 'p 0') p FROM range({}, {}, 1, 2)""".format
STATEMENTS = [
    f"""MERGE WITH SCHEMA EVOLUTION INTO @ t
    USING (SELECT bigint(k) k, t, r, p, k * 2 more FROM ({ROWS(15, 24)})) s
    ON t.k = s.k WHEN MATCHED AND s.k = 16 THEN DELETE WHEN MATCHED THEN UPDATE SET *
    WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND k = 1 THEN UPDATE SET p = 'x'""",
    "UPDATE @ SET r.a = r.a + 1, t = t + INTERVAL 1 DAY WHERE t < '1970-01-04' AND p = 'p 2'",
    "DELETE FROM @ WHERE p IS NULL AND k > 8",
]
FEATURES = {
    "deletion vectors": "'delta.enableDeletionVectors' = true",
    "type widening": "'delta.enableTypeWidening' = true",
    "mapping by name": "delta.columnMapping.mode = 'name', delta.enableInCommitTimestamps = true",
    "mapping by id": "'delta.columnMapping.mode' = 'id', 'delta.checkpointPolicy' = 'v2'",
}


@pytest.fixture(scope="module")
def peer():
    with spark_delta.running() as running:
        yield running


@pytest.mark.parametrize("feature", FEATURES)
def test_the_same_statements_leave_the_same_rows_and_feed(spark, peer, tmp_path, feature):
    ours, theirs = (f"delta.`{tmp_path}/{name}`" for name in ("ours", "theirs"))
    create = spark.sql if feature == "mapping by name" else peer.sql
    create(
        f"CREATE TABLE {ours} ({COLUMNS}) USING delta PARTITIONED BY (p) "
        f"TBLPROPERTIES ('delta.enableChangeDataFeed' = true, {FEATURES[feature]})"
    )
    peer.sql(f"INSERT INTO {ours} {ROWS(0, 20)}", f"DELETE FROM {ours} WHERE k IN (2, 17)")
    shutil.copytree(tmp_path / "ours", tmp_path / "theirs")
    for statement in STATEMENTS:
        counts = spark.sql(statement.replace("@", ours)).first().asDict()
        assert [counts] == peer.sql(statement.replace("@", theirs))
    for query in (
        "SELECT * FROM @ ORDER BY k",
        "SELECT k FROM @ WHERE r.a > 4 AND t > '1970-01-09' ORDER BY k",
        "SELECT * EXCEPT (_commit_timestamp) FROM table_changes('@', 3) ORDER BY ALL",
    ):
        assert peer.sql(query.replace("@", ours)) == peer.sql(query.replace("@", theirs)) != []


def test_no_update_is_lost_while_both_merge(spark, peer, tmp_path):
    spark.sql("SELECT id k, 0 ours, 0 theirs FROM range(3)").write.save(str(tmp_path), "delta")
    merge = f"""MERGE INTO delta.`{tmp_path}` t USING (SELECT 1 k) s ON t.k = s.k
        WHEN MATCHED THEN UPDATE SET {{0}} = {{0}} + 1""".format

    def in_spark():
        done = 0
        while done < 3:
            try:
                peer.sql(merge("theirs"))
                done += 1
            except spark_delta.SparkError as error:
                assert "CONCURRENT" in str(error)

    with ThreadPoolExecutor() as pool:
        theirs, count = pool.submit(in_spark), 0
        while not wait([theirs], timeout=0.3 * 1.3**count).done:
            spark.sql(merge("ours"))
            count += 1
        theirs.result()
    found = peer.sql(f"SELECT ours, theirs FROM delta.`{tmp_path}` WHERE k = 1")
    assert found == [{"ours": count, "theirs": 3}]
