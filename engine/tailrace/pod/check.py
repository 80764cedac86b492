"""The check pod: it tries a changed spec against the checkpoint while the old one runs."""

from tailrace.driver.startup.launch import prepare
from tailrace.driver.startup.preflight import check_takeover
from tailrace.driver.startup.user_code import check_job
from tailrace.pod.manifest import mounted_manifest
from tailrace.pod.termination import reporting_failure, write_termination


def run_check() -> None:
    with reporting_failure():
        if (manifest := mounted_manifest()).spec.python:
            check_job(manifest)
        else:
            check_takeover(prepare(manifest, "", in_pod=True))
    write_termination("Completed")
