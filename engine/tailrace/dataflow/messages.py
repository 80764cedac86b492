"""The messages between the driver and the executors."""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tailrace.checkpoint.records import Json, KeptValues, Marker, Part, Run, StagedFile
from tailrace.connectors.protocols.sinks import Destination
from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.splits import StaticRows
from tailrace.monitor.events import RowSample, StateChanges, StepWork
from tailrace.operators.event_times import EventTimeStats
from tailrace.operators.python.accumulators import Update
from tailrace.storage import Storage

Parts = dict[str, list[Part]]
"""Staged parts, by the name of their sink."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """Sent to each executor once. Its tables are sent again when they change."""

    query: CompiledQuery
    query_id: str
    signature: Marker | None = None
    """The marker of this run's output, less the batch number. None without a checkpoint."""
    storage: Storage
    checkpoint: str
    destinations: dict[str, Destination]
    """By name. Dead letters and late rows have sinks too."""
    tables: dict[str, StaticRows]
    is_stream: bool = True
    """False for one `DataFrame.write`."""
    is_replay: bool = False


@dataclass(frozen=True, kw_only=True)
class Task:
    """One executor's part of one batch. It assumes nothing about earlier batches."""

    batch: int
    executor: int
    executors: int
    time_ms: int
    watermark_ms: int
    late_before_ms: int
    touched_ms: int
    touched_before_ms: int
    """The write times of this batch and of the previous one. They never decrease."""
    forgotten_ms: int
    """State rows written up to this time have outlived the TTL."""
    shares: dict[str, Json]
    runs: list[list[Run]]
    kept_values: Mapping[int, KeptValues] = field(default_factory=dict)
    """What to keep of each state's rows when they are rekeyed."""
    rekey: bool
    unstored: dict[str, bytes] = field(default_factory=dict)
    """State files that the driver has not yet written to the checkpoint, by key."""
    is_followed: bool = False
    """Whether another batch follows at once, during which the driver can store small files."""


@dataclass
class SourceReport:
    rows: int = 0
    has_values: bool = False
    """Whether any column in use was ever not null."""
    bytes_read: int = 0
    bad: int = 0
    first_bad: str = ""
    skipped: int = 0


@dataclass
class Report:
    sources: dict[str, SourceReport] = field(default_factory=dict)
    times: dict[str, EventTimeStats] = field(default_factory=dict)
    """By the watermark's name."""
    observed: list[tuple[str, bytes]] = field(default_factory=list)
    """Partial metrics, each with the name of its `observe`."""
    steps: dict[str, StepWork] = field(default_factory=dict)
    running: tuple[str, str, float] | None = None
    """While a step runs: its name, the user's function if it is in one, and when it began."""
    samples: list[RowSample] = field(default_factory=list)
    changes: dict[str, StateChanges] = field(default_factory=lambda: defaultdict(StateChanges))
    """By the name of the state's input."""
    keyed_rows: int = 0
    late_rows: int = 0
    output_rows: int = 0
    cpu_s: float = 0
    open_s: float = 0
    """How long an epoch was open for input."""
    sent_bytes: int = 0
    batch_bytes: int = 0
    """The most input that this executor's memory allows."""
    runs: dict[str, list[Run]] = field(default_factory=dict)
    unstored: dict[str, bytes] = field(default_factory=dict)
    """The small files among those runs. The driver stores them while the next batch runs."""
    staged: list[StagedFile] = field(default_factory=list)
    parts: Parts = field(default_factory=dict)
    printed: str = ""
    """What the user's Python printed."""
    accumulator_updates: list[Update] = field(default_factory=list)
    rows: bytes | None = None
    """For the console and memory sinks, which show rows only once they are committed."""

    @property
    def input_rows(self) -> int:
        return sum(source.rows for source in self.sources.values())

    @property
    def bytes_read(self) -> int:
        return sum(source.bytes_read for source in self.sources.values())


class ProgramWorker(Protocol):
    """An executor's side of a program that is not a planned query, such as a DStream job."""

    def run(self, task: Any, exchange: Any) -> Generator[None, None, Any]:
        """Returns the task's report. Each `yield` is a barrier that all executors must reach, after
        which the exchange has whatever they sent before it."""

    def close(self) -> None: ...


Work = Job | Callable[[], ProgramWorker]
"""What an executor loads."""
AwaitReports = Callable[[Callable[[], None]], list[Report]]
"""Waits for a submitted batch. While waiting, it calls its argument periodically."""


class Pool(Protocol):
    """The executors of one run of a query."""

    @property
    def size(self) -> int: ...

    def submit(self, job: Job, tasks: Sequence[Task]) -> AwaitReports:
        """Start a batch and return at once. The caller must wait for it before the next."""

    def call(self, functions: Sequence[Callable[[], None] | None]) -> None:
        """Call one function on each executor, and wait. A running batch is not disturbed, even by
        a failure. The functions are pickled, and use nothing that the executor has loaded."""

    @property
    def members(self) -> object:
        """A value that stays equal while the same workers are loaded on the same executors."""

    def compute(self, tasks: Sequence[Any], meanwhile: Callable[[], None]) -> list[Any]:
        """Run a task on each `ProgramWorker`, and wait. A batch may do so any number of times."""

    def publish(self, batch: int, parts: Sequence[Parts]) -> None:
        """Have each executor of the batch just run publish its own parts."""


class ElasticPool(Pool, Protocol):
    """`size` follows `wanted`, but only between batches."""

    wanted: int

    @property
    def start_s(self) -> float:
        """How long a new executor takes to start."""

    @property
    def most_useful(self) -> int:
        """The most executors that can each have a core."""

    @property
    def is_changing(self) -> bool:
        """Whether any executor is waiting to join or to leave."""

    def running_steps(self) -> list[tuple[str, str]]:
        """For each busy executor, the step and the function that had taken most of its task at
        the last health check. Any thread may ask."""

    def resize(self, size: int) -> None: ...

    def poll(self) -> None:
        """Start and check executors. It never waits, and a batch may be running."""

    def apply_resize(self, wait_s: float = 0) -> None:
        """Between batches, let executors join and leave. Raises ExecutorLost if one has died."""
