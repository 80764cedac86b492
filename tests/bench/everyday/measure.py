"""Timing the jobs on one engine."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

from tests.answers.python import spark_environment
from tests.bench import data, trial
from tests.bench.everyday import answers, program
from tests.bench.everyday.job import JOBS, Run
from tests.support import spark
from tests.support.processes import TAILRACE
from tests.support.servers import maven_jars
from tests.support.topics import read_topic

_FIRST_JOBS = ("json_explode", "many_groups")


def avro_jar():
    jars = maven_jars("spark-avro", [f"org.apache.spark:spark-avro_2.13:{spark.VERSION}"])
    return next(jars.glob("spark-avro*"))


class Engine(trial.Engine):
    def command(self, cores):
        arguments = [program.__file__, self.name, cores]
        if self.name == "Tailrace":
            root = {"PYTHONPATH": str(Path(__file__).parents[3]), "TZ": "UTC"}
            return [*TAILRACE, "submit", "--executors", cores, *arguments], os.environ | root
        _, environment = super().command(cores)
        environment["BENCH_JARS"] += f":{avro_jar()}"
        # This interpreter has pandas and pyarrow, which Spark's own lacks.
        command = [sys.executable, "-m", program.__name__, *arguments[1:]]
        return command, environment | spark_environment()

    def time(self, name, folder, kafka, repeats):
        """The medians of warm runs. Without `repeats`, a long run is not repeated."""
        for first in () if self.is_running else _FIRST_JOBS:
            self._once(first, folder / "full")
        self._once(name, folder / "warm", kafka)
        runs = [self._once(name, folder / "full", kafka, digests=True)]
        while len(runs) < (repeats or trial.MOST_RUNS):
            if not repeats and sum(run["seconds"] for run in runs) > trial.ENOUGH_S:
                break
            runs.append(self._once(name, folder / "full", kafka))
        medians = {key: statistics.median(run[key] for run in runs) for key in ("seconds", "cpu_s")}
        return medians | {"runs": [run["seconds"] for run in runs], "answer": runs[0]["answer"]}

    def _once(self, name, folder, kafka=None, digests=False):
        job = JOBS[name]
        with tempfile.TemporaryDirectory(prefix="everyday-") as root:
            run = Run(name=name, data=str(folder), root=root, brokers=kafka and kafka.address)
            if job.writes_kafka:
                data.create_topic(kafka, run.out_topic)
            reply = self.ask(run)
            if digests:
                output = _messages(kafka, run.out_topic) if job.writes_kafka else _files(run.out)
                reply["answer"] = answers.digest(job, output)
                if not reply["answer"]["rows"]:
                    raise trial.Failed("its answer is empty")
        return reply


def _files(folder):
    if not (paths := [str(path) for path in Path(folder).rglob("part-*.parquet")]):
        raise trial.Failed("it wrote no files")
    return paths


def _messages(kafka, topic):
    messages = list(read_topic(kafka, topic))
    return pa.table({"key": [m.key() for m in messages], "value": [m.value() for m in messages]})
