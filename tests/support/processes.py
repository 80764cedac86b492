"""`tailrace run` as a child process, and the processes below it."""

import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import yaml

from tests.support.servers import wait_until

TAILRACE = [sys.executable, "-m", "tailrace"]


def actors(ancestor, name):
    found = set()
    for process in ancestor.children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith(f"ray::{name}"):
                found.add(process.pid)
    return found


def alive(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: _has_stopped(process.pid), "the process to stop")
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGCONT)


def _has_stopped(pid):
    """The other threads run on until one of them has had its turn to take the signal."""
    at_rest = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    try:
        return all(psutil.Process(t.id).status() in at_rest for t in psutil.Process(pid).threads())
    except psutil.NoSuchProcess:
        return not psutil.pid_exists(pid)


def outlive_kill(family):
    """Wait for a killed run's processes to end."""
    wait_until(lambda: not alive(family), "the processes to end", timeout=60)


def write_manifest(folder, spec):
    path = folder / "query.yaml"
    document = {"apiVersion": "tailrace.dev/v1alpha1", "kind": "StreamingQuery", "spec": spec}
    path.write_text(yaml.safe_dump(document))
    return path


class Run:
    def __init__(self, manifest, folder, *options, **popen):
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = psutil.Popen(
                [*TAILRACE, "run", str(manifest), *options],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                **popen,
            )

    @property
    def output(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text()

    def wait_for(self, condition, what):
        wait_until(lambda: condition() or self.process.poll() is not None, what)
        assert condition(), self.log

    def family(self):
        return self.process.children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for process in [*self.family(), self.process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


def kill_if_running(process):
    """Once psutil has seen a process end, `kill` alone would hit whichever now has its id."""
    with suppress(psutil.Error):
        if process.is_running():
            process.kill()
