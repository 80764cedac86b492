"""The machine's time zone, which is a job's default as it is in Spark."""

import os
import time
from pathlib import Path
from zoneinfo import TZPATH

from tailrace.datatypes.zone import find_zone, regions

_LOCAL_TIME = "/etc/localtime"
_UTC = ("UTC", "UCT", "Universal", "Zulu")


def machine_zone() -> str:
    """The zone from TZ or the system's zone file, as Java finds it. If it has no name, today's
    offset."""
    given = os.environ.get("TZ", "").removeprefix(":") or _LOCAL_TIME
    name = _of_file(Path(given)) if given.startswith("/") else given
    name = name.removeprefix("posix/")
    if name.removeprefix("Etc/") in _UTC:
        return "UTC"
    # In TZ, UTC+3 means three hours west. Java reads it that way too, except for forms like GMT+3.
    if name in regions().values() or (name.startswith("GMT") and find_zone(name)):
        return name
    return time.strftime("%z") if time.localtime().tm_gmtoff else "UTC"


def _of_file(file: Path) -> str:
    if not file.is_file():
        return "UTC"
    _, is_link, name = str(file.resolve()).rpartition("/zoneinfo/")
    if is_link:
        return name
    rules, names = file.read_bytes(), ["UTC", *sorted(regions().values())]
    places = ((name, Path(folder, name)) for name in names for folder in TZPATH)
    return next((name for name, at in places if at.is_file() and at.read_bytes() == rules), "")
