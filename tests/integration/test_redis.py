"""The Redis sink, on a real server and a real cluster."""

import random
import time
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from redis.crc import key_slot
from tailrace import QueryError
from tailrace.connectors.keyed import lease, sink
from tailrace.connectors.redis.connector import RedisStore
from tailrace.connectors.redis.server import RedisServer
from tailrace.errors import BadInput, Unavailable

from tests.support.keyed import Driven
from tests.support.local import run
from tests.support.local_spark import running
from tests.support.redis_server import Redis, cluster_of_two
from tests.support.servers import free_port, or_skip

from pyspark.errors import AnalysisException  # isort: skip


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with or_skip("Redis"), Redis(tmp_path_factory.mktemp("redis")).running() as server:
        yield server


@pytest.fixture(autouse=True)
def _quick_and_logged_in(monkeypatch):
    monkeypatch.setenv("REDIS_PASSWORD", Redis.password)
    monkeypatch.setattr(lease, "LEASE_S", 0.5)


@pytest.fixture
def table():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def driven(tmp_path, server, table):
    def make(schema="k STRING, v INT", mode="append", by=(), **options):
        own = {"host": "127.0.0.1", "port": server.port, "table": table} | options
        return Driven(tmp_path / uuid.uuid4().hex, {"redis": own}, schema, mode, by)

    return make


def test_a_manifests_counts_replace_each_other_and_expire(project, server, table):
    own = {"host": "127.0.0.1", "port": server.port, "table": table, "key": ["K"], "ttl": "1h"}
    sql = "SELECT k, count(*) AS n FROM t GROUP BY k"
    spec = project.spec(project.source("k STRING"), sql, sink={"redis": own}, outputMode="update")
    for keys in ("aab", "ac"):
        project.add([{"k": key} for key in keys])
        run(spec)
    counts = {key: fields["n"] for key, fields in server.hashes(table).items()}
    assert counts == {"a": "3", "b": "1", "c": "1"}
    assert 3500 < server.client.ttl(f"{table}:a") <= 3600


def test_values_are_text_and_a_row_replaces_all_of_its_hash(driven, server, table):
    schema = "k STRING, d DOUBLE, m DECIMAL(5,2), t TIMESTAMP, day DATE, a ARRAY<BINARY>, s STRING"
    sink = driven(schema, key=["k"], timeZone="Asia/Tokyo")
    noon = datetime(2024, 3, 1, 12, 0, 0, 1, UTC)
    sink.write([("a", 1e10, Decimal("1.50"), noon, date(2024, 3, 1), [b"hi", None], "\r\n$1")])
    assert server.hashes(table)["a"] == {
        "k": "a",
        "d": "1.0E10",
        "m": "1.50",
        "t": "2024-03-01T21:00:00.000001+09:00",
        "day": "2024-03-01",
        "a": '["aGk=",null]',
        "s": "\r\n$1",
    }
    sink.write([("a", 2.0, *[None] * 5)])
    assert server.hashes(table) == {"a": {"k": "a", "d": "2.0"}}


def test_rows_with_no_key_are_written_once_by_a_replay(driven, server, table):
    (sink := driven()).write([("a", 1)] * 1500, [("a", 1)])
    before = server.hashes(table)
    sink.replay()
    assert (len(before), server.hashes(table)) == (1501, before)


@pytest.mark.parametrize("is_cluster", [False, True])
def test_random_changes_leave_the_last_row_of_each_key(
    is_cluster, driven, server, table, tmp_path, pytestconfig
):
    def compare(nodes):
        sink = driven("a STRING, b STRING, v INT", "changes", ["a", "b"], port=nodes[0].port)
        chance, expected = random.Random(pytestconfig.getoption("--seed")), {}
        parts = ["", ":", "x:", "\\", "\\N", "{x}", None]
        for batch in range(8):
            keys = chance.sample([(a, b) for a in parts for b in parts], 25)
            rows = [(*key, 100 * batch + n, chance.random() < 0.3) for n, key in enumerate(keys)]
            sink.write(rows[:10], rows[10:])
            expected |= {(a, b): None if is_deleted else v for a, b, v, is_deleted in rows}
        hashes = [each for node in nodes for each in node.hashes(table).values()]
        found = [((each.get("a"), each.get("b")), int(each["v"])) for each in hashes]
        assert sorted(found, key=str) == sorted(
            ((k, v) for k, v in expected.items() if v is not None), key=str
        )
        driven(mode="complete", key=["k"], port=nodes[0].port).write([("only", 1)])
        assert [key for node in nodes for key in node.hashes(table)] == ["only"]

    if not is_cluster:
        return compare([server])
    with cluster_of_two(tmp_path) as nodes:
        return compare(nodes)


@pytest.mark.long
def test_rows_follow_a_slot_to_another_node(driven, table, tmp_path, monkeypatch):
    slot, layout = key_slot(f"{table}:a".encode()), RedisServer.layout
    with cluster_of_two(tmp_path) as nodes:
        sink, new = driven(key=["k"], port=nodes[0].port), nodes[slot < 8192]

        def then_move(server):
            found, heir = layout(server), new.client.execute_command("CLUSTER MYID")
            for node in nodes:
                node.client.execute_command("CLUSTER SETSLOT", slot, "NODE", heir)
            return found

        monkeypatch.setattr(RedisServer, "layout", then_move)
        sink.write([("a", 1)])
        assert list(new.hashes(table)) == ["a"]


