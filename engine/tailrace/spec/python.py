"""The user's own Python: a PySpark job, or functions for SQL."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from tailrace.errors import Refused
from tailrace.spec.fields import Model, ObjectName, matching

Requirement = Annotated[
    str,
    matching(
        r"[A-Za-z0-9][\w.\-\[\],<>=!~* ]{0,255}",
        "must be a package and its versions, such as scikit-learn>=1.5, with no URL or option.",
    ),
]


class PythonCode(Model):
    config_map: ObjectName | None = None
    """On Kubernetes, the ConfigMap whose keys are the files. Relative paths start there.
    `tailrace run` takes them from the manifest's folder instead."""
    requirements: list[Requirement] = Field(default=[], max_length=200)
    """Packages that each pod installs with pip when it starts. `tailrace run` only checks that
    they are there."""


class PythonJob(PythonCode):
    file: str = Field(min_length=1, max_length=1024)
    """The job's main file. Modules beside it can be imported, on the executors too."""
    args: list[str] = Field(default=[], max_length=1000)
    """The job's command-line arguments."""
    conf: dict[str, str] = {}
    """Spark settings, as `--conf` gives them."""
    gpus: float = Field(default=0, ge=0, le=16)
    """The GPUs that each executor needs, such as `1` or `0.25`. Ray sets them aside."""


def require_valid_python(path: Path, field: str) -> None:
    try:
        compile(path.read_bytes(), path, "exec")
    except OSError as error:
        raise Refused(f"{field}: cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise Refused(f"{field}: {path} is not valid Python: {error}.") from None
