"""The StreamingQuery manifest. These models validate it and generate its reference page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tailrace.spec.connectors.files import Folder
from tailrace.spec.connectors.options import ConnectorOptions
from tailrace.spec.connectors.trial import ConsoleSink
from tailrace.spec.durations import duration_s
from tailrace.spec.fields import Duration, Location, Model, Period, lower, matching
from tailrace.spec.functions import Function
from tailrace.spec.inputs import MAX_SQL_CHARS, Source, Table
from tailrace.spec.operations import Operations
from tailrace.spec.python import PythonCode, PythonJob
from tailrace.spec.sinks import DEAD_LETTERS, LATE_ROWS, DeadLetters, Sink, json_files
from tailrace.spec.storage import Storage

MAX_INPUTS = 200
MAX_SINKS = 16
LEAST_BUDGET_BYTES = 512 << 20
UNNAMED = "query"
SPARK_VERSIONS = r"[34](\.[0-9]{1,2}){0,2}"

OutputMode = Annotated[Literal["append", "update", "complete", "changes"], BeforeValidator(lower)]
TimeParserPolicy = Annotated[Literal["corrected", "legacy", "exception"], BeforeValidator(lower)]
SparkVersion = Annotated[
    str, BeforeValidator(str), matching(SPARK_VERSIONS, 'must be "3.5" or "4".')
]


class Trigger(Model):
    processing_time: Duration | None = None
    """Start a batch this often. `0s` starts one as soon as there is input."""
    available_now: bool = False
    """Process what is there at the start, in capped batches, then stop."""
    once: bool = False
    """The same as `availableNow`."""
    continuous: Period | None = None
    """Pass rows on as they arrive, and take a checkpoint this often."""

    @property
    def bounded(self) -> bool:
        return self.available_now or self.once

    @property
    def interval_s(self) -> float:
        return duration_s(self.processing_time or "0s")

    @property
    def epoch_s(self) -> float:
        return duration_s(self.continuous or "0s")

    @model_validator(mode="after")
    def _one_trigger(self) -> Self:
        self._exactly_one("processing_time", "available_now", "once", "continuous")
        return self


class Checkpoint(Model):
    location: Location
    """A folder for this query alone: local, `s3://`, `abfss://`, `gs://` or `hdfs://`."""
    from_savepoint: Location | None = None
    """The folder of a savepoint to start from, if `location` is new. Restarts go on from
    `location`."""
    renamed_from: str | None = Field(default=None, max_length=1000)
    """The name that the query had when it last used `location`, or `query` if it had none. A
    query with another name and other SQL or sinks is otherwise refused."""
    on_incompatible_change: Literal["refuse", "rebuild"] = "refuse"
    """What to do if the query has changed so that the saved state does not fit it. `rebuild`
    replays the sources with the output held back, and goes on where the old query stopped."""
    accept_output: list[str] = Field(default=[], max_length=32)
    """Go on although a sink has rows that the query will repeat, or has lost some. The error that
    reports it gives the value to add."""


class State(Model):
    memory_budget: Annotated[
        str | None, matching(r"[0-9]{1,7}[MG]i", "must be a size such as 512Mi or 2Gi.")
    ] = None
    """The memory that each executor keeps within, from `512Mi` up. State beyond it stays on local
    disk. By default `4Gi`, or three quarters of a pod's limit if that is less."""
    ttl: Period | None = None
    """Forget state that no watermark expires, once it has not been written for this long by the
    clock. By default it is kept for ever."""

    @property
    def budget_bytes(self) -> int | None:
        size = self.memory_budget
        return int(size[:-2]) << (30 if "G" in size else 20) if size else None

    @model_validator(mode="after")
    def _enough_memory(self) -> Self:
        if self.budget_bytes is not None and self.budget_bytes < LEAST_BUDGET_BYTES:
            raise ValueError("memoryBudget must be 512Mi or more.")
        return self


