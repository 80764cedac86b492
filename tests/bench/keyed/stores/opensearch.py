from functools import partial

from opensearchpy import OpenSearch as Client
from opensearchpy.helpers import bulk

from tests.bench.keyed.stores import Case, Target
from tests.support.search_servers import OpenSearch

_LEFT_OUT = "total"  # Spark's connector refuses decimals.
_TYPES = dict.fromkeys(["order_id", "name", "status", "coupon", "tags"], "keyword") | {"ts": "date"}


class _Usual(OpenSearch):
    heap, largest_request = "1g", "100mb"


SERVER = _Usual


def target(server, has_key=True):
    """The bare write is opensearch-py's for both servers."""

    def write_bare(rows):
        login = {"http_auth": (server.user, server.password)} if server.user else {}
        tls = {"use_ssl": True, "ssl_context": server.ssl_context()} if server.certificate else {}
        documents = ({name: v for name, v in row.items() if name != _LEFT_OUT} for row in rows)
        actions = (
            {"_source": each} | ({"_id": each["order_id"]} if has_key else {}) for each in documents
        )
        client = Client(f"127.0.0.1:{server.port}", timeout=60, **login, **tls)
        bulk(client, actions, index="orders", chunk_size=5000)
        client.indices.refresh(index="orders")

    fields = {name: {"type": kind} for name, kind in _TYPES.items()}
    server.call("PUT", "/orders", {"mappings": {"properties": fields}})
    options = {"nodes": f"127.0.0.1:{server.port}", "resource": "orders", "nodes.wan.only": "true"}
    options |= {"mapping.exclude": _LEFT_OUT} | ({"mapping.id": "order_id"} if has_key else {})
    if server.user:
        options |= {"net.http.auth.user": server.user, "net.http.auth.pass": server.password}
        options |= {"net.ssl": "true", "net.ssl.cert.allow.self.signed": "true"}
    key = ["order_id"] if has_key else []
    return Target(
        sink=server.sink(index="orders", key=key, exclude=[_LEFT_OUT], refresh=True),
        format=server.prefix,
        options={f"{server.prefix}.{name}": value for name, value in options.items()},
        write_bare=write_bare,
        count=lambda: server.call("GET", "/orders/_count")["count"],
        remove=partial(server.call, "DELETE", "/orders"),
    )


CASES = {
    "opensearch-by-key": Case(target=target),
    "opensearch-no-key": Case(target=partial(target, has_key=False)),
}
