"""Listening for clients. Whoever may call the server may run code as its user."""

import gc
import hmac
import ipaddress
import os
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote

from tailrace.monitor.listener import log
from tailrace.spark.connect.protocol import pb
from tailrace.spark.connect.spark_terms import reword_warning

# isort: split
import grpc
from google.protobuf.internal import api_implementation
from pyspark.sql.connect.client import SparkConnectClient

from tailrace.errors import QueryError
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.service import Service

TOKEN_VARIABLE = "SPARK_CONNECT_AUTHENTICATE_TOKEN"
_MOST_CALLS = 256
_OPTIONS = {
    "grpc.max_receive_message_length": 128 << 20,
    "grpc.so_reuseport": 0,  # Or a second server would share the port in silence.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 10_000,
}


@dataclass(frozen=True, kw_only=True)
class Address:
    host: str = "127.0.0.1"
    port: int = 0
    token: str = field(default_factory=partial(secrets.token_hex, 24), repr=False)
    key_and_certificate: tuple[bytes, bytes] | None = field(default=None, repr=False)

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"


class _TokenCheck(grpc.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    def intercept_service(self, proceed: Callable[[Any], Any], details: Any) -> Any:
        given = dict(details.invocation_metadata).get("authorization", "")
        if hmac.compare_digest(given.encode(), self._expected):
            return proceed(details)
        problem = (
            "The token is missing or wrong. Use the whole URL that the server printed as it "
            f"started, or set {TOKEN_VARIABLE} as it is set there."
        )
        return grpc.stream_stream_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, problem)
        )


@contextmanager
def serving(host: Host, address: Address) -> Iterator[int]:
    """Yields the port. On exit, every query stops after its current batch."""
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"  # For the functions that batches call back.
    # Or a chain of fifty DataFrame operations would be too deep to parse.
    api_implementation._c_module.SetAllowOversizeProtos(True)
    service, checks = Service(host), [_TokenCheck(address.token)]
    server = grpc.server(ThreadPoolExecutor(_MOST_CALLS), None, checks, list(_OPTIONS.items()))
    pb.add_SparkConnectServiceServicer_to_server(service, server)
    port = own_port = _listen(server, address)
    if address.key_and_certificate or address.host != "127.0.0.1":
        own_port = _listen(server, Address())
    host.url = f"sc://localhost:{own_port}/;token={quote(address.token, safe='')}"
    log.addFilter(reword_warning)
    server.start()
    try:
        yield port
        service.close()
    finally:
        log.removeFilter(reword_warning)
        _close_own_clients(own_port)
        server.stop(grace=1).wait()


def _close_own_clients(port: int) -> None:
    """Otherwise each client would call the stopped server at exit, and retry for ten minutes."""
    gc.unfreeze()  # A driver in this process has frozen the objects that were there before it.
    for each in gc.get_objects():
        if type(each) is SparkConnectClient and getattr(each._builder, "_port", None) == port:
            each.close()


def _listen(server: grpc.Server, address: Address) -> int:
    place = f"[{address.host}]" if ":" in address.host else address.host
    place += f":{address.port}"
    try:
        if pair := address.key_and_certificate:
            return int(server.add_secure_port(place, grpc.ssl_server_credentials([pair])))
        return int(server.add_insecure_port(place))
    except RuntimeError:
        raise QueryError(
            f"Cannot listen on {place}. Choose another port or address, or check the certificate."
        ) from None
