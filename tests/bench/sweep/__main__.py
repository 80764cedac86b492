"""Times every function and cast beside Spark, and lists the worst first.

Results are saved. Spark runs only the cases for which it has none at that size.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.answers.python import spark_environment
from tests.bench.sweep import calls, manifests, report, rows
from tests.bench.sweep.timing import measured
from tests.support import servers
from tests.support.processes import TAILRACE

FAMILIES = {"function": calls.functions, "cast": calls.casts}
"""What lists each family's cases. `job.TIMERS` and `manifests.TIMERS` say how to time one."""
JOB = Path(__file__).with_name("job.py")
_SPARK_SETTINGS = {
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.timeType.enabled": "true",
    "spark.ui.enabled": "false",
    "spark.log.level": "OFF",
    "spark.driver.memory": "4g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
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
    if side == "manifest":
        for case in cases:
            if timer := manifests.TIMERS.get(case["family"]):
                yield case["name"], measured(timer, str(folder), runs, case)
        return
    command = [*TAILRACE, "submit", "--executors", "1"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "TZ": "UTC"}
    if side == "spark":
        environment = spark_environment()
        command = [Path(environment["SPARK_HOME"], "bin", "spark-submit"), "--master=local[1]"]
        command += [f"--conf={key}={value}" for key, value in _SPARK_SETTINGS.items()]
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
    known = saved.setdefault("spark", {}) if given.spark == "missing" else {}
    work = dict.fromkeys(given.interfaces, cases)
    if given.spark != "never" and (new := [case for case in cases if case["name"] not in known]):
        work["spark"] = new
    with tempfile.TemporaryDirectory(prefix="sweep-") as scratch:
        folder = rows.write(Path(scratch, "orders"), count)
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
            spark = saved.get("spark", {})
            print("\n".join(report.lines(ours, spark, count, given.clock, given.worst)))


if __name__ == "__main__":
    main()
