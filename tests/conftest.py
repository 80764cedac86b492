import gc
import os
import sys
import uuid
from pathlib import Path

import pytest

from tests.support import servers
from tests.support.local import Project
from tests.support.submit import submitting

# pytest-xdist's processes have no main file, which PySpark takes for a run of its own doctests.
vars(sys.modules["__main__"]).setdefault("__file__", __file__)
# Java's servers live too briefly to gain from its best compiler and collector.
os.environ.setdefault("JAVA_TOOL_OPTIONS", servers.QUICK_JAVA_OPTIONS)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the slow variants and full lengths")
    parser.addoption("--seed", type=int, default=1, help="for the chaos run and random batches")
    parser.addoption("--faults", type=int, default=200, help="in the long chaos run")
    parser.addoption(
        "--mode", choices=["batches", "continuous"], default="batches", help="of the long chaos run"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a slow variant of another test, run with --long")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share servers take turns in one process. Unit tests fill in around them."""
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    for item in items:
        if (folder := item.path.parent.name) != "unit":
            item.add_marker(pytest.mark.xdist_group("e2e" if folder == "chaos" else folder))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all that has been imported and recorded.


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[1]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(autouse=True)
def no_aws_settings(monkeypatch):
    """No test may pick up the keys or the endpoint of whoever runs it."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


def _serve(kind, folder):
    with servers.or_skip(kind.__name__), kind(folder).running() as server:
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from _serve(servers.Kafka, tmp_path_factory.mktemp("kafka"))


@pytest.fixture(scope="module")
def kafka_cluster(tmp_path_factory):
    from tests.support.kafka_cluster import KafkaCluster

    yield from _serve(KafkaCluster, tmp_path_factory.mktemp("brokers"))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    yield from _serve(servers.Minio, tmp_path_factory.mktemp("minio"))


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    from tests.support.postgres import Postgres

    yield from _serve(Postgres, tmp_path_factory.mktemp("postgres"))


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    from tests.support.mysql import MariaDb

    yield from _serve(MariaDb, tmp_path_factory.mktemp("mariadb"))


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    from tests.support.mysql import MySql

    yield from _serve(MySql, tmp_path_factory.mktemp("mysql"))


@pytest.fixture(scope="module")
def spark_host():
    from tests.support import spark_client

    with spark_client.server() as host:
        yield host


@pytest.fixture
def spark(spark_host):
    """A new SparkSession. A test that starts a stream starts Ray, so it is no unit test."""
    from tests.support import spark_client

    with spark_client.client(spark_host) as session:
        yield session


@pytest.fixture(scope="module")
def submit(repository):
    with submitting(repository) as start:
        yield start


@pytest.fixture
def bucket(minio, monkeypatch, no_aws_settings):
    """The URL of a new bucket, with the AWS variables set to reach it."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    minio.make_bucket(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", minio.user)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", minio.password)
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    return f"s3://{name}"
