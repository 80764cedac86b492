"""What the operator and a query's pods say to each other.

The operator sends a `ControlRequest` to the head pod, which answers with a `DriverReport`. A head,
check or savepoint pod leaves a `Termination` as its termination message.
"""

from typing import Annotated, Literal

from pydantic import Field

from tailrace.spec.operations import Autoscaling, Operations
from tailrace.spec.status import JobQuery, LastBatch, Outcome, Problem, Rebuilt, Saved, StatusModel

CONTROL_PORT = 8080
METRICS_PORT = 9090
UI_PORT = 4040
CONTROL_PATH = "/control"
TOKEN_VARIABLE = "RAY_AUTH_TOKEN"
UI_TOKEN_VARIABLE = "TAILRACE_UI_TOKEN"
POD_IP_VARIABLE = "TAILRACE_POD_IP"
MEMORY_VARIABLE = "TAILRACE_MEMORY_BYTES"
TERMINATION_PATH = "/dev/termination-log"
MANIFEST_PATH = "/tailrace/query.json"
CODE_PATH = "/tailrace-code"
REQUIREMENTS_VARIABLE = "TAILRACE_REQUIREMENTS"
MOST_JOB_QUERIES = 100

WorkerRole = Literal["executor", "receiver"]


class _Request(StatusModel):
    def as_json(self) -> str:
        """Without defaults, so that a setting that is new does not trouble an older driver."""
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


class Scaling(_Request):
    """The settings that change with no restart."""

    replicas: int
    autoscaling: Autoscaling | None = None

    @classmethod
    def of(cls, spec: Operations, default_replicas: int = 1) -> "Scaling":
        replicas = spec.executors.replicas or default_replicas
        return cls(replicas=replicas, autoscaling=spec.autoscaling)


class ControlRequest(_Request):
    scaling: Scaling | None = None
    leaving: list[int] = []
    """Workers whose pods are on their way out, so that the driver should drain and replace them."""
    notices_after: int | None = None
    is_checking: bool = False
    """Whether a check pod runs, so that the driver should look for a rebuild's progress."""


class SavepointOrder(_Request):
    take: list[str] = []
    delete: list[str] = []
    keep: int
    spare: str | None = None
    checkpoints: list[str] = []
    """Those of a Python job's queries. Otherwise it is the manifest's."""


class DriverNotice(Problem):
    number: int
    is_warning: bool


class DriverReport(StatusModel):
    ray_port: int | None = None
    workers: dict[int, WorkerRole] = Field(default={}, max_length=1000)
    """The pods that should exist, by number. A number that leaves this list never comes back, so
    its pod may be deleted however old the report is."""
    has_worked: bool = False
    """Whether this driver has committed a batch, or has found nothing to do."""
    problem: Problem | None = None
    behind: Problem | None = None
    """Why a query does not keep up, though it runs."""
    rebuilt: Rebuilt | None = None
    """By a check pod, or else by this driver."""
    stalled_s: float = 0
    executors: int = 0
    wanted_executors: int | None = None
    advised_executors: int | None = None
    input_rows_per_s: float = 0
    scheduling_delay_s: float = 0
    last_batch: LastBatch | None = None
    queries: list[JobQuery] = Field(default=[], max_length=MOST_JOB_QUERIES)
    checkpoints: list[Annotated[str, Field(max_length=1024)]] = Field(
        default=[], max_length=MOST_JOB_QUERIES
    )
    notices: list[DriverNotice] = Field(default=[], max_length=100)


class Termination(StatusModel):
    outcome: Outcome
    message: str = ""
    last_batch: LastBatch | None = None
    saved: list[Saved] = []
