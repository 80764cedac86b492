"""Delta Lake as a sink, and its three roles."""

from typing import Annotated

from tailrace.spec import cel
from tailrace.spec.connectors.delta_inputs import DeltaSource, DeltaTable
from tailrace.spec.connectors.options import Declaration, Role, SinkOptions
from tailrace.spec.fields import Location, matching


class DeltaSink(SinkOptions):
    is_append_only = True
    is_table_format = True
    crd_fields = {"path": cel.PATH}
    crd_rules = cel.location("path")

    path: Annotated[Location, matching(r"(?is)(?!hdfs://).*", "must be a local path or s3://.")]
    """The table's folder, local or `s3://`. The table is created if it is missing."""
    partition_by: list[str] = []
    """Columns to partition a new table by. A table that exists keeps its own partitioning."""

    def location(self) -> str:
        return self.path


CONNECTORS = [
    Declaration(
        name="delta",
        source=Role(DeltaSource, "Read a Delta Lake table's rows, and then each new version's."),
        table=Role(DeltaTable, "One version of a Delta Lake table, or a range of its changes."),
        sink=Role(DeltaSink, "Add rows to a Delta Lake table, exactly once. Needs append mode."),
    )
]
