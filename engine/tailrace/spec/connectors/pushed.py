"""Sources whose data is sent to a receiver."""

from ipaddress import ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.options import RECORD_FORMATS, Declaration, Host, Role, SourceOptions
from tailrace.spec.fields import Model, ObjectName


def _network(cidr: str) -> str:
    try:
        return str(ip_network(cidr))
    except ValueError:
        raise ValueError("must be a range of addresses, such as 10.1.0.0/16.") from None


class SocketSource(SourceOptions):
    formats = RECORD_FORMATS
    is_pushed = True
    address_fields = {"host", "port"}
    crd_fields = cel.HOST
    crd_rules = [cel.HOST_ALONE]

    host: Host
    """The server to connect to."""
    port: int = Field(ge=1, le=65535)
    """The server's TCP port."""


class FlumePeer(Model):
    namespace: ObjectName | None = None
    """Pods in this namespace. By default, the query's own."""
    pod_labels: dict[str, str] = {}
    """Only pods with all these labels."""
    cidr: Annotated[str, AfterValidator(_network)] | None = None
    """Addresses such as `10.1.0.0/16`, in place of pods."""

    @model_validator(mode="after")
    def _pods_or_addresses(self) -> Self:
        if bool(self.cidr) == bool(self.namespace or self.pod_labels):
            raise ValueError("needs namespace or podLabels, or else cidr.")
        return self


class FlumeSource(SourceOptions):
    formats = RECORD_FORMATS
    is_pushed = True
    address_fields = {"host", "port"}

    port: int = Field(ge=1, le=65535)
    """The TCP port to listen on. Each source needs its own."""
    host: Host = "127.0.0.1"
    """The address that `tailrace run` listens at. Whoever can reach it can send events. A pod
    listens at its own address."""
    allow_from: list[FlumePeer] = Field(default=[], max_length=100)
    """On Kubernetes, who may connect. By default, pods in the query's namespace whose label
    `tailrace.dev/sends-to` is the query's name."""

    def listening_port(self) -> int:
        return self.port


CONNECTORS = [
    Declaration(
        name="socket",
        source=Role(
            SocketSource,
            "Read lines from a TCP server. SQL can also name `timestamp`, when a line was logged.",
        ),
    ),
    Declaration(name="flume", source=Role(FlumeSource, "Take events from Flume's Avro sink.")),
]
