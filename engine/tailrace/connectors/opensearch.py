"""OpenSearch, through the connections of its own client."""

import ssl
from typing import Any

from opensearchpy import TransportError, Urllib3HttpConnection

from tailrace.connectors.search.checks import search_connector
from tailrace.connectors.search.cluster import TIMEOUT_S, Product


class _Node(Urllib3HttpConnection):
    def __init__(
        self, host: str, port: int, context: ssl.SSLContext | None, headers: dict[str, str]
    ) -> None:
        host = f"[{host}]" if ":" in host else host
        secure: dict[str, Any] = {"use_ssl": bool(context), "ssl_context": context}
        super().__init__(host, port, headers=headers, timeout=TIMEOUT_S, pool_maxsize=10, **secure)
        if context and not context.check_hostname:
            vars(self.pool).update(assert_hostname=False)

    def call(self, method: str, path: str, body: bytes | None) -> tuple[int, str]:
        try:
            status, _, text = self.perform_request(method, path, body=body, ignore=range(300, 600))
        except TransportError as error:
            raise ConnectionError(str(error)) from None
        return status, text

    def log_request_success(self, *arguments: Any, **named: Any) -> None:
        """The driver would log each request, and its rows with it."""

    log_request_fail = log_request_success


SINK = search_connector(Product("OpenSearch", _Node))
