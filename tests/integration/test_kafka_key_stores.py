"""Stores that keytool made, against a broker that asks for the client's certificate."""

import pytest
from pyspark.errors import PySparkException
from tailrace import QueryError

from tests.support.local import run
from tests.support.servers import run_tool
from tests.support.topics import Topic

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"


@pytest.fixture(scope="module")
def stores(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    certificate, key = (str(kafka.folder / name) for name in ("tls.crt", "tls.key"))
    commands = [
        f"openssl pkcs12 -export -in {certificate} -inkey {key} -name me -out key.p12 "
        "-passout pass:planted-store",
        f"openssl pkcs8 -topk8 -in {key} -out sealed.pem -passout pass:planted-key",
        "keytool -importkeystore -srckeystore key.p12 -srcstorepass planted-store -alias me "
        "-destkeystore key.jks -deststoretype JKS -deststorepass planted-store "
        "-destkeypass planted-key",
        *(
            f"keytool -importcert -noprompt -file {certificate} -keystore trust.{ending} "
            f"-storetype {kind} -storepass planted-store"
            for ending, kind in [("jks", "JKS"), ("p12", "PKCS12")]
        ),
    ]
    for command in commands:
        run_tool(*command.split(), cwd=folder)
    (folder / "key.pem").write_text(
        (folder / "sealed.pem").read_text() + (kafka.folder / "tls.crt").read_text()
    )
    (folder / "trust.pem").write_text((kafka.folder / "tls.crt").read_text())
    return folder


def reader(spark, kafka, topic, stores, ending, **changes):
    settings = {
        "bootstrap.servers": kafka.secure_address,
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": f'{PLAIN} username=tailrace password="{kafka.password}";',
        "ssl.truststore.location": stores / f"trust.{ending}",
        "ssl.truststore.password": "planted-store",
        "ssl.keystore.location": stores / f"key.{ending}",
        "ssl.keystore.password": "planted-store",
        "ssl.key.password": "planted-key",
    } | changes
    options = {f"kafka.{name}": str(value) for name, value in settings.items()}
    return spark.read.format("kafka").options(subscribe=topic.name, **options).load()


@pytest.fixture(scope="module")
def topic(kafka):
    (topic := Topic(kafka)).send([1])
    return topic


@pytest.mark.parametrize("ending", ["jks", "p12", "pem"])
def test_a_job_names_its_stores(spark, kafka, topic, stores, ending):
    assert [row.value for row in reader(spark, kafka, topic, stores, ending).collect()] == [
        b'{"v": 1}'
    ]


@pytest.mark.parametrize(
    ("ending", "setting", "message"),
    [
        ("jks", "ssl.truststore.password", "trust.jks: its password is wrong"),
        ("jks", "ssl.key.password", "key.jks: the password of its key is wrong"),
        ("p12", "ssl.keystore.password", "key.p12: its password is wrong"),
        ("pem", "ssl.key.password", "password of the client's key is wrong"),
        ("p12", "ssl.keystore.location", "No such file"),
    ],
)
def test_a_store_that_cannot_be_opened(spark, kafka, topic, stores, ending, setting, message):
    with pytest.raises(PySparkException, match=message) as raised:
        reader(spark, kafka, topic, stores, ending, **{setting: "wrong"}).collect()
    assert "planted" not in str(raised.value)


def test_a_manifest_names_its_stores_and_may_pass_over_host_names(
    project, kafka, topic, stores, monkeypatch
):
    variables = {"USERNAME": "tailrace", "PASSWORD": kafka.password, "KEY_PASSWORD": "planted-key"}
    variables |= dict.fromkeys(["TRUST_STORE_PASSWORD", "KEY_STORE_PASSWORD"], "planted-store")
    for name, value in variables.items():
        monkeypatch.setenv(f"KAFKA_{name}", value)
    tls = {"trustStore": {"path": f"{stores}/trust.p12"}, "keyStore": {"path": f"{stores}/key.jks"}}
    login = {"bootstrapServers": kafka.secure_address.replace("127.0.0.1", "localhost")}
    login |= {"sasl": {"mechanism": "PLAIN"}}
    with pytest.raises(QueryError, match="certificate verify failed"):
        run(project.spec(topic.source(tls=tls, **login)))
    source = topic.source(tls=tls | {"verifyHostName": False}, **login)
    assert run(project.spec(source)).rows() == [(1,)]
