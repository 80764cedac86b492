"""Connections to the brokers. kafka-python makes them, logs in, and speaks the protocol.

Nothing runs in the background: only `poll` sends and receives.
"""

import re
import select
import socket
import ssl
import time
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.connectors.kafka.login.tokens import Tokens
from tailrace.connectors.kafka.network.client import (
    AbstractTokenProvider,
    FetchRequest,
    Future,
    KafkaConnectionManager,
    NetworkSelector,
    errors,
)
from tailrace.connectors.kafka.web import tls_context
from tailrace.errors import QueryError

_SETUP_MS = 12_000
_NO_TIMEOUT_MS = 2**31  # The client's clock runs on while rows are processed. Ours stops.
_LENGTH_BYTES = 4
_NEXT_PIECE_MS = 1
_BUFFERS = {
    "socket.send.buffer.bytes": socket.SO_SNDBUF,
    "socket.receive.buffer.bytes": socket.SO_RCVBUF,
}
_NUMBERS = {
    name: name.replace(".", "_")
    for name in (
        *("connections.max.idle.ms", "reconnect.backoff.ms", "reconnect.backoff.max.ms"),
        "socket.connection.setup.timeout.ms",
    )
}
_DEFAULTS = {"reconnect_backoff_max_ms": 1000, "socket_connection_setup_timeout_ms": _SETUP_MS}
_SYSTEM_AUTHORITIES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


class Connections(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, servers: str, settings: Mapping[str, Any]) -> None:
        """`settings` are librdkafka's."""
        self.throttled_until = 0.0
        """A broker enforces a quota by not answering, and says beforehand for how long."""
        options = list(self.DEFAULT_CONFIG["socket_options"])
        for name, option in _BUFFERS.items():
            if size := int(settings.get(name, 0)):
                options.append((socket.SOL_SOCKET, option, size))
        self._loop = NetworkSelector(slow_task_threshold_secs=0)
        super().__init__(
            self._loop,
            bootstrap_servers=re.split(", ?", servers),
            client_id=str(settings.get("client.id", "tailrace")),
            socket_options=options,
            client_dns_lookup=settings.get("client.dns.lookup", "use_all_dns_ips"),
            request_timeout_ms=_SETUP_MS,
            **_translated(settings),
        )

    def is_free(self, node: int | str) -> bool:
        """It has no request to answer, and neither a quota nor a failure makes us wait."""
        if connection := self._conns.get(node):
            return not (
                connection.initializing or connection.in_flight_requests or connection.paused
            )
        return not self.connection_delay(node)

    def has_room(self, node: int) -> bool:
        """For one more request. A connection that is being made takes one."""
        if (connection := self._conns.get(node)) and connection.connected:
            return not connection.paused and not connection._reauth.is_reauthenticating
        return self.is_free(node)

    def request(self, node: int | str, request: Any) -> Future:
        try:
            connection = self.get_connection(node, refresh_metadata_on_err=False)
        except errors.KafkaError as error:
            return Future().failure(error)
        return connection.send_request(request, _NO_TIMEOUT_MS).add_callback(self._note_throttle)

    def silence_s(self, node: int | str) -> float:
        """A connection that is being made has its own time limit."""
        connection = self._conns.get(node)
        if not (connection and connection.connected):
            return 0.0
        return float(time.monotonic() - connection.transport.last_activity)

    def is_receiving(self, nodes: Iterable[int]) -> bool:
        """Whether one of them is in the middle of an answer."""
        frames = (getattr(self._conns.get(node), "frames", None) for node in nodes)
        return any(each and each.is_partial for each in frames)

    def poll(self, timeout_s: float) -> None:
        """Returns as soon as anything has happened."""
        self._loop.poll(timeout_s * 1000)

    def wake(self) -> None:
        """Makes `poll` return. Any thread may call it."""
        self._loop.wakeup()

    def flush(self) -> None:
        """Writing takes two turns of the loop."""
        self.poll(0)
        self.poll(0)

    def disconnect(self, node: int | str) -> None:
        if connection := self._conns.get(node):
            connection.close(errors.Cancelled())

    def shut_down(self) -> None:
        for node in list(self._conns):
            self.disconnect(node)
        self.close()
        self._loop.close()

    def _note_throttle(self, answer: Any) -> None:
        if throttle_ms := getattr(answer, "throttle_time_ms", 0):
            self.throttled_until = max(self.throttled_until, time.monotonic() + throttle_ms / 1000)

    async def _connect(self, node: Any, connection: Any, **options: Any) -> None:
        await super()._connect(node, connection, **options)
        if connection.connected:
            connection.frames = frames = _Frames(connection.transport._sock, connection.parser)
            connection.transport._sock_recv = frames.receive
            connection.parser.receive_bytes = frames.parse


