"""Elasticsearch, through the transport of Elastic's client. The client itself takes only servers
of its own major version."""

import ssl

from elastic_transport import NodeConfig, TransportError, Urllib3HttpNode

from tailrace.connectors.search.checks import search_connector
from tailrace.connectors.search.cluster import TIMEOUT_S, Product


class _Node:
    def __init__(
        self, host: str, port: int, context: ssl.SSLContext | None, headers: dict[str, str]
    ) -> None:
        config = NodeConfig(
            "https" if context else "http",
            host,
            port,
            headers=headers,
            request_timeout=TIMEOUT_S,
            ssl_context=context,
        )
        self._node = node = Urllib3HttpNode(config)
        if context:  # Or the driver would also trust the public authorities.
            vars(node.pool).update(
                ca_certs=None,
                cert_reqs=context.verify_mode,
                assert_hostname=None if context.check_hostname else False,
            )

    def call(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        try:
            meta, text = self._node.perform_request(method, path, body)
        except TransportError as error:
            raise ConnectionError(f"{error.message} {error.errors}") from None
        return meta.status, text

    def close(self) -> None:
        self._node.close()


SINK = search_connector(Product("Elasticsearch", _Node))
