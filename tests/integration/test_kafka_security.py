"""SASL and TLS against a real broker."""

import logging
import pickle
import time
from contextlib import closing, suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from tailrace import QueryError
from tailrace.connectors.kafka.fetching.fetcher import Fetcher
from tailrace.driver.startup.launch import prepare
from tailrace.spec.loader import load_manifest

from tests.support.local import run, running
from tests.support.servers import wait_until
from tests.support.topics import Topic

SCRAM_PASSWORD = "planted, sécret="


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


def scram_user(kafka, mechanism):
    info = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
    added = UserScramCredentialUpsertion(name := f"a=b,{mechanism}", info, SCRAM_PASSWORD.encode())
    kafka.admin.alter_user_scram_credentials([added])[name].result()

    def is_known():
        with suppress(KafkaException):
            return kafka.admin.describe_user_scram_credentials([name])[name].result()

    wait_until(is_known, "the user")
    return name


def fetched(fetcher, topic):
    parts = fetcher.fetch({(topic.name, 0): range(1)})
    return [r.column("value").to_pylist() for _, offsets, b in parts for r in b.records(offsets)]


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_scram_without_tls_logs_no_secret(project, kafka, monkeypatch, caplog, mechanism):
    (topic := Topic(kafka)).send([1, 2])
    monkeypatch.setenv("KAFKA_USERNAME", scram_user(kafka, mechanism))
    monkeypatch.setenv("KAFKA_PASSWORD", SCRAM_PASSWORD)
    login = {"sasl": {"mechanism": mechanism}, "tls": {"enabled": False}}
    source = topic.source(bootstrapServers=kafka.addresses["SASL_PLAINTEXT"], **login)
    caplog.set_level(logging.DEBUG)
    assert run(project.spec(source)).rows() == [(1,), (2,)]
    assert [each for each in caplog.records if each.name.startswith("kafka")] == []


def test_tls_without_a_login(project, kafka, monkeypatch):
    (topic := Topic(kafka)).send([b'{"v": 1, "more": "%s"}' % (b"x" * 900_000)] * 5)
    monkeypatch.setenv("KAFKA_CA_CERT", "# Autorité\n" + (kafka.folder / "tls.crt").read_text())
    source = topic.source(bootstrapServers=kafka.addresses["SSL"], tls={})
    assert run(project.spec(source)).rows() == [(1,)] * 5


def test_a_reader_logs_in_again_when_its_session_expires(kafka):
    (topic := Topic(kafka)).send([b"a"])
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-512"}
    login |= {"sasl.username": scram_user(kafka, "SCRAM-SHA-512"), "sasl.password": SCRAM_PASSWORD}
    with closing(Fetcher(kafka.addresses["SASL_PLAINTEXT"], login, None)) as fetcher:
        for pause_s in (0, 1.95, 2.1):  # Just before the session ends, and after.
            time.sleep(pause_s)
            assert fetched(fetcher, topic) == fetched(fetcher, topic) == [[b"a"]]


def test_a_sink_logs_in_again_when_its_session_expires(project, kafka, monkeypatch, caplog):
    monkeypatch.setenv("KAFKA_USERNAME", scram_user(kafka, "SCRAM-SHA-512"))
    monkeypatch.setenv("KAFKA_PASSWORD", SCRAM_PASSWORD)
    login = {"sasl": {"mechanism": "SCRAM-SHA-512"}, "tls": {"enabled": False}}
    sink = (out := Topic(kafka)).sink(bootstrapServers=kafka.addresses["SASL_PLAINTEXT"], **login)
    caplog.set_level(logging.DEBUG)
    with running(project.spec(project.source("v INT"), sink=sink), executors=1) as query:
        for v, pause_s in enumerate([0, 1.7, 2.1]):
            time.sleep(pause_s)
            project.add([{"v": v}])
            query.drain()
    assert out.values() == [0, 1, 2]
    assert [each for each in caplog.records if each.name.startswith("kafka")] == []


def test_a_sink_sends_large_messages_over_tls(spec, kafka):
    secure = {"bootstrapServers": kafka.secure_address, "sasl": {"mechanism": "PLAIN"}}
    sink = (out := Topic(kafka, 8)).sink(**secure, properties={"socket.send.buffer.bytes": 65536})
    sql = "SELECT string(n) AS key, n AS v, repeat('x', 900000) FROM t "
    run(spec | {"sink": sink, "sql": sql + "LATERAL VIEW explode(sequence(1, 8)) AS n"})
    assert out.values() == sorted([*range(1, 9)] * 2)


def test_a_reader_whose_password_is_no_longer_valid_says_so(kafka):
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256"}
    login |= {"sasl.username": scram_user(kafka, "SCRAM-SHA-256"), "sasl.password": "planted"}
    with (
        closing(Fetcher(kafka.addresses["SASL_PLAINTEXT"], login, None)) as fetcher,
        pytest.raises(KafkaException, match=r"_AUTHENTICATION.*invalid credentials") as raised,
    ):
        fetched(fetcher, Topic(kafka))
    assert "planted" not in str(raised.value)


def test_a_login_and_a_client_certificate_over_tls(spec, monkeypatch, kafka, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("KAFKA_PASSWORD", "of another source")
    monkeypatch.setenv("KAFKA_PASSWORD_T", f"{kafka.password}\n")
    assert run(spec).rows() == [(1,), (2,)]
    assert kafka.password not in caplog.text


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
