"""The Kubernetes API, as plain JSON and with a deadline on every call."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

from kubernetes import client, config
from tailrace.spec.crd import GROUP, KIND, PLURAL, VERSION
from urllib3.exceptions import HTTPError

from tailrace_operator.settings import Json

_THREADS = 16
_TIMEOUT_S = 15
_PATHS = {
    KIND: (f"apis/{GROUP}/{VERSION}", PLURAL),
    "NetworkPolicy": ("apis/networking.k8s.io/v1", "networkpolicies"),
}
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class KubernetesApi:
    def __init__(self) -> None:
        try:
            config.load_incluster_config()
        except config.ConfigException:
            config.load_kube_config()
        settings = client.Configuration.get_default_copy()
        settings.connection_pool_maxsize, settings.retries = _THREADS, 1
        self._client, self._threads = client.ApiClient(settings), ThreadPoolExecutor(_THREADS)

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        return await self._call("GET", _path(kind, namespace, name), ignored=HTTPStatus.NOT_FOUND)

    async def find(
        self, kind: str, namespace: str | None, query: dict[str, str], *, whole: bool = True
    ) -> list[Json]:
        accept = "application/json" if whole else _METADATA_ONLY
        found = await self._call("GET", _path(kind, namespace), query=query, accept=accept)
        assert found is not None
        return list(found["items"] or ())

    async def create(self, body: Json, *, dry_run: bool = False) -> bool:
        """Returns False if the object exists. Its name includes the query's uid, so it is ours."""
        # Without strict validation, a misspelt field of a pod template would be dropped unseen.
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        path = _path(body["kind"], body["metadata"]["namespace"])
        return bool(await self._call("POST", path, body, query=query, ignored=HTTPStatus.CONFLICT))

    async def apply(self, body: Json) -> None:
        query = {"fieldManager": "tailrace", "force": "true"}
        await self._call("PATCH", _path_of(body), body, query=query)

    async def replace(self, body: Json, subresource: str = "") -> Json:
        """Fails with a conflict unless the body has the object's newest resourceVersion."""
        written = await self._call("PUT", f"{_path_of(body)}/{subresource}".rstrip("/"), body)
        assert written is not None
        return written

    async def delete(
        self, kind: str, namespace: str, name: str, grace_s: int | None = None
    ) -> None:
        query = {} if grace_s is None else {"gracePeriodSeconds": str(grace_s)}
        path = _path(kind, namespace, name)
        await self._call("DELETE", path, query=query, ignored=HTTPStatus.NOT_FOUND)

    async def _call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: dict[str, str] | None = None,
        accept: str = "application/json",
        ignored: int | None = None,
    ) -> Json | None:
        content = "application/apply-patch+yaml" if method == "PATCH" else "application/json"

        def call() -> tuple[int, bytes]:
            request = self._client.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params={"Accept": accept, "Content-Type": content},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = self._client.call_api(*request, _request_timeout=_TIMEOUT_S)
            return response.status, response.read()

        try:
            status, data = await asyncio.get_running_loop().run_in_executor(self._threads, call)
            answer: Any = json.loads(data)
        except (HTTPError, client.ApiException, ValueError) as error:
            raise ApiError(0, f"{method} {path} failed: {error}") from None
        if status == ignored:
            return None
        if status >= 400:
            raise ApiError(status, answer.get("message", f"{method} {path} gave {status}"))
        return dict(answer)


def _path(kind: str, namespace: str | None, name: str = "") -> str:
    group, plural = _PATHS.get(kind, ("api/v1", f"{kind.lower()}s"))
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/{group}{scope}/{plural}/{name}".rstrip("/")


def _path_of(body: Json) -> str:
    return _path(body["kind"], body["metadata"]["namespace"], body["metadata"]["name"])
