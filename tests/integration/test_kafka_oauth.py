"""Tokens against a real broker that checks them, and that creates topics by itself."""

import logging
import time

import pytest
from tailrace import QueryError
from tailrace.driver.startup.launch import check_outputs
from tailrace.errors import Unavailable

from tests.support.continuous import NEVER, flow_until
from tests.support.kafka_oauth import CLIENT, SECRET, OAuthKafka
from tests.support.local import launch_of, run, running
from tests.support.servers import or_skip, wait_until
from tests.support.topics import Topic, catch_up, read_topic

MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
HANDLER = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler"
STRIMZI = "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with or_skip("Kafka"), OAuthKafka(tmp_path_factory.mktemp("oauth")).running() as server:
        yield server


@pytest.fixture
def provider(broker):
    broker.provider.reset()
    return broker.provider


@pytest.fixture
def login(broker, provider, monkeypatch, request):
    variables = {"CLIENT_ID": CLIENT, "CLIENT_SECRET": SECRET}
    variables |= dict.fromkeys(["CA_CERT", "OAUTH_CA_CERT"], broker.certificate)
    for name, value in variables.items():
        monkeypatch.setenv(f"KAFKA_{name}", value)
    oauth = {"tokenEndpoint": provider.url, "scope": request.node.name}  # No test shares a token.
    sasl = {"mechanism": "OAUTHBEARER", "oauth": oauth}
    return {"bootstrapServers": broker.secure_address, "sasl": sasl}


@pytest.mark.parametrize("life_s", [4, pytest.param(15, marks=pytest.mark.long)])
def test_tokens_that_expire_are_renewed_and_an_outage_loses_nothing(
    project, broker, provider, login, caplog, capfd, life_s
):
    source, out, provider.life_s = Topic(broker), Topic(broker), life_s
    caplog.set_level(logging.DEBUG)
    with running(project.spec(source.source(**login), sink=out.sink(**login)), 1) as query:
        began, sent = time.monotonic(), 0
        while time.monotonic() < began + 2.5 * provider.life_s:
            source.send([sent])
            # On a busy machine, the shortest tokens may expire before they are used.
            catch_up(query) if life_s < 10 else query.drain()
            sent += 1
            time.sleep(0.7)
        assert len(provider.tokens) >= 3
        provider.is_down = True
        time.sleep(provider.life_s + 0.5)
        source.send([sent])
        with pytest.raises(Unavailable, match=r"identity provider .* gave no token \(status 503"):
            query.drain()
        provider.is_down, provider.life_s = False, 3600
        query.loop.recover()
        catch_up(query)
    assert out.values() == list(range(sent + 1))
    files = (each.read_bytes() for each in project.checkpoint.rglob("*") if each.is_file())
    shown = caplog.text + "".join(capfd.readouterr()) + query.warnings + str(list(files))
    assert [each for each in (SECRET, *provider.tokens) if each in shown] == []


