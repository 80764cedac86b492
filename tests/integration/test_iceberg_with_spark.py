"""Real Spark with Iceberg, as a second reader and writer. It needs a Spark of its own."""

import json
import threading
import time
import uuid

import pytest
from tailrace.connectors.iceberg import history
from tailrace.errors import Unavailable

from tests.support.iceberg_servers import RestCatalog, catalog_settings, real_spark, s3_settings
from tests.support.local import run, running

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]
COLUMNS = (
    "id BIGINT, `a b` STRING, d DECIMAL(20,2), ts TIMESTAMP, n TIMESTAMP_NTZ, day DATE, f DOUBLE, "
    "b BINARY, s STRUCT<x: INT, y: STRING>, l ARRAY<STRUCT<p: INT>>, m MAP<STRING, INT>"
)
ROWS = """
SELECT id, IF(id = 7, NULL, concat('é/', id % 2, repeat('x', 20))), id % 3 - 1.5,
  TIMESTAMP '1969-12-31 23:00:00' + make_interval(0, 0, 0, 0, int(id % 2)),
  TIMESTAMP_NTZ '2020-01-01 00:00:00', DATE '0001-02-02', IF(id = 8, double('NaN'), id / 2),
  binary(string(id % 2)), struct(int(id), 'y'), array(struct(int(id))), map('k', int(id))
FROM range({}, {})"""
PARTITIONS = "hours(ts), bucket(3, `a b`), truncate(100, d), years(day), b"


@pytest.fixture(scope="module")
def peer():
    with real_spark() as found:
        yield found


@pytest.fixture(scope="module")
def rest(tmp_path_factory, minio):
    minio.make_bucket(name := f"test-{uuid.uuid4().hex[:12]}")
    with RestCatalog(tmp_path_factory.mktemp("rest"), minio, f"s3://{name}").running() as server:
        yield server


class Both:
    """One table, which Spark and Tailrace reach by the same settings."""

    def __init__(self, peer, spark, settings, catalog):
        self.peer, self.spark, name = peer, spark, f"c{uuid.uuid4().hex[:8]}"
        self.catalog, self.name = name, f"{name}.db.{name}"
        self.place = {"table": f"db.{name}", "catalog": catalog | {"name": name}}
        for key, value in catalog_settings(name, **settings, **{"cache-enabled": "false"}).items():
            spark.conf.set(key, value)
            peer.run(f"spark.conf.set({key!r}, {value!r})")
        self.theirs(f"CREATE NAMESPACE IF NOT EXISTS {name}.db")

    def theirs(self, statement):
        return self.peer.sql(statement.replace("$T", self.name).replace("$C", self.catalog))

    def ours(self, statement):
        self.spark.sql(statement.replace("$T", self.name).replace("$C", self.catalog))

    def same_rows(self, condition="true"):
        query = f"SELECT to_json(struct(*)) AS j FROM {self.name} WHERE {condition}"
        found = sorted(row.j for row in self.spark.sql(query).collect())
        assert found == sorted(row["j"] for row in self.theirs(query))
        return list(map(json.loads, found))


@pytest.fixture
def both(request, peer, spark, tmp_path):
    catalog = {"type": getattr(request, "param", "hadoop"), "warehouse": str(tmp_path / "lake")}
    if catalog["type"] == "jdbc":
        catalog["uri"] = f"jdbc:sqlite:{tmp_path}/catalog.db"
    if catalog["type"] != "rest":
        return Both(peer, spark, catalog, catalog)
    request.getfixturevalue("bucket")
    catalog = {"type": "rest", "uri": request.getfixturevalue("rest").uri}
    return Both(peer, spark, catalog | s3_settings(request.getfixturevalue("minio")), catalog)


