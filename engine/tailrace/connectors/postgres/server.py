"""Connecting to PostgreSQL, and telling transient failures from permanent ones."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql

from tailrace.connectors.keyed.logins import Login
from tailrace.connectors.relational import refusals
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.postgres import PostgresConnection
from tailrace.storage import Storage

Connection = psycopg.Connection[tuple[Any, ...]]

_NO_FILE = f"{os.devnull}/none"
# Lost connections, deadlocks, full disks, shutdowns, locks and idle transactions.
_PASSING_STATES = ("08", "40", "53", "57", "58", "55P03", "25P03")
_READ_ONLY = "25006"
# libpq gives no code for a failure to connect.
_REFUSALS = {
    "authentication failed|no password supplied|role .* (does not exist|is not permitted)": (
        "the login was refused. Check POSTGRES_USER and POSTGRES_PASSWORD, or credentialsSecret"
    ),
    "database .* does not exist": refusals.NO_DATABASE,
    "permission denied for database": "the user may not connect to it. Grant CONNECT",
    "replication role|start WAL sender": "the user may not read changes. Give it REPLICATION",
    "pg_hba.conf": "its pg_hba.conf turns this client away. Check that file, and the tls setting",
    "does not support SSL": refusals.NO_TLS,
    "certificate verify failed|root certificate file": (
        "its certificate is not trusted. Give its authority in tls.caSecret or POSTGRES_CA_CERT"
    ),
    "does not match host name": refusals.OTHER_HOST,
    "client certificate|certificate file|private key|unknown ca": refusals.BAD_CLIENT,
}


def quoted(*names: str) -> str:
    """A quoted identifier. Run statements with these without parameters, or a % would be
    expanded."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


class PostgresServer:
    def __init__(self, owner: str, options: PostgresConnection, storage: Storage) -> None:
        self._owner, self._options, self._storage = owner, options, storage
        self._place = f"PostgreSQL at {options.host}:{options.port}/{options.database}"

    def connect(self, replication: str | None = None) -> Connection:
        options, login = self._options, Login.named(self._owner, self._options, self._storage)
        with login.pem_files() as (authority, identity):
            # The libpq in psycopg's wheels does not know where this system keeps its authorities.
            authority = authority or ssl.get_default_verify_paths().cafile
            verifies = options.ssl_mode.startswith("verify")
            try:
                connection = psycopg.connect(
                    host=options.host,
                    port=options.port,
                    dbname=options.database,
                    user=login.user,
                    password=login.password,
                    sslmode=options.ssl_mode,
                    # Unlike the JDBC driver, libpq verifies in any mode if it finds an authority.
                    sslrootcert=authority if verifies else _NO_FILE,
                    sslcert=identity,
                    sslkey=identity,
                    replication=replication,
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
                )
            except psycopg.Error as error:
                raise self._cannot_connect(str(error)) from None
        with self.errors("change a setting", "Correct it, and run again."):
            for setting in options.settings.items():
                # A replication connection takes no parameters.
                connection.execute(sql.SQL("SELECT set_config({}, {}, false)").format(*setting))
        return connection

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
