"""Connecting to Redis, and telling transient failures from permanent ones."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import redis
from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS

from tailrace.connectors.keyed.clients import Clients
from tailrace.connectors.keyed.logins import Login
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.redis import RedisSink

Address = tuple[str, int]
# redis-py drops the code from the errors for which it has a class.
_TRANSIENT_KINDS = (
    *(exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError),
    *(exceptions.OutOfMemoryError, exceptions.NoScriptError, exceptions.AskError),
    *(exceptions.TryAgainError, exceptions.ClusterDownError),
)
_TRANSIENT_CODES = re.compile(r"(^|: -)(LATE|BUSY|MISCONF|NOREPLICAS|OOM|READONLY) ")
_REFUSALS = {
    "mismatch": "its certificate is for another host. Use the name that is in it",
    "CERTIFICATE_VERIFY_FAILED": (
        "its certificate is not trusted. Give its authority in tls.caSecret or REDIS_CA_CERT"
    ),
    "CERTIFICATE_REQUIRED": "it wants a certificate of the client. Set tls.clientCertificateSecret",
    "DB index is out of range": "it has no such database",
}


class _Connection(redis.Connection):
    """redis-py's own TLS takes no context, and reads its files again at each connect."""

    def __init__(self, context: ssl.SSLContext | None, **options: Any) -> None:
        self._context = context
        super().__init__(**options)  # type: ignore[no-untyped-call]

    def _connect(self) -> socket.socket:
        plain: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
        context = self._context
        return context.wrap_socket(plain, server_hostname=self.host) if context else plain


@dataclass(frozen=True)
class _Settings:
    address: Address
    database: int
    login: Login

    def connect(self) -> redis.ConnectionPool:
        return redis.ConnectionPool(
            connection_class=_Connection,
            context=self.login.ssl_context(),
            host=self.address[0],
            port=self.address[1],
            db=self.database,
            username=self.login.user,
            password=self.login.password,
            protocol=2,
            socket_connect_timeout=10,
            socket_timeout=30,
        )


_POOLS = Clients[redis.ConnectionPool](redis.ConnectionPool.disconnect)


def is_transient(error: Exception) -> bool:
    return isinstance(error, _TRANSIENT_KINDS) or bool(_TRANSIENT_CODES.search(str(error)))


def ask(connection: Any, *command: Any) -> Any:
    connection.send_command(*command)
    return connection.read_response()


class RedisServer:
    def __init__(self, destination: Destination) -> None:
        options, self._login = destination.spec.options_as(RedisSink), Login.of(destination)
        self._first, self._database = (options.host, options.port), options.database
        self._known: list[Address] = []
        self._layout: tuple[list[Address], np.ndarray | None] | None = None

    def layout(self) -> tuple[list[Address], np.ndarray | None]:
        """The primaries, and in a cluster, which of them has each slot."""
        for address in [] if self._layout else dict.fromkeys([self._first, *self._known]):
            try:
                self._layout = self._layout_by(address)
                break
            except Unavailable as error:
                failure = error
        if not self._layout:
            raise failure
        return self._layout

    def forget_layout(self) -> None:
        self._layout = None

    @contextmanager
    def connection(self, address: Address) -> Iterator[Any]:
        """A `redis.Connection`, most of whose methods have no types."""
        settings = _Settings(address, self._database, self._login)
        try:
            with _POOLS.using(settings, settings.connect) as pool:
                connection: Any = pool.get_connection()
                try:
                    yield connection
                except BaseException:
                    connection.disconnect()  # Answers may be unread.
                    raise
                finally:
                    pool.release(connection)
        except redis.RedisError as error:
            self.forget_layout()
            raise _translated(error, f"Redis at {address[0]}:{address[1]}") from None

    def _layout_by(self, address: Address) -> tuple[list[Address], np.ndarray | None]:
        with self.connection(address) as connection:
            try:
                ranges = ask(connection, "CLUSTER", "SLOTS")
            except exceptions.ResponseError as error:
                if is_transient(error):
                    raise
                return [address], None
        owners, primaries = np.full(REDIS_CLUSTER_HASH_SLOTS, -1), dict[Address, int]()
        for first, last, (host, port, *_), *_ in ranges:
            primary = (host.decode() if host and host != b"?" else address[0], port)
            owners[first : last + 1] = primaries.setdefault(primary, len(primaries))
        if (owners < 0).any():
            raise Unavailable(f"The Redis cluster at {address[0]} has slots that no node serves.")
        self._known = list(primaries)
        return self._known, owners


def _translated(error: redis.RedisError, name: str) -> QueryError:
    said = str(error).rstrip(".")
    if isinstance(
        error, exceptions.AuthenticationError | exceptions.AuthenticationWrongNumberOfArgsError
    ):
        return QueryError(
            f"{name} refused the login. Check REDIS_USER and REDIS_PASSWORD, or credentialsSecret."
        )
    for sign, advice in _REFUSALS.items():
        if sign in said:
            return QueryError(f"Cannot connect to {name}: {advice}.")
    if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
        return Unavailable(
            f"Cannot reach {name}: {said.rpartition('. ')[2]}. Check that it is up, its address, "
            "and whether it wants TLS."
        )
    if isinstance(error, exceptions.InvalidResponse):
        return QueryError(f"The answer of {name} is not that of Redis. Check the port.")
    return (Unavailable if is_transient(error) else QueryError)(
        f"{name} refused", detail=f"{said[:300]}."
    )
