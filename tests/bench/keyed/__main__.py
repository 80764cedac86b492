"""Times the keyed sinks beside their Spark connectors, and beside their drivers' own bulk writes.

python -m tests.bench.keyed [--rows N] [--repeats N] [--engines NAME...] [PATTERN]

Each engine writes orders from Parquet files with one executor, and the server shares the machine.
"""

import argparse
import os
import pkgutil
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import duckdb
import psutil
import pyarrow.parquet as pq

from tests.bench import report, trial
from tests.bench.keyed import program, stores
from tests.support import spark
from tests.support.processes import TAILRACE
from tests.support.servers import maven_jars

BARE = "Driver"
ENGINES = ("PySpark", "Manifest", "Spark", BARE)
_FILES = 4
_FIGURES, _CELL = ("seconds", "cpu_s", "server"), "{:.2f} ({:.2f} + {:.2f})"
_ORDERS = """
    SELECT CAST(CAST(md5('order' || n) AS UUID) AS TEXT) AS order_id,
        CAST(epoch_ms(1718916000000 + 37 * n) AS TIMESTAMPTZ) AS ts,
        CAST(hash(n, 1) % 2000 AS BIGINT) AS customer, 'Customer ' || customer AS name,
        ['placed', 'paid', 'shipped'][1 + CAST(hash(n, 2) % 3 AS INT)] AS status,
        CAST(1 + hash(n, 3) % 9 AS INT) AS quantity,
        CAST(hash(n, 4) % 50000 * 0.01 AS DECIMAL(12, 2)) AS total,
        hash(n, 5) % 10000 / 7 AS weight,
        CASE WHEN hash(n, 6) % 5 = 0 THEN 'SAVE' || n % 30 END AS coupon,
        ['gift', 'express', 'fragile'][:CAST(hash(n, 7) % 4 AS INT)] AS tags
    FROM range(?, ?) AS t(n)
"""
_SPARKS_OWN = ("scala-library", "scala-reflect", "slf4j", "spark-core", "spark-sql", "hadoop")


class Engine(trial.Engine):
    def __init__(self, name, jars):
        super().__init__(name)
        self._jars = jars

    def command(self, cores):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3]), "TZ": "UTC"}
        script = [program.__file__, self.name]
        if self.name == "PySpark":
            return [*TAILRACE, "submit", "--executors", "1", *script], environment
        if self.name == "Manifest":
            return [sys.executable, *script], environment
        folder = maven_jars("-".join(self._jars[0].split(":")[1:]), self._jars)
        jars = ":".join(str(j) for j in folder.iterdir() if not j.name.startswith(_SPARKS_OWN))
        options = f"--driver-memory 2g --driver-class-path {jars} pyspark-shell"
        own = {"PYSPARK_SUBMIT_ARGS": options, "SPARK_LOCAL_IP": "127.0.0.1"}
        return [spark.python("3.5.6"), *script], environment | own

    def write(self, case, target, folder):
        with tempfile.TemporaryDirectory() as checkpoint:
            where = target.sink, target.format, target.options
            return self.ask(program.Run(folder, checkpoint, case.key, case.streams, *where))


def write_bare(case, target, folder):
    table = pq.read_table(folder)
    rows = table.rename_columns([case.key, *table.column_names[1:]]).to_pylist()
    began, cpu_s = time.perf_counter(), time.process_time()
    target.write_bare(rows)
    return {"seconds": time.perf_counter() - began, "cpu_s": time.process_time() - cpu_s}


def cpu_s_of(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def measure(case, server, folder, arguments):
    """The engines take turns, after a round that warms them and the server up."""
    names = [name for name in arguments.engines if case.jars or name != "Spark"]
    runs = {name: [] for name in names}
    with ExitStack() as stack:
        engines = {name: stack.enter_context(Engine(name, case.jars)) for name in names}
        for name in names * (1 + arguments.repeats):
            target = case.target(server)
            write = write_bare if name == BARE else engines[name].write
            before = cpu_s_of(server)
            runs[name].append(write(case, target, folder) | {"server": cpu_s_of(server) - before})
            if (count := target.count()) != arguments.rows:
                raise trial.Failed(f"{name} has written {count} rows")
            target.remove()
    return {
        name: [statistics.median(run[key] for run in own[1:]) for key in _FIGURES]
        for name, own in runs.items()
    }


def main(arguments, folder):
    for n in range(_FILES):
        numbers = [each * arguments.rows // _FILES for each in (n, n + 1)]
        duckdb.execute(f"COPY ({_ORDERS}) TO '{folder}/{n}.parquet'", numbers)
    lines = []
    for found in pkgutil.iter_modules(stores.__path__):
        module = import_module(f"{stores.__name__}.{found.name}")
        if not (names := list(filter(arguments.pattern.search, module.CASES))):
            continue
        with tempfile.TemporaryDirectory() as own, module.SERVER(own).running() as server:
            os.environ.update(server.variables)
            for name in names:
                figures = measure(module.CASES[name], server, folder, arguments)
                cells = (figures.get(engine) for engine in arguments.engines)
                lines.append([name, *(_CELL.format(*c) if c else "" for c in cells)])
                print(*lines[-1], file=sys.stderr, flush=True)
    print(
        f"Seconds for {arguments.rows:,} rows, and the CPU seconds of the writer and the server\n"
    )
    print(report.table(["Case", *arguments.engines], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", type=re.compile, default="", help="of cases' names")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    with tempfile.TemporaryDirectory() as orders:
        main(parser.parse_args(), orders)
