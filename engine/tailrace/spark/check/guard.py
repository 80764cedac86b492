"""Keeps a job's own Python from changing anything during a check.

It guards against accidents, and is no sandbox: the job's author can get round it.
"""

import os
import sys
import traceback
from pathlib import Path
from typing import Any

from tailrace.spark.check.findings import Findings

_CHANGES_FILES = {
    *("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "os.link", "os.symlink"),
    *("os.chmod", "os.chown", "os.utime", "shutil.rmtree", "shutil.move", "sqlite3.connect"),
}
_REACHES_OUT = {
    **dict.fromkeys(
        ["socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo"],
        "uses the network",
    ),
    **dict.fromkeys(
        ["subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.kill"],
        "runs or stops another program",
    ),
}
_STARTS_THREAD = {"_thread.start_new_thread", "_thread.start_joinable_thread"}
_EVENTS = {"open", "import", *_STARTS_THREAD, *_CHANGES_FILES, *_REACHES_OUT}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
CLIENTS = {
    *("confluent_kafka", "cimpl", "deltalake", "duckdb", "_duckdb", "grpc", "hdfs_native"),
    *("kafka", "obstore", "psycopg", "ray", "sqlalchemy"),
}
"""No call to these is made. Their compiled code is out of sight, and may be loaded already."""
_ONLY_COMPUTE = {
    *("numpy", "pandas", "pyarrow", "scipy", "sklearn", "yaml", "pydantic_core", "fastavro"),
    *("cryptography", "_cffi_backend", "lxml", "regex", "orjson", "ujson", "google", "PIL"),
    *CLIENTS,
}
"""The compiled packages that a job may load."""


class Skipped(BaseException):
    """Not an Exception, so that no library tries again."""


class NotLoaded(ImportError):
    """An ImportError, so that a library falls back on its code in Python."""


def install(findings: Findings, scratch: str) -> None:
    """It lasts until the check is over. The job may write only in the folder `scratch`."""

    def is_jobs(exempt: str = "tailrace.") -> bool:
        """Whether the job's code is nearer on the stack than ours, or the exempt package's."""
        for frame, _ in traceback.walk_stack(sys._getframe(2)):
            module = str(frame.f_globals.get("__name__"))
            if frame.f_code.co_filename in findings.files:
                return True
            if module.startswith(("tailrace.", exempt)) and not module.startswith(__package__):
                return False
        return False

    def is_scratch(path: Any) -> bool:
        if isinstance(path, int):  # It is open already.
            return True
        path = os.path.realpath(os.fsdecode(path))
        return path in (os.devnull, ":memory:") or Path(path).is_relative_to(scratch)

    def watch(event: str, given: tuple[Any, ...]) -> None:
        if (
            event not in _EVENTS
            or findings.is_over
            or (event == "open" and not given[2] & _WRITING)
        ):
            return
        if event == "import":
            name, is_compiled = given[0].partition(".")[0], bool(given[1])
            is_known = name in _ONLY_COMPUTE or name in sys.stdlib_module_names
            if is_compiled and not is_known and is_jobs():
                raise NotLoaded(f"{name} has compiled code, which might reach a sink.")
        elif event in _STARTS_THREAD:
            if is_jobs("pyspark."):  # Nothing would tell that thread's work from ours.
                raise Skipped("A library would start a thread.")
        elif event in _REACHES_OUT:
            if is_jobs():
                raise Skipped(f"It {_REACHES_OUT[event]}.")
        elif is_jobs():
            is_pair = event in ("os.rename", "os.link", "os.symlink", "shutil.move")
            if not all(map(is_scratch, given[: 1 + is_pair])):
                raise Skipped("It changes a file.")

    sys.dont_write_bytecode = True
    sys.addaudithook(watch)
