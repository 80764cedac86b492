"""Serves the Prometheus metrics of all the queries of one process."""

from collections.abc import Iterator
from typing import Protocol

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric

from tailrace.errors import QueryError
from tailrace.monitor.listener import Listener
from tailrace.monitor.metrics import QueryMetrics
from tailrace.monitor.status import DriverStatus


class RunningQuery(Protocol):
    def control(self) -> DriverStatus | None: ...


class MetricsExporter:
    def __init__(self, name: str) -> None:
        self._name = name
        self._metrics: dict[str, QueryMetrics] = {}

    def watch(self, name: str, listener: Listener) -> None:
        """A restarted query keeps its counters."""
        label = name if name == self._name else f"{self._name}/{name}"
        if name not in self._metrics:
            self._metrics[name] = QueryMetrics(label)
        listener.watchers.append(self._metrics[name].watch)

    def listener_for(self, name: str) -> Listener:
        self.watch(name, listener := Listener(name))
        return listener

    def attach(self, name: str, query: RunningQuery) -> None:
        self._metrics[name].status = query.control

    def serve(self, host: str, port: int) -> None:
        (registry := CollectorRegistry()).register(self)
        try:
            start_http_server(port, host, registry)
        except OSError as error:
            raise QueryError(
                f"Cannot serve metrics on {host}:{port}: {error.strerror}. Choose another port or "
                "address."
            ) from None

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for metrics in list(self._metrics.values()):
            for family in metrics.registry.collect():
                if (first := families.setdefault(family.name, family)) is not family:
                    first.samples += family.samples
        return iter(families.values())
