"""Connectors for trying a query out, which need no server."""

from typing import Literal

from pydantic import Field

from tailrace.spec.connectors.options import Declaration, Role, SinkOptions, SourceOptions


class RateSource(SourceOptions):
    has_fixed_columns = True

    rows_per_second: int = Field(default=1, ge=1, le=1_000_000_000)
    """How many rows, with columns `timestamp` and `value`, to make each second."""


class ConsoleSink(SinkOptions):
    is_durable = False

    num_rows: int = Field(default=20, ge=1)
    """The most rows to print for each batch."""


class MemorySink(SinkOptions):
    is_durable = False
    refusal_in_pods = "nothing can read a memory sink in a pod. Use console or files"


class DashboardSink(SinkOptions):
    is_durable = False

    chart: Literal["line", "bar", "scatter", "none"] | None = None
    """The kind of chart. By default, lines over time and bars over anything else."""
    x_axis: str | None = None
    """The column on the horizontal axis. By default a time or a window, or else a grouping key."""
    y_axis: list[str] = Field(default=[], max_length=8)
    """The numeric columns to chart. By default, the first four that are not grouping keys."""
    series: str | None = None
    """Each value of this column gets its own colour. By default, the next grouping key."""
    key: list[str] = Field(default=[], max_length=32)
    """A new row replaces the rows that have the same values in these columns. In update mode,
    the default is the grouping key."""
    max_rows: int = Field(default=1_000, ge=1, le=10_000)
    """How many rows to keep: the newest, or in complete mode the first."""


CONNECTORS = [
    Declaration(name="rate", source=Role(RateSource, "Generate rows.")),
    Declaration(name="console", sink=Role(ConsoleSink, "Print each batch as a table.")),
    Declaration(name="memory", sink=Role(MemorySink, "Keep rows for `query.table()`.")),
    Declaration(
        name="dashboard",
        sink=Role(
            DashboardSink, "Show the result in the web UI, as a table and a chart that update live."
        ),
    ),
]
