"""Iceberg's REST catalog."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from urllib3 import BaseHTTPResponse

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.clients.protocol import CatalogClient, Name
from tailrace.connectors.iceberg.clients.rest_session import RestSession
from tailrace.connectors.iceberg.metadata import MAIN, Metadata, normalized
from tailrace.datatypes.ddl import backticked
from tailrace.errors import Refused

_UNCHANGED, _INVALID, _MISSING, _CONFLICT = 304, 400, 404, 409


class Client(CatalogClient):
    def __init__(self, address: Address) -> None:
        self._address, self._session = address, RestSession(address)

    def load(self, name: Name, known: Metadata | None) -> Metadata | None:
        # Keys that the catalog has handed out are renewed only by a whole answer.
        is_cached = known and known.token and "s3.access-key-id" not in known.config
        headers = {"If-None-Match": known.token} if known and is_cached else {}
        response = self._session.request("GET", self._table(name), headers=headers)
        if response.status in (_UNCHANGED, _MISSING):
            return known if response.status == _UNCHANGED else None
        return self._loaded(name, response)

    def create(self, name: Name, request: Json) -> Metadata | None:
        path = f"{self._namespace(name[:-1])}/tables"
        response = self._session.request("POST", path, request | {"name": name[-1]})
        return None if response.status == _CONFLICT else self._loaded(name, response)

    def commit(self, name: Name, base: Metadata, updates: Sequence[Json]) -> Metadata | None:
        body = {"identifier": _identifier(name), "updates": updates}
        body["requirements"] = _requirements(base)
        response = self._session.request("POST", self._table(name), body)
        if response.status in (_CONFLICT, _MISSING):
            return None
        # Some servers call a sequence number invalid that another branch has just taken.
        if response.status == _INVALID and (now := self.load(name, None)) and now.file != base.file:
            return None
        answer = self._session.answer(response)
        content, tag = normalized(answer["metadata"]), response.headers.get("ETag", "")
        return Metadata(content, answer.get("metadata-location", ""), tag, base.config)

    def drop(self, name: Name, *, purge: bool) -> bool:
        self._call("DELETE", f"{self._table(name)}?purgeRequested={str(purge).lower()}")
        return True

    def rename(self, name: Name, new_name: Name) -> None:
        body = {"source": _identifier(name), "destination": _identifier(new_name)}
        self._call("POST", f"{self._prefix}tables/rename", body)

    def table_names(self, namespace: Name) -> list[str]:
        found = self._pages(f"{self._namespace(namespace)}/tables?", "identifiers")
        return [each["name"] for each in found]

    def namespaces(self, parent: Name) -> list[Name]:
        below = f"parent={self._joined(parent)}&" if parent else ""
        return list(map(tuple, self._pages(f"{self._prefix}namespaces?{below}", "namespaces")))

    def namespace_properties(self, namespace: Name) -> Mapping[str, str] | None:
        response = self._session.request("GET", self._namespace(namespace))
        if response.status == _MISSING:
            return None
        return self._session.answer(response).get("properties") or {}

    def create_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        body = {"namespace": namespace, "properties": dict(properties)}
        response = self._session.request("POST", f"{self._prefix}namespaces", body)
        if response.status != _CONFLICT:
            self._session.answer(response)

    def alter_namespace(self, namespace: Name, properties: Mapping[str, str]) -> None:
        body = {"updates": dict(properties), "removals": []}
        self._call("POST", f"{self._namespace(namespace)}/properties", body)

    def drop_namespace(self, namespace: Name) -> None:
        self._call("DELETE", self._namespace(namespace))

    def close(self) -> None:
        self._session.close()

    @cached_property
    def _config(self) -> dict[str, str]:
        catalog = self._address.catalog
        query = f"?{urlencode({'warehouse': catalog.warehouse})}" if catalog.warehouse else ""
        answer = self._call("GET", f"config{query}")
        return {**answer.get("defaults", {}), **catalog.properties, **answer.get("overrides", {})}

    @property
    def _prefix(self) -> str:
        prefix = self._config.get("prefix", "").strip("/")
        return prefix and f"{quote(prefix, safe='%/:')}/"

    def _joined(self, namespace: Name) -> str:
        if not namespace:
            raise Refused("A table in a REST catalog needs a namespace, as in db.events.")
        separator = self._config.get("namespace-separator", "%1F")
        return separator.join(quote(part, safe="") for part in namespace)

    def _namespace(self, namespace: Name) -> str:
        return f"{self._prefix}namespaces/{self._joined(namespace)}"

    def _table(self, name: Name) -> str:
        return f"{self._namespace(name[:-1])}/tables/{quote(name[-1], safe='')}"

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        return self._session.answer(self._session.request(method, path, body))

    def _pages(self, path: str, field: str) -> Iterator[Any]:
        token = ""
        while True:
            response = self._session.request("GET", f"{path}{token}".rstrip("?&"))
            page = {} if response.status == _MISSING else self._session.answer(response)
            yield from page.get(field) or ()
            if not page.get("next-page-token"):
                return
            token = urlencode({"pageToken": page["next-page-token"]})

    def _loaded(self, name: Name, response: BaseHTTPResponse) -> Metadata:
        answer = self._session.answer(response)
        content = normalized(answer["metadata"])
        config = {**self._config, **(answer.get("config") or {})}
        for vended in sorted(answer.get("storage-credentials") or [], key=lambda c: c["prefix"]):
            if content["location"].startswith(vended["prefix"].rstrip("/")):
                config |= vended["config"]
        if config.get("scan-planning-mode") == "server":
            raise Refused(
                f"The catalog asks for {'.'.join(name)} to be read with scan-planning-mode server, "
                "which is not supported."
            )
        config = {k: v for k, v in config.items() if k.startswith(("s3.", "client."))}
        self._address.of_table(".".join(map(backticked, name))).note_vended(config)
        tag = response.headers.get("ETag", "")
        return Metadata(content, answer.get("metadata-location", ""), tag, config)


def _identifier(name: Name) -> Json:
    return {"namespace": name[:-1], "name": name[-1]}


def _requirements(base: Metadata) -> list[Json]:
    content = base.content
    return [
        {"type": "assert-table-uuid", "uuid": base.uuid},
        {"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": base.head_id},
        {"type": "assert-current-schema-id", "current-schema-id": content["current-schema-id"]},
        {"type": "assert-default-spec-id", "default-spec-id": base.spec_id},
        {
            "type": "assert-last-assigned-field-id",
            "last-assigned-field-id": content["last-column-id"],
        },
    ]
