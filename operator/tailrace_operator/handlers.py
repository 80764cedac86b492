"""The kopf handlers. Only raw events are used, so kopf adds no finalizer and no annotation."""

import asyncio
from typing import Any

import kopf
from prometheus_client import start_http_server
from tailrace.spec.crd import GROUP, PLURAL, VERSION
from tailrace.spec.pod_api import METRICS_PORT

from tailrace_operator.manager import Manager, open_namespaces
from tailrace_operator.names import UID_LABEL
from tailrace_operator.provisioner import log
from tailrace_operator.settings import Settings

HEALTH_PORT = 8080


def run_operator(config: Settings) -> None:
    manager = Manager(config)
    # kopf exits if it may not watch a namespace. The periodic listing covers any that comes back.
    namespaces = asyncio.run(open_namespaces(config))

    @kopf.on.startup(backoff=2)
    async def start(**_: Any) -> None:
        await manager.start()
        log.info("Watching %s.", ", ".join(config.watched_namespaces) or "all namespaces")

    @kopf.on.cleanup()
    async def stop(**_: Any) -> None:
        await manager.stop()

    @kopf.on.event(GROUP, VERSION, PLURAL)
    async def on_query(event: kopf.RawEvent, **_: Any) -> None:
        manager.on_query_event(
            dict(event["object"]["metadata"]), is_gone=event["type"] == "DELETED"
        )

    @kopf.on.event("", "v1", "pods")
    async def on_pod(event: kopf.RawEvent, **_: Any) -> None:
        manager.on_pod_event(dict(event["object"]["metadata"]), is_gone=event["type"] == "DELETED")

    @kopf.on.probe(errors=kopf.ErrorsMode.PERMANENT)
    async def reconciling(**_: Any) -> None:
        manager.require_alive()

    start_http_server(METRICS_PORT, config.pod_ip, manager.metrics.registry)
    host = f"[{config.pod_ip}]" if ":" in config.pod_ip else config.pod_ip
    kopf.run(
        settings=_kopf_settings(),
        standalone=True,
        clusterwide=not config.watched_namespaces,
        namespaces=namespaces or config.watched_namespaces,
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
