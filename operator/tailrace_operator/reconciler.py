"""One task for each query: observe, decide, write the status, and only then change pods."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

import aiohttp
from tailrace.spec.crd import KIND
from tailrace.spec.pod_api import Control
from tailrace.spec.status import QueryStatus

from tailrace_operator import companions, desired, lifecycle, summary
from tailrace_operator.api import Api, ApiError
from tailrace_operator.casualties import Casualties
from tailrace_operator.driver_link import DriverLink
from tailrace_operator.metrics import OperatorMetrics
from tailrace_operator.names import UID_LABEL, Names
from tailrace_operator.observed import Observed, Pod, pod_of
from tailrace_operator.provisioner import Provisioner, log
from tailrace_operator.settings import Json, Settings
from tailrace_operator.wishes import Wishes, wishes_of

FIGURES_EVERY_S = 10.0
_CHANGING_S, _STEADY_S, _AT_REST_S = 0.5, 2.0, 30.0


@dataclass(frozen=True)
class Shared:
    api: Api
    http: aiohttp.ClientSession
    settings: Settings
    key: bytes
    metrics: OperatorMetrics


class Keeper:
    """Watches only say when to look again. What it acts on, it has read from the API server."""

    def __init__(self, names: Names, shared: Shared) -> None:
        self.names, self._shared = names, shared
        self.status = QueryStatus()
        self.finished_at = time.monotonic()
        self._casualties = Casualties()
        self._provisioner = Provisioner(
            shared.api, names, shared.settings, shared.key, self._casualties
        )
        self._query: Json = {}
        self._wishes: Wishes | None = None
        self._pods: dict[str, Pod] = {}
        self._link: DriverLink | None = None
        self._versions: dict[str, str] = {}
        """The resourceVersion of the query and of each pod as last read, by uid."""
        self._heard: dict[str, str | None] = {}
        self._newest_pod = 0
        self._is_stale, self._written_at = True, 0.0
        self._woken = asyncio.Event()

    def hear(self, uid: str, version: str | None) -> None:
        """An object of this query is at this version, or is gone."""
        self._heard[uid] = version
        if self._versions.get(uid) != version:
            self._woken.set()

    def hear_all(self, versions: dict[str, str]) -> None:
        for uid in versions.keys() | self._versions.keys():
            self.hear(uid, versions.get(uid))

    async def run(self) -> None:
        """Returns when the query is gone. Its objects go by their owner references."""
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
                    pause_s, failures = min(_CHANGING_S * 2**failures, _AT_REST_S), failures + 1
                    self._shared.metrics.errors.inc()
                    where = f"{self.names.namespace}/{self.names.query}"
                    log.warning("%s: %r", where, error, exc_info=not isinstance(error, ApiError))
            self.finished_at = time.monotonic()
            self._shared.metrics.reconciles.observe(self.finished_at - began)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), pause_s)

    async def _read_if_stale(self) -> bool:
        heard, self._heard = self._heard, {}
        if not self._is_stale and all(self._versions.get(uid) == v for uid, v in heard.items()):
            return True
        api, names = self._shared.api, self.names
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
        if self._wishes is None or query["spec"] != self._query["spec"]:
            self._wishes = wishes_of(names.query, query["spec"])
        self._query, self.status = query, QueryStatus.model_validate(query.get("status", {}))
        self._pods = {pod["metadata"]["name"]: pod_of(pod) for pod in pods}
        self._versions = {
            each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in (query, *found)
        }
        self._is_stale = False
        return True

    async def _find_pods(self) -> list[Json]:
        """From the API server's cache, which spares etcd a scan of the namespace. It is never older
        than a pod already seen, so a head that is missing has really gone."""
        query = {"labelSelector": f"{UID_LABEL}={self.names.uid}"}
        if self._newest_pod:
            query |= {
                "resourceVersion": str(self._newest_pod),
                "resourceVersionMatch": "NotOlderThan",
            }
        found = await self._shared.api.find("Pod", self.names.namespace, query)
        versions = (int(pod["metadata"]["resourceVersion"]) for pod in found)
        self._newest_pod = max([self._newest_pod, *versions])
        return found

    async def _reconcile(self) -> float:
        """Returns how long to wait before the next time."""
        assert self._wishes
        link = await self._call_driver(self._wishes)
        await self._provisioner.ask_what_holds_up(list(self._pods.values()))
        casualties = self._casualties.note(list(self._pods.values()))
        seen = Observed(
            names=self.names,
            generation=self._query["metadata"]["generation"],
            wishes=self._wishes,
            status=self.status,
            default_image=self._shared.settings.image,
            now=datetime.now(UTC).replace(microsecond=0),
            pods=self._pods,
            report=link.report if link else None,
            silent_s=link.silent_s if link else 0,
            obstacles=self._provisioner.obstacles,
        )
        status, events = lifecycle.advance(seen)
        seen = seen.of_attempt(status)
        status = summary.summarised(seen, status)
        await self._write(status)
        for event in (*casualties, *events):
            await self._provisioner.post(event, seen.now)
        await self._provisioner.drop_revisions(seen.status, status)
        if await self._provisioner.carry_out(desired.changes(seen, status), self._wishes):
            self._is_stale = True
            return 0
        if status.phase in ("Suspended", "Completed", "Failed"):
            return _AT_REST_S
        if status.phase == "Running":
            await self._provisioner.mend_companions()
        is_steady = status.phase == "Running" and status.executors == status.wanted_executors
        return _STEADY_S if is_steady else _CHANGING_S

    async def _call_driver(self, wishes: Wishes) -> DriverLink | None:
        attempt = self.status.attempt
        if attempt is None or attempt.outcome:
            return None
        if self._link is None or self._link.attempt != attempt.number:
            token = companions.token_of(self.names, self._shared.key)
            self._link = DriverLink(self._shared.http, token, attempt.number)
        head = self._pods.get(self.names.head(attempt.number))
        if head and head.ip and not head.ending:
            control = Control(
                scaling=wishes.scaling,
                leaving=desired.leaving_workers(list(self._pods.values()), attempt),
                notices_after=attempt.last_notice,
            )
            await self._link.exchange(head.ip, control)
        return self._link

    async def _write(self, status: QueryStatus) -> None:
        """The resourceVersion makes it fail if the spec has changed since it was read."""
        changed = {name for name, value in status if value != getattr(self.status, name)}
        is_due = time.monotonic() - self._written_at >= FIGURES_EVERY_S
        if changed - summary.FIGURES or (changed and is_due):
            body = {key: self._query[key] for key in ("apiVersion", "kind", "metadata")}
            body["status"] = status.model_dump(mode="json", exclude_none=True)
            self._query = await self._shared.api.replace(body, "status")
            self._versions[self.names.uid] = self._query["metadata"]["resourceVersion"]
            self.status, self._written_at = status, time.monotonic()


def _is_owned(pod: Json, names: Names) -> bool:
    return any(owner["uid"] == names.uid for owner in pod["metadata"].get("ownerReferences", ()))
