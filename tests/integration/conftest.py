import pytest

from tests.support import schema_registry
from tests.support.apicurio import Apicurio
from tests.support.servers import or_skip


@pytest.fixture
def registry(kafka, monkeypatch):
    """A stand-in for a schema registry."""
    with schema_registry.serving(kafka.folder) as registry:
        for name, value in registry.variables.items():
            monkeypatch.setenv(name, value)
        yield registry


@pytest.fixture(scope="session")
def real_registry(tmp_path_factory):
    with or_skip("Apicurio"), Apicurio(tmp_path_factory.mktemp("registry")).running() as server:
        yield server
