"""Jobs under `tailrace submit`, side by side on one Ray cluster."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager

import psutil

from tests.support.processes import TAILRACE
from tests.support.servers import wait_until


@contextmanager
def submitting(repository):
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment = os.environ | token | {"PYTHONUNBUFFERED": "1"}
    with ExitStack() as stack:
        environment["XDG_STATE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        temporary = tempfile.TemporaryDirectory(
            prefix="tr-", dir="/tmp", ignore_cleanup_errors=True
        )
        cluster = psutil.Popen(
            [sys.executable, "-m", "tests.support.two_nodes"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=repository,
            env=environment | {"RAY_TMPDIR": stack.enter_context(temporary)},
        )
        address = stack.enter_context(cluster).stdout.readline().strip()

        def submit(folder, job, *args, executors=1, variables=None):
            options = ["--ray-address", address, "--executors", executors]
            command = [str(each) for each in (*TAILRACE, "submit", *options, job, *args)]
            with (log := folder / f"{job.stem}.log").open("w") as out:
                process = subprocess.Popen(
                    command, cwd=folder, env=environment | (variables or {}), stdout=out, stderr=out
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            return Submitted(process, log)

        yield submit


class Submitted:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, condition):
        wait_until(
            lambda: condition(self.output) or self.process.poll() is not None, "it", 200, 0.1
        )
        assert condition(self.output), self.output

    def finish(self, condition):
        self.wait_for(condition)
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(100) == 0, self.output
        assert "SIGTERM received" not in self.output