class Query(Model):
    sources: list[Source] = Field(default=[], max_length=MAX_INPUTS)
    """The streams that the SQL reads."""
    tables: list[Table] = Field(default=[], max_length=MAX_INPUTS)
    """Static tables that the SQL reads."""
    sql: str | None = Field(default=None, max_length=MAX_SQL_CHARS)
    """One Spark SQL query."""
    functions: list[Function] = Field(default=[], max_length=MAX_INPUTS)
    """Python functions that the SQL can call."""
    python: PythonJob | None = None
    """A PySpark job to run, in place of `sources`, `sql` and `sink`."""
    time_zone: Annotated[
        str, matching(r"[\w+:/-]{1,64}", "must be a zone such as Europe/Paris, or +05:30.")
    ] = "UTC"
    """Spark's session time zone, such as `Europe/Paris` or `+05:30`. It applies wherever a
    timestamp meets a date, or text without an offset."""
    spark_version: SparkVersion = "4"
    """Whose defaults apply: those of Spark `4`, or of `"3.5"`, in which ANSI mode is off."""
    ansi: bool | None = None
    """Spark's ANSI mode. With `false`, a bad cast or a division by zero gives null, and whole
    numbers wrap around. By default it follows `sparkVersion`."""
    time_parser_policy: TimeParserPolicy | None = None
    """`legacy` reads and writes times as Spark 2 did. `exception` fails on a text that only that
    parser reads. By default `corrected`, or `exception` with `sparkVersion: "3.5"`."""
    output_mode: OutputMode = "append"
    """Which rows each batch emits: final ones, changed ones, or the whole result. With `changes`,
    rows are also replaced and deleted, so that a sink's table equals the batch answer."""
    trigger: Trigger = Trigger.model_validate({"processingTime": "0s"})
    """When batches start. By default `processingTime: 0s`."""
    sink: Sink | None = None
    """Where rows go. By default, the console. A sink that stores its rows needs a checkpoint."""
    sinks: list[Sink] = Field(default=[], max_length=MAX_SINKS)
    """Several sinks, in place of `sink`. Each gets every row."""
    dead_letters: DeadLetters | None = None
    """Where bad records go, exactly once. By default, `dead-letters/` in the checkpoint."""
    late_rows: Folder | None = None
    """Write rows that come too late for the watermark here, as JSON lines, exactly once. Needs a
    checkpoint."""
    state: State = State()
    """Limits on what aggregates, joins and deduplication keep."""
    checkpoint: Checkpoint | None = None
    """Where progress and state are kept. Without it, each run starts afresh. Kubernetes needs
    one."""
    storage: Storage = Storage()
    """Object store settings."""

    def inputs(self) -> list[tuple[str, Source | Table]]:
        """Each source and table, with the path of the field that declares it."""
        return [
            *((f"spec.sources[{n}]", source) for n, source in enumerate(self.sources)),
            *((f"spec.tables[{n}]", table) for n, table in enumerate(self.tables)),
        ]

    def result_sinks(self) -> dict[str, Sink]:
        """By the path of the field that declares each, as in the methods below."""
        listed = {f"spec.sinks[{n}]": sink for n, sink in enumerate(self.sinks)}
        return listed or {"spec.sink": self.sink or Sink(console=ConsoleSink())}

    def all_sinks(self) -> dict[str, Sink]:
        sinks = self.result_sinks()
        if self.dead_letters:
            sinks["spec.deadLetters"] = self.dead_letters.sink
        if self.late_rows:
            sinks["spec.lateRows"] = json_files(LATE_ROWS, self.late_rows.path)
        return sinks

    def read_paths(self) -> dict[str, str]:
        paths = _paths(self.inputs())
        if self.checkpoint and self.checkpoint.from_savepoint:
            paths["spec.checkpoint.fromSavepoint"] = self.checkpoint.from_savepoint
        return paths

    def output_paths(self) -> dict[str, str]:
        paths = _paths(self.all_sinks().items())
        return {field.replace("lateRows.files", "lateRows"): path for field, path in paths.items()}

    def written_paths(self) -> dict[str, str]:
        paths = self.output_paths()
        if self.checkpoint:
            paths["spec.checkpoint.location"] = self.checkpoint.location
        return paths

    def connections(self) -> list[tuple[str, ConnectorOptions]]:
        """The options of each source, table and sink, after its name."""
        inputs = ((entry.name, entry.options) for _, entry in self.inputs())
        return [*inputs, *((sink.label, sink.options) for sink in self.all_sinks().values())]

    @property
    def shown_sink(self) -> Sink | None:
        """The console, memory or dashboard sink."""
        return next((s for s in self.result_sinks().values() if not s.options.is_durable), None)

    @property
    def shows_whole_result(self) -> bool:
        """Whether each batch replaces all that a memory or dashboard sink has."""
        return self.output_mode in ("complete", "changes")

    @property
    def code(self) -> Sequence[PythonCode]:
        """The user's own Python."""
        return [self.python] if self.python else self.functions

    @property
    def gpus(self) -> float:
        """For each executor. Its functions share one process, and so its GPUs."""
        return self.python.gpus if self.python else max((f.gpus for f in self.functions), default=0)

    @property
    def receives(self) -> bool:
        return any(source.options.is_pushed for source in self.sources)

    def require_runnable(self) -> None:
        """The rules that hold for a Python job's queries too. Raises ValueError."""
        ports = (source.options.listening_port() for source in self.sources)
        if twice := _repeated(str(port) for port in ports if port):
            raise ValueError(f"two sources listen on port {twice}. Give each its own.")
        letters = self.dead_letters and self.dead_letters.sink.options
        for source in self.sources:
            if letters and (topic := source.options.reads_from(letters)):
                raise ValueError(
                    f"the source {source.name} reads {topic}, the topic of deadLetters, so each "
                    "bad record would go round for ever. Use a topic that no source reads."
                )
        if self.trigger.bounded and self.receives:
            pushed = next(source.kind for source in self.sources if source.options.is_pushed)
            raise ValueError(f"a {pushed} source has no end to run to. Use trigger.processingTime.")
        for sink in self.result_sinks().values():
            sink.check_mode(self.output_mode)
        if self.output_mode == "changes" and self.state.ttl:
            raise ValueError(
                "state.ttl would forget rows that outputMode changes must take back. Remove it."
            )

    def _require_only_a_job(self) -> None:
        is_timed = self.trigger.interval_s or self.trigger.continuous
        if self.output_mode != "append" or self.trigger.bounded or is_timed:
            raise ValueError("a Python job sets its own outputMode and trigger. Remove them.")
        if self.checkpoint and self.checkpoint.from_savepoint:
            raise ValueError(
                "each of a Python job's queries has its own checkpoint. Remove "
                "checkpoint.fromSavepoint, and use `tailrace savepoint restore`."
            )
        parts = ["sources", "tables", "sql", "functions", "sink", "sinks", "late_rows"]
        if given := [name for name in parts if getattr(self, name)]:
            field = type(self).model_fields[given[0]].alias
            raise ValueError(f"a Python job sets its own {field}. Remove it, or python.")

    def _require_sinks_fit(self) -> None:
        sinks = self.result_sinks().values()
        if self.sink and self.sinks:
            raise ValueError("takes sink or sinks, not both. Move the one into the list.")
        if twice := _repeated([DEAD_LETTERS, LATE_ROWS, *(sink.label for sink in sinks)]):
            raise ValueError(f"two sinks are named {twice}. Give each a name of its own.")
        if sum(not sink.options.is_durable for sink in sinks) > 1:
            raise ValueError(
                "only one sink may be console, memory or dashboard. Remove the others."
            )
        if twice := _repeated(name for name, options in self.connections() if options.secrets()):
            raise ValueError(f"an input and a sink with secrets are named {twice}. Rename one.")
        for field, sink in self.all_sinks().items():
            if sink.options.is_durable and not self.checkpoint and not self.python:
                what = f"a {sink.kind} sink" if "sink" in field else field.removeprefix("spec.")
                raise ValueError(
                    f"{what} needs a checkpoint, or each run would write its rows again. Set "
                    "spec.checkpoint.location."
                )

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.python:
            self._require_only_a_job()
        elif self.sql is None or not self.sources:
            raise ValueError("needs sql and at least 1 of sources, or else python. Add them.")
        if twice := _repeated(entry.name for _, entry in self.inputs()):
            raise ValueError(f"two sources or tables are named {twice}. Rename one.")
        self._require_sinks_fit()
        self.require_runnable()
        return self


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, n in Counter(map(str.lower, names)).items() if n > 1), None)


def _paths(entries: Iterable[tuple[str, Source | Table | Sink]]) -> dict[str, str]:
    return {
        f"{field}.{entry.connector_field}.path": path
        for field, entry in entries
        if (path := entry.options.location())
    }


class Spec(Operations, Query):
    pass


class Metadata(BaseModel):
    # Kubernetes and its tools add fields of their own here.
    model_config = ConfigDict(extra="ignore", frozen=True)

    name: Annotated[
        str, matching(r"[A-Za-z0-9][\w.-]{0,252}", "must be letters, digits, '-', '_' and '.'.")
    ] = UNNAMED
    """The query's name in logs, and in its checkpoint."""


class StreamingQuery(Model):
    api_version: Literal["tailrace.dev/v1alpha1"] = "tailrace.dev/v1alpha1"
    """The version of this format."""
    kind: Literal["StreamingQuery"] = "StreamingQuery"
    """The kind of resource."""
    metadata: Metadata = Metadata()
    """Kubernetes object metadata."""
    spec: Spec
    """What to run."""
