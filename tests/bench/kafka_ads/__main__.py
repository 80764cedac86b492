"""Ad count from Kafka: as a manifest, as a PySpark job, and that job on Spark."""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from confluent_kafka.admin import AdminClient

from tests.bench import data, trial
from tests.bench.kafka_ads import program, topics
from tests.bench.report import table
from tests.support import schema_registry, servers, spark

ENGINES = ("Manifest", "PySpark", "Spark")


class Engine(trial.Engine):
    def command(self, cores):
        if self.name == "Spark":
            _, environment = super().command(cores)
            avro = [f"org.apache.spark:spark-avro_2.13:{spark.VERSION}"]
            jar = next(servers.maven_jars("spark-avro", avro).glob("spark-avro*"))
            environment["BENCH_JARS"] += f":{jar}"
            return [spark.python(), "-m", program.__name__, self.name, cores], environment
        submit = ["-m", "tailrace", "submit", "--executors", cores] * (self.name == "PySpark")
        root = {"PYTHONPATH": str(Path(__file__).parents[3]), "TZ": "UTC"}
        return [self._python, *submit, program.__file__, self.name, cores], os.environ | root


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.kafka_ads", description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=4_000_000)
    add("--only", nargs="+", choices=topics.KINDS, default=list(topics.KINDS))
    add("--engines", nargs="*", choices=ENGINES, default=ENGINES)
    add("--repeats", type=int, default=3, help="timed runs of each")
    add("--python", default=sys.executable, help="that of another version of Tailrace")
    add("--brokers", help="a running Kafka, which keeps the topics for the next time")
    return parser.parse_args()


def prepared(given, stack):
    """A run for each kind of input."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ads-")))
    if given.brokers:
        admin = AdminClient({"bootstrap.servers": given.brokers})
        kafka = SimpleNamespace(address=given.brokers, admin=admin)
    else:
        kafka = stack.enter_context(servers.Kafka(folder).running())
    servers.write_certificate(folder, "127.0.0.1")
    registry = stack.enter_context(schema_registry.serving(folder))
    os.environ.update(registry.variables)
    names, runs = {kind: f"ads-{given.rows}-{kind}" for kind in given.only}, {}
    existing = kafka.admin.list_topics().topics
    missing = {kind: topic for kind, topic in names.items() if topic not in existing}
    data.generate(folder, given.rows if missing else 0)
    topics.fill(kafka, missing, folder, registry.add("ads", program.AVRO))
    for kind, topic in names.items():
        registry.add(f"{topic}-value", program.AVRO)
        runs[kind] = program.Run(
            brokers=kafka.address,
            topic=topic,
            campaigns=f"{folder}/campaigns",
            registry=registry.url if kind.startswith("avro") else None,
        )
    return runs


def measure(name, runs, given):
    """The kinds take turns, after a round to warm up."""
    with Engine(name, python=given.python) as engine:
        _, *rounds = ([engine.ask(run) for run in runs.values()] for _ in range(given.repeats + 1))
    return dict(zip(runs, map(trial.summary, zip(*rounds, strict=True)), strict=True))


def main():
    given = arguments()
    with ExitStack() as stack:
        runs = prepared(given, stack)
        results = {name: measure(name, runs, given) for name in given.engines}
    for has_bad in (False, True):
        kinds = [kind for kind in runs if kind.endswith("bad") == has_bad]
        answers = {(n, kind): each[kind]["answer"] for n, each in results.items() for kind in kinds}
        if len(set(answers.values())) > 1:
            sys.exit(f"The answers differ: {answers}")

    def cell(result):
        rate, cpu_us = given.rows / result["seconds"] / 1e6, result["cpu_s"] / given.rows * 1e6
        return f"{rate:.2f} ({cpu_us:.2f} µs)"

    rows = [[topics.KINDS[kind], *(cell(each[kind]) for each in results.values())] for kind in runs]
    print(f"{given.rows:,} rows, {len(trial.CORES)} cores, Spark {spark.VERSION}\n")
    print(table(["M rows/s (the engine's CPU time for a row)", *results], rows))


if __name__ == "__main__":
    main()