class _Frames:
    """Receives each answer straight into one buffer. The client would take 4 KB at a time, and
    copy them five times more, which costs as much as all the rest of reading."""

    def __init__(self, source: Any, parser: Any) -> None:
        self._socket, self._parser = source, parser
        self._length = self._unfilled = memoryview(bytearray(_LENGTH_BYTES))
        self._frame: memoryview | None = None
        self._readable = select.poll()
        self._readable.register(source, select.POLLIN)

    @property
    def is_partial(self) -> bool:
        return self._frame is not None

    def receive(self) -> tuple[list[memoryview], Exception | None]:
        whole: list[memoryview] = []
        try:
            while count := self._read():
                self._unfilled = self._unfilled[count:]
                if self._unfilled:
                    continue
                if self._frame is not None:
                    whole.append(self._frame)
                    self._frame, self._unfilled = None, self._length
                elif (size := int.from_bytes(self._length, signed=True)) > 0:
                    self._frame = self._unfilled = memoryview(pa.allocate_buffer(size)).cast("B")
                else:
                    return [], errors.KafkaConnectionError(f"an answer of {size} bytes")
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return whole, None
        except OSError as error:
            return [], errors.KafkaConnectionError(error)
        return [], errors.KafkaConnectionError("the broker closed the connection")

    def _read(self) -> int:
        """An answer comes in many pieces, and a turn of the client's loop costs more than one."""
        while True:
            try:
                return int(self._socket.recv_into(self._unfilled))
            except (BlockingIOError, ssl.SSLWantReadError):
                if not (self.is_partial and self._readable.poll(_NEXT_PIECE_MS)):
                    raise

    def parse(self, frames: list[memoryview]) -> list[Any]:
        for header in self._parser.in_flight_requests:
            if header.request_api_key == FetchRequest.API_KEY:
                _leave_records_in_place(header.get_response_class())
        return [self._parser._process_response(_Frame(each)) for each in frames]


@cache
def _leave_records_in_place(response: Any) -> None:
    """The client's generated decoder would copy them. It still does for a job's own consumers."""
    version = response._class_version
    is_flexible = response.flexible_version_q(version)
    decode = response._struct.compiled_decode_from(
        version, is_flexible, is_flexible, response[None]
    )
    decode.__globals__["bytes"] = lambda v: v if isinstance(v.obj, pa.Buffer) else bytes(v)


class _Frame:
    """A file whose reads copy nothing."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    def read(self, size: int | None = None) -> memoryview:
        taken = self._data[self._at :][:size]
        self._at += len(taken)
        return taken

    def seek(self, at: int) -> None:
        self._at = at


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def token(self) -> str:
        try:
            return self._tokens.current().value
        except QueryError as error:
            raise errors.SaslAuthenticationFailedError(str(error)) from None

    def extensions(self) -> Mapping[str, str]:
        return self._tokens.extensions


def _translated(given: Mapping[str, Any]) -> dict[str, Any]:
    settings = {own: int(given[name]) for name, own in _NUMBERS.items() if int(given.get(name, 0))}
    return _DEFAULTS | settings | _security(given)


def _security(security: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"security_protocol": security["security.protocol"]}
    settings["sasl_mechanism"] = mechanism = security.get("sasl.mechanism")
    if mechanism == "OAUTHBEARER":
        settings["sasl_oauth_token_provider"] = _TokenProvider(security["oauth_cb"])
    elif mechanism:
        user = security["sasl.username"]
        if mechanism.startswith("SCRAM"):  # The client leaves out these escapes of RFC 5802.
            user = user.replace("=", "=3D").replace(",", "=2C")
        settings["sasl_plain_username"] = user
        settings["sasl_plain_password"] = security["sasl.password"]
    if security["security.protocol"].endswith("SSL"):
        settings["ssl_context"] = context = _tls(security)
        is_checked = security.get("ssl.endpoint.identification.algorithm") != "none"
        settings["ssl_check_hostname"] = context.check_hostname = is_checked
    return settings


def _tls(security: Mapping[str, str]) -> ssl.SSLContext:
    """It trusts what librdkafka does, which makes the query's other connections."""
    names = ("ssl.ca.pem", "ssl.certificate.pem", "ssl.key.pem")
    context = tls_context(*map(security.get, names))
    is_empty = not (security.get("ssl.ca.pem") or context.cert_store_stats()["x509_ca"])
    if is_empty and (found := next(filter(Path.is_file, map(Path, _SYSTEM_AUTHORITIES)), None)):
        context.load_verify_locations(found)
    return context
