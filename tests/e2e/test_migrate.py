"""`tailrace migrate`, from the checkpoints of real Spark."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from tailrace.connectors.files.spark_log_writer import SparkLogWriter
from tailrace.storage import Storage

from tests.support import spark, spark_delta
from tests.support.processes import TAILRACE
from tests.support.servers import QUICK_JAVA_OPTIONS, or_skip
from tests.support.topics import Topic

JOB = Path(__file__).with_name("migrated_job.py")
ROCKSDB = {
    "spark.sql.streaming.stateStore.providerClass": (
        "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    )
}
BEFORE = [(1, "a", 1), (2, "b", 2), (75, "a", 4), (76, "a", 8)]
AFTER = [(3, "a", 100), (76, "a", 8), (80, "a", 18), (300, "c", 0)]
"""A late row, a duplicate, a row for the open window, and one that closes it."""
WINDOWS = [
    {"k": "a", "total": 1, "mean": 1.0},
    {"k": "a", "total": 30, "mean": 10.0},
    {"k": "b", "total": 2, "mean": 2.0},
]


class Job:
    def __init__(self, folder, *queries):
        self.folder, self.queries = folder, queries
        self.variables = {"TZ": "UTC", "JAVA_TOOL_OPTIONS": QUICK_JAVA_OPTIONS}
        (folder / "in").mkdir()
        with or_skip("Spark"):
            self.python = spark.python()

    def add(self, name, rows):
        lines = (json.dumps({"ts": 1_709_294_400 + s, "k": k, "v": v}) for s, k, v in rows)
        (self.folder / "in" / name).write_text("\n".join(lines) + "\n")

    def _run(self, *command, **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SPARK_")}
        done = subprocess.run(
            [*map(str, command), JOB, *self.queries],
            cwd=self.folder,
            env=environment | self.variables | variables,
            capture_output=True,
            text=True,
            timeout=600,
        )
        return done.returncode, done.stdout + done.stderr

    def on_spark(self, version=spark.VERSION, settings=None):
        python, libraries = spark.python(version), self.folder / "libraries"
        libraries.mkdir(exist_ok=True)
        for name in ("pandas", "numpy", "pyarrow", "dateutil", "pytz", "six", "setuptools"):
            for path in Path(sysconfig.get_path("purelib")).glob(f"{name}*"):
                (libraries / path.name).symlink_to(path)
        options = [f"--conf={k}={v}" for k, v in (spark_delta.QUICK | (settings or {})).items()]
        code, output = self._run(
            Path(python).with_name("spark-submit"),
            *options,
            PYSPARK_PYTHON=python,
            PYSPARK_DRIVER_PYTHON=python,
            PYTHONPATH=str(libraries),
            SPARK_LOCAL_IP="127.0.0.1",
        )
        assert code == 0, output

    def migrate(self):
        return self._run(*TAILRACE, "migrate", "--spark-python", self.python)

    def submit(self):
        return self._run(*TAILRACE, "submit", "--executors", 1)

    def move(self):
        """Migrates, and runs the rest of the input."""
        before = self.files()
        code, output = self.migrate()
        assert code == 0, output
        self.add("after.json", AFTER)
        code, said = self.submit()
        assert code == 0, said
        assert before.items() <= self.files().items()
        return output

    def files(self):
        paths = (p for name in ("checkpoints", "out") for p in (self.folder / name).rglob("*"))
        return {path: path.read_bytes() for path in paths if path.is_file()}

    def rows(self, query):
        """Those that the sink's log lists."""
        logs = (self.folder / "out" / query / "_spark_metadata").glob("[0-9]*")
        paths = {json.loads(e)["path"] for log in logs for e in log.read_text().splitlines()[1:]}
        texts = (Path(path.removeprefix("file://")).read_text() for path in paths)
        rows = [json.loads(line) for text in texts for line in text.splitlines()]
        return sorted(rows, key=lambda row: list(row.values()))


def test_a_job_goes_on_from_sparks_checkpoint(tmp_path):
    job = Job(tmp_path, "windows")
    job.add("before.json", BEFORE)
    job.on_spark()
    assert "goes on with batch 2. It has 3 rows of state." in job.move()
    assert job.rows("windows") == WINDOWS


@pytest.mark.long
@pytest.mark.parametrize(("version", "store"), [("3.5.6", {}), ("3.5.6", ROCKSDB)])
def test_from_spark_3(tmp_path, version, store):
    job = Job(tmp_path, "windows")
    job.add("before.json", BEFORE)
    job.on_spark(version, store)
    job.move()
    assert job.rows("windows") == WINDOWS


@pytest.mark.long
def test_python_state_is_carried_and_lists_are_rebuilt(tmp_path):
    job = Job(tmp_path, "remembered", "lists")
    job.add("before.json", BEFORE[2:])
    job.on_spark(settings=ROCKSDB)
    before = job.files()
    code, output = job.migrate()
    assert code == 1
    assert "collect_list" in output
    assert "onIncompatibleChange" in output
    assert job.files() == before

    job.variables["REBUILD"] = "yes"
    assert "Its first start rebuilds its state" in job.move()
    assert job.rows("lists") == [{"k": "a", "vs": [4, 8, 8, 18]}]
    expected = {"k": "a", "seen": 38, "first": "2024-03-01 12:01:15"}
    assert job.rows("remembered") == [expected]


@pytest.mark.long
def test_kafka_rate_and_delta_go_on(tmp_path, kafka):
    job, topic = Job(tmp_path, "kafka", "rate", "delta"), Topic(kafka)
    job.variables |= {"BROKER": kafka.address, "TOPIC": topic.name}
    jars = f"{spark.environment()['SPARK_KAFKA_JARS']}:{spark_delta.class_path()}"
    topic.send([1, 2, 3])
    write_deltalake(tmp_path / "table", pa.table({"v": [1, 2]}))
    job.on_spark(settings=spark_delta.SETTINGS | {"spark.driver.extraClassPath": jars})
    topic.send([4])
    topic.send([5], partition=1)
    write_deltalake(tmp_path / "table", pa.table({"v": [3]}), mode="append")
    job.move()

    read = [tuple(row.values()) for row in job.rows("kafka")]
    assert read == [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0)]
    values = sorted(row["value"] for row in job.rows("rate"))
    assert values
    assert values == list(range(len(values)))
    tables = QueryBuilder().register("t", DeltaTable(tmp_path / "out/delta"))
    rows = pa.table(tables.execute("SELECT v FROM t ORDER BY v").read_all())
    assert rows["v"].to_pylist() == [1, 2, 3]


@pytest.mark.long
def test_spark_reads_the_log_that_we_go_on_with(tmp_path):
    folder = Storage(tmp_path).open("out")
    folder.put("unlisted.json", b'{"v": -1}')
    for batch in (batches := [0, 1, 9, 12, 21]):
        folder.put(key := f"k=a b%3A/{batch}.json", b'{"v": %d}' % batch)
        for _ in range(2):
            SparkLogWriter(folder).add(batch, [key])
    with spark_delta.peer(spark.python(), spark_delta.QUICK) as peer:
        rows = peer.run(f"result = spark.read.json({folder.url!r}).sort('v').collect()")
    assert rows == [[batch, "a b:"] for batch in batches]
