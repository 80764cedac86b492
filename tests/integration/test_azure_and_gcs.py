"""Azure on Azurite, and GCS and both clouds' logins on a stand-in."""

import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from deltalake import DeltaTable
from tailrace import QueryError
from tailrace.errors import Fenced
from tailrace.spec.storage import Storage as Settings
from tailrace.storage import Storage

from tests.support.azurite import Azurite
from tests.support.cloud_stand_in import TOKEN, cloud_stand_in
from tests.support.local import LocalQuery, launch_of, run
from tests.support.local_spark import running
from tests.support.races import require_one_winner
from tests.support.servers import free_port, or_skip

HOST = Azurite.host
IN_AZURE, IN_GCS = f"abfss://lake@{HOST}", "gs://lake"


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with or_skip("Azurite"), Azurite(tmp_path_factory.mktemp("azurite")).running() as server:
        yield server


@pytest.fixture(autouse=True)
def cloud(monkeypatch, tmp_path, no_aws_settings):
    """Whatever asked a metadata service would ask this one."""
    with cloud_stand_in() as server:
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("AZURE_MSI_ENDPOINT", f"{server.url}/metadata/token")
        monkeypatch.setenv("GCE_METADATA_HOST", server.address)
        monkeypatch.setenv("GCE_METADATA_IP", server.address)
        yield server


@pytest.fixture
def container(azurite, monkeypatch, no_aws_settings):
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", azurite.endpoint)
    monkeypatch.setenv("AZURE_STORAGE_KEY", azurite.key)
    return azurite.new_container()


@pytest.fixture(scope="module")
def google_key():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = rsa.generate_private_key(65537, 2048).private_bytes(*form, serialization.NoEncryption())
    ids = {"private_key_id": "1", "client_email": "job@project.example"}
    return json.dumps({"type": "service_account", "private_key": key.decode(), **ids})


@pytest.fixture(params=["azure", "gcs"])
def place(request, cloud, monkeypatch, google_key):
    """A URL, and the manifest's settings for it."""
    if request.param == "azure":
        return request.getfixturevalue("container"), {}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", google_key)
    return IN_GCS, {"gcs": {"endpoint": cloud.url}}


def storage_of(url, settings={}, in_pod=False):  # noqa: B006
    return Storage.for_paths([url], Settings.model_validate(settings), Path(), in_pod=in_pod)


def opened(url, *options, **named):
    return storage_of(url, *options, **named).open(url)


def spec_in(url, settings={}, **options):  # noqa: B006
    return {
        "sources": [{"name": "t", "files": {"path": f"{url}/in"}, "schema": "v INT"}],
        "sql": "SELECT * FROM t",
        "sink": {"files": {"path": f"{url}/out"}, "format": "json"},
        "checkpoint": {"location": f"{url}/checkpoint"},
        "storage": settings,
    } | options


def written(store):
    keys = [entry.key for entry in store.entries("out") if entry.key.endswith(".json")]
    return sorted(json.loads(line)["v"] for key in keys for line in store.get(key).splitlines())


def test_a_query_with_state_and_a_table_resumes_and_writes_files_and_delta(place, cloud):
    (url, settings), store = place, opened(*place)
    store.put("banned/a.csv", b"v\n3\n")
    banned = {"name": "u", "files": {"path": f"{url}/banned"}, "format": "csv", "schema": "v INT"}
    spec = spec_in(*place, sql="SELECT v FROM t ANTI JOIN u USING (v)", tables=[banned])
    spec["sources"][0]["dropDuplicates"], table = {"columns": ["v"]}, f"{url}/a table"
    spec["sinks"] = [{"name": "f", **spec.pop("sink")}, {"name": "d", "delta": {"path": table}}]
    for value in range(1, 5):
        store.put(f"in/day=1/a b%{value}.json", f'{{"v": 1}}\n{{"v": {value}}}\n'.encode())
        query = run(spec, executors=1 + value % 2)
    assert (written(store), store.entries("out/_staging")) == ([1, 2, 4], [])
    storage = storage_of(url, settings)
    config = storage.gcs.config() if settings else storage.azure.config(url)
    other_reader = DeltaTable(table, storage_options=config | {"allow_http": "true"})
    rows = other_reader.to_pyarrow_table(engine="datafusion")
    assert sorted(rows["v"].to_pylist()) == [1, 2, 4]
    kept = repr(query.launch).encode() + b"".join(store.get(each.key) for each in store.entries())
    assert Azurite.key.encode() not in kept and b"PRIVATE KEY" not in kept
    assert cloud.logins == []


