"""Times every function, cast, format, sink and Python interface beside Spark, worst first.

Results are saved. Spark runs only the cases for which it has none at that size.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.answers.protobuf import spark_jar as protobuf_jar
from tests.answers.python import spark_environment
from tests.bench.everyday.measure import avro_jar
from tests.bench.sweep import calls, manifests, places, python, report, rows, streams
from tests.bench.sweep.timing import measured
from tests.support import servers, spark
from tests.support.processes import TAILRACE

FAMILIES = {"function": calls.functions, "cast": calls.casts}
FAMILIES |= {"format": streams.formats, "sink": streams.sinks, "python": python.interfaces}
"""What lists each family's cases. `job.TIMERS` and `manifests.TIMERS` say how to time one."""
JOB = Path(__file__).with_name("job.py")
_STREAMING = "org.apache.spark.sql.execution.streaming"
_SPARK_SETTINGS = {
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.timeType.enabled": "true",
    "spark.ui.enabled": "false",
    "spark.log.level": "OFF",
    "spark.driver.memory": "4g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # transformWithState works with no other store.
    "spark.sql.streaming.stateStore.providerClass": f"{_STREAMING}.state.RocksDBStateStoreProvider",
    # Without Hadoop's native library, the default manager starts processes for each file.
    "spark.sql.streaming.checkpointFileManagerClass": (
        f"{_STREAMING}.checkpointing.FileSystemBasedCheckpointFileManager"
    ),
    "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
}


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.sweep", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", metavar="REGEX", help="families, or functions and other subjects")
    add("--rows", nargs="+", type=int, default=[200_000], help="each size is a sweep of its own")
    add("--interfaces", nargs="+", choices=["pyspark", "manifest"], default=["pyspark"])
    add("--spark", choices=["missing", "again", "never"], default="missing", help="when it runs")
    add("--runs", type=int, default=1, help="timed runs of a case, of which the shortest counts")
    add("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine")
    add("--worst", type=int, default=60, help="how many cases to list")
    add("--results", type=Path, default=servers.CACHE / "bench" / "sweep.json")
    add("--report", action="store_true", help="only show the saved results")
    return parser.parse_args()


def chosen(only):
    cases = [case for listed in FAMILIES.values() for case in listed()]
    wanted = re.compile("|".join(only or [".*"])).fullmatch
    return [case for case in cases if wanted(case["family"]) or wanted(case["subject"])]


def results_of(side, cases, folder, runs):
    """Each engine gets one task at a time, so that a ratio is one of cores."""
    lacks = {case["name"]: case["lacks"][side] for case in cases if side in case.get("lacks", {})}
    yield from ((name, {"lacks": reason}) for name, reason in lacks.items())
    cases = [case for case in cases if case["name"] not in lacks]
    if side == "manifest" or not cases:
        for case in cases:
            yield case["name"], measured(manifests.TIMERS[case["family"]], str(folder), runs, case)
        return
    command = [*TAILRACE, "submit", "--executors", "1"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "TZ": "UTC"}
    if side == "spark":
        environment = spark_environment()
        command = [Path(environment["SPARK_HOME"], "bin", "spark-submit"), "--master=local[1]"]
        command += [f"--conf={key}={value}" for key, value in _SPARK_SETTINGS.items()]
        has_jar = re.compile("avro|protobuf").search
        if any("kafka" in case.get("servers", ()) or has_jar(case["name"]) for case in cases):
            jars = [spark.environment()["SPARK_KAFKA_JARS"], avro_jar(), protobuf_jar()]
            command += [f"--driver-class-path={':'.join(map(str, jars))}"]
    (listed := folder.with_suffix(".json")).write_text(json.dumps(cases))
    command += [JOB, listed, folder, str(runs)]
    with (
        folder.with_suffix(".log").open("w+") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as job,
    ):
        for line in job.stdout:
            if line.startswith(b'{"name"'):
                yield (result := json.loads(line)).pop("name"), result
        if job.wait():
            log.seek(0)
            raise SystemExit(f"The job failed on {side}:\n{log.read()[-3000:]}")


def sweep(given, cases, count, saved):
    """Adds to the results that are saved for this size."""
    known = saved.get("spark", {}) if given.spark == "missing" else {}
    known = {name for name, result in known.items() if "lacks" not in result}
    work = dict.fromkeys(given.interfaces, cases)
    if given.spark != "never" and (new := [case for case in cases if case["name"] not in known]):
        work["spark"] = new
    with tempfile.TemporaryDirectory(prefix="sweep-") as scratch, ExitStack() as stack:
        folder = rows.write(Path(scratch, "orders"), count)
        places.with_servers(cases, stack)
        for case in cases:
            if case.get("reads") and "manifest" not in case["lacks"]:
                case["input"] = stack.enter_context(manifests.written(str(folder), case))
        for side, its_cases in work.items():
            for name, result in results_of(side, its_cases, folder, given.runs):
                saved.setdefault(side, {})[name] = result


def main():
    given = arguments()
    cases = chosen(given.only)
    if not cases:
        raise SystemExit(f"No case is of {' or '.join(given.only)}.")
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    given.results.parent.mkdir(parents=True, exist_ok=True)
    for count in given.rows:
        saved = results.setdefault(str(count), {})
        try:
            if not given.report:
                sweep(given, cases, count, saved)
        finally:
            given.results.write_text(json.dumps(results))
        for interface in given.interfaces:
            done = saved.get(interface, {})
            ours = {case["name"]: done[case["name"]] for case in cases if case["name"] in done}
            print(f"\n{count:,} rows through {interface}, by {given.clock} time\n")
            theirs = saved.get("spark", {})
            print("\n".join(report.lines(ours, theirs, count, given.clock, given.worst)))


if __name__ == "__main__":
    main()
