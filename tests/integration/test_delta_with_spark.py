"""Real Spark writes Delta tables and streams from them, and we must get the same rows."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from pyspark.errors import PySparkException
from tailrace.connectors.delta import checkpoints
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import existing
from tailrace.errors import QueryError
from tailrace.storage import Storage

from tests.support import local, local_spark, spark_delta

pytestmark = pytest.mark.long

AS_JSON = "to_json(struct(*)) AS row"
STREAM = """
rows = []
query = (
    spark.readStream.options(**{options}).load({path!r}, "delta").selectExpr({select!r})
    .writeStream.trigger(availableNow=True).option("checkpointLocation", {checkpoint!r})
    .foreachBatch(lambda frame, _: rows.extend(each.row for each in frame.collect())).start()
)
try:
    query.awaitTermination()
    result = rows, ""
except Exception as error:
    result = rows, str(error)
"""
ROWS = """
    SELECT id AS k, int(id % 2) AS p, concat('v ', id) AS `v`, id / 3 AS x,
        CAST(id / 7 AS DECIMAL(20, 4)) AS d, timestamp_seconds(id * 100000) AS t,
        named_struct('a', id, 'b', array(named_struct('c', id))) AS s, map('m', id) AS m
    FROM range({}, {})"""
PROPERTIES = {
    "plain": {},
    "names": {"delta.columnMapping.mode": "name", "delta.enableInCommitTimestamps": "true"},
    "ids": {
        "delta.columnMapping.mode": "id",
        "delta.enableDeletionVectors": "true",
        "delta.checkpointPolicy": "v2",
    },
}


@pytest.fixture(scope="module")
def peer():
    with spark_delta.running() as running:
        yield running


class Both:
    """One table, read by both engines."""

    def __init__(self, peer, spark, host, folder):
        self.peer, self.spark, self.host, self.folder = peer, spark, host, folder
        self.path = str(folder / "the table")

    def sql(self, *statements):
        return self.peer.sql(*(re.sub(r"\bT\b", f"delta.`{self.path}`", s) for s in statements))

    def create(self, properties):
        properties = properties | {"delta.enableChangeDataFeed": "true"}
        listed = ", ".join(f"{name!r} = {value!r}" for name, value in properties.items())
        self.sql(
            f"CREATE TABLE T USING delta PARTITIONED BY (p) "
            f"TBLPROPERTIES ({listed}, 'delta.checkpointInterval' = '4') AS {ROWS.format(0, 0)}",
            f"INSERT INTO T {ROWS.format(0, 20)}",
        )

    def read(self, **options):
        frame = f"spark.read.options(**{options}).load({self.path!r}, 'delta')"
        rows = f"[each.row for each in {frame}.selectExpr({AS_JSON!r}).collect()]"
        ours = self.spark.read.options(**options).load(self.path, "delta").selectExpr(AS_JSON)
        found = Counter(each.row for each in ours.collect())
        assert found == Counter(self.peer.run(f"result = {rows}"))
        return found

    def stream(self, name, **options):
        """Each engine's new rows, and its error's class. Each has a checkpoint of that name."""
        places = {"path": self.path, "checkpoint": str(self.folder / f"spark-{name}")}
        theirs, error = self.peer.run(STREAM.format(options=options, select=AS_JSON, **places))
        frame = self.spark.readStream.options(**options).load(self.path, "delta")

        writer = frame.selectExpr(AS_JSON).writeStream.format("memory").queryName(name)
        try:
            with local_spark.running(self.host, writer, self.folder / name) as query:
                query.drain()
        except QueryError as ours:
            kind = re.search(r"\[(DELTA_\w+)\]", str(ours))[1]
            assert kind in error
            return kind
        assert not error
        assert Counter(row for (row,) in query.rows()) == Counter(theirs)
        return len(theirs)


@pytest.fixture
def both(peer, spark, spark_host, tmp_path):
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    return Both(peer, spark, spark_host, tmp_path)


@pytest.mark.parametrize("kind", PROPERTIES)
def test_streams_and_reads_give_spark_s_rows(both, kind):
    both.create(PROPERTIES[kind])
    both.sql("DELETE FROM T WHERE k = 3")
    streams = {
        "plain": {},
        "skipping": {"skipChangeCommits": "true"},
        "ignoring": {"ignoreChanges": "true"},
        "feed": {"readChangeFeed": "true"},
    }
    assert {both.stream(name, **options) for name, options in streams.items()} == {19}
    both.sql(f"INSERT INTO T {ROWS.format(20, 30)}", "OPTIMIZE T")
    assert both.stream("plain") == 10
    both.sql(
        "UPDATE T SET x = -1 WHERE k = 4",
        "DELETE FROM T WHERE k IN (5, 6)",
        "DELETE FROM T WHERE k = 8",
        f"MERGE INTO T t USING ({ROWS.format(28, 33)}) n ON t.k = n.k "
        "WHEN MATCHED THEN UPDATE SET v = 'merged' WHEN NOT MATCHED THEN INSERT *",
        "RESTORE TABLE T TO VERSION AS OF 6",
        "DELETE FROM T WHERE p = 1",
        f"INSERT INTO T {ROWS.format(40, 42)}",
    )
    found = {name: both.stream(name, **options) for name, options in streams.items()}
    assert found["plain"] == "DELTA_SOURCE_TABLE_IGNORE_CHANGES" and found["skipping"] == 12
    assert both.read() and both.read(versionAsOf=7)
    assert both.read(readChangeFeed="true", startingVersion=0)
    times = [row["timestamp"] for row in both.sql("DESCRIBE HISTORY T")]
    assert both.read(timestampAsOf=times[3])
    assert both.read(readChangeFeed="true", startingTimestamp=times[5], endingTimestamp=times[2])


def test_renamed_dropped_and_widened_columns(both):
    both.create(PROPERTIES["names"] | {"delta.enableTypeWidening": "true"})
    assert both.stream("all") == 20
    both.sql("ALTER TABLE T ADD COLUMNS (n INT, s.more INT)", "UPDATE T SET n = 1 WHERE k = 1")
    assert both.stream("all", ignoreChanges="true") == 10
    both.sql(
        "ALTER TABLE T RENAME COLUMN v TO `a b.c`",
        "ALTER TABLE T RENAME COLUMN p TO q",
        "ALTER TABLE T RENAME COLUMN s.a TO z",
        "ALTER TABLE T DROP COLUMN x",
        "ALTER TABLE T ADD COLUMN x STRING",
        "ALTER TABLE T ALTER COLUMN n TYPE DECIMAL(20, 2)",
        "INSERT INTO T (k, q, n) VALUES (50, 7, 1.25)",
    )
    assert both.stream("all") == "DELTA_STREAMING_INCOMPATIBLE_SCHEMA_CHANGE"
    assert both.stream("new") == 21 and both.read() and both.read(versionAsOf=1)
    allowed = {f"allowSourceColumn{kind}": "always" for kind in ("Rename", "Drop", "TypeChange")}
    frame = both.spark.readStream.options(**allowed).load(both.path, "delta").selectExpr(AS_JSON)
    writer = frame.writeStream.format("memory").queryName("all")
    with local_spark.running(both.host, writer, both.folder / "all") as query:
        assert query.drain().rows() == [('{"k":50,"q":7,"n":1.25}',)]


def test_every_kind_of_partition_value_and_a_shallow_clone(both):
    both.sql(
        "CREATE TABLE T USING delta PARTITIONED BY (a, b, c, d, e, f, g, h) AS SELECT k, "
        "nullif('a/b: 50% é', s) a, k > 0 b, k / 3 c, date'0001-02-03' d, 1e-10BD e, "
        "timestamp'2024-03-01 12:00:00.000001' f, timestamp_ntz'1969-03-01 12:00:00.5' g, "
        "double('NaN') h, parse_json('{\"a\": [1]}') v "
        "FROM VALUES (0, ''), (1, 'a/b: 50% é') t(k, s)"
    )
    assert both.read() and both.stream("all") == 2
    original, both.path = both.path, str(both.folder / "clone")
    both.sql(f"CREATE TABLE T SHALLOW CLONE delta.`{original}`")
    assert both.read()


def test_spark_reads_what_upkeep_leaves(both):
    both.create(PROPERTIES["ids"])
    both.sql(f"INSERT INTO T {ROWS.format(20, 30)}", "DELETE FROM T WHERE k IN (1, 2)")
    before, table = both.read(), f"delta.`{both.path}`"
    assert both.stream("all") == 28
    both.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    for statement in ("OPTIMIZE {}", "OPTIMIZE {} ZORDER BY (k, v)", "VACUUM {} RETAIN 0 HOURS"):
        both.spark.sql(statement.format(table)).collect()
    assert both.read() == before and both.stream("all") == 0
    with pytest.raises(PySparkException, match="VACUUM"):
        both.spark.sql(f"RESTORE TABLE {table} TO VERSION AS OF 1").collect()
    both.sql("DELETE FROM T WHERE k = 9")
    both.spark.sql(f"RESTORE TABLE {table} TO VERSION AS OF 7").collect()
    log = both.folder / "the table" / "_delta_log"
    checkpoints.write_checkpoint(existing(TableFolder.at(both.path, Storage(both.folder))))
    for statement in ("DESCRIBE HISTORY", "DESCRIBE DETAIL"):
        ours = both.spark.sql(f"{statement} {table}").selectExpr(AS_JSON).collect()
        assert [json.loads(each.row) for each in ours] == both.sql(f"{statement} T")
    for version in range(9):
        for file in log.glob(f"{version:020}.*"):
            file.unlink()
    both.peer.run("spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()")
    assert both.read() == before


def test_streaming_while_both_write_and_compact(both, project):
    both.sql("CREATE TABLE T (k INT) USING delta")
    sink = project.spec(project.source("k INT"), sink={"delta": {"path": both.path}})
    source = {"name": "t", "delta": {"path": both.path}}
    silver = project.spec(source, checkpoint={"location": str(both.folder / "silver")})
    with local.running(sink) as writing, local.running(silver) as reading:
        with ThreadPoolExecutor(1) as thread:
            for turn in range(5):
                theirs = thread.submit(both.sql, f"INSERT INTO T VALUES ({-1 - turn})")
                for k in range(turn * 12, turn * 12 + 12):
                    project.add([{"k": k}])
                    writing.drain(), reading.drain()
                    wait([theirs], 0.2)
                theirs.result()
        assert reading.drain().rows() == [(k,) for k in range(-5, 60)]
    assert both.stream("late") == both.stream("early", startingVersion=0) == 65
    assert "OPTIMIZE" in {row["operation"] for row in both.sql("DESCRIBE HISTORY T")}
