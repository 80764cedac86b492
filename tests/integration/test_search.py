"""The OpenSearch sink on a real server. With --long, the Elasticsearch sink too, over TLS."""

import random
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from tailrace import QueryError
from tailrace.connectors.keyed import lease, sink
from tailrace.connectors.search.store import SearchStore
from tailrace.errors import BadInput, Unavailable

from tests.support.keyed import Driven
from tests.support.local import run
from tests.support.local_spark import running
from tests.support.search_servers import Elasticsearch, OpenSearch
from tests.support.servers import free_port, or_skip

from pyspark.errors import AnalysisException  # isort: skip


@pytest.fixture(
    scope="module", params=[OpenSearch, pytest.param(Elasticsearch, marks=pytest.mark.long)]
)
def server(request, tmp_path_factory):
    kind = request.param
    with or_skip(kind.__name__), kind(tmp_path_factory.mktemp(kind.kind)).running() as server:
        yield server


@pytest.fixture
def index():
    return f"i{uuid.uuid4().hex[:8]}"


@pytest.fixture
def sink_with(server, index, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_S", 0.2)
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    return lambda **options: server.sink(**{"index": index} | options)


@pytest.fixture
def driven(tmp_path, sink_with):
    def make(schema="k STRING, v INT", mode="append", by=(), **options):
        return Driven(tmp_path / uuid.uuid4().hex, sink_with(**options), schema, mode, by)

    return make


def values(server, index):
    return {key: document.get("v") for key, document in server.documents(index).items()}


def test_a_manifests_counts_replace_each_other(project, server, index, sink_with):
    sql, own = "SELECT k, count(*) AS v FROM t GROUP BY k", sink_with(key=["k"])
    spec = project.spec(project.source("k STRING"), sql, sink=own, outputMode="update")
    for keys in (["a", "a", '"\n'], ["a", "é"]):
        project.add([{"k": key} for key in keys])
        run(spec)
    assert values(server, index) == {"a": 3, '"\n': 1, "é": 1}


def test_documents_go_to_the_index_of_their_day_with_times_that_it_detects(driven, server, index):
    schema = (
        "_id INT, t TIMESTAMP, day DATE, m DECIMAL(5,2), b BINARY, n MAP<INT, STRING>, s STRING"
    )
    options = {"index": index + "-{t|yyyy.MM.dd}", "key": ["_id"], "timeZone": "Asia/Tokyo"}
    late = datetime(2024, 3, 1, 23, tzinfo=UTC)
    row = (1, late, date(2024, 3, 1), Decimal("1.50"), b"hi", [(7, "x")], None)
    driven(schema, **options).write([row])
    times = {"t": "2024-03-02T08:00:00.000+09:00", "day": "2024-03-01"}
    name = f"{index}-2024.03.02"
    assert server.documents(name) == {"1": times | {"m": 1.5, "b": "aGk=", "n": {"7": "x"}}}
    fields = server.call("GET", f"/{name}/_mapping")[name]["mappings"]["properties"]
    assert {fields[each]["type"] for each in times} == {"date"}


def test_times_in_names_and_ids_are_those_of_sparks_connector(driven, server, index):
    options = {"index": index + "-{s|yyyy.MM.dd.HH}", "key": ["d"], "times": "epochMillis"}
    each = driven("d DATE, s STRING", timeZone="America/New_York", **options)
    each.write([(date(2024, 3, 1), "2024-03-01T23:30:00+02:00"), (date(1960, 7, 1), "2024-03-02")])
    assert {hit["_index"][-13:]: hit["_id"] for hit in server.hits(f"{index}-*")} == {
        "2024.03.01.16": "1709269200000",
        "2024.03.02.00": "-299880000000",
    }


def test_a_replay_and_a_late_request_change_nothing(driven, server, index, monkeypatch):
    send, sent = SearchStore.send, []
    monkeypatch.setattr(SearchStore, "send", lambda *given: sent.append(given) or send(*given))
    for name, mode, key, expected in [
        ("keyless", "append", [], [1, 1, 2, 3]),
        ("keyed", "append", ["k"], [2, 3]),
        ("complete", "complete", [], [3]),
    ]:
        each = driven(mode=mode, key=key, index=f"{index}-{name}")
        each.write([("a", 1), ("a", 1)], [("b", 2)])
        late = sent[-2:]
        each.write([("a", 3)])
        each.replay()
        for store, request in late:
            assert send(store, request) == []
        assert sorted(values(server, f"{index}-{name}").values()) == expected


def test_a_row_is_not_lost_to_another_writers_version(driven, server, index):
    server.call("PUT", f"/{index}/_doc/a?version_type=external&version={2**62}", {"v": 0})
    with pytest.raises(QueryError, match="operation upsert"):
        driven(key=["k"]).write([("a", 1)])
    driven(key=["k"], operation="upsert").write([("a", 1)])
    assert values(server, index) == {"a": 1}


def test_random_changes_leave_the_last_row_of_each_key(driven, server, index, pytestconfig):
    sink = driven(mode="changes", by=["k"])
    chance, expected = random.Random(pytestconfig.getoption("--seed")), {}
    for batch in range(6):
        keys = chance.sample(["", "\\E", "\\N", None, *"abcdef"], 6)
        rows = [(key, 10 * batch + n, chance.random() < 0.3) for n, key in enumerate(keys)]
        sink.write(rows[:2], rows[2:])
        expected |= {key: None if is_deleted else v for key, v, is_deleted in rows}
    found = [(each.get("k"), each["v"]) for each in server.documents(index).values()]
    kept = [(key, v) for key, v in expected.items() if v is not None]
    assert sorted(found, key=str) == sorted(kept, key=str)


def test_each_operation(driven, server, index):
    def after(operation, *rows, **options):
        each = driven("k STRING, v INT, w INT", key=["k"], operation=operation, **options)
        each.write(list(rows))
        each.replay()
        return {key: (d.get("v"), d.get("w")) for key, d in server.documents(index).items()}

    assert after("upsert", ("a", 1, 1), ("a", 2, None)) == {"a": (2, 1)}
    assert after("create", ("a", 0, 0), ("b", 0, 0)) == {"a": (2, 1), "b": (0, 0)}
    assert after("update", ("b", None, 5))["b"] == (0, 5)
    with pytest.raises(QueryError, match="document_missing"):
        after("update", ("c", 1, 1))
    assert after("index", ("a", 9, 1), ("a", 8, 2), version="v")["a"] == (9, 1)
    assert list(after("delete", ("a", 0, 0), ("absent", 0, 0))) == ["b"]


def test_a_rejected_row_stops_the_query_until_it_is_skipped(
    project, server, index, sink_with, caplog
):
    server.call("PUT", f"/{index}", {"mappings": {"properties": {"v": {"type": "long"}}}})
    project.add([{"v": "1"}, {"v": "many"}, {"v": "3"}])
    source = project.source("v STRING")
    with pytest.raises(QueryError, match="onRejected to skip") as failure:
        run(project.spec(source, sink=sink_with()))
    assert "many" in str(failure.value) and "many" not in failure.value.public
    run(project.spec(source, sink=sink_with(onRejected="skip")))
    assert sorted(values(server, index).values()) == ["1", "3"]
    assert "Skipped 1" in caplog.text


def test_a_blocked_index_is_an_outage_and_a_large_request_is_halved(
    driven, server, index, monkeypatch
):
    monkeypatch.setattr(sink, "STREAM_PATIENCE_S", 0.1)
    settings = {"settings": {"blocks.write": True}, "mappings": {"enabled": False}}
    server.call("PUT", f"/{index}", settings)
    publish = (each := driven(onRejected="skip")).commit([("a", 1)])
    with pytest.raises(Unavailable, match="cluster_block"):
        publish()
    server.call("PUT", f"/{index}/_settings", {"blocks.write": False})
    each.replay()
    each.write([("x" * 400_000, n) for n in range(2, 6)])
    assert sorted(values(server, index).values()) == [1, 2, 3, 4, 5]
    with pytest.raises(QueryError, match="for its size"):
        each.write([("x" * 1_200_000, 0)])


def test_a_given_document_stays_one_document(driven, server, index):
    each = driven("j STRING", document="j", key=["v"])
    with pytest.raises(BadInput, match="not a JSON object"):
        each.commit([('{}\n{"delete": {"_id": "1"}}',)])
    each.write([('{"v":\n 1}',)])
    assert values(server, index) == {"1": 1}


def test_a_field_of_a_struct_may_be_the_key(driven, server, index):
    driven("s STRUCT<a INT, b STRING>", key=["s.b"]).write([({"a": 1, "b": "x"},)])
    assert server.documents(index) == {"x": {"s": {"a": 1, "b": "x"}}}


def test_mistakes_are_named_before_a_row_is_written(driven, server, index):
    fields = {"k": {"type": "keyword"}, "o": {"properties": {"a": {"type": "long"}}}}
    server.call("PUT", f"/{index}", {"mappings": {"dynamic": "strict", "properties": fields}})
    closed = f"127.0.0.1:{free_port()}"
    for options, advice in [
        ({"hosts": [closed]}, "Connection refused"),
        ({"index": "absent", "createIndex": False}, "no index absent"),
        ({"pipeline": "absent"}, "no ingest pipeline"),
        ({"index": "a-{day}"}, "does not give"),
        ({"index": "a-{k}", "mode": "complete"}, "replacing all"),
        ({"schema": "_id INT"}, "cannot have a field _id"),
        ({"schema": "k STRUCT<a INT>"}, "where it is keyword"),
        ({"schema": "o INT"}, "where it is an object"),
        ({}, "strict mapping lacks it"),
        ({"mode": "changes", "by": ["k"], "routing": "v"}, "not in the key"),
    ]:
        with pytest.raises(QueryError, match=advice):
            driven(**options)
    for options, key, advice in [
        ({"key": ["k"]}, None, "null in k"),
        ({"key": ["k"]}, "x" * 513, "1 to 512 bytes"),
        ({"index": "a-{k}"}, "É", "lower case"),
        ({"index": "a-{k|yyyy}"}, "soon", "no valid name"),
    ]:
        with pytest.raises(BadInput, match=advice):
            driven("k STRING", **options).commit([(key,)])
    driven("k STRING", hosts=[closed, f"127.0.0.1:{server.port}"]).write([("a",)])
    assert list(server.documents(index).values()) == [{"k": "a"}]


def test_tls_and_logins(driven, server, index, monkeypatch):
    if not server.certificate:
        with pytest.raises(QueryError, match="it has no TLS"):
            driven(tls={})
        return
    with pytest.raises(QueryError, match="for another host"):
        driven(hosts=[f"localhost:{server.port}"])
    driven(hosts=[f"localhost:{server.port}"], tls={"verifyHost": False})
    monkeypatch.delenv("ELASTICSEARCH_CA_CERT")
    with pytest.raises(QueryError, match="not trusted"):
        driven()
    monkeypatch.setenv("ELASTICSEARCH_PASSWORD", "hunter2")
    with pytest.raises(QueryError, match="refused the login"):
        driven(verifyCertificate=False)
    monkeypatch.setenv("ELASTICSEARCH_USER", "appender")
    monkeypatch.setenv("ELASTICSEARCH_PASSWORD", server.password)
    driven(verifyCertificate=False, refresh=True).write([("a", 1)])
    assert list(values(server, index).values()) == [1]


def test_a_job_writes_what_sparks_connector_does(spark, spark_host, server, index, project):
    """The document is the one that elasticsearch-spark wrote, on Spark 3.5."""
    prefix, name = server.prefix, f"org.{server.kind}.spark.sql"
    settings = {"nodes": "127.0.0.1", "port": server.port, "nodes.wan.only": "true"}
    if server.user:
        settings |= {"net.http.auth.user": server.user, "net.http.auth.pass": server.password}
        settings |= {"net.ssl": "true", "net.ssl.cert.allow.self.signed": "true"}
    for setting, value in settings.items():
        spark.conf.set(f"spark.{prefix}.{setting}", value)
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    options = {f"{prefix}.mapping.id": "id", f"{prefix}.mapping.exclude": "i*"}

    def save(columns, mode=None, **more):
        writer = spark.sql(f"SELECT {columns}").write.format(name).options(**options, **more)
        writer.save(f"{index}/_doc", mode=mode)
        hits = server.call("GET", f"/{index}/_search")["hits"]["hits"]  # With no refresh.
        return {hit["_id"]: hit["_source"] for hit in hits}

    columns = (
        "timestamp'1969-12-31 23:59:59.9995' t, named_struct('a', array(1, null), 'n', null) s"
    )
    first = {"t": -1, "s": {"a": [1, None]}}
    assert save(f"1 id, {columns}") == save("2 id", "ignore") == {"1": first}
    with pytest.raises(AnalysisException, match="has rows"):
        save("2 id")
    with pytest.raises(AnalysisException, match=r"update\.script\.inline"):
        save("2 id", "append", **{f"{prefix}.update.script.inline": "ctx._source.n++"})
    assert save("2 id, 0 v", "overwrite") == {"2": {"v": 0}}
    project.add([{"id": 2}, {"id": 2}])
    counts = spark.readStream.schema("id INT").json(str(project.inbox)).groupBy("id").count()
    writer = counts.writeStream.format(prefix).outputMode("update").options(**options)
    with running(spark_host, writer.option("resource", index), project.checkpoint) as query:
        query.drain()
    assert server.documents(index) == {"2": {"v": 0, "count": 2}}
