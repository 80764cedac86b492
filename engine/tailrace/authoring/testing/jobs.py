"""The streaming queries of a PySpark job. It runs as in `tailrace check`, so it changes nothing."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailrace import temporary
from tailrace.driver.startup.launch import Launch
from tailrace.errors import QueryError
from tailrace.spark.check.client import CheckingClient
from tailrace.spark.check.findings import Findings, message_of
from tailrace.spark.check.run import check_job
from tailrace.spark.connect.dry_run import NOT_RUN, DryRuntime
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spec.loader import Manifest

from pyspark.errors import PySparkException  # isort: skip


def queries_of(manifest: Manifest) -> dict[str, Launch]:
    """Each has a memory sink in place of its own. The process can do little else afterwards."""
    os.chdir(manifest.folder)
    findings, runtime = Findings(), _CollectingRuntime()
    host = Host(runtime=runtime, spec=manifest.spec, folder=manifest.folder)
    check_job(host, findings, _CollectingClient)
    if findings.problems or not runtime.launches:
        found = list(findings.problems) or list(findings.unchecked.items())
        lines = [f"{Path(at.file).name}:{at.line}: {why}" for at, why in sorted(found)]
        why = "cannot run" if findings.problems else "starts no query of Structured Streaming"
        raise QueryError("\n".join([f"The job {why}.", *lines]))
    return runtime.launches


class _CollectingRuntime(DryRuntime):
    def __init__(self) -> None:
        super().__init__()
        self.launches: dict[str, Launch] = {}

    def run(self, *given: Any, **named: Any) -> Any:
        launch: Launch = given[0](str(temporary.folder()))
        # Given tables stay as they are, since the job's session is gone when the tests run.
        self.launches[launch.name] = replace(launch, query=replace(launch.query, refreshers={}))
        return super().run()


class _CollectingClient(CheckingClient):
    _started = 0

    def _examine(self, client: Any, command: Message) -> None:
        if not command.HasField("write_stream_operation_start"):
            return
        write, findings = command.write_stream_operation_start, self._findings
        name, self._started = write.query_name or f"query-{self._started}", self._started + 1
        to_memory = {
            "input": write.input,
            "format": "memory",
            "query_name": name,
            "output_mode": write.output_mode,
            "options": {k: v for k, v in write.options.items() if k.lower() == "changes"},
        }
        if write.input in self._plans.stand_ins:
            reasons = "".join(f" {why}" for why in findings.unchecked.values())
            reason = f"The query {name} rests on a frame that could not be made.{reasons}"
            findings.problems[findings.here(), reason] = None
            return
        try:
            self._send(client, pb.Command(write_stream_operation_start=to_memory))
        except PySparkException as error:
            if NOT_RUN not in str(error):
                findings.problems[findings.here(), message_of(error)] = None
