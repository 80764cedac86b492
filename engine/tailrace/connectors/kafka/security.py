"""The client settings for SASL and TLS."""

import ssl

from tailrace import temporary
from tailrace.connectors.kafka.cluster import Cluster
from tailrace.spec.connectors.kafka import KafkaConnection
from tailrace.storage import Storage

_CLIENT_SETTINGS = {
    "USERNAME": "sasl.username",
    "PASSWORD": "sasl.password",
    "CA_CERT": "ssl.ca.pem",
    "CLIENT_CERT": "ssl.certificate.pem",
    "CLIENT_KEY": "ssl.key.pem",
}


def security_settings(owner: str, kafka: KafkaConnection, storage: Storage) -> dict[str, str]:
    secrets = storage.secrets_of(owner, kafka)
    settings = {own: secrets[name] for name, own in _CLIENT_SETTINGS.items() if name in secrets}
    transport = "SSL" if kafka.uses_tls else "PLAINTEXT"
    if kafka.sasl:
        settings["sasl.mechanism"], transport = kafka.sasl.mechanism, f"SASL_{transport}"
    return settings | {"security.protocol": transport}


def tls_context(authority: str | None, certificate: str | None, key: str | None) -> ssl.SSLContext:
    """From PEM text."""
    context = ssl.create_default_context(cadata=authority)
    if certificate:
        pem = f"{certificate}\n{key or ''}\n"
        with temporary.file_of(pem.encode()) as path:  # `ssl` takes a key in no other way.
            context.load_cert_chain(path, password="")
    return context


def connect(owner: str, kafka: KafkaConnection, storage: Storage) -> Cluster:
    return Cluster(kafka.bootstrap_servers, security_settings(owner, kafka, storage))
