"""The kopf handlers. Only raw events are used, so kopf adds no finalizer and no annotation."""

import asyncio
from typing import Any

import kopf
from prometheus_client import start_http_server
from tailrace.spec.crd import GROUP, PLURAL, VERSION
from tailrace.spec.pod_api import METRICS_PORT

from tailrace_operator.fleet import Fleet, open_namespaces
from tailrace_operator.names import UID_LABEL
from tailrace_operator.provisioner import log
from tailrace_operator.settings import Settings

HEALTH_PORT = 8080


def run_operator(ours: Settings) -> None:
    fleet = Fleet(ours)
    # kopf exits if it may not watch a namespace. The fleet's listing covers any that comes back.
    namespaces = asyncio.run(open_namespaces(ours))

    @kopf.on.startup(backoff=2)
    async def start(**_: Any) -> None:
        await fleet.start()
        log.info("Watching %s.", ", ".join(ours.watched_namespaces) or "all namespaces")

    @kopf.on.cleanup()
    async def stop(**_: Any) -> None:
        await fleet.stop()

    @kopf.on.event(GROUP, VERSION, PLURAL)
    async def on_query(event: kopf.RawEvent, **_: Any) -> None:
        fleet.hear_of_query(dict(event["object"]["metadata"]), is_gone=event["type"] == "DELETED")

    @kopf.on.event("", "v1", "pods")
    async def on_pod(event: kopf.RawEvent, **_: Any) -> None:
        fleet.hear_of_pod(dict(event["object"]["metadata"]), is_gone=event["type"] == "DELETED")

    @kopf.on.probe(errors=kopf.ErrorsMode.PERMANENT)
    async def reconciling(**_: Any) -> None:
        fleet.require_alive()

    start_http_server(METRICS_PORT, ours.pod_ip, fleet.metrics.registry)
    host = f"[{ours.pod_ip}]" if ":" in ours.pod_ip else ours.pod_ip
    kopf.run(
        settings=_kopf_settings(),
        standalone=True,
        clusterwide=not ours.watched_namespaces,
        namespaces=namespaces or ours.watched_namespaces,
        liveness_endpoint=f"http://{host}:{HEALTH_PORT}/healthz",
    )


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # It would need the right to list namespaces and CRDs.
    settings.watching.label_selectors["", "v1", "pods"] = UID_LABEL
    settings.watching.server_timeout, settings.watching.client_timeout = 60, 70
    settings.watching.connect_timeout = 10
    return settings
