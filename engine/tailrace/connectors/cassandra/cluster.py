"""Connecting to Cassandra, and telling transient failures from permanent ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import cassandra
from cassandra import policies, protocol
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import (
    EXEC_PROFILE_DEFAULT,
    Cluster,
    ExecutionProfile,
    NoHostAvailable,
    Session,
)
from cassandra.connection import ConnectionException

from tailrace.connectors.keyed.clients import Clients
from tailrace.connectors.keyed.logins import Login
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import QueryError, Refused, Unavailable
from tailrace.spec.connectors.cassandra import CassandraSink

_PROTOCOL = 4
"""Every server from 2.2 on speaks it, and it spares the checksums of 5."""
_REQUEST_TIMEOUT_S = 30
_PERMANENT = (
    cassandra.RequestValidationException,
    protocol.RequestValidationException,
    protocol.ProtocolException,
)
_ERRORS = (cassandra.DriverException, protocol.ErrorMessage, ConnectionException, NoHostAvailable)
_SESSIONS = Clients[Session](lambda session: session.cluster.shutdown())


def is_transient(error: Exception) -> bool:
    """Besides timeouts, so are a write that a replica has failed, and an overloaded node."""
    return not isinstance(error, _PERMANENT)


class CassandraCluster:
    def __init__(self, destination: Destination) -> None:
        self._destination, self._options = destination, destination.spec.options_as(CassandraSink)
        self._place = f"Cassandra at {','.join(self._options.hosts)}:{self._options.port}"

    @contextmanager
    def connected(self) -> Iterator[Session]:
        """Also translates the driver's errors."""
        options, login = self._options, Login.of(self._destination)
        settings = tuple(options.hosts), options.port, options.datacenter, login
        try:
            with _SESSIONS.using(settings, lambda: self._connect(login)) as session:
                yield session
        except (*_ERRORS, cassandra.UnresolvableContactPoints) as error:
            raise self._translated(error) from None

    def _connect(self, login: Login) -> Session:
        options = self._options
        nearby = policies.DCAwareRoundRobinPolicy(options.datacenter or "")
        profile = ExecutionProfile(
            load_balancing_policy=policies.TokenAwarePolicy(nearby),
            retry_policy=policies.FallthroughRetryPolicy(),  # The sink must know of each retry.
            request_timeout=_REQUEST_TIMEOUT_S,
        )
        cluster = Cluster(
            options.hosts,
            options.port,
            protocol_version=_PROTOCOL,
            auth_provider=login.user and PlainTextAuthProvider(login.user, login.password or ""),
            ssl_context=login.ssl_context(),
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            reconnection_policy=policies.ExponentialReconnectionPolicy(0.5, 4, max_attempts=None),
            connect_timeout=10,
            control_connection_timeout=10,
            monitor_reporting_enabled=False,
        )
        try:
            return cluster.connect()
        except NoHostAvailable:
            known = sorted({host.datacenter for host in cluster.metadata.all_hosts()} - {None})
            cluster.shutdown()
            if options.datacenter and known and options.datacenter not in known:
                raise Refused(
                    f"{self._place} has no datacenter {options.datacenter}. Choose from: "
                    f"{', '.join(known)}."
                ) from None
            raise

    def _translated(self, error: Exception) -> QueryError:
        attempt = f"Cannot write to {self._place}"
        causes = list(error.errors.values()) if isinstance(error, NoHostAvailable) else [error]
        said = "; ".join(map(str, causes))[:300] or "no node is up"
        if any(isinstance(each, cassandra.AuthenticationFailed) for each in causes):
            if "Cannot achieve consistency" not in said and "Unable to perform" not in said:
                return Refused(
                    f"{attempt}: the login is missing or was refused. Check the user and the "
                    "password, in CASSANDRA_USER and CASSANDRA_PASSWORD or credentialsSecret."
                )
        elif "CERTIFICATE_VERIFY_FAILED" in said:
            return Refused(
                f"{attempt}: a node's certificate is not trusted, or does not name its address. "
                "Give the authority in tls.caSecret or CASSANDRA_CA_CERT, or see tls.verifyHost."
            )
        elif isinstance(error, cassandra.Unauthorized):
            return Refused(f"{attempt}: {said.partition('message=')[2]}. Grant that permission.")
        elif isinstance(error, cassandra.UnresolvableContactPoints):
            said = "no host's name is known"
        elif not is_transient(error):
            return QueryError(attempt, detail=said)
        tls = "on" if self._options.uses_tls else "off"
        advice = f"Check that it is up, the hosts and port, and that TLS is {tls} there too"
        return Unavailable(f"{attempt}: {said}. {advice}.")