def test_a_store_keeps_its_contract(place):
    store = opened(*place)
    store.put("a", b"12345")
    assert [store.get_range("a", start, 9) for start in (3, 5, 7)] == [b"45", b"", b""]
    for _ in range(2):
        store.move("a", "b/c")
    assert (store.stat("a"), store.stat("b"), store.stat("b/c").size) == (None, None, 5)
    with pytest.raises(FileNotFoundError):
        store.get("a")
    store.delete([*(f"absent/{n}" for n in range(20)), "b/c"])
    assert store.entries() == []
    require_one_winner(store, 5)


def test_the_older_driver_is_fenced(place):
    launch, store = launch_of(spec_in(*place)), opened(*place)
    old, new = LocalQuery(launch), LocalQuery(launch)
    store.put("in/a.json", b'{"v": 1}')
    with pytest.raises(Fenced):
        old.drain()
    new.loop.recover()
    new.drain()
    assert written(store) == [1]


def test_a_blob_that_marks_a_folder_is_no_file(container):
    store = opened(container)
    for folder in ("in", "in/day=1"):
        store._bucket.put(folder, b"", attributes={"hdi_isfolder": "true"})
    store.put("in/day=1/a.json", b'{"v": 1}')
    run(spec_in(container))
    assert written(store) == [1]


def test_each_of_azures_keys_opens_its_own_account(container, azurite, monkeypatch):
    opened(container).put("a", b"x")
    monkeypatch.delenv("AZURE_STORAGE_KEY")
    monkeypatch.setenv("AZURE_STORAGE_TOKEN", "of another tool")
    start = f"BlobEndpoint={azurite.endpoint}"
    for name, value in [
        ("SAS_TOKEN", f"?{azurite.sas()}\n"),
        ("KEY_LAKE", azurite.key),
        ("CONNECTION_STRING", f"{start};AccountName=lake;AccountKey={azurite.key};"),
        ("CONNECTION_STRING", f"{start}/;SharedAccessSignature={azurite.sas()}"),
    ]:
        with monkeypatch.context() as patch:
            patch.setenv(f"AZURE_STORAGE_{name}", value)
            assert opened(container).get("a") == b"x"
            if name != "SAS_TOKEN":
                with pytest.raises(QueryError, match="No key was found"):
                    opened(container.replace("@lake", "@other"))


def test_what_keeps_azure_out_of_reach_is_named_without_the_key(container, azurite, monkeypatch):
    closed = {"azure": {"endpoint": f"http://127.0.0.1:{free_port()}"}}
    for name, value, spec, advice in [
        ("KEY", azurite.key, spec_in(f"abfss://absent@{HOST}"), "container does not exist"),
        ("KEY", "aHVudGVyMg==", spec_in(container), "Check the key"),
        ("KEY", "hunter2!", spec_in(container), "not well formed"),
        ("SAS_TOKEN", azurite.sas("rl"), spec_in(container), "access was denied"),
        ("SAS_TOKEN", azurite.sas(), spec_in(container, closed), "Connection refused"),
    ]:
        monkeypatch.setenv("AZURE_STORAGE_KEY", "")
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
        with pytest.raises(QueryError, match=advice) as refusal:
            run(spec)
        assert value[-8:] not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "section", "chosen", "in_pod"),
    [
        (IN_AZURE, "azure", "managedIdentity", False),
        (IN_GCS, "gcs", "attachedServiceAccount", False),
        (IN_GCS, "gcs", "workloadIdentity", True),
    ],
)
def test_the_metadata_service_is_asked_only_if_it_is_chosen(url, section, chosen, in_pod, cloud):
    def touch(in_pod, **given):
        store = opened(url, {section: {"endpoint": cloud.url, **given}}, in_pod)
        store.put("a", b"x")
        assert store.get("a") == b"x"

    for given, is_in_pod in [({}, False), ({}, True), ({"workloadIdentity": True}, False)]:
        with pytest.raises(QueryError, match="key was found"):
            touch(is_in_pod, **given)
    touch(in_pod, anonymous=True)
    assert cloud.logins == [] and cloud.authorizations <= {None, "Bearer "}
    cloud.authorizations.clear()
    touch(in_pod, **{chosen: True})
    assert cloud.authorizations == {f"Bearer {TOKEN}"}