@pytest.mark.parametrize(
    ("both", "version"), [("hadoop", 1), ("jdbc", 2), ("rest", 3)], indirect=["both"]
)
def test_each_reads_what_the_other_writes(both, version):
    mode = "merge-on-read" if version > 1 else "copy-on-write"
    properties = f"'format-version' = '{version}', 'write.delete.mode' = '{mode}'"
    both.ours(
        f"CREATE TABLE $T ({COLUMNS}) PARTITIONED BY ({PARTITIONS}) TBLPROPERTIES ({properties})"
    )
    both.ours(f"INSERT INTO $T {ROWS.format(0, 24)}")
    both.theirs(f"INSERT INTO $T {ROWS.format(0, 24)}")
    partitions = both.theirs("SELECT file_count FROM $T.partitions")
    assert {row["file_count"] for row in partitions} == {2}
    both.theirs("DELETE FROM $T WHERE id IN (3, 4)")
    both.theirs("ALTER TABLE $T RENAME COLUMN s.x TO z")
    both.ours("ALTER TABLE $T ADD COLUMN s.x STRING")
    both.ours("ALTER TABLE $T ALTER COLUMN s.z TYPE BIGINT")
    if version < 3:
        both.ours("UPDATE $T SET f = -1 WHERE id = 9")
    assert len(both.same_rows()) == 44
    for condition in (
        "id = 5",
        "f < 0 OR isnan(f)",
        "`a b` LIKE 'é/1xxxxxxxxxxxxxxxxx%'",
        "d < 0",
        "s.z > 20",
    ):
        assert both.same_rows(condition)
    lineage = "SELECT _row_id, _last_updated_sequence_number, id FROM $T ORDER BY 1"
    before = both.theirs(lineage) if version == 3 else []
    both.ours(
        f"CALL $C.system.rewrite_data_files('{both.name}', options => map('rewrite-all', 'true'))"
    )
    both.ours(f"CALL $C.system.expire_snapshots('{both.name}', TIMESTAMP '2200-01-01')")
    assert len(both.same_rows()) == 44
    if version == 3:
        assert both.theirs(lineage) == before and len({row["_row_id"] for row in before}) == 44
    if version > 1:
        assert not both.theirs("SELECT * FROM $T.delete_files")
        both.ours("REPLACE TABLE $T AS SELECT id, 1 AS one FROM $T")
        both.theirs("INSERT INTO $T VALUES (-1, 1)")
        assert len(both.same_rows()) == 45


@pytest.mark.parametrize("both", ["hadoop", "jdbc", "rest"], indirect=True)
def test_both_write_and_both_stream_at_once(both, project):
    both.theirs("CREATE TABLE $T (k BIGINT) TBLPROPERTIES ('commit.retry.num-retries' = '50')")
    both.peer.run(
        f"seen = []\nstream = spark.readStream.table({both.name!r}).writeStream.foreachBatch("
        "lambda rows, _: seen.extend(row.k for row in rows.collect())"
        f").option('checkpointLocation', {str(project.root / 'theirs')!r}).start()"
    )
    inserts = (f"INSERT INTO $T VALUES ({key})" for key in range(-8, 0))
    (rival := threading.Thread(target=lambda: [*map(both.theirs, inserts)])).start()
    writing = project.spec(project.source("k BIGINT"), sink={"iceberg": both.place})
    location = {"location": str(project.root / "reader")}
    reading = project.spec({"name": "t", "iceberg": both.place}, checkpoint=location)
    with running(writing) as writer, running(reading) as reader:
        count = 0
        while rival.is_alive() or count < 60:
            project.add([{"k": count}])
            count += 1
            try:
                writer.drain()
            except Unavailable:
                writer.loop.recover()
            reader.drain()
            time.sleep(0.2 * rival.is_alive())
        writer.drain()
        expected = [*range(-8, count)]
        assert [key for (key,) in reader.drain().rows()] == expected
    assert (
        both.peer.run("stream.processAllAvailable(); stream.stop(); result = sorted(seen)")
        == expected
    )
    assert sorted(row["k"] for row in both.same_rows()) == expected
    assert both.theirs("SELECT 1 FROM $T.snapshots WHERE operation = 'replace'")


@pytest.mark.parametrize("both", ["hadoop", "rest"], indirect=True)
def test_spark_goes_on_with_a_table_whose_snapshots_have_expired(both, project, monkeypatch):
    monkeypatch.setattr(history, "KEPT_SNAPSHOTS", 5)
    monkeypatch.setattr(history, "SEGMENT_SNAPSHOTS", 4)
    both.theirs(
        "CREATE TABLE $T (k BIGINT) TBLPROPERTIES ('write.metadata.previous-versions-max' = '2')"
    )
    both.theirs("INSERT INTO $T VALUES (-1)")
    with running(project.spec(project.source("k BIGINT"), sink={"iceberg": both.place})) as writer:
        for key in range(45):
            project.add([{"k": key}])
            writer.drain()
    assert len(both.theirs("SELECT * FROM $T.snapshots")) <= 10
    both.theirs("INSERT INTO $T VALUES (45)")
    location = {"location": str(project.root / "reader")}
    reader = run(project.spec({"name": "t", "iceberg": both.place}, checkpoint=location))
    assert reader.rows() == [(key,) for key in range(-1, 46)]
    both.theirs(f"CALL $C.system.expire_snapshots('{both.name}', TIMESTAMP '2200-01-01')")
    assert len(both.same_rows()) == 47
