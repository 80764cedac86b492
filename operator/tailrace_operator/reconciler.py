"""One query's reconcile loop: observe, decide, write the status, and only then change pods."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

import aiohttp
from tailrace.spec.crd import KIND
from tailrace.spec.pod_api import ControlRequest
from tailrace.spec.status import QueryStatus

from tailrace_operator import lifecycle, pod_changes, resources, summary
from tailrace_operator.api import ApiError, KubernetesApi
from tailrace_operator.desired_spec import DesiredSpec, desired_spec_of
from tailrace_operator.driver_client import DriverClient
from tailrace_operator.metrics import OperatorMetrics
from tailrace_operator.names import UID_LABEL, Names
from tailrace_operator.observed import Observed, Pod, pod_of
from tailrace_operator.provisioner import Provisioner, log
from tailrace_operator.settings import Json, Settings
from tailrace_operator.worker_failures import WorkerFailures

METRICS_EVERY_S = 10.0
_CHANGING_S, _STEADY_S, _IDLE_S = 0.5, 2.0, 30.0


@dataclass(frozen=True)
class OperatorContext:
    api: KubernetesApi
    http: aiohttp.ClientSession
    settings: Settings
    key: bytes
    metrics: OperatorMetrics


class Reconciler:
    """Watch events only wake it. It acts on what it then reads from the API server."""

    def __init__(self, names: Names, context: OperatorContext) -> None:
        self.names, self._context = names, context
        self.status = QueryStatus()
        self.finished_at = time.monotonic()
        self._worker_failures = WorkerFailures()
        self._provisioner = Provisioner(
            context.api, names, context.settings, context.key, self._worker_failures
        )
        self._query: Json = {}
        self._desired: DesiredSpec | None = None
        self._pods: dict[str, Pod] = {}
        self._client: DriverClient | None = None
        self._versions: dict[str, str] = {}
        """The resourceVersion of the query and of each pod as last read, by uid."""
        self._notified: dict[str, str | None] = {}
        self._newest_pod = 0
        self._is_stale, self._written_at = True, 0.0
        self._woken = asyncio.Event()

    def notify(self, uid: str, version: str | None) -> None:
        """Records an object's new resourceVersion, or None if it was deleted."""
        self._notified[uid] = version
        if self._versions.get(uid) != version:
            self._woken.set()

    def notify_all(self, versions: dict[str, str]) -> None:
        for uid in versions.keys() | self._versions.keys():
            self.notify(uid, versions.get(uid))

    async def run(self) -> None:
        """Returns when the query is gone. Kubernetes deletes its objects, by their owner
        references."""
        failures = 0
        while True:
            began = time.monotonic()
            self._woken.clear()
            try:
                if not await self._read_if_stale():
                    return
                pause_s, failures = await self._reconcile(), 0
            except Exception as error:
                self._is_stale, pause_s = True, 0.05
                if not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                    pause_s, failures = min(_CHANGING_S * 2**failures, _IDLE_S), failures + 1
                    self._context.metrics.errors.inc()
                    where = f"{self.names.namespace}/{self.names.query}"
                    log.warning("%s: %r", where, error, exc_info=not isinstance(error, ApiError))
            self.finished_at = time.monotonic()
            self._context.metrics.reconciles.observe(self.finished_at - began)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), pause_s)

    async def _read_if_stale(self) -> bool:
        notified, self._notified = self._notified, {}
        if not self._is_stale and all(self._versions.get(uid) == v for uid, v in notified.items()):
            return True
        api, names = self._context.api, self.names
        try:
            query = await api.get(KIND, names.namespace, names.query)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            query = None  # Its namespace has gone, with the operator's Role.
        metadata = query["metadata"] if query else {}
        if not query or metadata["uid"] != names.uid or "deletionTimestamp" in metadata:
            return False
        found = await self._find_pods()
        # A label can be copied to any pod. The owner says which ones are ours to delete.
        pods = [pod for pod in found if _is_owned(pod, names)]
        if self._desired is None or query["spec"] != self._query["spec"]:
            self._desired = desired_spec_of(names.query, query["spec"])
        self._query, self.status = query, QueryStatus.model_validate(query.get("status", {}))
        self._pods = {pod["metadata"]["name"]: pod_of(pod) for pod in pods}
        self._versions = {
            each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in (query, *found)
        }
        self._is_stale = False
        return True

    async def _find_pods(self) -> list[Json]:
        """Lists from the API server's cache, to spare etcd a scan of the namespace.

        The result is never older than a pod already seen, so a missing head is really gone.
        """
        query = {"labelSelector": f"{UID_LABEL}={self.names.uid}"}
        if self._newest_pod:
            query |= {
                "resourceVersion": str(self._newest_pod),
                "resourceVersionMatch": "NotOlderThan",
            }
        found = await self._context.api.find("Pod", self.names.namespace, query)
        versions = (int(pod["metadata"]["resourceVersion"]) for pod in found)
        self._newest_pod = max([self._newest_pod, *versions])
        return found

    async def _reconcile(self) -> float:
        """Returns how long to wait before the next time."""
        assert self._desired
        client = await self._call_driver(self._desired)
        await self._provisioner.read_pod_warnings(pods := list(self._pods.values()))
        await self._worker_failures.read_evictions(self._context.api, self.names.namespace, pods)
        worker_failures = self._worker_failures.note(pods)
        observed = Observed(
            names=self.names,
            generation=self._query["metadata"]["generation"],
            desired=self._desired,
            status=self.status,
            default_image=self._context.settings.image,
            now=datetime.now(UTC).replace(microsecond=0),
            pods=self._pods,
            report=client.report if client else None,
            silent_s=client.silent_s if client else 0,
            pod_problems=self._provisioner.pod_problems,
        )
        status, events = lifecycle.advance(observed)
        observed = observed.of_attempt(status)
        status = summary.with_summary(observed, status)
        await self._write(status)
        for event in (*worker_failures, *events):
            await self._provisioner.post(event, observed.now)
        await self._provisioner.drop_revisions(observed.status, status)
        if await self._provisioner.apply(pod_changes.changes(observed, status), self._desired):
            self._is_stale = True
            return 0
        if status.phase in ("Suspended", "Completed", "Failed"):
            return _IDLE_S
        if status.phase == "Running":
            await self._provisioner.ensure_resources()
        is_steady = status.phase == "Running" and status.executors == status.wanted_executors
        return _STEADY_S if is_steady else _CHANGING_S

    async def _call_driver(self, desired: DesiredSpec) -> DriverClient | None:
        attempt = self.status.attempt
        if attempt is None or attempt.outcome:
            return None
        if self._client is None or self._client.attempt != attempt.number:
            token = resources.token_of(self.names, self._context.key)
            self._client = DriverClient(self._context.http, token, attempt.number)
        head = self._pods.get(self.names.head(attempt.number))
        if head and head.ip and not head.termination:
            control = ControlRequest(
                scaling=desired.scaling,
                leaving=pod_changes.leaving_workers(list(self._pods.values()), attempt),
                notices_after=attempt.last_notice,
                is_checking=self.status.check is not None,
            )
            await self._client.exchange(head.ip, control)
        return self._client

    async def _write(self, status: QueryStatus) -> None:
        """The resourceVersion makes it fail if the spec has changed since it was read."""
        changed = {name for name, value in status if value != getattr(self.status, name)}
        is_due = time.monotonic() - self._written_at >= METRICS_EVERY_S
        if changed - summary.METRIC_FIELDS or (changed and is_due):
            body = {key: self._query[key] for key in ("apiVersion", "kind", "metadata")}
            body["status"] = status.model_dump(mode="json", exclude_none=True)
            self._query = await self._context.api.replace(body, "status")
            self._versions[self.names.uid] = self._query["metadata"]["resourceVersion"]
            self.status, self._written_at = status, time.monotonic()


def _is_owned(pod: Json, names: Names) -> bool:
    return any(owner["uid"] == names.uid for owner in pod["metadata"].get("ownerReferences", ()))
