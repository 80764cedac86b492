"""Times the SQL connectors beside Spark's JDBC writer and reader, and beside the bare clients.

python -m tests.bench.jdbc [--rows N] [--repeats N] [--servers NAME...] [--engines NAME...]

Each engine has one executor, and the server shares the machine. Spark's drivers are tuned to
rewrite batches.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from tests.bench import report, trial
from tests.bench.jdbc import program
from tests.bench.sweep import rows, streams
from tests.support.mysql import MariaDb, MySql
from tests.support.postgres import Postgres
from tests.support.processes import TAILRACE
from tests.support.servers import maven_jars

BARE = "Client"
ENGINES = ("PySpark", "Manifest", "Spark", BARE)
SERVERS = {"postgres": Postgres, "mariadb": MariaDb, "mysql": MySql}
_JARS = ["org.postgresql:postgresql:42.7.7", "com.mysql:mysql-connector-j:9.3.0"]
_TUNING = {
    "postgres": {"reWriteBatchedInserts": "true", "sslmode": "disable", "fetchsize": "10000"},
    "mysql": {"rewriteBatchedStatements": "true", "sslMode": "DISABLED"}
    | {"allowPublicKeyRetrieval": "true"},
}
_TABLE = """CREATE TABLE orders (id bigint, shop int, customer bigint, price {price},
    amount decimal(12,2), paid boolean, title text, city text, note text, ts timestamp(6),
    day date)"""
# With the type of the column price, which the rows have as a double.
_CASES = {"write": "double precision", "write, converting": "decimal(10,2)", "read": None}


class Engine(trial.Engine):
    def command(self, cores):
        _, environment = super().command(cores)
        environment["PYTHONPATH"], script = str(Path(__file__).parents[3]), [program.__file__]
        if self.name == "PySpark":
            return [*TAILRACE, "submit", "--executors", "1", *script, self.name], environment
        if self.name == "Manifest":
            return [sys.executable, *script, self.name], environment
        environment["BENCH_JARS"] = f"{maven_jars('jdbc', _JARS)}/*"
        return [environment["PYSPARK_PYTHON"], *script, self.name], environment


class Orders:
    """The table, on one server."""

    def __init__(self, server, folder):
        self.server, self.folder, self.database = server, folder, server.make_database()
        self.connector = "postgres" if isinstance(server, Postgres) else "mysql"

    def sql(self, statement):
        with self.server.connect(self.database) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def by_engine(self, engine, reads):
        server, scheme = self.server, self.connector.replace("postgres", "postgresql")
        url = f"jdbc:{scheme}://127.0.0.1:{server.port}/{self.database}"
        options = {"url": url, "dbtable": "orders", "user": server.user, "batchsize": "10000"}
        options |= {"password": server.password, **_TUNING[self.connector]}
        entry = {self.connector: server.options(self.database, table="orders", convert=True)}
        summary = ["count(*)", *(f"count({name})" for name in streams.FLAT)]
        with tempfile.TemporaryDirectory() as checkpoint:
            given = self.folder, rows.schema_of(streams.FLAT), summary, checkpoint, entry, options
            return engine.ask(program.Run(reads, *given))

    def by_client(self, reads):
        """With COPY for PostgreSQL, and with PyMySQL's statements of many rows."""
        columns = pq.read_table(self.folder).to_pydict().values()
        values = [] if reads else list(zip(*columns, strict=True))
        began, cpu_s = time.perf_counter(), time.process_time()
        with self.server.connect(self.database) as connection, connection.cursor() as cursor:
            if reads:
                cursor.execute("SELECT * FROM orders")
                values = cursor.fetchall()
            elif self.connector == "postgres":
                with cursor.copy("COPY orders FROM STDIN") as copy:
                    for row in values:
                        copy.write_row(row)
            else:
                places = ", ".join(["%s"] * len(columns))
                cursor.executemany(f"INSERT INTO orders VALUES ({places})", values)
        seconds = {"seconds": time.perf_counter() - began, "cpu_s": time.process_time() - cpu_s}
        return seconds | {"count": len(values)}

    def server_cpu_s(self):
        time.sleep(0.2)  # For PostgreSQL's backend to end.
        head = psutil.Process(self.server.process.pid)
        return sum(sum(each.cpu_times()[:4]) for each in [head, *head.children()])


def measure(orders, price, engines, arguments):
    """The engines take turns, after a round that warms them and the server up."""
    runs = {name: [] for name in engines if price or name != "Manifest"}
    for name in [*runs] * (1 + arguments.repeats):
        if price:
            orders.sql("DROP TABLE IF EXISTS orders")
            orders.sql(_TABLE.format(price=price))
        before_s, reads = orders.server_cpu_s(), not price
        run = orders.by_client(reads) if name == BARE else orders.by_engine(engines[name], reads)
        runs[name].append((run["seconds"], run["cpu_s"] + orders.server_cpu_s() - before_s))
        [(count,)] = [(run["count"],)] if reads else orders.sql("SELECT count(*) FROM orders")
        if count != arguments.rows:
            raise trial.Failed(f"{name} has moved {count} rows")
    return {
        name: [*map(statistics.median, zip(*own[1:], strict=True))] for name, own in runs.items()
    }


def main(arguments, folder, stack):
    pq.write_table(rows.table(arguments.rows).select(streams.FLAT), f"{folder}/orders.parquet")
    os.environ.update(Postgres.variables | MariaDb.variables)
    engines, lines = {name: stack.enter_context(Engine(name)) for name in arguments.engines}, []
    for name in arguments.servers:
        with tempfile.TemporaryDirectory() as own, SERVERS[name](own).running() as server:
            orders = Orders(server, folder)
            for case, price in _CASES.items():
                figures = measure(orders, price, engines, arguments)
                cells = (figures.get(engine) for engine in arguments.engines)
                texts = ("{:.2f} ({:.2f})".format(*cell) if cell else "" for cell in cells)
                lines.append([f"{name}: {case}", *texts])
                print(*lines[-1], file=sys.stderr, flush=True)
    print(f"Seconds for {arguments.rows:,} rows, and CPU seconds with the server's\n")
    print(report.table(["Case", *arguments.engines], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=["postgres", "mariadb"])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    with tempfile.TemporaryDirectory() as orders, ExitStack() as stack:
        main(parser.parse_args(), orders, stack)
