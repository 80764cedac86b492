"""Connecting to PostgreSQL, and telling transient failures from permanent ones."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from tailrace import temporary
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.postgres import PostgresConnection
from tailrace.storage import Storage

Connection = psycopg.Connection[tuple[Any, ...]]

_PEM_SETTINGS = {"CA_CERT": "sslrootcert", "CLIENT_CERT": "sslcert", "CLIENT_KEY": "sslkey"}
# Lost connections, deadlocks, full disks, shutdowns, locks and idle transactions.
_PASSING_STATES = ("08", "40", "53", "57", "58", "55P03", "25P03")
_READ_ONLY = "25006"
# libpq gives no code for a failure to connect.
_REFUSALS = {
    "authentication failed|no password supplied|role .* (does not exist|is not permitted)": (
        "the login was refused. Check POSTGRES_USER and POSTGRES_PASSWORD, or credentialsSecret"
    ),
    "database .* does not exist": "the database does not exist. Create it, or correct its name",
    "permission denied for database": "the user may not connect to it. Grant CONNECT",
    "pg_hba.conf": "its pg_hba.conf turns this client away. Check that file, and the tls setting",
    "does not support SSL": (
        "it has no TLS. Turn TLS on there, or set tls.enabled to false on a trusted network"
    ),
    "certificate verify failed|root certificate file": (
        "its certificate is not trusted. Give its authority in tls.caSecret or POSTGRES_CA_CERT"
    ),
    "does not match host name": "its certificate is for another host. Use the name that is in it",
    "client certificate|certificate file|private key|unknown ca": (
        "the client's certificate is missing or not valid. Check tls.clientCertificateSecret"
    ),
}


def quoted(*names: str) -> str:
    """A quoted identifier. Run statements with these without parameters, or a % would be
    expanded."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


class PostgresServer:
    def __init__(self, owner: str, options: PostgresConnection, storage: Storage) -> None:
        self._owner, self._options, self._storage = owner, options, storage
        self._place = f"PostgreSQL at {options.host}:{options.port}/{options.database}"

    def connect(self) -> Connection:
        options, secrets = self._options, self._storage.secrets_of(self._owner, self._options)
        with temporary.directory("postgres") as folder:
            # The libpq in psycopg's wheels does not know where this system keeps its authorities.
            files: dict[str, Any] = {"sslrootcert": ssl.get_default_verify_paths().cafile}
            for name in _PEM_SETTINGS.keys() & secrets.keys():
                files[_PEM_SETTINGS[name]] = path = Path(folder, name)
                with temporary.translating_errors():
                    path.touch(0o600)
                    path.write_text(secrets[name])
            try:
                return psycopg.connect(
                    host=options.host,
                    port=options.port,
                    dbname=options.database,
                    user=secrets["USER"],
                    password=secrets.get("PASSWORD"),
                    sslmode="verify-full" if options.uses_tls else "disable",
                    gssencmode="disable",
                    application_name="tailrace",
                    client_encoding="UTF8",
                    connect_timeout=10,
                    keepalives_idle=10,
                    keepalives_interval=5,
                    keepalives_count=4,
                    tcp_user_timeout=60_000,
                    autocommit=True,
                    prepare_threshold=None,  # A pooler may change the session under us.
                    **files,
                )
            except psycopg.Error as error:
                raise self._cannot_connect(str(error)) from None

    @contextmanager
    def errors(self, attempt: str, advice: str, *, writes: bool = False) -> Iterator[None]:
        """Translates psycopg's errors. A read-only server is transient for a writer, as in a
        failover."""
        passing = (*_PASSING_STATES, _READ_ONLY) if writes else _PASSING_STATES
        try:
            yield
        except psycopg.Error as error:
            said = error.diag.message_primary or str(error).partition("\n")[0]
            is_lost = not error.sqlstate and isinstance(error, psycopg.OperationalError)
            if is_lost or (error.sqlstate or "").startswith(passing):
                raise Unavailable(f"Cannot {attempt} in {self._place}: {said[:300]}.") from None
            column = re.search(r"^COPY .*?, (column .*?): ", error.diag.context or "")
            details = filter(None, [said, error.diag.message_detail, column and column[1]])
            reason = "; ".join(detail[:300].rstrip(".") for detail in details)
            failed = f"Cannot {attempt} in {self._place}"
            raise QueryError(failed, detail=f"{reason}. {advice}") from None

    def _cannot_connect(self, message: str) -> QueryError:
        attempt = f"Cannot connect to {self._place}"
        for sign, advice in _REFUSALS.items():
            if re.search(sign, message):
                return QueryError(f"{attempt}: {advice}.")
        cause = message.partition("\n")[0].rpartition("failed: ")[2].rstrip(".")
        return Unavailable(f"{attempt}: {cause}. Check that it is up, and the host and port.")