def test_continuous_mode_logs_in_and_all_clients_share_a_token(project, broker, provider, login):
    source, out = Topic(broker), Topic(broker)
    login["sasl"]["oauth"] |= {"audience": "kafka", "extensions": {"logicalCluster": "lkc-1"}}
    sink = out.sink(guarantee="atLeastOnce", **login)
    with running(project.spec(source.source(**login), sink=sink, trigger=NEVER), 1) as query:
        query.drain()
        source.send([1, 2])
        flow_until(query, lambda: out.values() == [1, 2])
    scope = login["sasl"]["oauth"]["scope"]
    assert provider.forms == [
        {"grant_type": "client_credentials", "scope": scope, "audience": "kafka"}
    ]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("KAFKA_CLIENT_SECRET", "planted-wrong", r"status 401, .*invalid_client: \*\*\*:\*\*\* is"),
        ("KAFKA_CLIENT_SECRET", "", "needs the variables KAFKA_CLIENT_ID and KAFKA_CLIENT_SECRET"),
        ("KAFKA_OAUTH_CA_CERT", "", "identity provider .*certificate verify failed"),
    ],
)
def test_a_failed_request_for_a_token_says_why(
    project, broker, login, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    with pytest.raises(QueryError, match=message):
        run(project.spec(Topic(broker).source(**login)))


def test_a_token_that_the_brokers_refuse(project, broker, provider, login):
    provider.audience = "another service"
    with pytest.raises(QueryError, match=r"Cannot log in to Kafka .*invalid_token") as raised:
        run(project.spec(Topic(broker).source(**login)))
    assert provider.tokens[0] not in str(raised.value)


def test_a_token_in_a_file_is_read_again_when_it_is_due(project, broker, provider, login):
    (topic := Topic(broker)).send([1])
    login["sasl"]["oauth"] = {"tokenFile": str(file := project.root / "token")}
    provider.life_s = -1
    file.write_text(provider.token())
    with pytest.raises(QueryError, match="has expired"):
        run(project.spec(topic.source(**login)))
    provider.life_s = 600
    file.write_text(provider.token() + "\n")
    assert run(project.spec(topic.source(**login))).rows() == [(1,)]


@pytest.mark.parametrize(
    ("handler", "jaas", "form"),
    [
        (
            HANDLER,
            "clientId='{client}' clientSecret='{secret}' scope='a b' ssl.truststore.type=PEM "
            "ssl.truststore.location='{ca}' extension_logicalCluster='lkc-1'",
            {"grant_type": "client_credentials", "scope": "a b"},
        ),
        (
            "kafkashaded." + HANDLER.replace(".OAuth", ".secured.OAuth"),
            'clientId="{client}"\n clientSecret="{secret}" ssl.protocol="SSL" '
            'ssl.truststore.location="{ca}" scope="https://hub/.default"',
            {"grant_type": "client_credentials", "scope": "https://hub/.default"},
        ),
        (
            STRIMZI,
            'oauth.client.id="{client}" oauth.refresh.token="{secret}" '
            'oauth.token.endpoint.uri="{url}" oauth.ssl.truststore.location="{ca}"',
            {"grant_type": "refresh_token", "refresh_token": SECRET, "client_id": CLIENT},
        ),
    ],
)
def test_a_job_logs_in_with_the_lines_that_vendors_give(
    spark, broker, provider, handler, jaas, form
):
    (topic := Topic(broker)).send([b"a"])
    ca = broker.folder / "tls.crt"
    line = jaas.format(client=CLIENT, secret=SECRET, url=provider.url, ca=ca)
    settings = {
        "bootstrap.servers": broker.secure_address,
        "security.protocol": "SASL_SSL",
        "ssl.truststore.location": ca,
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": provider.url,
        "sasl.login.callback.handler.class": handler,
        "sasl.jaas.config": f"{MODULE} {line};",
        "request.timeout.ms": 60000,
        "session.timeout.ms": 45000,
    }
    options = {f"kafka.{name}": str(value) for name, value in settings.items()}
    read = spark.read.format("kafka").options(subscribe=topic.name, **options).load()
    read.select("value").write.format("kafka").options(topic=topic.name, **options).save()
    assert [bytes(each.value()) for each in topic.messages()] == [b"a", b"a"]
    assert provider.forms == [form]


@pytest.mark.parametrize("guarantee", ["exactlyOnce", "atLeastOnce"])
def test_the_brokers_create_a_sinks_topic_but_not_for_a_check(project, broker, guarantee):
    name = f"new-{guarantee}"
    kafka = {"bootstrapServers": broker.address, "guarantee": guarantee}
    sinks = [{"name": "a", "kafka": kafka | {"topic": name}}, {"name": "b", "kafka": kafka}]
    sql = f"SELECT string(v) AS value, '{name}-by-row' AS topic FROM t"
    project.add([{"v": 1}, {"v": 2}])
    spec = project.spec(project.source("v INT"), sql, sink=None, sinks=sinks)
    check_outputs(launch_of(spec))
    assert [each for each in broker.admin.list_topics().topics if name in each] == []
    run(spec)
    for topic in (name, f"{name}-by-row"):
        assert sorted(each.value() for each in read_topic(broker, topic)) == [b"1", b"2"]
    assert wait_until(lambda: len(broker.admin.list_topics().topics[name].partitions), name) == 3
