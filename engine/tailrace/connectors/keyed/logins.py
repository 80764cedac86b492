"""What a driver needs to log in to a `SecuredServer`."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tailrace import temporary
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import Refused
from tailrace.spec.connectors.secured import SecuredServer
from tailrace.storage import Storage


@dataclass(frozen=True, kw_only=True)
class Login:
    """It can be part of the key of a shared client."""

    user: str | None
    password: str | None = field(repr=False)
    uses_tls: bool
    verifies_host: bool
    authority: str | None
    identity: str = field(repr=False)
    """The client's key and certificate as PEM, or nothing."""

    @classmethod
    def of(cls, destination: Destination) -> "Login":
        options = destination.spec.options_as(SecuredServer)
        return cls.named(destination.spec.label, options, destination.storage)

    @classmethod
    def named(cls, owner: str, options: SecuredServer, storage: Storage) -> "Login":
        secrets = storage.secrets_of(owner, options)
        identity = dict.fromkeys(secrets.get(name, "") for name in ("CLIENT_KEY", "CLIENT_CERT"))
        return cls(
            user=secrets.get("USER"),
            password=secrets.get("PASSWORD"),
            uses_tls=options.uses_tls,
            verifies_host=not options.tls or options.tls.verify_host,
            authority=secrets.get("CA_CERT"),
            identity="\n".join(identity).strip(),
        )

    def ssl_context(self) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        with self.pem_files() as (authority, identity):
            context = ssl.create_default_context(cafile=authority)
            context.check_hostname = self.verifies_host
            if identity:
                context.load_cert_chain(identity, password="")  # Or OpenSSL would prompt for one.
        return context

    @contextmanager
    def pem_files(self) -> Iterator[list[str | None]]:
        """The paths of the authority and the identity. A driver must load them within the block."""
        texts = {"authority": self.authority, "identity": self.identity}
        with temporary.directory("tls") as folder:
            with temporary.translating_errors():
                for name, text in texts.items():
                    Path(folder, name).touch(0o600)
                    Path(folder, name).write_text(text or "")
            try:
                yield [str(Path(folder, name)) if text else None for name, text in texts.items()]
            except ssl.SSLError as error:
                raise Refused(
                    f"The TLS certificates cannot be loaded ({error.reason or 'no PEM found'}). "
                    "They must be PEM text, and the client's key must have no password."
                ) from None
