"""Running workloads on an engine in a process of its own, and taking digests of their answers."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import duckdb
import psutil

from tests.bench import flink
from tests.bench.engines import REPLY, Job
from tests.support import spark

CORES = sorted(os.sched_getaffinity(0))
WARM_UP_SHARE = 0.2
MOST_RUNS, ENOUGH_S = 3, 3.0
_HEAP = "6g"
_CLOSING_MS = 2 * 86_400_000


class Failed(Exception):
    pass


class Engine:
    """Tailrace, Spark or Flink. It starts with its first job, and again if one has killed it."""

    def __init__(self, name, cores=CORES, *, timeout_s=600, is_lean=False, python=sys.executable):
        """A JVM that `is_lean` has its default collector, and takes memory only as it needs it."""
        self.name, self._cores, self._timeout_s = name, cores, timeout_s
        self._java_options = [] if is_lean else [f"-Xms{_HEAP}", "-XX:+UseParallelGC"]
        self._process, self._python = None, python

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            with suppress(OSError, psutil.TimeoutExpired):
                self._process.stdin.close()
                self._process.wait(30)
            self._kill()

    @property
    def is_running(self):
        return self._process is not None

    def measure(self, workload, folder, repeats=None, warm_up=None, **options):
        """The median time, warm. Without `repeats`, a long run is not repeated. `warm_up` has the
        options that differ for the run before those."""
        if not self._process:
            self.run(workload, folder, **options)
        self.run(workload, folder, share=WARM_UP_SHARE, **options | (warm_up or {}))
        runs = []
        while len(runs) < (repeats or MOST_RUNS):
            runs.append(self.run(workload, folder, **options))
            if not repeats and sum(run["seconds"] for run in runs) > ENOUGH_S:
                break
        return summary(runs)

    def run(self, workload, folder, share=1.0, digest=None, prepare=None, **options):
        # Flink's input ends, which closes its windows.
        closes = workload.needs_closing and self.name != "Flink"
        with staged(workload, folder, share, closes, **options) as job:
            if prepare:
                prepare(job)
            reply = self.ask(job)
            is_whole = share == 1 and workload.sink != "discarded"
            is_checked = is_whole or workload.sink == "changes"
            return reply | {"answer": (digest or answer)(job) if is_checked else None}

    def ask(self, job):
        if not self._process:
            self._start()
        request = flink.request(job, len(self._cores)) if self.name == "Flink" else asdict(job)
        (timer := threading.Timer(self._timeout_s, self._kill)).start()
        before, line = self._each(_cpu_s), None
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=self._process.stdin, flush=True)
                line = next((n for n in self._process.stdout if n.startswith(REPLY)), None)
        finally:
            timer.cancel()
        if line is None:
            self._kill()
            self._process = None
            self._log.seek(0)
            log = self._log.read().decode(errors="replace")[-2000:]
            raise Failed(f"it died, or took over {self._timeout_s} s. Its log ends:\n{log}")
        reply = json.loads(line.removeprefix(REPLY))
        if "error" in reply:
            raise Failed(reply["error"])
        # A process that has ended since, as Spark's idle Python workers do, is left out.
        cpu_s = sum(now - before.get(member, 0) for member, now in self._each(_cpu_s).items())
        return reply | {"cpu_s": cpu_s, "began": self._began}

    def total(self, figure):
        """Over all its processes."""
        return sum(self._each(figure).values())

    def _each(self, figure):
        figures = {}
        for member in self._family():
            with suppress(psutil.Error):
                figures[member] = figure(member)
        return figures

    def _family(self):
        with suppress(psutil.Error):
            if process := self._process:
                return [process, *process.children(recursive=True)]
        return []

    def _kill(self):
        for member in self._family():
            with suppress(psutil.Error):
                member.kill()

    def command(self, count):
        """For so many cores, with its environment."""
        environment = os.environ | {"TZ": "UTC"}
        command = [self._python, "-m", "tests.bench.engines", self.name, count]
        if self.name == "Spark":
            command[0] = spark.python()
            java = {"BENCH_HEAP": _HEAP, "BENCH_JAVA_OPTIONS": " ".join(self._java_options)}
            environment |= spark.environment() | java
            environment["BENCH_JARS"] = environment["SPARK_KAFKA_JARS"]
        elif self.name == "Flink":
            java = ["java", f"-Xmx{_HEAP}", *self._java_options]
            opened = [f"--add-opens=java.base/java.{n}=ALL-UNNAMED" for n in ("lang", "util")]
            command = [*java, *opened, "-cp", flink.install(), "FlinkJobs", count]
        return command, environment

    def _start(self):
        command, environment = self.command(str(len(self._cores)))
        os.sync()  # Or writing out the generated input would slow whichever engine runs first.
        self._log, self._began = tempfile.TemporaryFile(), time.time()  # noqa: SIM115
        self._process = psutil.Popen(
            ["taskset", "--cpu-list", ",".join(map(str, self._cores)), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            text=True,
        )


def summary(runs):
    """The medians of an engine's runs, which must all have one answer."""
    if len(answers := {run["answer"] for run in runs}) > 1:
        raise Failed(f"its runs gave different answers: {answers}")
    times = [run["seconds"] for run in runs]
    cpu_s = statistics.median(run["cpu_s"] for run in runs)
    return {"seconds": statistics.median(times), "runs": times, "cpu_s": cpu_s} | {
        "answer": answers.pop()
    }


def _cpu_s(process):
    return sum(process.cpu_times()[:4])


@contextmanager
def staged(workload, folder, share=1.0, closes=False, **options):
    """A job over links to the first `share` of the files. If it `closes`, each stream ends with an
    event two days later, whose own window stays open."""
    with tempfile.TemporaryDirectory(dir=folder, prefix="run-") as root:
        for name in [*workload.streams, *workload.tables]:
            (own := Path(root, name)).mkdir()
            if name in workload.streams and options.get("arrivals"):
                continue
            paths = sorted((folder / name).iterdir())
            for path in paths[: math.ceil(len(paths) * share)]:
                (own / path.name).hardlink_to(path)
            if closes and name in workload.streams:
                with paths[0].open() as lines:
                    event = json.loads(next(lines))
                event["event_time"] += _CLOSING_MS
                (own / "closing.json").write_text(json.dumps(event, separators=(",", ":")) + "\n")
        yield Job(workload=workload, root=root, **options)


def answer(job):
    """How many rows it has, and a hash that ignores their order and the widths of their types."""
    workload = job.workload
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        paths = [str(path) for path in Path(job.root, "out").rglob("part-*")]
        if workload.is_in_memory:
            output = database.read_csv(f"{job.root}/rows.csv", header=True)
        elif not paths:
            raise Failed("it wrote no files")
        elif workload.sink == "csv":
            output = database.read_csv(paths, header=False, hive_partitioning=True)
        else:
            output = database.read_parquet(paths)
        rows = output.query("output", workload.answer)
        columns = ", ".join(_comparable(n, str(kind)) for n, kind in enumerate(rows.types, 1))
        [(count, digest)] = rows.aggregate(f"count(*), sum(hash({columns})) % {1 << 62}").fetchall()
    if not count:
        raise Failed("its answer is empty")
    return f"{count} rows, {digest:016x}"


def _comparable(position, kind):
    if kind.startswith("TIMESTAMP"):
        return f"epoch_us(#{position})"
    if kind.startswith("DECIMAL"):
        return f"CAST(#{position} AS DECIMAL(38, 6))"
    return f"CAST(#{position} AS BIGINT)" if "INT" in kind else f"#{position}"
