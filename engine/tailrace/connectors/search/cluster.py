"""Calls to a cluster's REST API, and telling transient failures from permanent ones."""

import base64
import json
import random
import re
import ssl
import warnings
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, Protocol

from tailrace.connectors.keyed.clients import Clients
from tailrace.connectors.keyed.logins import Login
from tailrace.connectors.keyed.store import TooLarge
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors.search import SearchSink

TIMEOUT_S = 60
TRANSIENT = (408, 429, 500, 502, 503, 504)
_TLS_FAULTS = {
    "mismatch|doesn't match": "its certificate is for another host. Use the name that is in it",
    "CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted. Give its authority in {trust}",
    "WRONG_VERSION_NUMBER|RECORD_LAYER": "it has no TLS. Turn TLS on there, or {no_tls}",
    "CERTIFICATE_REQUIRED|BAD_CERTIFICATE|UNKNOWN_CA": "it wants a valid certificate of the client",
}


class Node(Protocol):
    """A driver's connections to one node."""

    def call(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes | str]:
        """Raises ConnectionError if there is no answer."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Product:
    name: str
    connect: Callable[[str, int, ssl.SSLContext | None, dict[str, str]], Node]
    """From a host, a port, the TLS context, and the headers of each request."""


@dataclass(frozen=True)
class _Settings:
    product: Product
    address: tuple[str, int]
    login: Login
    api_key: str | None = field(repr=False)
    verifies: bool

    def connect(self) -> Node:
        if (context := self.login.ssl_context()) and not self.verifies:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            warnings.filterwarnings("once", "Unverified HTTPS request")
        # Plain JSON suits every version, unlike the media types that name one.
        headers = {"content-type": "application/json", "accept": "application/json"}
        if self.api_key:
            headers["authorization"] = f"ApiKey {self.api_key}"
        elif self.login.user:
            pair = f"{self.login.user}:{self.login.password or ''}".encode()
            headers["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        return self.product.connect(*self.address, context, headers)


_NODES = Clients[Node](lambda node: node.close())


class Cluster:
    def __init__(self, product: Product, destination: Destination) -> None:
        self._options = options = destination.spec.options_as(SearchSink)
        login = Login.of(destination)
        api_key = destination.storage.secrets_of(destination.spec.label, options).get("API_KEY")
        if api_key and not re.fullmatch(r"[\w+/=-]+", api_key, re.ASCII):
            raise QueryError("The API key must be in its encoded form, which is Base64.")
        self._nodes = [
            _Settings(product, address, login, api_key, options.verify_certificate)
            for address in options.addresses()
        ]
        random.shuffle(self._nodes)  # Executors spread over the nodes.

    def status_of(self, path: str) -> int:
        return self._of_any_node("GET", self._options.path_prefix + path, None)[0]

    def call(self, method: str, path: str, body: Any = None, allowed: Container[int] = ()) -> Any:
        """The answer, or None if its status is one of those `allowed`."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        status, text = self._of_any_node(method, self._options.path_prefix + path, data)
        try:
            answer = json.loads(text or "{}")
        except ValueError:
            answer = None
        if status in allowed and (isinstance(answer, dict) or status != 404):
            return None
        if status < 300 and isinstance(answer, dict):
            return answer
        raise self._failure(status, answer.get("error") if isinstance(answer, dict) else None)

    def _of_any_node(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes | str]:
        for _ in self._nodes:
            try:
                with _NODES.using(self._nodes[0], self._nodes[0].connect) as node:
                    return node.call(method, path, body)
            except ConnectionError as error:
                failure = self._unreachable(str(error))
                self._nodes = [*self._nodes[1:], self._nodes[0]]
                if body:  # It may yet take effect, which the sender must know.
                    break
        raise failure

    @property
    def _name(self) -> str:
        node = self._nodes[0]
        return f"{node.product.name} at {node.address[0]}:{node.address[1]}"

    def _unreachable(self, message: str) -> QueryError:
        ways = {
            "trust": f"tls.caSecret or {self._options.variable_prefix}_CA_CERT",
            "no_tls": "set tls.enabled to false on a trusted network",
        }
        for sign, advice in _TLS_FAULTS.items():
            if re.search(sign, message):
                return QueryError(f"Cannot connect to {self._name}: {advice.format(**ways)}.")
        cause = re.search(r"\[Errno -?\d+\] ([\w ]*\w)|(timed out)", message)
        said = cause[cause.lastindex or 0] if cause else "it closed the connection"
        return Unavailable(
            f"Cannot reach {self._name}: {said}. Check that it is up, its address, and whether it "
            "wants TLS."
        )

    def _failure(self, status: int, error: Any) -> QueryError:
        if status == 401:
            prefix = self._options.variable_prefix
            return QueryError(
                f"{self._name} refused the login. Check {prefix}_USER and {prefix}_PASSWORD, or "
                "credentialsSecret."
            )
        if status == 413:
            return TooLarge(f"{self._name} refused a request for its size. Raise its limit.")
        if not error and status not in TRANSIENT:
            return QueryError(
                f"The answer of {self._name} (HTTP {status}) is not that of its REST API. Check "
                "the port, and any proxy between."
            )
        kind = Unavailable if status in TRANSIENT else QueryError
        return kind(f"{self._name} answered with HTTP {status}", detail=reason_of(error))


def place_of(product: Product, options: SearchSink) -> str:
    return f"the {product.name} index {options.index}"


def reason_of(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error or "")[:500]
    cause = error.get("caused_by") or {}
    parts = (error.get("type"), error.get("reason"), cause.get("reason"))
    return ": ".join(str(part)[:500].rstrip(".") for part in parts if part) + "."
