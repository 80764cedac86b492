"""SASL and TLS against a real broker."""

import pickle

import pytest
from tailrace import QueryError
from tailrace.driver.startup.launch import prepare
from tailrace.spec.loader import load_manifest

from tests.support.local import run
from tests.support.topics import Topic


@pytest.fixture
def spec(project, kafka, monkeypatch):
    topic = Topic(kafka)
    topic.send([1, 2])
    monkeypatch.setenv("KAFKA_USERNAME", "tailrace")
    monkeypatch.setenv("KAFKA_PASSWORD", kafka.password)
    for name, file in [
        ("CA_CERT", "tls.crt"),
        ("CLIENT_CERT", "tls.crt"),
        ("CLIENT_KEY", "tls.key"),
    ]:
        monkeypatch.setenv(f"KAFKA_{name}", (kafka.folder / file).read_text())
    secure = {"bootstrapServers": kafka.secure_address, "sasl": {"mechanism": "PLAIN"}}
    return project.spec(topic.source(**secure))


def test_a_login_and_a_client_certificate_over_tls(spec, monkeypatch, kafka):
    monkeypatch.setenv("KAFKA_PASSWORD", "of another source")
    monkeypatch.setenv("KAFKA_PASSWORD_T", f"{kafka.password}\n")
    assert run(spec).rows() == [(1,), (2,)]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("KAFKA_PASSWORD", "planted-secret", "Cannot log in .* Invalid username or password"),
        ("KAFKA_PASSWORD", "", "needs the variable KAFKA_PASSWORD"),
        ("KAFKA_CA_CERT", "", "Cannot log in .*certificate verify failed"),
        ("KAFKA_CLIENT_KEY", "planted-secret", "TLS settings .* cannot be used"),
    ],
)
def test_f27_a_failed_login_says_why_and_shows_no_secret(
    spec, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(QueryError, match=message) as raised:
        run(spec)
    assert "planted-secret" not in str(raised.value)


def test_f27_in_pods_no_secret_is_sent_to_the_executors(spec, bucket, kafka, minio):
    manifest = load_manifest({"spec": spec | {"checkpoint": {"location": f"{bucket}/c"}}})
    for in_pod in (False, True):
        sent = pickle.dumps(prepare(manifest, "", in_pod=in_pod))
        assert [each.password.encode() in sent for each in (kafka, minio)] == [not in_pod] * 2
