"""Iceberg's catalogs, through PySpark and manifests. Glue is moto's."""

import json
import socket
import threading
import uuid
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.rest import RestCatalog as TheirRestClient
from pyspark.errors import PySparkException
from pyspark.sql import functions as F
from tailrace.errors import QueryError, Refused, Unavailable

from tests.support import kinesis
from tests.support.iceberg import rows_of
from tests.support.iceberg_servers import RestCatalog, catalog_settings, s3_settings
from tests.support.local import run
from tests.support.servers import free_port, or_skip


@pytest.fixture(scope="module")
def rest(tmp_path_factory):
    with (
        or_skip("Iceberg's REST server"),
        RestCatalog(tmp_path_factory.mktemp("rest")).running() as server,
    ):
        yield server


@pytest.fixture(scope="module")
def glue():
    with kinesis.serving() as client:
        yield client.meta.endpoint_url


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No client may so much as try a cloud's metadata address."""
    resolve = socket.getaddrinfo

    def checked(host, *more, **options):
        if host not in ("127.0.0.1", "localhost", None):
            pytest.fail(f"{host} was looked up.")
        return resolve(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", checked)


def new_bucket(minio):
    minio.make_bucket(name := f"test-{uuid.uuid4().hex[:12]}")
    return f"s3://{name}"


@pytest.fixture(
    params=[
        "hadoop",
        "hadoop-s3",
        "sqlite",
        "postgres",
        pytest.param("mariadb", marks=pytest.mark.long),
        "rest",
        "glue",
    ]
)
def settings(request, tmp_path):
    """The machine has no AWS keys, so those in the settings must reach every part."""
    fixture = request.getfixturevalue
    match request.param:
        case "hadoop":
            return {"type": "hadoop", "warehouse": tmp_path}
        case "sqlite":
            return {"type": "jdbc", "uri": f"jdbc:sqlite:{tmp_path}/c.db", "warehouse": tmp_path}
        case "postgres" | "mariadb":
            server, kind = fixture(request.param), request.param.replace("postgres", "postgresql")
            uri = f"jdbc:{kind}://127.0.0.1:{server.port}/{server.make_database()}"
            login = {"uri": f"{uri}?user={server.user}", "jdbc.password": server.password}
            return login | {
                "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
                "warehouse": tmp_path,
            }
        case "rest":
            return {"type": "rest", "uri": fixture("rest").uri}
    in_s3 = s3_settings(fixture("minio")) | {"warehouse": new_bucket(fixture("minio"))}
    if request.param == "glue":
        return in_s3 | {"type": "glue", "glue.endpoint": fixture("glue")}
    return in_s3 | {"type": "hadoop"}


def use(spark, settings):
    for key, value in catalog_settings("lake", **settings).items():
        spark.conf.set(key, value)
    return lambda statement: sorted(map(tuple, spark.sql(statement).collect()))


def test_a_table_from_its_creation_to_its_end(spark, settings):
    sql = use(spark, settings)
    sql("CREATE NAMESPACE lake.life")
    sql("CREATE TABLE lake.life.t (k BIGINT NOT NULL, v STRING) PARTITIONED BY (bucket(2, k))")
    sql("INSERT INTO lake.life.t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    sql("ALTER TABLE lake.life.t RENAME COLUMN v TO w")
    sql(
        "MERGE INTO lake.life.t t USING VALUES (1, NULL), (2, 'B'), (4, 'd') s(k, w) ON t.k = s.k "
        "WHEN MATCHED AND s.w IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET * "
        "WHEN NOT MATCHED THEN INSERT *"
    )
    assert sql("SELECT * FROM lake.life.t") == [(2, "B"), (3, "c"), (4, "d")]
    first = spark.table("lake.life.t.history").orderBy("made_current_at").first().snapshot_id
    assert sql(f"SELECT v FROM lake.life.t VERSION AS OF {first}") == [("a",), ("b",), ("c",)]
    assert sql("CALL lake.system.expire_snapshots('life.t', TIMESTAMP '2200-01-01')")[0][0] > 0
    sql("REPLACE TABLE lake.life.t PARTITIONED BY (n) AS SELECT k, 1 AS n FROM lake.life.t")
    name = "t"
    if settings.get("type") != "hadoop":
        sql(f"ALTER TABLE lake.life.t RENAME TO life.{(name := 'u')}")
    assert sql(f"SELECT * FROM lake.life.{name}") == [(2, 1), (3, 1), (4, 1)]
    assert sql("SHOW TABLES IN lake.life") == [("life", name, False)]
    assert ("life",) in sql("SHOW NAMESPACES IN lake")
    sql(f"DROP TABLE lake.life.{name} PURGE")
    sql("DROP NAMESPACE lake.life")
    assert ("life",) not in sql("SHOW NAMESPACES IN lake")


def test_writes_options_and_procedures(spark, tmp_path):
    sql, name = use(spark, {"type": "hadoop", "warehouse": tmp_path}), "lake.db.t"

    def frame(*keys):
        return spark.createDataFrame([(key, key % 2) for key in keys], "k INT, p BIGINT")

    def keys(**options):
        return sorted(
            row.k for row in spark.read.format("iceberg").options(**options).load(name).collect()
        )

    frame(1, 2).writeTo(name).partitionedBy(F.col("p")).create()
    frame(4).writeTo(name).option("snapshot-property.why", "fix").overwritePartitions()
    frame(5).selectExpr("k + 0.5 AS k").write.format("iceberg").mode("append").save(name)
    snapshots = spark.table(f"{name}.snapshots").orderBy("committed_at").collect()
    for named in (f"{name}.history", f"{tmp_path}/db/t#history"):
        history = spark.read.format("iceberg").load(named)
        assert history.count() == history.where("is_current_ancestor").count() == 3
    first, second, _ = (row.snapshot_id for row in snapshots)
    assert (keys(), snapshots[1].summary["why"]) == ([1, 4, 5], "fix")
    assert (keys(versionAsOf=first), keys(**{"start-snapshot-id": second})) == ([1, 2], [5])
    frame(7, 9).writeTo(name).append()
    rewritten = (
        "CALL lake.system.rewrite_data_files('db.t', options => map('min-input-files', '2'))"
    )
    assert sql(rewritten)[0][:2] == (2, 1)
    partitions = spark.table(f"{name}.partitions").select(
        "partition.p", "record_count", "file_count"
    )
    assert set(map(tuple, partitions.collect())) == {(None, 1, 1), (0, 1, 1), (1, 3, 1)}
    sql(f"CALL lake.system.rollback_to_snapshot('db.t', {first})")
    for refused, named in [
        (lambda: frame(3).writeTo(name).option("branch", "audit").append(), "option branch"),
        (lambda: frame(3).write.format("iceberg").save(name), "exists|has rows"),
        (lambda: sql(f"ALTER TABLE {name} DROP COLUMN p"), "partitioned"),
        (lambda: sql("CALL lake.system.rewrite_data_files('db.t', 'sort')"), "strategy 'sort'"),
        (lambda: use(spark, {"type": "hive"})(f"SELECT * FROM {name}"), "type 'hive'"),
    ]:
        assert keys() == [1, 2]
        with pytest.raises(PySparkException, match=named):
            refused()


def test_a_stream_from_one_table_to_another(spark, rest, minio, tmp_path):
    use(spark, {"type": "rest", "uri": rest.uri})
    silver = {"type": "hadoop", "warehouse": new_bucket(minio)} | s3_settings(minio)
    for key, value in catalog_settings("other", **silver).items():
        spark.conf.set(key, value)
    spark.range(0).writeTo("lake.flow.bronze").create()
    for start in (0, 3):
        spark.range(start, start + 3).writeTo("lake.flow.bronze").append()
        writer = spark.readStream.table("lake.flow.bronze").writeStream.trigger(availableNow=True)
        query = writer.toTable("other.db.silver", checkpointLocation=str(tmp_path / "checkpoint"))
        query.awaitTermination()
    assert sorted(row.id for row in spark.table("other.db.silver").collect()) == [*range(6)]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert minio.password.encode() not in stored


def write(project, table, **catalog):
    project.add([{"k": 1}])
    sink = {"iceberg": {"table": table, "catalog": catalog}}
    run(project.spec(project.source("k BIGINT"), sink=sink))


def test_pyiceberg_finds_a_manifests_table_in_glue(project, glue, monkeypatch):
    for name, value in kinesis.KEYS.items():
        monkeypatch.setenv(name.upper(), value)
    for _ in range(2):
        properties = {"glue.endpoint": glue, "client.region": kinesis.REGION}
        write(project, "db.t", type="glue", warehouse=str(project.out), properties=properties)
    table = GlueCatalog("glue", **properties).load_table("db.t")
    assert rows_of(table.scan().to_arrow()) == [(1,), (1,)]


@contextmanager
def gateway(rest):
    """In front of the REST server, which has no login. Each token is good for five requests."""
    uses = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            if self.path.endswith("/tokens"):
                secret = parse_qs(body.decode())["client_secret"][0]
                uses[token := uuid.uuid4().hex] = 5
                answer = (
                    {"access_token": token} if secret == "right" else {"error": f"not {secret}"}
                )
                return self.answer(401 if "error" in answer else 200, json.dumps(answer).encode())
            if not uses.get(token):
                return self.answer(401, b"{}")
            uses[token] -= 1
            (server := HTTPConnection("127.0.0.1", rest.port)).request(
                self.command, self.path, body
            )
            response = server.getresponse()
            return self.answer(response.status, response.read())

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_POST, log_message = do_GET, lambda *_: None

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_login_is_renewed_and_a_wrong_one_is_not_quoted(project, rest, monkeypatch):
    with gateway(rest) as uri:
        monkeypatch.setenv("ICEBERG_CREDENTIAL", "me:mistaken")
        with pytest.raises(Refused, match=r"401, 'not \*\*\*'. Check its token or credential"):
            write(project, "login.t", type="rest", uri=uri)
        monkeypatch.setenv("ICEBERG_CREDENTIAL", "me:right")
        write(project, "login.t", type="rest", uri=uri)
    table = TheirRestClient("rest", uri=rest.uri).load_table("login.t")
    assert rows_of(table.scan().to_arrow()) == [(1,), (1,)]


def test_mistakes_in_a_catalog_are_named(project, rest, monkeypatch):
    monkeypatch.setenv("ICEBERG_USER", "me")
    closed = f"127.0.0.1:{free_port()}"
    for kind, catalog, named in [
        (Unavailable, {"type": "rest", "uri": f"http://{closed}"}, "Cannot reach"),
        (Unavailable, {"type": "jdbc", "uri": f"jdbc:postgresql://{closed}/c"}, "refused"),
        (Refused, {"type": "rest", "uri": f"{rest.uri}/other"}, "answered 40"),
        (QueryError, {"type": "glue"}, "no keys were found"),
        (QueryError, {"type": "jdbc", "uri": "jdbc:mysql://h/c?password=p"}, "credentialsSecret"),
        (QueryError, {"type": "hadoop", "properties": {"token": "t"}}, "is a secret"),
        (QueryError, {"type": "hadoop", "properties": {"s3.sse.type": "kms"}}, "s3.sse.type"),
    ]:
        with pytest.raises(kind, match=named):
            write(project, "db.t", warehouse=str(project.out), **catalog)
    assert not project.out.exists()