def test_the_server_turns_away_a_request_that_comes_late(driven, server, table, monkeypatch):
    run_script, sink, outcomes = RedisStore._run, driven(key=["k"]), []

    def delayed(self, address, rows, replaces, deadline, **named):
        if not outcomes:
            deadline = time.monotonic() - 0.01
        outcomes.append(
            (run_script(self, address, rows, replaces, deadline, **named), server.hashes(table))
        )
        return outcomes[-1][0]

    monkeypatch.setattr(RedisStore, "_run", delayed)
    sink.write([("a", 1)])
    assert [(bool(errors), len(hashes)) for errors, hashes in outcomes] == [(True, 0), (False, 1)]


def test_complete_mode_empties_only_its_own_table(driven, server):
    server.client.hset("ab:1", "v", "kept")
    sink = driven(mode="complete", key=["k"], table="a?")
    sink.write([(str(n), n) for n in range(3000)])
    sink.write([("x", 1)], [("y", 2)])
    assert sorted(server.client.keys("a?:*")) == ["a?:x", "a?:y", "ab:1"]


def test_a_full_server_is_an_outage_and_loses_nothing(driven, server, table, monkeypatch):
    monkeypatch.setattr(sink, "STREAM_PATIENCE_S", 0.1)
    publish = (each := driven()).commit([("a", 1)])
    server.client.config_set("maxmemory", 1)
    try:
        with pytest.raises(Unavailable, match="maxmemory"):
            publish()
    finally:
        server.client.config_set("maxmemory", 0)
    each.replay()
    assert list(server.hashes(table).values()) == [{"k": "a", "v": "1"}]


def test_tls_is_verified(driven, server, table, monkeypatch):
    secure = {"port": server.tls_port, "tls": {}}
    with pytest.raises(QueryError, match="not trusted"):
        driven(**secure)
    monkeypatch.setenv("REDIS_CA_CERT", server.certificate)
    with pytest.raises(QueryError, match="for another host"):
        driven(host="localhost", **secure)
    driven(**secure).write([("a", 1)])
    assert len(server.hashes(table)) == 1


def test_mistakes_are_named(driven, server, table, monkeypatch):
    for options, advice in [
        ({"port": free_port()}, "Connection refused"),
        ({"database": 99}, "no such database"),
        ({"key": ["kk"]}, "Did you mean k"),
        ({"schema": "v MAP<DATE, INT>"}, "use to_json"),
        ({"schema": "k INT", "key": ["k"], "storeKey": False}, "must have 1 to"),
    ]:
        with pytest.raises(QueryError, match=advice):
            driven(**options)
    with pytest.raises(BadInput, match="null in k"):
        driven(key=["k"]).commit([(None, 1)])
    server.client.set(f"{table}:a", "text")
    with pytest.raises(QueryError, match="not a hash"):
        driven(key=["k"], merge=True).write([("a", 1)])
    server.client.execute_command("ACL SETUSER reader on >hunter2 %R~* +@all")
    monkeypatch.setenv("REDIS_PASSWORD", "hunter2")
    for user, advice in [("default", "refused the login"), ("reader", "permissions")]:
        monkeypatch.setenv("REDIS_USER", user)
        with pytest.raises(QueryError, match=advice) as refusal:
            driven()
        assert "hunter2" not in str(refusal.value)


def test_a_job_writes_what_sparks_connector_does(
    spark, spark_host, server, table, project, monkeypatch
):
    """The fields are those that spark-redis 3.0 wrote, on Spark 3.5."""
    monkeypatch.delenv("REDIS_PASSWORD")
    spark.conf.set("spark.redis.port", server.port)
    spark.conf.set("spark.redis.auth", server.password)
    options = {"table": table, "key.column": "id", "host": "127.0.0.1"}

    def save(columns, mode=None):
        writer = spark.sql(f"SELECT {columns}").write.format("org.apache.spark.sql.redis")
        writer.options(**options).save(mode=mode)
        return server.hashes(table)

    nested = "array(1, null) a, struct(1, timestamp_ntz'2024-03-01 12:00:00') s, map('k', 1.5d) m"
    first = {"a": "WrappedArray(1, null)", "s": "[1,2024-03-01 12:00:00.0]", "m": "Map(k -> 1.5)"}
    assert save(f"1 id, {nested}") == save("2 id, 0 v", "ignore") == {"1": first}
    with pytest.raises(AnalysisException, match="has rows"):
        save("2 id, 0 v")
    assert save("1 id, null a, true b", "append") == {"1": first | {"b": "true"}}
    assert save("2 id, 0 v", "overwrite") == {"2": {"v": "0"}}
    project.add([{"id": 3, "v": 4}])
    writer = spark.readStream.schema("id INT, v INT").json(str(project.inbox)).writeStream
    with running(
        spark_host, writer.format("redis").options(**options), project.checkpoint
    ) as query:
        query.drain()
    assert server.hashes(table)["3"] == {"v": "4"}
