"""What a running query reports, in the order that it happens."""

import pickle
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.monitor import parts


@dataclass(frozen=True)
class Counts:
    input_rows: int = 0
    output_rows: int = 0
    late_rows: int = 0
    """Dropped because the watermark had closed all their windows."""
    bad_records: int = 0
    future_rows: int = 0
    """Rows dated after their batch, which do not move the watermark yet."""
    skipped: int = 0
    """Offsets or file ranges that were gone, under `failOnDataLoss: false`."""

    def __add__(self, other: Self) -> "Counts":
        return Counts(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def has_input(self) -> bool:
        return bool(self.input_rows or self.bad_records)

    @property
    def mostly(self) -> Literal["bad", "late"] | None:
        """What became of most of the input, if it was rejected."""
        if self.bad_records and self.bad_records >= self.input_rows:
            return "bad"
        return "late" if 2 * self.late_rows > self.input_rows else None


@dataclass(frozen=True)
class SourceProgress:
    input_rows: int
    start: Json = field(repr=False)
    end: Json = field(repr=False)
    """Positions, in the source's own terms."""
    latest: dict[str, int] = field(default_factory=dict, repr=False)
    """The end of each partition when the driver last looked, if the source numbers its records."""


@dataclass
class StateChanges:
    """What a batch did to the state of one input of a stateful operator."""

    updated_rows: int = 0
    removed_rows: int = 0
    late_rows: int = 0
    save_s: float = 0

    def __add__(self, other: Self) -> "StateChanges":
        return StateChanges(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


class EventTimeRange(NamedTuple):
    least_ms: int
    mean_ms: int
    greatest_ms: int


@dataclass(frozen=True)
class StateProgress:
    """For one input of a stateful operator."""

    kind: str
    rows: int
    size_bytes: int
    changes: StateChanges = field(default_factory=StateChanges)


@dataclass
class StepWork:
    """The work of one part of the plan in a batch, summed over all executors."""

    rows_in: int = 0
    rows_out: int = 0
    seconds: float = 0
    functions: dict[str, float] = field(default_factory=dict)
    """The part of the seconds that each of the user's functions took, by name."""

    def add(self, rows_in: int, rows_out: int, seconds: float) -> None:
        self.rows_in += rows_in
        self.rows_out += rows_out
        self.seconds += seconds

    def add_function(self, name: str, seconds: float) -> None:
        self.functions[name] = self.functions.get(name, 0) + seconds


@dataclass(frozen=True)
class ExecutorLoad:
    input_rows: int
    keyed_rows: int
    """The rows that its stateful operators received."""
    cpu_s: float
    busy_s: float = 0
    """The time of all its steps."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A committed batch."""

    batch: int
    time_ms: int
    sources: dict[str, SourceProgress]
    state: list[StateProgress]
    counts: Counts
    totals: Counts
    """Since this run began."""
    duration_s: float
    cpu_s: float
    """The CPU time of the busiest executor."""
    scheduling_delay_s: float
    """The query's scheduling delay at the moment when the batch was published."""
    batch_watermark_ms: int
    """The watermark that closed windows in this batch."""
    watermark_ms: int | None
    watermark_held_by: str | None
    """The source that is furthest behind, if there are several."""
    input_bytes: int
    backlog_bytes: int
    executors: int
    reading_executors: int
    """The executors that had input. A small batch is not split."""
    is_epoch: bool = False
    """Whether it is an epoch of continuous mode. Its duration then includes its open time."""
    steps: dict[str, StepWork] = field(default_factory=dict, repr=False)
    """Keyed by the name of a source's table, a step or a stage. A sink's statement is `out:NAME`,
    and `parts` has the other keys."""
    loads: list[ExecutorLoad] = field(default_factory=list, repr=False)
    event_times: EventTimeRange | None = None
    """Of the rows that the first watermark saw."""
    logging_s: float = 0
    """The part of `checkpoint_s` that came before the commit."""
    driver_s: dict[str, float] = field(default_factory=dict, repr=False)
    """The driver's own work, with the keys of `steps`, while the executors had none."""

    @property
    def checkpoint_s(self) -> float:
        """The part of the duration in which the driver wrote to the checkpoint."""
        return self.driver_s.get(parts.CHECKPOINT, 0)

    @property
    def sink_s(self) -> float:
        """The part of the duration in which the driver waited for sinks."""
        return sum(each for key, each in self.driver_s.items() if key.startswith(parts.SINK))

    @property
    def state_rows(self) -> int:
        """Stored rows, counting old versions that no merge has removed yet."""
        return sum(each.rows for each in self.state)

    @property
    def state_bytes(self) -> int:
        return sum(each.size_bytes for each in self.state)

    @property
    def rows_per_s(self) -> float:
        return self.counts.input_rows / max(self.duration_s, 1e-9)


@dataclass(frozen=True)
class RowSample:
    """One of a batch's first late or bad rows, truncated."""

    kind: Literal["late", "bad"]
    content: str
    place: str = ""
    reason: str = ""


class _WithRows:
    """Pickles its own rows, because Ray's pickler fails if two columns have the same name."""

    rows: pa.Table | None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rows": pickle.dumps(self.rows)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, rows=pickle.loads(state["rows"]))


@dataclass(frozen=True)
class Committed(_WithRows):
    progress: Progress
    rows: pa.Table | None = field(repr=False)
    """For the console and memory sinks."""
    observed: list[tuple[str, bytes]] = field(default_factory=list, repr=False)
    """Partial metrics, each with the name of its `observe`."""
    samples: list[RowSample] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class EarlyRows(_WithRows):
    """In continuous mode, rows for the console or memory sink before their epoch commits. The
    Committed event repeats them. `rows` of None withdraws all uncommitted rows."""

    batch: int
    rows: pa.Table | None = field(repr=False)


@dataclass(frozen=True)
class Notice:
    """A warning."""

    message: str


@dataclass(frozen=True)
class ScalingDecided:
    """A decision on the number of executors."""

    before: int
    after: int
    reason: str
    is_advice: bool = False

    def __str__(self) -> str:
        if self.before == self.after:
            return f"Staying at {self.after} executors: {self.reason}."
        verb = "Would scale" if self.is_advice else "Scaling"
        return f"{verb} from {self.before} to {self.after} executors: {self.reason}."


@dataclass(frozen=True)
class Rebuilding:
    share: float
    """Of the history that this run has to replay, how much it has."""
    rows: int

    def __str__(self) -> str:
        return f"rebuilding the state, {self.share:.0%}, {self.rows:,} rows replayed"


@dataclass(frozen=True)
class CaughtUp:
    """All input that was there when the request with this number was made has been processed."""

    request: int


@dataclass(frozen=True)
class Ended:
    error: Exception | None


Event = Committed | EarlyRows | Notice | ScalingDecided | Rebuilding | CaughtUp | Ended
