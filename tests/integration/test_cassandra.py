import random
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from cassandra.util import Date, Time
from pyspark.errors import PySparkException
from tailrace.connectors.keyed import lease
from tailrace.connectors.keyed.versions import Versions
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import BadInput, Refused, Unavailable

from tests.support.cassandra import Cassandra
from tests.support.keyed import Driven, random_value
from tests.support.local import run
from tests.support.servers import free_port, or_skip, wait_until

ID = "50554d6e-29bb-11e5-b345-feff819cdc9f"
NOON = datetime(2024, 3, 5, 12, 0, 0, 123456, UTC)
CONVERSIONS = [
    ("STRING", ID, "uuid", UUID(ID)),
    ("STRING", ID.upper(), "timeuuid", UUID(ID)),
    ("STRING", "-12", "int", -12),
    ("STRING", "-1.50", "decimal", Decimal("-1.50")),
    ("STRING", "1e3", "double", 1000.0),
    ("STRING", "TRUE", "boolean", True),
    ("STRING", "2024-03-05 21:00:00", "timestamp", datetime(2024, 3, 5, 12)),
    ("STRING", "2024-03-05T12:00:00.123Z", "timestamp", datetime(2024, 3, 5, 12, 0, 0, 123000)),
    ("STRING", "2024-03-05", "date", Date("2024-03-05")),
    ("STRING", "12:34:56.5", "time", Time("12:34:56.5")),
    ("STRING", "::1", "inet", "::1"),
    ("DOUBLE", -2.75, "int", -2),
    ("DOUBLE", 1e10, "decimal", Decimal("1.0E+10")),
    ("DOUBLE", 1e10, "text", "1.0E10"),
    ("DOUBLE", 0.5, "float", 0.5),
    ("DECIMAL(38,18)", Decimal("1.1"), "double", 1.1),
    ("BIGINT", -129, "varint", -129),
    ("BIGINT", 1709640000000, "timestamp", datetime(2024, 3, 5, 12)),
    ("TIMESTAMP", NOON, "text", "2024-03-05 21:00:00+0900"),
    ("TIMESTAMP", NOON, "bigint", 1709640000123),
    ("TIMESTAMP", NOON.replace(hour=20), "date", Date("2024-03-06")),
    ("TIMESTAMP_NTZ", datetime(2024, 3, 5, 12), "text", "2024-03-05T12:00"),
    ("DATE", date(2024, 3, 5), "timestamp", datetime(2024, 3, 4, 15)),
    ("BINARY", b"\0\xff", "text", "0x00ff"),
    ("ARRAY<INT>", [1, None], "text", "[1,null]"),
    ("MAP<STRING,INT>", [("a", 1)], "text", "{a: 1}"),
    ("ARRAY<INT>", [3, 1, 3], "set<bigint>", {1, 3}),
    ("ARRAY<DOUBLE>", [1.5, 2], "vector<float,2>", [1.5, 2.0]),
    ("STRUCT<b: STRING, a: INT>", {"b": "x", "a": 1}, "pair", (1, "x")),
]
"""What Spark's connector 3.5.1 stores, on a JVM in Tokyo."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with or_skip("Cassandra"), Cassandra(tmp_path_factory.mktemp("cassandra")).running() as made:
        made.session.execute("CREATE TYPE pair (a int, b text)")
        yield made


@pytest.fixture
def cassandra(server, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture(scope="module")
def _shared_table(server):
    """Creating one is slow."""
    return server.table("k text PRIMARY KEY, v int, w int, l list<int>, u uuid, a ascii")


@pytest.fixture
def table(cassandra, _shared_table):
    wait_until(lambda: time.time() > Versions._next / 1e6, "the clock to pass the last write")
    for [key] in cassandra.rows(_shared_table, "k"):
        cassandra.session.execute(f"DELETE FROM {_shared_table} WHERE k = %s", [key])
    return _shared_table


@pytest.fixture
def driven(cassandra, table, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_S", 0.5)

    def make(schema="k STRING, v INT", mode="append", changes_by=(), table=table, **options):
        spec = {"cassandra": cassandra.options(table, **options)}
        return Driven(tmp_path, spec, schema, mode, changes_by)

    return make


def test_a_manifest_keeps_totals_up_to_date(cassandra, table, project):
    spec = project.spec(
        project.source("shop STRING, n INT"),
        "SELECT shop AS K, sum(n) AS v FROM t GROUP BY shop",
        sink={"cassandra": cassandra.options(table)},
        outputMode="update",
    )
    for rows in ([("a", 5), ("b", 2)], [("a", -3)]):
        project.add([{"shop": shop, "n": n} for shop, n in rows])
        run(spec)
    assert dict(cassandra.rows(table, "k, v")) == {"a": 2, "b": 2}


def test_values_are_converted_as_by_sparks_connector(driven, cassandra):
    names = [f"c{n}" for n in range(len(CONVERSIONS))]
    kinds, given, targets, wanted = zip(*CONVERSIONS, strict=True)
    columns, schema = (
        ", ".join(map(" ".join, zip(names, each, strict=True))) for each in (targets, kinds)
    )
    table = cassandra.table(f"k int PRIMARY KEY, {columns}")
    query = driven(f"k INT, {schema}", table=table, timeZone="Asia/Tokyo")
    query.write([(0, *[None] * len(names)), (1, *given)])
    rows = {key: rest for key, *rest in cassandra.rows(table, ", ".join(["k", *names]))}
    assert rows == {0: [None] * len(names), 1: list(wanted)}


def plain(value):
    """The driver's values and Arrow's, in one form."""
    if hasattr(value, "items"):
        value = list(value.values() if isinstance(value, dict) else value.items())
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    return value.date() if isinstance(value, Date) else value


def test_random_rows_come_back_and_no_batch_is_warned_of(driven, cassandra, request):
    schema = (
        "b BOOLEAN, t TINYINT, h SMALLINT, l BIGINT, f FLOAT, d DOUBLE, n DECIMAL(38,4), s STRING, "
        "x BINARY, day DATE, at TIMESTAMP, m MAP<STRING,ARRAY<STRUCT<p: INT, q: STRING>>>"
    )
    table = cassandra.table(
        "p int, q text, c int, b boolean, t tinyint, h smallint, l bigint, f float, d double, "
        "n decimal, s text, x blob, day date, at timestamp, "
        "m frozen<map<text, list<tuple<int, text>>>>, PRIMARY KEY ((p, q), c)"
    )
    chance, fields = random.Random(request.config.getoption("--seed")), parse_schema(schema)
    rows = [
        (n % 50, "q", n, *(random_value(chance, f.type, inner_nulls=0) for f in fields))
        for n in range(300)
    ]
    driven(f"p INT, q STRING, c INT, {schema}", table=table).write(rows)
    found = cassandra.rows(table, ", ".join(["p, q, c", *(f.name for f in fields)]))
    assert plain(sorted(found, key=lambda row: row[2])) == plain(rows)
    assert table not in (cassandra.folder / "server.log").read_text()


def test_the_last_row_of_a_key_wins_and_a_late_request_undoes_nothing(
    driven, cassandra, table, monkeypatch
):
    monkeypatch.setattr(lease.Lease, "deadline", lambda self: time.monotonic() + 60)
    query = driven(mode="changes", changes_by=["k"])
    query.write([("a", 9, False), ("b", 9, False), ("c", 9, False)])
    late = query.commit([("a", 8, False), ("b", 8, False)], [("c", None, True)])
    query.replay()
    assert dict(cassandra.rows(table, "k, v")) == {"a": 8, "b": 8}
    query.write([("a", 7, False), ("b", None, True), ("c", 7, False)])
    late()
    assert dict(cassandra.rows(table, "k, v")) == {"a": 7, "c": 7}


def test_a_replay_does_not_repeat_the_elements_of_a_list(driven, cassandra, table):
    query = driven("k STRING, l ARRAY<INT>")
    query.write([("a", [9]), ("a", [1, 2])])
    query.replay()
    assert cassandra.rows(table, "l") == [([1, 2],)]
    query.write([("a", [3])])
    assert cassandra.rows(table, "l") == [([3],)]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [({}, (None, 1)), ({"ignoreNulls": True}, (2, 1)), ({"ifNotExists": True}, (2, 2))],
)
def test_rows_of_one_key(driven, cassandra, table, options, wanted):
    query = driven("k STRING, v INT, w INT", **options)
    query.write([("a", 2, 2), ("a", None, 1)])
    query.replay()
    assert cassandra.rows(table, "v, w") == [wanted]


def test_columns_give_the_ttl_and_the_write_time(driven, cassandra, table):
    query = driven("life INT, at BIGINT, k STRING, v INT", ttlColumn="life", writeTimeColumn="at")
    query.write([(5000, 20, "timed", 1), (5000, 10, "timed", 2)])
    [(value, ttl, written)] = cassandra.rows(table, "v, ttl(v), writetime(v)")
    assert (value, written) == (1, 20)
    assert 4000 < ttl <= 5000
    with pytest.raises(BadInput, match="a ttl that is negative"):
        query.commit([(-1, 30, "timed", 3)])


@pytest.mark.parametrize(
    ("schema", "row", "message"),
    [
        ("k STRING", [None], "a null in k"),
        ("k STRING", [""], "an empty partition key"),
        ("k STRING", ["x" * 70_000], "a key of over 65,535 bytes"),
        ("k STRING, v BIGINT", ["a", 2**31], "v has a value .* int cannot hold.* '2147483648'"),
        ("k STRING, v DOUBLE", ["a", float("nan")], "int cannot hold"),
        ("k STRING, u STRING", ["a", "17"], "uuid cannot hold"),
        ("k STRING, a STRING", ["a", "é"], "ascii cannot hold"),
        ("k STRING, l ARRAY<INT>", ["a", [None]], "l has a null inside"),
        ("k STRING, a STRING", ["a", "x" * (16 << 20)], "bytes, and the Cassandra table"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_the_server_would_reject_is_refused_before_the_commit(driven, schema, row, message):
    with pytest.raises(BadInput, match=message):
        driven(schema).commit([row])


def test_mistakes_are_refused_at_the_start(driven, cassandra, table, monkeypatch):
    counted = cassandra.table("k text PRIMARY KEY, v counter")
    for message, options in {
        f"has no table test.{table[:-1]}. Did you mean test.{table}": {"table": table[:-1]},
        "has no column value": {"schema": "k STRING, value INT"},
        "has k in its primary key": {"schema": "v INT"},
        "v is date, which cannot be written to Cassandra's int": {"schema": "k STRING, v DATE"},
        "has counters": {"table": counted},
        r"changes are by \(v\)": {"mode": "changes", "changes_by": ["v"]},
        "no datacenter west. Choose from: datacenter1": {"datacenter": "west"},
    }.items():
        with pytest.raises(Refused, match=message):
            driven(**options)
    with pytest.raises(Unavailable, match="Check that it is up"):
        driven(port=free_port())
    cassandra.session.execute("CREATE ROLE reader WITH PASSWORD = 'secret' AND LOGIN = true")
    monkeypatch.setenv("CASSANDRA_USER", "reader")
    with pytest.raises(Refused, match="the login is missing or was refused"):
        driven()
    monkeypatch.setenv("CASSANDRA_PASSWORD", "secret")
    with pytest.raises(Refused, match="no MODIFY permission"):
        driven()
    assert cassandra.rows(table) == []


def test_tls_verifies_the_server(driven, cassandra, table, monkeypatch):
    with pytest.raises(Refused, match="certificate is not trusted"):
        driven(tls={})
    monkeypatch.setenv("CASSANDRA_CA_CERT", (cassandra.folder / "tls.crt").read_text())
    driven(tls={}).write([("a", 1)])
    assert cassandra.rows(table, "k, v") == [("a", 1)]


def test_pyspark_takes_the_connectors_settings(spark, cassandra, table):
    for name, value in {
        "spark.cassandra.connection.host": f"127.0.0.1:{cassandra.port}",
        "spark.cassandra.auth.username": cassandra.user,
        "spark.cassandra.auth.password": "not for this keyspace",
        "default:test/spark.cassandra.auth.password": cassandra.password,
        "spark.cassandra.connection.ssl.enabled": "true",
        "spark.cassandra.connection.ssl.trustStore.path": str(cassandra.folder / "tls.crt"),
    }.items():
        spark.conf.set(name, value)

    def save(key, mode, **options):
        writer = spark.sql(f"SELECT '{key}' k, 1L v").write.format("org.apache.spark.sql.cassandra")
        writer.mode(mode).options(keyspace="test", table=table, **options).save()

    save("a", "append", ttl=5000)
    assert 4000 < cassandra.rows(table, "ttl(v)")[0][0] <= 5000
    with pytest.raises(PySparkException, match=r"set the option confirm\.truncate"):
        save("b", "overwrite")
    save("b", "overwrite", **{"confirm.truncate": "true"})
    assert cassandra.rows(table, "k, ttl(v)") == [("b", None)]
