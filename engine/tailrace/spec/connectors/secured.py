"""The options of a server that may ask for a password, and may speak TLS."""

import re
from collections.abc import Sequence

from tailrace.spec import cel
from tailrace.spec.connectors.options import ConnectorOptions, Secret
from tailrace.spec.fields import Model, ObjectName


class ServerTls(Model):
    crd_fields = cel.CERTIFICATES

    enabled: bool = True
    """If false, rows cross the network unencrypted, and the server is not verified."""
    ca_secret: ObjectName | None = None
    """The Secret whose `ca.crt` signed the server's certificate. By default, the system's
    authorities are trusted."""
    client_certificate_secret: ObjectName | None = None
    """The Secret with the client's `tls.crt` and `tls.key`."""
    verify_host: bool = True
    """If false, any certificate that the authority has signed will do."""


class SecuredServer(ConnectorOptions):
    crd_fields = cel.CREDENTIALS

    credentials_secret: ObjectName | None = None
    """The Secret with the keys `username` and `password`, if the server asks for a login."""
    tls: ServerTls | None = None
    """By default TLS is on, and the server's certificate is verified, unless every host is this
    machine's loopback."""

    def host_names(self) -> Sequence[str]:
        """Without ports or brackets."""
        raise NotImplementedError

    @property
    def uses_tls(self) -> bool:
        loopback = re.compile(r"localhost|127(\.[0-9]{1,3}){3}|::1")
        return self.tls.enabled if self.tls else not all(map(loopback.fullmatch, self.host_names()))

    def secrets(self) -> dict[str, Secret]:
        found = {
            "USER": Secret(self.credentials_secret, "username", optional=True),
            "PASSWORD": Secret(self.credentials_secret, "password"),
        }
        if self.uses_tls:
            tls = self.tls or ServerTls()
            found["CA_CERT"] = Secret(tls.ca_secret, "ca.crt")
            found["CLIENT_CERT"] = Secret(tls.client_certificate_secret, "tls.crt")
            found["CLIENT_KEY"] = Secret(tls.client_certificate_secret, "tls.key")
        return found
