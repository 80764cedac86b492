"""`tailrace check`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tailrace.cli.display import log_to_stderr
from tailrace.cli.jobs import job_manifest
from tailrace.errors import QueryError
from tailrace.monitor.text import printable
from tailrace.spark.check.findings import COMMAND_LINE, Findings, Place
from tailrace.spark.check.run import check_job
from tailrace.spark.classic.submit_options import settings_of
from tailrace.spark.connect.dry_run import DryRuntime
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.machine_zone import machine_zone
from tailrace.spark.connect.settings import Settings


def check(
    job: str, args: Sequence[str], conf: Sequence[str], options: Mapping[str, str | bool | None]
) -> bool:
    """Prints the findings, and returns whether there was no problem."""
    findings, folder, accepted = Findings(), Path.cwd(), dict(options)
    for name, value in options.items():
        try:
            settings_of({name: value}, [])
        except QueryError as error:
            findings.problems[COMMAND_LINE, str(error)] = accepted[name] = None
    settings, trial = settings_of(accepted, conf), Settings({}, "UTC", is_machines=True)
    for key, value in list(settings.items()):
        try:
            trial.set(key, value)
        except QueryError as error:
            findings.problems[COMMAND_LINE, str(error)] = None
            del settings[key]
    manifest = job_manifest(job, args, settings, None)
    log_to_stderr()
    host = Host(
        runtime=DryRuntime(), spec=manifest.spec, folder=folder, machine_zone=machine_zone()
    )
    check_job(host, findings)
    print("\n".join(map(printable, report(findings, folder))))
    return not findings.problems


def report(findings: Findings, folder: Path) -> list[str]:
    def line(place: Place, message: str) -> str:
        file = place.file.removeprefix(f"{folder}/")
        where = f"{file}:{place.line}" if file else "options"
        return f"{where}: {' '.join(message.split())}"

    lines = [line(*each) for each in sorted(findings.problems, key=lambda each: each[0])]
    if unchecked := sorted(findings.unchecked.items()):
        lines += [*([""] if lines else []), "Not checked:", *(f"  {line(*e)}" for e in unchecked)]
    count, writes = len(findings.problems), findings.writes
    if count:
        verdict = f"{count} problem(s). Check again once they are mended: one can hide another."
    elif writes:
        verdict = f"Nothing was refused. Queries and writes that were checked: {writes}."
    else:
        verdict = "Nothing was refused, but the job started no query and wrote nothing."
    return [*lines, *([""] if lines else []), verdict]
