"""A StreamingQuery's `status`. It is all that the operator remembers of a query."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Phase = Literal["Starting", "Running", "Stopping", "Restarting", "Suspended", "Completed", "Failed"]
Outcome = Literal["Completed", "Stopped", "Failed", "Lost", "Refused", "Fenced"]


class StatusModel(BaseModel):
    """Unknown fields are ignored, since an operator meets pods of other releases."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
    )


class Condition(StatusModel):
    type: str
    """`Ready`, `Running`, `KeepingUp`, `Accepted`, `Scaled`, `Saved` or `Complete`."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, in full."""
    observed_generation: int
    """The generation of the spec that this was said of."""
    last_transition_time: datetime
    """When `status` last changed."""


class LastBatch(StatusModel):
    number: int
    """The batch's number in the checkpoint."""
    time: datetime
    """When it committed."""
    input_rows: int
    """Rows read."""
    output_rows: int
    """Rows written."""
    duration_ms: int
    """How long it took."""
    watermark: str | None = None
    """The watermark after it."""
    watermark_held_by: str | None = None
    """The source that is furthest behind, if there are several."""


class Problem(StatusModel):
    reason: str
    """The cause, in one word."""
    message: str
    """The cause, in full."""


class LastError(Problem):
    time: datetime
    """When it happened."""


class JobQuery(StatusModel):
    name: str
    """Its `queryName`, or else its place in the order of starting."""
    active: bool
    """Whether it is running."""
    executors: int = 0
    """Executors at work for it."""
    input_rows_per_second: int | None = None
    """The recent rate of reading."""
    scheduling_delay: str | None = None
    """How long its oldest input has waited since it was due."""
    last_batch: LastBatch | None = None
    """Its newest batch."""
    error: str | None = None
    """What ended it, if it failed."""


class Version(StatusModel):
    revision: str
    """A hash of the spec, without the fields that change with no restart."""
    image: str
    """The image for pods that name none."""
    nonce: int
    """`spec.restartNonce`."""


class Attempt(StatusModel):
    version: Version
    """What it runs."""
    number: int
    """Counts every start. Pod names include it."""
    started_at: datetime
    """When it began."""
    has_head: bool = False
    """Whether its head pod has been seen."""
    ready_at: datetime | None = None
    """When it first was ready."""
    stopping: bool = False
    """Whether the operator has asked it to stop."""
    outcome: Outcome | None = None
    """How it ended."""
    failure: Problem | None = None
    """Why, if it failed."""
    ended_at: datetime | None = None
    """When it ended."""
    last_notice: int = 0
    """The number of the driver's last notice that was passed on as an event."""


class Rebuilt(StatusModel):
    percent: int
    """How much of the history has been replayed."""
    rows: int
    """Rows replayed."""

    def __str__(self) -> str:
        return f"The new state is being rebuilt: {self.percent}%, {self.rows:,} rows."


class Check(StatusModel):
    version: Version
    """What is being checked against the checkpoint."""
    started_at: datetime
    """When the check began."""
    number: int
    """Tells its pod from those of earlier checks."""
    rebuilt: Rebuilt | None = None
    """How far the new query's state is, if it has to be rebuilt."""
    advanced_at: datetime | None = None
    """When that last changed."""


class Refusal(Problem):
    version: Version
    """What was refused."""
    retry_at: datetime | None = None
    """When it will be checked again, if the cause may pass."""


class Saved(StatusModel):
    name: str
    """Its folder is `savepoints/NAME` in the checkpoint, or in each of a job's."""
    batch: int | None = None
    """The last batch in it, unless it is of several queries."""
    bytes: int
    """The size of its state."""


class SavepointEntry(Saved):
    time: datetime
    """When it was finished."""


class Saving(StatusModel):
    version: Version
    """What wrote the checkpoint."""
    started_at: datetime
    """When this began."""
    number: int
    """Tells its pod from earlier ones."""
    take: list[str] = []
    """The savepoints that are being taken."""
    delete: list[str] = []
    """Those that are being deleted."""
    keep: int
    """`spec.savepoints.keep`."""
    spare: str | None = None
    """The savepoint that the spec starts from, which is kept whatever its age."""
    before_upgrade: bool = False
    """Whether the query has stopped, and a new spec waits for this."""


class QueryStatus(StatusModel):
    phase: Phase | None = None
    """Where the query is in its life."""
    observed_generation: int = 0
    """The generation of the spec that the operator last saw."""
    conditions: list[Condition] = []
    """`Ready` holds when the spec as it is now written is processing input."""
    executors: int = 0
    """Executors at work."""
    wanted_executors: int | None = None
    """Executors asked for, by `executors.replicas` or by autoscaling."""
    advised_executors: int | None = None
    """What autoscaling would choose, with `adviceOnly`."""
    selector: str | None = None
    """Selects the executor pods."""
    service: str | None = None
    """The Service that leads to the driver's metrics."""
    input_rows_per_second: int | None = None
    """The recent rate of reading."""
    scheduling_delay: str | None = None
    """How long the oldest input has waited since it was due."""
    last_batch: LastBatch | None = None
    """The newest batch that committed."""
    queries: list[JobQuery] | None = None
    """Those of a Python job. The figures above are their total rate and their worst delay."""
    last_error: LastError | None = None
    """The newest failure. It stays after the query has recovered."""
    restarts: int = 0
    """Failures that were followed by a restart."""
    failures_in_a_row: int = 0
    """Sets the backoff. It goes back to 0 once an attempt has been ready for a while."""
    attempt: Attempt | None = None
    """The newest start."""
    last_ready: Version | None = None
    """What the query falls back to."""
    last_completed: Version | None = None
    """What last ran to its end."""
    check: Check | None = None
    """A changed spec that is being checked while the old one runs."""
    checks: int = 0
    """How many checks there have been."""
    refusal: Refusal | None = None
    """Why the spec as it is now written is not in use."""
    savepoints: list[SavepointEntry] = []
    """Those that the operator has taken, oldest first."""
    saving: Saving | None = None
    """The savepoints that are in the making."""
    savings: int = 0
    """How many pods have been started for savepoints."""
    savepoint_failure: LastError | None = None
    """Why the last savepoint was not taken."""
    last_scheduled: datetime | None = None
    """When the last scheduled savepoint was taken, or else when the schedule was set."""
    saved_for_upgrade: bool = False
    """Whether a savepoint was taken after the last spec that got ready had stopped."""
    checkpoints: list[str] = []
    """Where the queries of a Python job keep their checkpoints."""
