"""A compiled query: all that executors need to run it, with no parser or planner."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

from tailrace.checkpoint.records import QueryShape
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.connectors.registry import sink_connector, source_connector, table_connector
from tailrace.dataflow.splits import StaticRows
from tailrace.dataflow.state_schema import StateSchema
from tailrace.dataflow.steps import GatherStep, PythonStep, Stage, StateInput, Step
from tailrace.dataflow.table_refresher import TableRefresher
from tailrace.datatypes import Field, Type
from tailrace.datatypes.semantics import Semantics, semantics
from tailrace.duckdb_io.kernels import Kernel
from tailrace.formats.decoding import Request
from tailrace.operators.base import Statement
from tailrace.spec import inputs, manifest
from tailrace.spec.sinks import Sink


@dataclass(frozen=True, kw_only=True)
class Input:
    table: str
    request: Request


@dataclass(frozen=True, kw_only=True)
class StreamInput(Input):
    spec: inputs.Source
    metadata: tuple[Field, ...]
    supplied: SourceConnector | None = field(default=None, repr=False)
    """A connector that the job made. It may hold passwords, so it is never logged or stored."""

    @property
    def connector(self) -> SourceConnector:
        return self.supplied or source_connector(self.spec.kind)


@dataclass(frozen=True, kw_only=True)
class TableInput(Input):
    spec: inputs.Table
    supplied: TableConnector | None = field(default=None, repr=False)

    @property
    def connector(self) -> TableConnector:
        return self.supplied or table_connector(self.spec.kind)


@dataclass(frozen=True, kw_only=True)
class WatermarkInput:
    spec: inputs.Watermark
    sources: tuple[str, ...]
    """The sources whose rows reach this watermark."""
    meaning: str = ""
    """A digest of the times that it observes, and of the filters before it."""


@dataclass(frozen=True, kw_only=True)
class Chart:
    """How a dashboard draws the result. Columns are given by position."""

    kind: str
    x: int | None
    """If None, rows are drawn in their order."""
    scale: str
    """`date`, `linear` or `category`."""
    y: list[int]
    series: int | None


@dataclass(frozen=True, kw_only=True)
class SinkPlan:
    """One sink of the result."""

    spec: Sink
    feed: Statement
    columns: tuple[Field, ...]
    """The columns of `feed`. For a text sink they are all strings."""
    output_mode: str
    """The query's, except that a sink may take `changes` as appended rows or as a whole result."""
    key: tuple[str, ...] = ()
    """If its mode is `changes`. Its last column is then `DELETED`."""
    chart: Chart | None = None
    supplied: SinkConnector | None = field(default=None, repr=False)

    @property
    def connector(self) -> SinkConnector:
        return self.supplied or sink_connector(self.spec.kind)

    @property
    def table_columns(self) -> tuple[Field, ...]:
        return self.columns[:-1] if self.output_mode == "changes" else self.columns

    @cached_property
    def label(self) -> str:
        return self.spec.label


@dataclass(frozen=True, kw_only=True)
class CompiledQuery:
    spec: manifest.Spec
    columns: tuple[Field, ...]
    """The result, as SQL defines it."""
    sources: dict[str, StreamInput]
    watermarks: dict[str, WatermarkInput]
    tables: list[TableInput]
    given: dict[str, StaticRows]
    """Static tables that were given as rows, with only the columns in use."""
    refreshers: dict[str, TableRefresher | None] = field(default_factory=dict)
    """For the given tables that may change while the query runs."""
    statics: list[Step]
    steps: list[Step]
    stages: list[Stage]
    sink_plans: list[SinkPlan]
    layouts: dict[str, dict[int, Type]]
    """The columns that statements read from each table, by position."""
    kernels: dict[Kernel, str]
    outline: list[str]
    """The plan as text, for `explain` and the UI."""
    step_outlines: dict[str, list[str]] = field(default_factory=dict)
    """What each step and stage does, by its name. The key "" is for the sinks' statements."""
    meaning: str = ""
    """A digest of all that it computes."""
    state_schema: StateSchema = field(default_factory=StateSchema)
    semantics: Semantics = field(default_factory=semantics)
    """Those under which it was compiled."""

    @cached_property
    def state_inputs(self) -> list[StateInput]:
        """In the order that a commit lists their state."""
        return [state_input for stage in self.stages for state_input in stage.state_inputs]

    @cached_property
    def statements(self) -> list[Statement]:
        """Every statement that the executors run."""
        held = (
            value
            for each in (*self.steps, *(s.operator for s in self.stages))
            for value in vars(each).values()
        )
        return [
            *(sink_plan.feed for sink_plan in self.sink_plans),
            *(value for value in held if isinstance(value, Statement)),
        ]

    @property
    def runs_user_code(self) -> bool:
        """Whether the executors call the user's Python."""
        connectors = (self.sources.values(), self.tables, self.sink_plans)
        return (
            any(type(step) is PythonStep for step in self.steps)
            or self.calls_each_key
            or any(each.connector.user_code == "executors" for kind in connectors for each in kind)
        )

    @property
    def calls_each_key(self) -> bool:
        """Whether every batch calls the user's Python for each of its keys."""
        return any(stage.operator.runs_user_code for stage in self.stages)

    @cached_property
    def rounds(self) -> int:
        """The number of shuffles in a batch."""
        gathers = (step.round for step in self.steps if isinstance(step, GatherStep))
        return max([0, *gathers, *(stage.round for stage in self.stages)])

    @cached_property
    def shape(self) -> QueryShape:
        return QueryShape(
            sources={
                name: source.connector.identity(source.spec)
                for name, source in self.sources.items()
            },
            state=self.state_schema.to_json(),
            output_mode=self.spec.output_mode,
            time_zone=self.spec.time_zone,
            semantics=self.semantics.unusual(),
        )

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256("\n".join(self.outline).encode(errors="replace")).hexdigest()[:16]


def semantics_of(spec: manifest.Spec) -> Semantics:
    return Semantics.of_spark(
        spec.spark_version,
        zone=spec.time_zone,
        ansi=spec.ansi,
        time_parser_policy=spec.time_parser_policy,
    )