def test_a_pod_trades_its_token_with_entra(cloud, monkeypatch, tmp_path):
    settings = {"azure": {"endpoint": cloud.url, "workloadIdentity": True}}
    with pytest.raises(QueryError, match="given no identity"):
        opened(IN_AZURE, settings, in_pod=True)
    (tmp_path / "token").write_text("the-pods-token")
    given = {"TENANT_ID": "t", "CLIENT_ID": "c", "FEDERATED_TOKEN_FILE": str(tmp_path / "token")}
    for name, value in (given | {"AUTHORITY_HOST": f"{cloud.url}/"}).items():
        monkeypatch.setenv(f"AZURE_{name}", value)
    opened(IN_AZURE, settings, in_pod=True).put("a", b"x")
    [login] = cloud.logins
    assert login.startswith("/t/oauth2/v2.0/token") and "assertion=the-pods-token" in login
    assert cloud.authorizations == {f"Bearer {TOKEN}"}


def test_a_job_gives_a_key_for_abfs_and_a_signature_for_wasb(
    container, azurite, spark, spark_host, monkeypatch
):
    store, other = opened(container), azurite.new_container().replace("abfss", "wasbs")
    other = other.replace(".dfs.", ".blob.")
    monkeypatch.delenv("AZURE_STORAGE_KEY")
    name = other.removeprefix("wasbs://").replace("@", ".")
    spark.conf.set(f"fs.azure.account.key.{HOST}", azurite.key)
    spark.conf.set(f"spark.hadoop.fs.azure.sas.{name}", azurite.sas())
    spark.range(3).toDF("v").write.parquet(f"{other}/in")
    rows = spark.readStream.schema("v long").parquet(f"{other}/in")
    writer = rows.writeStream.format("json").option("path", f"{container}/out")
    with running(spark_host, writer, f"{container}/checkpoint") as query:
        query.drain()
    assert written(store) == [0, 1, 2]
    shown = str(spark.sql("SET").collect())
    assert azurite.key not in shown and "sig=" not in shown


def test_a_jobs_other_logins(spark, cloud, monkeypatch, tmp_path, google_key):
    def shown_with(url, settings):
        for name, value in settings.items():
            spark.conf.set(name, value)
        cloud.objects["a.txt"] = b"x"
        cloud.authorizations.clear()
        assert spark.read.text(f"{url}/a.txt").collect() == [("x",)]
        return cloud.authorizations.pop()

    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", cloud.url)
    application = {
        "auth.type": "OAuth",
        "oauth.provider.type": "org.apache.hadoop.fs.azurebfs.oauth2.ClientCredsTokenProvider",
        "oauth2.client.id": "c",
        "oauth2.client.secret": "s",
        "oauth2.client.endpoint": f"{cloud.url}/tenant/oauth2/token",
    }
    settings = {f"fs.azure.account.{name}.{HOST}": v for name, v in application.items()}
    assert shown_with(IN_AZURE, settings) == f"Bearer {TOKEN}"
    assert cloud.logins.pop().startswith("/tenant/oauth2/v2.0/token client_id=c&client_secret=s")
    with pytest.raises(Exception, match="Use SharedKey"):
        shown_with(IN_AZURE, {f"fs.azure.account.auth.type.{HOST}": "Custom"})
    (tmp_path / "key.json").write_text(google_key)
    file = {"spark.hadoop.google.cloud.auth.service.account.json.keyfile": f"{tmp_path}/key.json"}
    assert shown_with(IN_GCS, file | {"fs.gs.storage.root.url": cloud.url}).startswith("Bearer ey")
    assert shown_with(IN_GCS, {"fs.gs.auth.type": "UNAUTHENTICATED"}) is None
    assert cloud.logins == []
    assert shown_with(IN_GCS, {"fs.gs.auth.type": "COMPUTE_ENGINE"}) == f"Bearer {TOKEN}"
