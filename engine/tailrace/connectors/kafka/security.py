"""The login, TLS settings and properties of a source or sink, in librdkafka's terms."""

import json
from collections.abc import Callable
from typing import Any

from tailrace.connectors.kafka.cluster import Cluster, client_settings
from tailrace.connectors.kafka.login.key_stores import authorities_in, identity_in
from tailrace.connectors.kafka.login.oidc import Issuer
from tailrace.connectors.kafka.login.tokens import Token, Tokens
from tailrace.spec.connectors.kafka import CLIENT_PROPERTIES, KafkaConnection, KafkaSink
from tailrace.spec.connectors.kafka_security import KafkaTls
from tailrace.storage import Storage

_CLIENT_SETTINGS = {
    "USERNAME": "sasl.username",
    "PASSWORD": "sasl.password",
    "CA_CERT": "ssl.ca.pem",
    "CLIENT_CERT": "ssl.certificate.pem",
    "CLIENT_KEY": "ssl.key.pem",
}
_MOST_LOGINS = 64
_logins: dict[str, Tokens] = {}


def own_settings(owner: str, kafka: KafkaConnection, storage: Storage) -> dict[str, Any]:
    secrets, settings = storage.secrets_of(owner, kafka), _properties(kafka)
    transport = "SSL" if kafka.uses_tls else "PLAINTEXT"
    if (tls := kafka.tls) and tls.enabled:
        secrets |= _in_stores(tls, secrets, storage)
        if not tls.verify_host_name:
            settings["ssl.endpoint.identification.algorithm"] = "none"
    if sasl := kafka.sasl:
        settings["sasl.mechanism"], transport = sasl.mechanism, f"SASL_{transport}"
        if sasl.mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
            settings["sasl.mechanism"] = "OAUTHBEARER"  # MSK takes its signatures this way too.
            settings["oauth_cb"] = tokens = _tokens(owner, kafka, secrets, storage)
            tokens.current()
    settings |= {own: secrets[name] for name, own in _CLIENT_SETTINGS.items() if name in secrets}
    return settings | {"security.protocol": transport}


def connect(owner: str, kafka: KafkaConnection, storage: Storage) -> Cluster:
    return Cluster(kafka.bootstrap_servers, own_settings(owner, kafka, storage))


def _properties(kafka: KafkaConnection) -> dict[str, Any]:
    """A producer's are left out, since a sink has consumers too."""
    shared = CLIENT_PROPERTIES if isinstance(kafka, KafkaSink) else kafka.known_properties
    own = {name: value for name, value in kafka.properties.items() if name in shared}
    if (first := str(own.get("reconnect.backoff.ms"))).isdigit():
        usual = client_settings("")["reconnect.backoff.max.ms"]
        own.setdefault("reconnect.backoff.max.ms", max(int(first), usual))
    return own


def _in_stores(tls: KafkaTls, secrets: dict[str, str], storage: Storage) -> dict[str, str]:
    found = {}
    if store := tls.trust_store:
        password = secrets.get("TRUST_STORE_PASSWORD")
        found["CA_CERT"] = authorities_in(storage.folder / store.path, password)
    if store := tls.key_store:
        passwords = map(secrets.get, ("KEY_STORE_PASSWORD", "KEY_PASSWORD"))
        found |= identity_in(storage.folder / store.path, *passwords)
    return found


def _tokens(
    owner: str, kafka: KafkaConnection, secrets: dict[str, str], storage: Storage
) -> Tokens:
    """Identity providers limit how often a client may ask, so equal logins share their tokens."""
    assert kafka.sasl
    sasl, servers = kafka.sasl, kafka.bootstrap_servers
    key = json.dumps([sasl.model_dump(), secrets, servers, str(storage.folder)])
    if (known := _logins.get(key)) is not None:
        return known
    fetch: Callable[[], Token]
    if sasl.mechanism == "AWS_MSK_IAM":
        from tailrace.connectors.kafka.login.msk import Signer

        fetch = Signer(owner, sasl.iam, secrets, servers).token
    else:
        fetch = Issuer(owner, sasl.oauth, secrets, storage.folder).token
    if len(_logins) >= _MOST_LOGINS:
        _logins.clear()
    return _logins.setdefault(key, Tokens(fetch, sasl.oauth.extensions))
