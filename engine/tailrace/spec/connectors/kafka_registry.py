"""The schema registry beside a Kafka cluster."""

from typing import Annotated

from pydantic import Field

from tailrace.spec import cel
from tailrace.spec.connectors.kafka_security import HttpUrl, certificate_secrets, login_secrets
from tailrace.spec.connectors.options import Secret
from tailrace.spec.fields import Model, ObjectName, matching


class SchemaRegistry(Model):
    crd_fields = cel.CREDENTIALS | cel.CERTIFICATES | {"url": cel.PATH}
    crd_rules = cel.url("url")

    url: HttpUrl
    """The address of a registry that has Confluent's API."""
    subject: str | None = Field(default=None, min_length=1, max_length=255)
    """Where a sink's schema is kept, and where a source finds the schema to read messages as. By
    default `TOPIC-value`."""
    key_subject: str | None = Field(default=None, min_length=1, max_length=255)
    """The same for keys. By default `TOPIC-key`."""
    message: Annotated[str | None, matching(r"(?a)[A-Za-z_][\w.]*", "must be a name.")] = None
    """For Protobuf: the message that gives a source's columns, or that a sink writes. By default,
    the schema's first."""
    use_latest_version: bool = False
    """A sink writes with the subject's latest schema, and registers none of its own."""
    credentials_secret: ObjectName | None = None
    """The Secret with the keys `username` and `password`. `tailrace run` takes
    `KAFKA_REGISTRY_USERNAME` and `KAFKA_REGISTRY_PASSWORD` instead."""
    ca_secret: ObjectName | None = None
    """The Secret whose `ca.crt` signed the registry's certificate. `tailrace run` takes that text
    from `KAFKA_REGISTRY_CA_CERT` instead."""
    client_certificate_secret: ObjectName | None = None
    """The Secret with the client's `tls.crt` and `tls.key`. `tailrace run` takes their text from
    `KAFKA_REGISTRY_CLIENT_CERT` and `KAFKA_REGISTRY_CLIENT_KEY` instead."""

    def secrets(self) -> dict[str, Secret]:
        login = login_secrets(self.credentials_secret, required=False)
        return login | certificate_secrets(self.ca_secret, self.client_certificate_secret)
