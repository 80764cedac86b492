"""MSK's tokens, checked by AWS's published rules for signatures. No MSK is at hand."""

import base64
import hashlib
import hmac
import logging
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest
from tailrace import QueryError
from tailrace.connectors.kafka.security import own_settings
from tailrace.spark.connect.formats import FormatContext
from tailrace.spark.connect.formats.kafka_login import security_fields
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.secrets import with_secrets
from tailrace.spec.connectors.kafka import KafkaSink
from tailrace.storage import Storage

from tests.support import kinesis

PACKAGE = "software.amazon.msk.auth.iam"


def login(tmp_path, jaas="", mechanism="AWS_MSK_IAM", handler="client.callback.handler.class"):
    kind = "Client" if mechanism == "AWS_MSK_IAM" else "OAuthBearerLogin"
    given = {
        "kafka.security.protocol": "SASL_SSL",
        "kafka.sasl.mechanism": mechanism,
        "kafka.sasl.jaas.config": f"{PACKAGE}.IAMLoginModule required {jaas};",
        f"kafka.sasl.{handler}": f"shadedmskiam.{PACKAGE}.IAM{kind}CallbackHandler",
    }
    session = SimpleNamespace(host=SimpleNamespace(folder=tmp_path))
    use = FormatContext(session=session, options=Options("kafka", given), is_stream=True)
    servers = {"bootstrapServers": "b-1.shop.c2.kafka.eu-north-1.amazonaws.com:9098"}
    options = KafkaSink.model_validate(servers | security_fields(use))
    storage = Storage(Path(tmp_path), secrets=with_secrets("out", options, use.secrets))
    settings = own_settings("out", options, storage)  # It makes no connection.
    assert (settings["sasl.mechanism"], settings["security.protocol"]) == (
        "OAUTHBEARER",
        "SASL_SSL",
    )
    token, expires_at, *_ = settings["oauth_cb"](None)
    assert 800 < expires_at - time.time() <= 900
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    return url.netloc, dict(parse_qsl(url.query))


def signature(host, query, secret):
    signed = sorted((k, v) for k, v in query.items() if k not in ("X-Amz-Signature", "User-Agent"))
    request = ["GET", "/", urlencode(signed, quote_via=quote), f"host:{host}\n", "host"]
    digest = hashlib.sha256("\n".join([*request, hashlib.sha256().hexdigest()]).encode())
    scope, key = query["X-Amz-Credential"].split("/")[1:], f"AWS4{secret}".encode()
    text = ["AWS4-HMAC-SHA256", query["X-Amz-Date"], "/".join(scope), digest.hexdigest()]
    for part in (*scope, "\n".join(text)):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@pytest.mark.parametrize(
    "form", [{}, {"mechanism": "OAUTHBEARER", "handler": "login.callback.handler.class"}]
)
def test_a_token_is_signed_for_the_region_in_the_brokers_names(tmp_path, monkeypatch, form):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "planted")
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    host, query = login(tmp_path, **form)
    assert (host, query["Action"]) == ("kafka.eu-north-1.amazonaws.com", "kafka-cluster:Connect")
    assert query["X-Amz-Credential"].endswith("/eu-north-1/kafka-cluster/aws4_request")
    assert query["X-Amz-Signature"] == signature(host, query, "planted")


def test_a_profile_wins_over_the_variables(tmp_path, monkeypatch):
    (file := tmp_path / "keys").write_text("[a]\naws_access_key_id=A\naws_secret_access_key=b\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "planted")
    host, query = login(tmp_path, 'awsProfileName="a"')
    assert query["X-Amz-Signature"] == signature(host, query, "b")


def test_a_role_is_assumed_and_its_keys_are_not_logged(tmp_path, caplog, monkeypatch):
    role = 'awsRoleArn="arn:aws:iam::123456789012:role/r" awsRoleSessionName="mine"'
    with kinesis.serving() as moto:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", moto.meta.endpoint_url)
        caplog.set_level(logging.DEBUG)
        _, query = login(tmp_path, f"{role} awsRoleAccessKeyId=A awsRoleSecretAccessKey=planted")
    assert query["X-Amz-Credential"].startswith("ASIA")
    assert query["X-Amz-Security-Token"][-20:] not in caplog.text


def test_with_no_keys_the_machines_role_is_not_asked_for(tmp_path):
    with pytest.raises(QueryError, match="out logs in to MSK, but no keys were found"):
        login(tmp_path)
