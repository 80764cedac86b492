import time
from functools import partial
from uuid import UUID

from cassandra.concurrent import execute_concurrent_with_args

from tests.bench.keyed.stores import Case, Target
from tests.support.cassandra import Cassandra

_COLUMNS = (
    "order_id uuid, ts timestamp, customer bigint, name text, status text, quantity int, "
    "total decimal, weight double, coupon text, tags frozen<list<text>>"
)
_JARS = ("com.datastax.spark:spark-cassandra-connector_2.12:3.5.1",)


class _Usual(Cassandra):
    heap = "2g"

    def __init__(self, folder):
        super().__init__(folder, commitlog_sync="periodic", commitlog_sync_period="10s")


SERVER = _Usual


def _target(primary_key, server):
    table, session = server.table(f"{_COLUMNS}, PRIMARY KEY ({primary_key})"), server.session
    time.sleep(5)  # Spark's connector learns of a new table only after a pause.

    def write_bare(rows):
        markers = ", ".join("?" * len(rows[0]))
        insert = session.prepare(f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES ({markers})")
        values = ((UUID(key), *rest) for key, *rest in map(dict.values, rows))
        execute_concurrent_with_args(session, insert, values, concurrency=100)

    settings = {
        "connection.host": f"127.0.0.1:{server.port}",
        "auth.username": server.user,
        "auth.password": server.password,
    }
    return Target(
        sink={"cassandra": server.options(table)},
        format="org.apache.spark.sql.cassandra",
        options={"keyspace": "test", "table": table}
        | {f"spark.cassandra.{name}": value for name, value in settings.items()},
        write_bare=write_bare,
        count=lambda: len(server.rows(table, "order_id")),
        remove=partial(session.execute, f"DROP TABLE {table}"),
    )


CASES = {
    "cassandra-by-order": Case(target=partial(_target, "order_id"), jars=_JARS),
    "cassandra-by-customer": Case(target=partial(_target, "customer, order_id"), jars=_JARS),
}
