"""Whether some process has a local file open for writing."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_NETWORK_DISKS = ("nfs", "cifs", "smb")


def is_open_for_writing(path: str) -> bool | None:
    """None if that is unknown, as for another user's file.

    Linux refuses a read lease on a file that is open for writing. The lease ends at once, when the
    descriptor is closed.
    """
    if sys.platform == "linux":
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            # A writer that opens the file meanwhile causes a signal, and the default one is fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return None if _is_on_network(os.fstat(file.fileno()).st_dev) else True
            return False
    return None


@cache
def _is_on_network(device: int) -> bool:
    """On a network disk, a lease is also refused if the server has not delegated the file."""
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    kinds = (line.partition(" - ")[2] for line in mounts if line.split()[2] == number)
    return any(kind.startswith(_NETWORK_DISKS) for kind in kinds)
