"""Everyday PySpark jobs beside Spark. See docs/performance.md for the method."""

import argparse
import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from tests.bench.everyday import answers, shop
from tests.bench.everyday.job import JOBS
from tests.bench.everyday.measure import Engine, avro_jar
from tests.bench.report import table
from tests.bench.suite import failure
from tests.bench.trial import CORES
from tests.support import servers, spark

ENGINES = ("Tailrace", "Spark")


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.everyday", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    add("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    add("--rows", type=int, default=1_000_000)
    add("--repeats", type=int, help="timed runs; by default three, or fewer if they are long")
    add("--timeout", type=float, default=180, help="seconds for one run")
    add("--data", type=Path, default=servers.CACHE / "everyday", help="keeps the generated input")
    results = servers.CACHE / "bench" / "everyday"
    add("--results", type=Path, default=results, help="a folder, which several runs may share")
    add("--report", action="store_true", help="only show the saved results")
    add("--install", action="store_true", help="only fetch Spark and Kafka")
    return parser.parse_args()


def generated(folder, rows):
    if not (target := folder.resolve() / str(rows)).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            shop.generate(draft := Path(scratch, "draft"), rows)
            if not target.exists():  # Another run may have been quicker.
                draft.rename(target)
    return target


def measure(given, results):
    """Each result has its own file, so that runs of different parts add up."""
    folder, kafka = generated(given.data, given.rows), None
    with ExitStack() as stack:
        if any(JOBS[name].uses_kafka for name in given.only):
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="everyday-"))
            kafka = stack.enter_context(servers.Kafka(home).running())
            shop.fill_topics(kafka, folder)
        for engine_name in given.engines:
            with Engine(engine_name, timeout_s=given.timeout) as engine:
                for name in given.only:
                    try:
                        result = engine.time(name, folder, kafka, given.repeats)
                    except Exception as error:
                        result = failure(error)
                    (results / f"{name}.{engine_name}.json").write_text(json.dumps(result))
                    outcome = "failed" if "error" in result else f"{result['seconds']:.2f} s"
                    print(f"{engine_name}, {name}: {outcome}", file=sys.stderr)


def problem(name, results):
    for engine, result in zip(ENGINES, results, strict=True):
        if result is None:
            return f"{engine} has not run it"
        if "error" in result:
            return f"{engine} failed: {result['error'].strip()[-600:]}"
    return answers.difference(JOBS[name], *(result["answer"] for result in results))


def report(folder):
    """The table, with the worst job first, and what is wrong with the jobs that it leaves out."""
    ratios, rows, problems = {}, {}, []
    for name, job in JOBS.items():
        paths = [folder / f"{name}.{engine}.json" for engine in ENGINES]
        ours, theirs = (json.loads(p.read_text()) if p.exists() else None for p in paths)
        if found := problem(name, [ours, theirs]):
            problems.append(f"{name}: {found}")
            continue
        ratios[name], cpu_ratio = (theirs[key] / ours[key] for key in ("seconds", "cpu_s"))
        times = [f"{each['seconds']:.2f} s" for each in (ours, theirs)]
        rows[name] = [f"`{name}`", job.title, *times, f"{ratios[name]:.2f}", f"{cpu_ratio:.2f}"]
    if not ratios:
        return "No job has an answer that both engines agree on.", problems
    order = sorted(ratios, key=ratios.get)
    heads = ["Job", "What it does", *ENGINES, "Times Spark", "By CPU time"]
    summary = (
        f"The geometric mean of {len(ratios)} jobs is {geometric_mean(ratios.values()):.2f} times "
        f"Spark. The worst is `{order[0]}`, at {ratios[order[0]]:.2f}."
    )
    return f"{table(heads, [rows[name] for name in order])}\n\n{summary}", problems


def main():
    given = arguments()
    if given.install:
        spark.environment(), avro_jar(), servers.maven_jars("kafka", servers.KAFKA_JARS)
        return
    (results := given.results / str(given.rows)).mkdir(parents=True, exist_ok=True)
    if not given.report:
        measure(given, results)
    text, problems = report(results)
    problems = [each for each in problems if each.partition(":")[0] in given.only]
    print(f"{given.rows:,} orders, {len(CORES)} cores, Spark {spark.VERSION}\n")
    print("\n\n".join([text, *problems]))
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
