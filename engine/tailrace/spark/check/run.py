"""Runs a check. It patches the whole process, which can then do nothing else."""

import os
import sys
import sysconfig
import tempfile
from contextlib import redirect_stdout
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from tailrace import temporary
from tailrace.errors import QueryError
from tailrace.spark.check import guard
from tailrace.spark.check.client import CheckingClient
from tailrace.spark.check.findings import COMMAND_LINE, Findings, Place
from tailrace.spark.check.rewriting import OwnModules
from tailrace.spark.check.supervisor import Supervisor
from tailrace.spark.classic.job import enter_main
from tailrace.spark.classic.patches import allow_classic_jobs
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.server import Address, serving
from tailrace.spark.dstream import job_host


def check_job(
    host: Host, findings: Findings, client: type[CheckingClient] = CheckingClient
) -> None:
    """The host must have a `DryRuntime`."""
    scratch = str(temporary.folder().resolve())
    supervisor = Supervisor(findings)
    with serving(host, Address()), Path(os.devnull).open("w") as quiet, redirect_stdout(quiet):
        allow_classic_jobs(host)
        try:
            job_host.deployment().apply({})
        except QueryError as error:
            findings.add(str(error), COMMAND_LINE)
        path = enter_main(host)
        try:
            code = supervisor.load(path.read_bytes(), str(path))
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None) or 1
            return findings.add(f"This is not valid Python: {error}", Place(str(path), line))
        client(findings, supervisor, scratch).install()
        tempfile.tempdir = scratch
        sys.meta_path.insert(sys.meta_path.index(PathFinder), OwnModules(_is_own, supervisor.load))
        supervisor.install()
        guard.install(findings, scratch)
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = str(path)
        try:
            exec(code, vars(main))
        except SystemExit as exit:
            if exit.code:
                findings.add(f"The job exits with {exit.code!r}.", findings.here(exit))
        finally:
            supervisor.finish(str(path))


def _is_own(file: Path) -> bool:
    return not any(map(file.is_relative_to, _installed(tuple(sys.path[1:]))))


@cache
def _installed(paths: tuple[str, ...]) -> list[str]:
    """The folders of Python, of Tailrace, and of the packages that pip has installed."""
    of_pip = (path for path in paths if any(Path(path).glob("*.dist-info")))
    return [sysconfig.get_path("stdlib"), str(Path(__file__).parents[2]), *of_pip]
