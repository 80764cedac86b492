"""The check pod: it tries a changed spec against the checkpoint while the old one runs."""

from tailrace.driver.rebuild.rebuild import needs_rebuild
from tailrace.driver.startup.launch import prepare
from tailrace.driver.startup.preflight import check_takeover
from tailrace.driver.startup.user_code import check_job
from tailrace.pod.manifest import mounted_manifest
from tailrace.pod.rebuilding import catch_up
from tailrace.pod.termination import reporting_failure, write_termination


def run_check() -> None:
    with reporting_failure():
        if (manifest := mounted_manifest()).spec.python:
            check_job(manifest)
        else:
            check_takeover(launch := prepare(manifest, "", in_pod=True))
            if needs_rebuild(launch):
                catch_up(launch)
    write_termination("Completed")
