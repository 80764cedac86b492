"""The parts of `tailrace migrate` that need no Spark. Real Spark is in e2e/test_migrate.py."""

import json
import uuid
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException
from tailrace.errors import Refused
from tailrace.spark.connect.survey import Survey
from tailrace.spark.migration.run import migrate_queries

from tests.support.local_spark import running


class Stopped:
    """The text files that Spark leaves after it has read one file in each of some batches."""

    def __init__(self, root, batches=1):
        self.root, self.checkpoint = root, root / "checkpoint"
        self.write("checkpoint/metadata", json.dumps({"id": str(uuid.uuid4())}))
        for n in range(batches):
            path = self.add(f"old {n}.json", -1)
            notes = {"batchWatermarkMs": 0, "conf": {}}
            self.log(f"checkpoint/offsets/{n}", notes, {"logOffset": n})
            self.log(f"checkpoint/commits/{n}", {"nextBatchWatermarkMs": 0})
            self.log(f"checkpoint/sources/0/{n}", {"path": path.as_uri(), "batchId": n})

    def write(self, key, text):
        (path := self.root / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def log(self, key, *lines):
        self.write(key, "\n".join(["v1", *map(json.dumps, lines)]))

    def add(self, name, value):
        return self.write(f"in/{name}", json.dumps({"a": value, "b": 0}) + "\n")

    def stream(self, spark):
        return spark.readStream.schema("a LONG, b LONG").json(str(self.root / "in"))

    def with_two_sums(self):
        self.write("checkpoint/state/0/0/1.delta", "")
        values = [[f"value{n}", "sum", '"long"'] for n in (0, 1)]
        store = {"operator": "0", "side": "", "folder": "0", "key": [], "value": values}
        self.write("export/stores.json", json.dumps([store]))
        (self.root / "export/0").mkdir()
        pq.write_table(pa.table({"value0": [10], "value1": [20]}), self.root / "export/0/0.parquet")
        return self

    def migrate(self, host, writer):
        with (
            mock.patch.object(host, "runtime", survey := Survey()),
            pytest.raises(PySparkException),
        ):
            writer.option("checkpointLocation", str(self.checkpoint)).start()
        return list(migrate_queries(survey.queries, lambda _: [self.root / "export"]))


def test_the_log_of_sparks_file_sink_goes_on_without_gaps(spark, spark_host, tmp_path):
    old = Stopped(tmp_path, batches=8)
    for n in range(8):
        old.log(f"out/_spark_metadata/{n}", {"path": f"file://{tmp_path}/out/{n}.json"})
    writer = old.stream(spark).where("a <> 0").writeStream.format("json")
    writer = writer.option("path", str(tmp_path / "out"))
    assert "goes on with batch 8" in old.migrate(spark_host, writer)[0]
    assert "migrated already" in old.migrate(spark_host, writer)[0]
    for value in (0, 1, 2):
        old.add(f"new-{value}.json", value)
        with running(spark_host, writer, old.checkpoint) as query:
            query.drain()
    logs = [tmp_path / "out/_spark_metadata" / name for name in ("8", "9.compact", "10")]
    assert [len(log.read_text().splitlines()) - 1 for log in logs] == [0, 9, 1]
    rows = spark.read.schema("a LONG").json(str(tmp_path / "out")).collect()
    assert sorted(row.a for row in rows) == [1, 2]


def test_a_checkpoint_that_spark_has_used_since_is_refused(spark, spark_host, tmp_path):
    old = Stopped(tmp_path)
    old.migrate(spark_host, writer := old.stream(spark).writeStream.format("noop"))
    old.log("checkpoint/offsets/1")
    with pytest.raises(PySparkException, match="Spark has run on"):
        running(spark_host, writer, old.checkpoint)


@pytest.mark.parametrize(
    ("key", "text", "said"),
    [
        ("offsets/1", "v1", "began batch 1 and did not commit"),
        ("offsets/0", "v1\n{", "damaged"),
        ("offsets/0", "", "damaged"),
        ("offsets/0", "v2\n{}", "only v1"),
        ("sources/0/0", 'v1\n{"path":"file:///elsewhere/a"}', "which is not in"),
        ("sources/0/0", "v1\n{", "damaged"),
    ],
)
def test_a_refusal_writes_nothing(spark, spark_host, tmp_path, key, text, said):
    (old := Stopped(tmp_path)).write(f"checkpoint/{key}", text)
    with pytest.raises(Refused, match=said):
        old.migrate(spark_host, old.stream(spark).writeStream.format("noop"))
    assert not (old.checkpoint / "_tailrace_checkpoint").exists()


def test_buffers_that_look_alike_are_taken_only_in_a_certain_order(spark, spark_host, tmp_path):
    old = Stopped(tmp_path).with_two_sums()
    sums = old.stream(spark).selectExpr("sum(b) AS y", "sum(a) AS x")

    def writer(frame):
        return frame.writeStream.format("memory").queryName("sums").outputMode("complete")

    with pytest.raises(Refused, match="which is which"):
        old.migrate(spark_host, writer(sums.select("x", "y")))
    old.migrate(spark_host, writer(sums))
    old.add("new.json", 1)
    with running(spark_host, writer(sums), old.checkpoint) as query:
        assert query.drain().rows() == [(10, 21)]


def test_state_in_many_parts_reaches_the_executors_that_own_it(spark, spark_host, tmp_path):
    old = Stopped(tmp_path).with_two_sums()
    [store] = json.loads((tmp_path / "export/stores.json").read_text())
    store |= {"key": [["key0", "a", '"long"']], "value": [["value0", "count", '"long"']]}
    old.write("export/stores.json", json.dumps([store]))
    for part in range(3):
        keys = list(range(part, 3000, 3))
        rows = pa.table({"key0": keys, "value0": keys})
        pq.write_table(rows, tmp_path / f"export/0/{part}.parquet")
    counts = old.stream(spark).groupBy("a").count()
    writer = counts.writeStream.format("memory").queryName("counts").outputMode("complete")
    assert "3,000 rows of state" in old.migrate(spark_host, writer)[0]
    old.add("new.json", 7)
    with running(spark_host, writer, old.checkpoint, executors=3) as query:
        assert query.drain().rows() == [(n, n + (n == 7)) for n in range(3000)]
