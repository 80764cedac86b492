"""`tailrace migrate`."""

from collections.abc import Sequence
from pathlib import Path

from tailrace.cli.check import report
from tailrace.cli.display import log_to_stderr
from tailrace.cli.jobs import job_manifest
from tailrace.errors import Refused
from tailrace.monitor.text import printable
from tailrace.spark.check.findings import Findings
from tailrace.spark.check.run import check_job
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.machine_zone import machine_zone
from tailrace.spark.connect.survey import Survey
from tailrace.spark.migration.export import Exporter
from tailrace.spark.migration.run import migrate_queries


def migrate(
    job: str, args: Sequence[str], settings: dict[str, str], spark_python: str | None
) -> None:
    findings, folder, survey = Findings(is_survey=True), Path.cwd(), Survey()
    manifest = job_manifest(job, args, settings, None)
    log_to_stderr()
    host = Host(runtime=survey, spec=manifest.spec, folder=folder, machine_zone=machine_zone())
    check_job(host, findings)
    if findings.problems or findings.unchecked:
        print("\n".join(map(printable, report(findings, folder)[:-1])))
    if findings.problems:
        raise Refused("The job cannot run as it is, so nothing was migrated.")
    if not survey.queries:
        raise Refused("The job started no streaming query. Give it the arguments that Spark got.")
    for line in migrate_queries(survey.queries, Exporter(spark_python)):
        print(printable(line))
