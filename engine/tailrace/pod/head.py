"""The head pod: Ray's head, the driver, the web UI, and endpoints for the operator and
Prometheus."""

import os
import signal
import threading
from dataclasses import replace

from tailrace.driver.startup.launch import storage_for
from tailrace.errors import Fenced, UserCodeError
from tailrace.monitor.exporter import MetricsExporter
from tailrace.monitor.listener import Listener, log
from tailrace.pod.endpoint import serve_control
from tailrace.pod.manifest import mounted_manifest
from tailrace.pod.rebuilding import progress_in
from tailrace.pod.reporter import Reporter
from tailrace.pod.termination import reporting_failure, write_termination
from tailrace.runtime.query import Query
from tailrace.spec.loader import Manifest
from tailrace.spec.pod_api import (
    METRICS_PORT,
    MOST_JOB_QUERIES,
    POD_IP_VARIABLE,
    ControlRequest,
    DriverReport,
    Scaling,
)
from tailrace.spec.status import Rebuilt
from tailrace.ui import server
from tailrace.ui.overview import Overview
from tailrace.ui.sessions import WatchedPodSession

_SIGNAL_CHECK_S = 0.05


class Head:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._is_job = manifest, manifest.spec.python is not None
        self._overview = Overview(manifest.name)
        self._session = WatchedPodSession(self._overview)
        self._queries: dict[str, Query] = {}
        self._checkpoints: list[str] = []
        self._exporter, self._reporter = (
            MetricsExporter(manifest.name),
            Reporter(is_job=self._is_job),
        )
        self._last_report = DriverReport()

    def run(self) -> None:
        # On every address, so that `kubectl port-forward` reaches it too.
        self._exporter.serve(
            "::" if ":" in os.environ[POD_IP_VARIABLE] else "0.0.0.0", METRICS_PORT
        )
        serve_control(self._answer)
        ui = server.serve(self._overview, in_pod=True)
        self._session.after_end = ui.announce_end
        log.info("%s: The web UI is at %s, for kubectl port-forward.", self._manifest.name, ui.url)
        with self._session, reporting_failure(self._reporter.last_batch):
            stopped = self._run_job() if self._is_job else self._run_query()
            write_termination(
                "Stopped" if stopped else "Completed", "", self._reporter.last_batch()
            )
            log.info("%s: %s", self._manifest.name, "Stopped." if stopped else "Finished.")

    def _run_query(self) -> bool:
        """Returns whether it was asked to stop, as `_run_job` does."""
        name, asked_to_stop = self._manifest.name, threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.set())
        self._attach(name, query := self._session.start(self._manifest, self._listener_for(name)))
        log.info("%s: Running.", name)
        while not query.await_termination(_SIGNAL_CHECK_S):
            if asked_to_stop.is_set():
                query.stop()
        return asked_to_stop.is_set()

    def _run_job(self) -> bool:
        from tailrace.spark.classic.job import JobRunner
        from tailrace.spark.connect.host import Host

        host = Host(
            runtime=self._session,
            spec=self._manifest.spec,
            folder=self._manifest.folder,
            listener_for=self._listener_for,
            on_start=self._attach,
        )
        try:
            (job := JobRunner(host)).run()
        except (UserCodeError, SystemExit) as error:
            if isinstance(fenced := self._reporter.failure(), Fenced):
                raise fenced from None
            if isinstance(error, SystemExit):
                raise UserCodeError(f"The job exited with {error.code!r}.") from None
            raise
        if failure := self._reporter.failure():  # The job may have ignored the failure of a query.
            raise failure
        return job.was_stopped

    def _listener_for(self, name: str) -> Listener:
        self._reporter.watch(name, listener := self._exporter.listener_for(name))
        return listener

    def _attach(self, name: str, query: Query) -> None:
        self._exporter.attach(name, query)
        trigger = query.spec.trigger
        self._reporter.stats[name].allow_for(trigger.interval_s or trigger.epoch_s)
        active = {key: each for key, each in self._queries.items() if each.is_active}
        self._queries = active | {name: query}
        if self._is_job and (checkpoint := query.spec.checkpoint):
            others = (each for each in self._checkpoints if each != checkpoint.location)
            self._checkpoints = [*others, checkpoint.location][-MOST_JOB_QUERIES:]

    def _answer(self, control: ControlRequest) -> DriverReport:
        """After a manifest's query ends, the last report is repeated until the pod exits."""
        self._session.scaling = control.scaling or self._session.scaling
        status = {
            n: v for n, query in self._queries.items() if (v := query.control(control.scaling))
        }
        if status or (self._is_job and self._session.ray_port):
            report = self._reporter.report(status, control.notices_after)
            pods = self._session.pods(control.leaving)
            wiring = {"ray_port": self._session.ray_port, "workers": pods}
            rebuilt = report.rebuilt or (self._rebuilt_by_check() if control.is_checking else None)
            self._last_report = report.model_copy(
                update=wiring | {"checkpoints": self._checkpoints, "rebuilt": rebuilt}
            )
        return self._last_report

    def _rebuilt_by_check(self) -> Rebuilt | None:
        spec, folder = self._manifest.spec, self._manifest.folder
        if self._is_job or not spec.checkpoint:
            return None
        return progress_in(storage_for(spec, folder, in_pod=True).open(spec.checkpoint.location))


def run_head(scaling_json: str) -> None:
    with reporting_failure():
        manifest, scaling = mounted_manifest(), Scaling.model_validate_json(scaling_json)
    executors = manifest.spec.executors.model_copy(update={"replicas": scaling.replicas})
    sized = {"executors": executors, "autoscaling": scaling.autoscaling}
    Head(replace(manifest, spec=manifest.spec.model_copy(update=sized))).run()
