"""Real Spark with Delta Lake, as a second reader and writer of tables."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import spark
from tests.support.servers import CACHE, QUICK_JAVA_OPTIONS, or_skip, run_tool

_VERSION = "4.5.0"
_JARS = ("delta-spark_4.3_2.13", "delta-storage", "delta-kernel-api", "delta-kernel-defaults")
SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
QUICK = {
    "spark.master": "local[1]",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.driver.extraJavaOptions": QUICK_JAVA_OPTIONS,
}
_PEER = """
import json, os, sys
from pyspark.sql import SparkSession
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
builder = SparkSession.builder.config(map=json.loads(sys.argv[1]))
scope = {"spark": builder.getOrCreate()}
for line in sys.stdin:
    try:
        exec(json.loads(line), scope)
        reply = {"result": scope.pop("result", None)}
    except Exception as error:
        reply = {"error": str(error)}
    print(json.dumps(reply), file=replies, flush=True)
"""


class SparkError(Exception):
    pass


def class_path():
    """Only Delta's own jars. Spark has its own versions of what they depend on."""
    folder = CACHE / "spark-delta"
    folder.mkdir(parents=True, exist_ok=True)
    jars = {name: folder / f"{name}-{_VERSION}.jar" for name in _JARS}
    for name in (name for name, jar in jars.items() if not jar.exists()):
        options = [f"-Dartifact=io.delta:{name}:{_VERSION}", f"-DoutputDirectory={folder}"]
        run_tool("mvn", "-q", "-B", "dependency:copy", *options, cwd=folder)
    return ":".join(map(str, jars.values()))


class Peer:
    def __init__(self, process):
        self._process = process

    def run(self, code):
        """Runs Python that may use `spark`, and returns what it assigned to `result`, as JSON."""
        print(json.dumps(code), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline() or '{"error": "Spark has ended."}')
        if "error" in reply:
            raise SparkError(reply["error"])
        return reply["result"]

    def sql(self, *statements):
        """The last statement's rows, as dicts of what `to_json` makes of them."""
        for statement in statements[:-1]:
            self.run(f"spark.sql({statement!r})")
        rows = self.run(f"result = spark.sql({statements[-1]!r}).toJSON().collect()")
        return [json.loads(row) for row in rows]


@contextmanager
def running(tuning=QUICK):
    """By default it is tuned to start soon, and not to run fast."""
    with or_skip("Spark with Delta Lake"):
        python, settings = spark.python(), {"spark.driver.extraClassPath": class_path()}
    with peer(python, SETTINGS | tuning | settings) as running_spark:
        yield running_spark


@contextmanager
def peer(python, settings):
    variables = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": python, "TZ": "UTC"}
    with (
        tempfile.TemporaryDirectory() as folder,
        (Path(folder) / "spark.log").open("w") as log,
        subprocess.Popen(
            [python, "-c", _PEER, json.dumps(settings)],
            env={k: v for k, v in os.environ.items() if not k.startswith("SPARK_")} | variables,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        yield Peer(process)
