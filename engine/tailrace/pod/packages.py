"""Installing a query's requirements as its pod starts, beside the image's own packages."""

import os
import site
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from tailrace.driver.startup.user_code import is_installed
from tailrace.errors import QueryError
from tailrace.spec.pod_api import REQUIREMENTS_VARIABLE


def install_requirements() -> None:
    """Must run before Ray starts, so that its workers find the packages too."""
    wanted = os.environ.get(REQUIREMENTS_VARIABLE, "").splitlines()
    if all(map(is_installed, wanted)):
        return
    # A container that restarts keeps its /tmp, so the name is fixed.
    (prefix := Path(tempfile.gettempdir(), "tailrace-packages")).mkdir(exist_ok=True)
    pins = prefix / "constraints.txt"
    pins.write_text("".join(f"{each.name}=={each.version}\n" for each in distributions()))
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-cache-dir"]
    options = ["--quiet", "--no-input", "--prefix", str(prefix), "--constraint", str(pins)]
    # Its output stays in the pod's log, since it may name a private index.
    if subprocess.run([*pip, *options, "--", *wanted]).returncode:
        raise QueryError(
            f"pip could not install {', '.join(wanted)}: see the pod's log. The packages in the "
            "image keep their versions. Set PIP_INDEX_URL in spec.env, or build an image."
        )
    folder = sysconfig.get_path("purelib", vars={"base": str(prefix)})
    site.addsitedir(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), folder]))
