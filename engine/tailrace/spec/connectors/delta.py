"""Delta Lake as a sink, and its three roles."""

from typing import Annotated, Literal

from pydantic import Field

from tailrace.spec import cel
from tailrace.spec.connectors.delta_inputs import DeltaSource, DeltaTable
from tailrace.spec.connectors.options import Declaration, Role, SinkOptions
from tailrace.spec.fields import Location, matching

REARRANGE = "rearrange"
"""The output mode of a `DataFrame.write` that overwrites a table with its own rows."""


class DeltaSink(SinkOptions):
    takes_changes = True
    is_table_format = True
    crd_fields = {"path": cel.PATH}
    crd_rules = cel.location("path")

    path: Annotated[Location, matching(r"(?is)(?!hdfs://).*", "must not be on HDFS.")]
    """The table's folder, local or in a cloud. The table is created if it is missing."""
    partition_by: list[str] = []
    """Columns to partition a new table by. A table that exists keeps its own partitioning."""

    key: list[str] = Field(default=[], max_length=32)
    """Columns that identify a row. A row with a key that the table has replaces the old one.
    Update mode needs it."""
    merge_schema: bool = False
    """Add the query's columns and struct fields to a table that lacks them."""
    overwrite_schema: bool = False
    """In complete mode, give the table the query's columns and `partitionBy`."""
    partition_overwrite_mode: Literal["static", "dynamic"] = "static"
    """With `dynamic`, complete mode replaces only the partitions that the result has rows in."""
    properties: dict[str, str] = {}
    """The properties of a new table, such as `delta.enableChangeDataFeed: "true"`."""
    compact: bool = True
    """Merge the small files that Tailrace has written, in the background."""
    user_metadata: str | None = None
    """A note for each commit, which the table's history shows."""

    def location(self) -> str:
        return self.path

    def key_columns(self) -> list[str]:
        return self.key

    def check_mode(self, output_mode: str) -> None:
        if output_mode == "update" and not self.key:
            raise ValueError(
                "delta needs a key in outputMode update, to know which row to replace. Set key to "
                "the columns that the query groups by. In PySpark, use MERGE in foreachBatch."
            )


CONNECTORS = [
    Declaration(
        name="delta",
        source=Role(DeltaSource, "Read a Delta Lake table's rows, and then each new version's."),
        table=Role(DeltaTable, "One version of a Delta Lake table, or a range of its changes."),
        sink=Role(DeltaSink, "Add or update rows in a Delta Lake table, exactly once."),
        spec_rules=[
            cel.of_every_sink(
                "!has({0}.delta) || has({0}.delta.key)",
                unless="self.outputMode.lowerAscii() != 'update'",
                message="delta needs a key in outputMode update, to know which row to replace",
            )
        ],
    )
]
